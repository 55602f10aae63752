"""What the tests of the stack share."""

import json

import numpy as np
from astropy.io import fits

SIDE = 128


def texture(seed=0, blur=2.0, side=SIDE):
    """Of mean 0 and deviation 1. It wraps around, so np.roll moves it."""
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


class Stored:
    """A burst that `lucky select` has stored, and not stacked yet."""

    def __init__(self, rig, frames, *words, keep=1, **cards):
        self.rig = rig
        name = f"burst{len(list(rig.folder.glob('burst*.fits')))}"
        fits.writeto(rig.folder / f"{name}.fits", np.asarray(frames, "float32"), fits.Header(cards))
        self.out = rig.folder / name
        self.words = ("select", f"{name}.fits", "--out", name, "--frames=0", f"--keep={keep}",
                      *words, "--set=screen=false", "--set=output.min_free_mib=0")  # fmt: skip
        rig.lucky(*self.words)
        (self.path,) = self.out.glob("manifests/*/*/*.json")
        self.manifest = json.loads(self.path.read_text())

    def place(self, shifts):
        """Gives the frames these shifts, and ranks them by index."""
        for entry, shift in zip(self.manifest["frames"], shifts, strict=True):
            entry["shift"] = None if shift is None else [float(each) for each in shift]
            entry["rank"] = entry["index"] + 1
        return self

    def stack(self):
        """The stack's pixels. Its header and what lucky said are kept."""
        self.path.write_text(json.dumps(self.manifest))
        self.said = self.rig.lucky(*self.words, "--set=post=stack").stderr
        (path,) = self.out.glob("stacked/*/*/*.fits")
        pixels, self.header = fits.getdata(path, header=True, memmap=False)
        path.unlink()
        return pixels.astype(float)


def stack_at(rig, frames, shifts, **cards):
    """The stack of frames whose shifts are known, so that it owes nothing to registration."""
    return Stored(rig, frames, **cards).place(shifts).stack()
