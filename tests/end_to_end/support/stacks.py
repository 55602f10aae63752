"""Synthetic scenes, and bursts that are stacked at chosen shifts, for the tests of the stack."""

import json

import numpy as np
from astropy.io import fits

SIDE = 128


def texture(seed=0, blur=2.0, side=SIDE):
    """A random image of mean 0 and deviation 1. It wraps around, so np.roll moves it."""
    white = np.random.default_rng(seed).normal(size=(side, side))
    smooth = blurred(white, blur)
    return (smooth - smooth.mean()) / smooth.std()


def blurred(image, sigma):
    rows, cols = (np.fft.fftfreq(n) for n in image.shape)
    kernel = np.exp(-2 * np.pi**2 * sigma**2 * (rows[:, None] ** 2 + cols**2))
    return np.fft.ifft2(np.fft.fft2(image) * kernel).real


def radius(row=SIDE / 2, col=SIDE / 2):
    rows, cols = np.indices((SIDE, SIDE))
    return np.hypot(rows - row, cols - col)


def moved(scene, shifts):
    return np.array([np.roll(scene, shift, (0, 1)) for shift in shifts])


def noisy(frames, sigma=5, seed=1):
    return frames + np.random.default_rng(seed).normal(0, sigma, np.shape(frames))


class StoredBurst:
    """A burst that `lucky select` has stored, and not stacked yet."""

    def __init__(self, harness, frames, *args, keep=1, **cards):
        self.harness = harness
        name = f"burst{len(list(harness.folder.glob('burst*.fits')))}"
        fits.writeto(
            harness.folder / f"{name}.fits", np.asarray(frames, "float32"), fits.Header(cards)
        )
        self.out = harness.folder / name
        self.args = ("select", f"{name}.fits", "--out", name, "--frames=0", f"--keep={keep}",
                      *args, "--set=screen=false", "--set=output.min_free_mib=0")  # fmt: skip
        harness.lucky(*self.args)
        (self.path,) = self.out.glob("manifests/*/*/*.json")
        self.manifest = json.loads(self.path.read_text())

    def place(self, shifts):
        """Gives the frames these shifts, and ranks them by index."""
        for entry, shift in zip(self.manifest["frames"], shifts, strict=True):
            entry["shift"] = None if shift is None else [float(each) for each in shift]
            entry["rank"] = entry["index"] + 1
        return self

    def stack(self):
        """Returns the stack's pixels, and sets `header` and `stderr`."""
        self.path.write_text(json.dumps(self.manifest))
        self.stderr = self.harness.lucky(*self.args, "--set=post=stack").stderr
        (path,) = self.out.glob("stacked/*/*/*.fits")
        pixels, self.header = fits.getdata(path, header=True, memmap=False)
        path.unlink()
        return pixels.astype(float)


def stack_at(harness, frames, shifts, **cards):
    """The stack of frames whose shifts are known, which does not depend on registration."""
    return StoredBurst(harness, frames, **cards).place(shifts).stack()
