#!/usr/bin/env python3
"""Makes the README's picture: a simulated burst's median frame beside its reconstruction."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from trial import Lucky

REPOSITORY = Path(__file__).parents[2]
COMMANDS = (
    "simulate {0}/sun.fits --scene spots --size 448x288 --frames 100 --seeing 7 --seed 3",
    "select {0}/sun.fits --out {0}/archive --keep 1 --set post=reconstruct"
    " --set telescope.aperture_m=1 --set telescope.wavelength_nm=500"
    " --set telescope.pixel_arcsec=0.05157",
    "export {0}/archive --what frames --format png --out {0}/raw",
    "export {0}/archive --what reconstructed --format png --out {0}/reconstructed",
)
MEDIAN_RANK = 50
GAP_PX = 8


def read_counts(folder: Path, pattern: str) -> NDArray[np.float64]:
    """The exported picture that matches the pattern, in the camera's counts."""
    (path,) = folder.glob(pattern)
    with Image.open(path) as picture:
        scale = dict(re.findall(r"(black|white)\W+?(-?[\d.]+)", picture.info["Description"]))
        black, white = float(scale["black"]), float(scale["white"])
        return black + np.asarray(picture, dtype=np.float64) / 65535 * (white - black)


def main() -> None:
    lucky = Lucky(REPOSITORY / "build/tools/lucky")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for command in COMMANDS:
            lucky.run(*(word.format(folder) for word in command.split()))
        (manifest,) = folder.glob("archive/manifests/**/*.json")
        frames = json.loads(manifest.read_text())["frames"]
        index = next(frame["index"] for frame in frames if frame["rank"] == MEDIAN_RANK)
        raw = read_counts(folder, f"raw/**/{index:04}.png")
        sharp = read_counts(folder, "reconstructed/**/*.png")
    darkest, brightest = np.percentile(sharp, [1, 99.8])
    both = np.hstack([raw, np.full((len(raw), GAP_PX), brightest), sharp])
    grey = np.interp(both, [darkest, brightest], [0, 255]).round().astype(np.uint8)
    Image.fromarray(grey).save(REPOSITORY / "docs/reconstruction.png", optimize=True)


if __name__ == "__main__":
    main()
