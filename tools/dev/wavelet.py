#!/usr/bin/env python3
"""Times the wavelet denoiser on the CPU beside scikit-image doing the same work.

Both estimate the noise of a simulated solar frame in float32, and average BayesShrink (soft, sym4,
4 levels) over four diagonal shifts. Needs scikit-image: python3-skimage on Debian.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import skimage
from astropy.io import fits
from numpy.typing import NDArray
from skimage.restoration import denoise_wavelet, estimate_sigma
from trial import Lucky, LuckyError

Image = NDArray[np.float32]

SHIFTS = 4


def denoise(image: Image) -> Image:
    sigma = float(estimate_sigma(image))
    total = np.zeros_like(image)
    for shift in range(SHIFTS):
        padded = np.pad(image, (shift, 0), "symmetric")
        clean = denoise_wavelet(padded, sigma, "sym4", "soft", 4, method="BayesShrink")
        total += clean[shift:, shift:]
    total /= SHIFTS
    return total


def time_scikit_image(image: Image, repeats: int) -> tuple[float, Image]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        clean = denoise(image)
        times.append(1000 * (time.perf_counter() - start))
    return median(times), clean


def time_lucky(lucky: Lucky, size: str, repeats: int, threads: int) -> float:
    options = [f"--size={size}", f"--repeats={repeats}", f"--set=threads={threads}"]
    done = lucky.run("bench", "--post=wavelet", "--backend=cpu", "--json", *options)
    rows = map(json.loads, done.stdout.splitlines())
    return next(float(row["ms"]) for row in rows if row["what"] == "wavelet")


def frame_and_result(lucky: Lucky, size: str) -> tuple[Image, Image]:
    """The result is the bare filter's, with the same noise everywhere, as scikit-image's is."""
    with tempfile.TemporaryDirectory(prefix="luckyd-wavelet.") as scratch:
        noisy, clean = f"{scratch}/noisy.fits", f"{scratch}/clean.fits"
        lucky.run("simulate", noisy, f"--size={size}", "--frames=1")
        options = ["--method=wavelet", "--backend=cpu", "--set=noise.stabilise=false"]
        lucky.run("denoise", noisy, clean, *options, "--set=noise.safeguard=false")
        return read(noisy), read(clean)


def read(path: str) -> Image:
    return np.array(fits.getdata(path), np.float32).squeeze()


def compare(lucky: Lucky, size: str, repeats: int) -> None:
    noisy, ours = frame_and_result(lucky, size)
    their_ms, theirs = time_scikit_image(noisy, repeats)
    print(f"A float32 frame of {size}; the median of {repeats} runs.\n")
    print(f"{'':28}{'ms':>10}{'speed':>10}")
    rows = {
        f"scikit-image {skimage.__version__}": their_ms,
        "lucky, 1 thread": time_lucky(lucky, size, repeats, threads=1),
        "lucky, default threads": time_lucky(lucky, size, repeats, threads=0),
    }
    for name, ms in rows.items():
        print(f"{name:28}{ms:10.1f}{their_ms / ms:10.1f}")
    gap = np.std(ours - theirs) / np.std(noisy - theirs)
    print(f"\nThe results differ by {gap:.2%} of the noise removed (RMS).")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", default="2560x2160", help="of the frame (default %(default)s)")
    add("--repeats", type=int, default=5, help="runs to take the median of (default %(default)s)")
    add("--build", type=Path, default=Path(__file__).parents[2] / "build")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        compare(Lucky(arguments.build / "tools/lucky"), arguments.size, arguments.repeats)
    except LuckyError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
