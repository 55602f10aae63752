#!/usr/bin/env python3
"""Measures how well each metric picks, and how well screening works, against simulated truth."""

import argparse
import itertools
import math
import os
import re
import shlex
import sys
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev

from trial import KEEP, Burst, Frame, Lucky, LuckyError, efficiency, middle_bias

PRESETS = ("bright", "faint", "cloud", "sensor")
SEEINGS = (3, 7)
GLITCHES = ("blank", "saturated", "torn", "frozen", "dim", "off target")

HARD_CASES = {
    "disk": ["--scene=disk"],
    "limb": ["--scene=limb"],
    "undersampled": ["--sampling=1"],
    "varying": ["--patch=128"],
    "evolving": ["--evolve=100"],
    "short": ["--frames=10", "--bursts=10"],
    "small": ["--size=64"],
}
VALID_CASES = {
    "cloud": ["--cloud=0.5"],
    "flare": ["--flare=0.1"],
    "large motion": ["--jitter=10"],
    "dust": ["--dust=10"],
    "field stop": ["--field-stop=0.9"],
    "drift": ["--drift=40"],
    "star": ["--scene=star"],
    "shaking planet": ["--scene=planet", "--jitter=10"],
}

Options = list[str]
Outcome = dict[str, list[Burst]]  # by metric


def real_cases(side: int) -> dict[str, Options]:
    """`side` is the frame's shorter side, so that the planet drifts about from edge to edge."""
    return {
        "dust": ["--dust=10"],
        "mottle": ["--mottle=0.01"],
        "fringes": ["--fringes=0.02"],
        "field stop": ["--field-stop=0.9"],
        "drift": ["--drift=40"],
        "flare": ["--flare=0.1"],
        "adaptive optics": ["--correction=0.9"],
        "adaptive optics, dust": ["--correction=0.9", "--dust=10"],
        "star": ["--scene=star"],
        "binary": ["--scene=binary"],
        "star field": ["--scene=stars"],
        "drifting planet": ["--scene=planet", f"--drift={0.7 * side:.0f}"],
        "bursts of three": ["--frames=3", "--bursts=33"],
    }


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
        self.arguments = arguments
        self.pool = pool
        self.lucky = Lucky(arguments.build / "tools/lucky", arguments.backend)
        self.metrics: list[str] = arguments.metric or self.lucky.metrics()
        self.scenes: list[str] = arguments.scene or ["granulation", "spots"]

    def run(self, case: str, trials: Iterable[Options], metrics: Sequence[str]) -> list[Outcome]:
        """Runs each trial with each seed. No two runs in any table share their seeing."""

        def run_one(job: tuple[int, tuple[int, Options]]) -> Outcome:
            seed, (number, own) = job
            mixed = zlib.crc32(f"{seed} {case} {number}".encode()) >> 1
            shape = [f"--size={self.arguments.size}", f"--frames={self.arguments.frames}"]
            options = [*shape, f"--sampling={self.arguments.sampling}", f"--seed={mixed}", *own]
            outcome = self.lucky.trial(options, metrics)
            if self.arguments.each:
                figures = "".join(f"  {m} {efficiency(outcome[m]):.3f}" for m in metrics if m)
                print(shlex.join(options) + figures, file=sys.stderr)
            return outcome

        if sys.stderr.isatty():
            print(f"{case}...\x1b[K", end="\r", file=sys.stderr, flush=True)
        jobs = itertools.product(self.arguments.seeds, enumerate(trials))
        return list(self.pool.map(run_one, jobs))

    def conditions(self) -> None:
        trials = [[f"--scene={scene}", f"--seeing={d}"] for scene in self.scenes for d in SEEINGS]
        outcomes = [
            self.run(preset, ([*each, f"--preset={preset}"] for each in trials), self.metrics)
            for preset in PRESETS
        ]
        rows = []
        for metric in self.metrics:
            columns = [[efficiency(each[metric]) for each in column] for column in outcomes]
            every = list(itertools.chain(*columns))
            figures = [*map(fmean, columns), fmean(every), min(every)]
            rows.append([f"`{metric}`", *(f"{figure:.3f}" for figure in figures)])
        title = f"Efficiency at keeping {KEEP:.0%}; {len(outcomes[0])} bursts a condition"
        show(title, ["Metric", *PRESETS, "mean", "worst burst"], rows)

    def run_cases(self, cases: dict[str, Options]) -> dict[str, list[Outcome]]:
        """Every case meets every preset and seeing; the scenes take turns."""
        trials = [
            [f"--scene={self.scenes[(i + j) % len(self.scenes)]}", f"--preset={p}", f"--seeing={d}"]
            for i, p in enumerate(PRESETS)
            for j, d in enumerate(SEEINGS)
        ]
        return {
            case: self.run(case, ([*each, *options] for each in trials), self.metrics)
            for case, options in cases.items()
        }

    def hard(self) -> None:
        outcomes = self.run_cases(HARD_CASES)
        rows = []
        for metric in self.metrics:
            means = [fmean(efficiency(each[metric]) for each in case) for case in outcomes.values()]
            biases = [100 * middle_bias(each[metric][0]) for each in outcomes["evolving"]]
            bias = f"{fmean(biases):+.1f} ± {stdev(biases) / math.sqrt(len(biases)):.1f}"
            rows.append([f"`{metric}`", *(f"{mean:.3f}" for mean in means), bias])
        title = f"Efficiency in hard cases; {len(outcomes['disk'])} trials each"
        show(title, ["Metric", *HARD_CASES, "middle bias, %"], rows)

    def real(self) -> None:
        outcomes = self.run_cases(real_cases(min(map(int, self.arguments.size.split("x")))))
        rows = [
            [case, *(f"{fmean(efficiency(each[m]) for each in trials):.3f}" for m in self.metrics)]
            for case, trials in outcomes.items()
        ]
        title = f"Efficiency on what telescopes really see; {len(outcomes['dust'])} trials each"
        show(title, ["Case", *(f"`{metric}`" for metric in self.metrics)], rows)

    def screened(self, case: str, options: Options) -> list[Frame]:
        trials = [
            [f"--scene={scene}", f"--preset={preset}", f"--seeing={SEEINGS[(i + j) % 2]}", *options]
            for i, scene in enumerate([*self.scenes, "disk", "limb"])
            for j, preset in enumerate(PRESETS)
        ]
        outcomes = self.run(f"screening, {case}", trials, [""])
        return [frame for each in outcomes for burst in each[""] for frame in burst]

    def screening(self) -> None:
        mixed = self.screened("glitches", ["--glitches=0.15", "--bursts=2"])
        broken = {kind: [frame for frame in mixed if frame.glitch == kind] for kind in GLITCHES}
        valid = {"among glitches": [frame for frame in mixed if frame.glitch == "none"]}
        valid |= {case: self.screened(case, options) for case, options in VALID_CASES.items()}
        rows = []
        for kind, groups in ("broken", broken), ("sound", valid):
            for name, frames in [*groups.items(), ("all", list(itertools.chain(*groups.values())))]:
                invalid = [frame for frame in frames if frame.verdict == "invalid"]
                named = [frame for frame in invalid if frame.reason == frame.glitch]
                right = share(named, frames) if groups is broken else ""
                rows.append([f"{kind}: {name}", str(len(frames)), share(invalid, frames), right])
        show("Screening", ["Frames", "count", "invalid", "with the right reason"], rows)


def share(part: Sequence[Frame], whole: Sequence[Frame]) -> str:
    return f"{len(part) / len(whole):.2%}" if whole else "-"


def show(title: str, head: list[str], rows: list[list[str]]) -> None:
    """Prints a Markdown table whose columns line up."""
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    print(f"{title}\n")
    for row in head, ["-" * width for width in widths], *rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(flush=True)


TABLES = {
    "conditions": Benchmark.conditions,
    "hard": Benchmark.hard,
    "real": Benchmark.real,
    "screening": Benchmark.screening,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--table", action="append", choices=TABLES, help="may be repeated (default: all)")
    add("--metric", action="append", help="may be repeated (default: all that lucky has)")
    add("--scene", action="append", help="a name or FITS file; may be repeated")
    add("--seeds", type=int, nargs="+", default=[1], help="all trials are run for each")
    add("--size", default="512x512", help="of a frame (default %(default)s)")
    add("--frames", type=int, default=100, help="in a burst (default %(default)s)")
    add("--sampling", type=float, default=2, help="pixels per lambda / D (default %(default)s)")
    add("--each", action="store_true", help="also print each trial's options and efficiencies")
    add("--backend", default="auto", choices=["auto", "cpu", "cuda"])
    add("--build", type=Path, default=Path(__file__).parents[2] / "build")
    add("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="trials at a time")
    arguments = parser.parse_args()
    if not re.fullmatch(r"[0-9]+(x[0-9]+)?", arguments.size):
        parser.error("--size must be WIDTHxHEIGHT, or one number for a square")
    if arguments.frames < 2 or arguments.jobs < 1:
        parser.error("--frames must be at least 2, and --jobs at least 1")
    return arguments


def main() -> int:
    arguments = parse()
    try:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            benchmark = Benchmark(arguments, pool)
            for table in arguments.table or TABLES:
                TABLES[table](benchmark)
    except LuckyError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
