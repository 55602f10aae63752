#!/usr/bin/env python3
"""Adds seeded noise to clean images, and measures how much of it each denoiser removes."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

METHODS = ("wavelet", "perona_malik", "ksvd")
BIAS, READ_NOISE = 100, 5  # in electrons, which are counts here

Image = NDArray[np.float64]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--lucky", default=Path(__file__).parents[2] / "build/tools/lucky")
    parser.add_argument("--sigma", type=float, default=25, help="of white noise; gives PSNR")
    parser.add_argument(
        "--electrons",
        type=float,
        help="photon noise instead, with this many at the 90th percentile; gives the gain",
    )
    parser.add_argument("--seeds", type=int, default=5, help="draws of the noise to average")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    return parser.parse_args()


def denoise(options: argparse.Namespace, noisy: Image, method: str) -> Image:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.fits"), Path(folder, "out.fits")
        fits.writeto(source, noisy)
        command = [options.lucky, "denoise", source, target, "--method", method]
        command += [word for setting in options.set for word in ("--set", setting)]
        subprocess.run(command, check=True)
        return np.array(fits.getdata(target), dtype=np.float64)


def decibels(peak: float, error: Image) -> float:
    return float(10 * np.log10(peak**2 / np.mean(error**2)))


def psnr(options: argparse.Namespace, clean: Image, method: str, seed: int) -> float:
    noisy = clean + np.random.default_rng(seed).normal(0, options.sigma, clean.shape)
    return decibels(255, denoise(options, noisy, method) - clean)


def gain(options: argparse.Namespace, scene: Image, method: str, seed: int) -> float:
    """Where there is light: a dark sky is left out."""
    random = np.random.default_rng(seed)
    light = scene * (options.electrons / np.percentile(scene, 90))
    noisy = random.poisson(light) + random.normal(BIAS, READ_NOISE, light.shape).round()
    lit = light > 0.1 * options.electrons
    before, after = (each - BIAS - light for each in (noisy, denoise(options, noisy, method)))
    return decibels(1, after[lit]) - decibels(1, before[lit])


def main() -> None:
    options = read_options()
    measure = gain if options.electrons else psnr
    print(f"{'dB':24}" + "".join(f"{method:>14}" for method in METHODS))
    for path in options.images:
        clean = np.array(fits.getdata(path), dtype=np.float64)
        seeds = range(options.seeds)
        means = [fmean(measure(options, clean, each, seed) for seed in seeds) for each in METHODS]
        print(f"{path.name:24}" + "".join(f"{mean:14.2f}" for mean in means), flush=True)


if __name__ == "__main__":
    main()
