"""Makes bursts with `lucky simulate`, and ranks them."""

import numpy as np
from astropy.io import fits

# So much light that its noise is of no account. The quiet Sun is then at QUIET counts.
CLEAN = "--electrons 1e9 --bias 0 --type float32"
QUIET = 0.45 * 65535


def simulate(harness, line):
    """The frames as float64, and the table of the truth."""
    path = harness.folder / "simulated.fits"
    harness.lucky("simulate", path, *line.split())
    with fits.open(path, memmap=False) as hdus:
        frames, truth = hdus[0].data.astype(float), hdus["TRUTH"].data
    path.unlink()
    return frames, truth


def rank(harness, frames, *args):
    """The event of `lucky rank` for these frames as one burst."""
    fits.writeto(harness.folder / "burst.fits", frames, overwrite=True)
    (event,) = harness.lucky_events("rank", "burst.fits", "--frames", 0, *args)
    return event


def scene_of(harness, picture):
    """The option that makes this picture the scene."""
    fits.writeto(harness.folder / "scene.fits", picture, overwrite=True)
    return "--scene scene.fits"


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]
