#!/usr/bin/env python3
"""Scores reconstructions of simulated bursts against the perfect telescope's image.

It prints a Markdown table. The end-to-end tests use the same bursts and scores.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray
from seeing import LAMBDA_OVER_D_ARCSEC
from trial import Lucky

Image = NDArray[Any]

BASE = "--size 256x256 --seeing 7 --sampling 2.5 --obstruction 0 --type float32"
# What each row adds to BASE. `--bayer` is this program's own.
CASES = (
    *(f"--seeing {seeing}" for seeing in (0.3, 3, 7, 15)),
    *(f"--scene spots --seeing {seeing}" for seeing in (3, 7, 15)),
    "--scene limb",
    "--scene planet",
    "--scene binary",
    "--electrons 300",
    "--electrons 30",
    "--electrons 10",
    "--correction 0.8",
    "--patch 64",
    "--patch 32",
    "--pattern 0.02 --hot-pixels 0.001 --dust 20",
    "--evolve 100",
    "--cloud 0.5",
    "--drift 40",
    "--field-stop 1.2",
    "--obstruction 0.4",
    "--sampling 1",
    "--sampling 4 --bayer RGGB",
    "--frames 8",
    "--frames 3",
    "--size 64x64 --seeing 4",
)
SCRATCH = "luckyd-reconstruction."
COLOUR_RESPONSES = ((0.7, 1), (1, 0.4))
BORDER_SHARE = 1 / 8  # of each side is not scored, as few frames show it
RINGS_PER_CYCLE = 128  # of the radial filter


class Score(NamedTuple):
    """PSNR in dB, whose peak is the truth's range."""

    plain: float
    filtered: float  # after the radial filter that brings the image closest to the truth


def mirrored_spectrum(image: Image) -> tuple[Image, Image, Image]:
    """The spectrum of the image and its reflections, which has no edges, and its frequencies."""
    whole = np.pad(image, [(0, side) for side in image.shape], "symmetric")
    down, across = np.fft.fftfreq(len(whole), 1)[:, None], np.fft.rfftfreq(whole.shape[1], 1)
    return np.fft.rfft2(whole), down, across


def inner(image: Image) -> Image:
    rows, cols = (round(BORDER_SHARE * side) for side in image.shape)
    return image[rows:-rows, cols:-cols]


def moved_onto(truth: Image, image: Image) -> Image:
    """The truth, moved by the shift that fits the inner part of the image best."""
    rows, cols = truth.shape
    window = np.outer(np.hanning(rows), np.hanning(cols))
    first, second = (
        np.fft.rfft2(window * np.nan_to_num(each - np.nanmedian(each))) for each in (image, truth)
    )
    cross = first * second.conj()
    correlation = np.fft.irfft2(cross / np.sqrt(abs(cross) + 1e-30), truth.shape)
    half = np.array(truth.shape) // 2
    shift = np.unravel_index(np.fft.fftshift(correlation).argmax(), truth.shape) - half

    # Newton's method, on the correlation with the inner part.
    spectrum, down, across = mirrored_spectrum(truth)
    for _ in range(6):
        ramp = np.exp(-2j * np.pi * down * shift[0]) * np.exp(-2j * np.pi * across * shift[1])
        moved: Image = np.fft.irfft2(spectrum * ramp)[:rows, :cols]
        own, other = (np.reshape(np.gradient(inner(each)), (2, -1)) for each in (moved, image))
        error = np.ravel(inner(moved - image))
        step = np.linalg.lstsq(own @ other.T, own @ (error - error.mean()), rcond=None)[0]
        if abs(step).max() < 0.005:
            break
        shift = shift + 0.8 * step.clip(-2, 2)
    return moved


def best_filtered(image: Image, truth: Image) -> Image:
    (spectrum, down, across), wanted = mirrored_spectrum(image), mirrored_spectrum(truth)[0]
    rings = np.ceil(np.hypot(down, across) * RINGS_PER_CYCLE).astype(int)
    cross, power = (
        np.bincount(rings.ravel(), (each * spectrum.conj()).real.ravel())
        for each in (wanted, spectrum)
    )
    gains = cross / np.maximum(power, 1e-30)
    return np.fft.irfft2(spectrum * gains[rings])[: len(image), : image.shape[1]]


def score(image: Image, truth: Image) -> Score:
    """Allows for one shift, and for the light that cloud took."""
    truth, image = inner(moved_onto(truth, image)), inner(image)
    image = image * truth.mean() / image.mean()
    errors = (np.std(each - truth) for each in (image, best_filtered(image, truth)))
    return Score(*(float(20 * np.log10(np.ptp(truth) / error)) for error in errors))


def read(path: Path) -> Image:
    return np.array(fits.getdata(path, memmap=False), float)


@dataclass
class Burst:
    """Simulated frames, which a test may alter, and what luckyd makes of them."""

    lucky: Lucky
    frames: Image
    truth: Image
    transmission: float  # the mean share of the light that cloud let through
    telescope: list[str]  # the options that describe it
    bayer: str | None = None

    @classmethod
    def simulate(cls, lucky: Lucky, options: str) -> "Burst":
        words = f"{BASE} {options}".split()
        given = dict(zip(words[::2], words[1::2], strict=True))
        bayer = given.pop("--bayer", None)
        words = [f"{name}={value}" for name, value in given.items()]
        with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
            lucky.run("simulate", f"{scratch}/burst.fits", *words)
            words += [] if "--evolve" in given else ["--frames=1"]
            lucky.run("simulate", f"{scratch}/truth.fits", "--perfect", *words)
            frames, perfect = (read(Path(scratch, name)) for name in ("burst.fits", "truth.fits"))
            transmission = fits.getdata(f"{scratch}/burst.fits", "TRUTH")["TRANSMISSION"].mean()
        truth = perfect[len(perfect) // 2]
        if bayer:
            mosaic = np.tile(COLOUR_RESPONSES, np.array(truth.shape) // 2)
            frames, truth = frames * mosaic, truth * mosaic
        telescope = [
            "--set=telescope.aperture_m=1",
            "--set=telescope.wavelength_nm=500",
            f"--set=telescope.obstruction={given['--obstruction']}",
            f"--set=telescope.pixel_arcsec={LAMBDA_OVER_D_ARCSEC / float(given['--sampling'])}",
        ]
        return cls(lucky, frames.astype("float32"), truth, transmission, telescope, bayer)

    def run(self, command: str, folder: str, *words: str) -> str:
        """Runs a command of lucky on the frames, and returns its output."""
        cube = f"{folder}/burst.fits"
        fits.writeto(cube, self.frames, fits.Header({"BAYERPAT": self.bayer} if self.bayer else {}))
        return self.lucky.run(command, cube, *words, f"--backend={self.lucky.backend}").stdout

    def best_and_stack(self) -> tuple[Image, Image]:
        with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
            options = f"--out={scratch}/out", "--frames=0", "--set=post=stack", "--json"
            event = json.loads(self.run("select", scratch, *options).splitlines()[0])
            good = (entry for entry in event["frames"] if entry["verdict"] == "good")
            best = min(good, key=lambda entry: entry["rank"])["index"]
            (stack,) = Path(scratch).glob("out/stacked/**/*.fits")
            return self.frames[best].astype(float), read(stack)

    def stack(self) -> Image:
        return self.best_and_stack()[1]

    def reconstruct(self, *options: str) -> Image:
        with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
            self.run("reconstruct", scratch, f"{scratch}/image.fits", *options)
            return read(Path(scratch, "image.fits"))

    def score(self, image: Image) -> Score:
        """Of Bayer frames, one green plane is scored."""
        plane = np.s_[::2, 1::2] if self.bayer else np.s_[:, :]
        return score(image[plane], self.truth[plane])


def scores(burst: Burst) -> list[Score]:
    images = *burst.best_and_stack(), burst.reconstruct(*burst.telescope), burst.reconstruct()
    return [burst.score(image) for image in images]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="options of lucky simulate")
    parser.add_argument("--lucky", default=Path(__file__).parents[2] / "build/tools/lucky")
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52])
    options = parser.parse_args()
    print("| Options | Best frame | Stack | Reconstruction | No telescope |")
    print("|---" * 5 + "|")
    for case in options.cases:
        lines = (f"{case} --seed {seed}" for seed in options.seeds)
        bursts = (Burst.simulate(Lucky(options.lucky), line) for line in lines)
        means = np.mean([scores(burst) for burst in bursts], 0)
        cells = (f"{plain:.1f} / {filtered:.1f} |" for plain, filtered in means)
        print(f"| `{case}` |", *cells, flush=True)


if __name__ == "__main__":
    main()
