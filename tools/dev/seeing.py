#!/usr/bin/env python3
"""Compares the seeing that luckyd measures with the simulator's, and prints a Markdown table."""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
from astropy.io import fits
from trial import Lucky

# What each row adds to `lucky simulate --size 256x256 --sampling 2.5`.
CASES = (
    "--scene granulation",
    "--scene spots",
    "--scene limb",
    "--scene planet",
    "--scene star --electrons 40000",
    "--scene star --electrons 40000 --obstruction 0.4",
    "--obstruction 0.4",
    "--sampling 1",
    "--sampling 5",
    "--frames 20",
    "--evolve 100",
    "--patch 64",
    "--field-stop 0.6",
    "--electrons 1000",
    "--electrons 100",
    "--preset sensor",
    "--dust 20 --mottle 0.02 --fringes 0.02",
)
SEEINGS = (3, 7, 15)
LAMBDA_OVER_D_ARCSEC = math.degrees(500e-9) * 3600  # for 1 m at 500 nm


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="options of lucky simulate")
    parser.add_argument("--lucky", default=Path(__file__).parents[2] / "build/tools/lucky")
    parser.add_argument("--seeds", type=int, nargs="+", default=[41, 42, 43])
    return parser.parse_args()


def measure(lucky: Lucky, cube: Path, out: Path, telescope: dict[str, float]) -> float:
    """Returns lambda / r0 in pixels, or NaN if it is withheld."""
    settings = [f"--set=telescope.{name}={value}" for name, value in telescope.items()]
    done = lucky.run("select", str(cube), f"--out={out}", "--frames=0", "--json", *settings)
    return float(json.loads(done.stdout)["seeing"]["lambda_over_r0_px"] or math.nan)


def errors(lucky: Lucky, options: str) -> tuple[float, float]:
    """The relative errors of one burst, with the telescope given and without."""
    words = f"--size 256x256 --sampling 2.5 --obstruction 0 {options}".split()
    given = dict(zip(words[::2], words[1::2], strict=True))
    sampling = float(given["--sampling"])
    telescope = {
        "aperture_m": 1,
        "obstruction": float(given["--obstruction"]),
        "wavelength_nm": 500,
        "pixel_arcsec": LAMBDA_OVER_D_ARCSEC / sampling,
    }
    with tempfile.TemporaryDirectory(prefix="luckyd-seeing.") as scratch:
        cube = Path(scratch, "burst.fits")
        lucky.run("simulate", str(cube), *words)
        truth = sampling * np.mean(fits.getdata(cube, "TRUTH")["D_OVER_R0"] ** (5 / 3)) ** (3 / 5)
        return (
            measure(lucky, cube, Path(scratch, "given"), telescope) / truth - 1,
            measure(lucky, cube, Path(scratch, "guessed"), {}) / truth - 1,
        )


def span(values: tuple[float, ...]) -> str:
    known = [round(100 * value) for value in values if not math.isnan(value)]
    parts = [f"{min(known):+} to {max(known):+}"] if known else []
    withheld = len(values) - len(known)
    return ", ".join(parts + [f"{withheld} withheld"] * (withheld > 0))


def main() -> None:
    options = read_options()
    lucky = Lucky(options.lucky)
    print("| Options |", *(f"D / r0 = {seeing} |" for seeing in SEEINGS), "No telescope |")
    print("|---" * (len(SEEINGS) + 2) + "|")
    for case in options.cases:
        cells: list[str] = []
        guessed: tuple[float, ...] = ()
        for seeing in SEEINGS:
            lines = (f"{case} --seeing {seeing} --seed {seed}" for seed in options.seeds)
            given, more = zip(*(errors(lucky, line) for line in lines), strict=True)
            cells.append(span(given))
            guessed += more
        print(f"| `{case}` |", *(f"{cell} |" for cell in [*cells, span(guessed)]), flush=True)


if __name__ == "__main__":
    main()
