"""A synthetic scene, noise, and a runner of `lucky denoise`, for the tests of the denoisers."""

import numpy as np
import pytest
from astropy.io import fits

METHODS = ["wavelet", "perona_malik", "ksvd"]
QUICK = ["ksvd.patches=4096", "ksvd.iterations=4"]
each_method = pytest.mark.parametrize("method", METHODS)


def scene(rows=90, cols=101):
    """Cells with sharp walls, from 0.4 to 1."""
    y, x = np.mgrid[:rows, :cols]
    cells = np.sin(0.13 * x + 2 * np.sin(0.05 * y)) + np.sin(0.11 * y + np.sin(0.07 * x))
    return 0.7 + 0.3 * np.tanh(3 * cells)


def noisy(clean, sigma, seed=1):
    return clean + sigma * np.random.default_rng(seed).normal(size=clean.shape)


def gain_db(clean, before, after):
    return 10 * np.log10(np.mean((before - clean) ** 2) / np.mean((after - clean) ** 2))


def denoise(harness, pixels, method, *settings, header=None):
    """Runs `lucky denoise` on the pixels, and returns the result and its header."""
    source, target = harness.folder / "in.fits", harness.folder / "out.fits"
    target.unlink(missing_ok=True)
    fits.writeto(source, pixels, header, overwrite=True)
    args = [word for setting in (*QUICK, *settings) for word in ("--set", setting)]
    harness.lucky("denoise", source, target, "--method", method, *args)
    return fits.getdata(target, header=True, memmap=False)
