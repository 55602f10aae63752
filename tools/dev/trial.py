"""Simulates bursts, ranks them with `lucky rank`, and compares its verdicts with the truth."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from astropy.io import fits

KEEP = 0.3

# The options for what `lucky bench` times. Only the first does no more than a peer's scores do.
BENCH_MODES = {
    "scores only": "--scores-only",
    "unscreened ranking": "--set=screen=false",
    "screened ranking": "--set=screen=true",
}


class LuckyError(Exception):
    """The command could not be run, or failed."""


@dataclass(frozen=True)
class Frame:
    strehl: float
    glitch: str  # or "none"
    verdict: str
    reason: str | None


Burst = Sequence[Frame]


@dataclass(frozen=True)
class Lucky:
    program: Path
    backend: str = "auto"

    def run(self, *words: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        try:
            done = subprocess.run([self.program, *words], capture_output=True, text=True)
        except OSError as error:
            raise LuckyError(f"cannot run {self.program}: {error.strerror}") from error
        if done.returncode != status:
            raise LuckyError(f"lucky {' '.join(words)}: {done.stderr.strip()}")
        return done

    def bench(self, size: str, frames: int, repeats: int, *options: str) -> dict[str, float]:
        """Returns the ms of each row of `lucky bench`."""
        burst = [f"--size={size}", f"--frames={frames}", f"--repeats={repeats}"]
        done = self.run("bench", f"--backend={self.backend}", "--json", *burst, *options)
        return {row["what"]: row["ms"] for row in map(json.loads, done.stdout.splitlines())}

    def metrics(self) -> list[str]:
        """Returns this build's metrics, which its error for an unknown metric lists."""
        message = self.run("rank", "any.fits", "--metric=?", status=2).stderr
        found = re.search(r"(?:\w+, )*\w+ or \w+", message)
        if not found:
            raise LuckyError(f"no list of metrics in: {message.strip()}")
        return re.split(", | or ", found[0])

    def trial(self, options: Sequence[str], metrics: Sequence[str]) -> dict[str, list[Burst]]:
        """The bursts that `lucky simulate` makes, as ranked by each metric; "" is the default."""
        length = [option for option in options if option.startswith("--frames=")][-1:]
        with tempfile.TemporaryDirectory(prefix="luckyd-accuracy.") as scratch:
            cube = f"{scratch}/burst.fits"
            self.run("simulate", cube, *options)
            truth = take_truth(cube)
            return {metric: self._rank([cube, *length], metric, truth) for metric in metrics}

    def _rank(self, words: list[str], metric: str, truth: list[tuple[float, str]]) -> list[Burst]:
        words = [*words, "--json", f"--backend={self.backend}", f"--keep={KEEP}"]
        words += [f"--metric={metric}"] if metric else []
        events = map(json.loads, self.run("rank", *words).stdout.splitlines())
        known = iter(truth)
        return [
            [Frame(*next(known), entry["verdict"], entry["reason"]) for entry in event["frames"]]
            for event in events
        ]


def take_truth(cube: str) -> list[tuple[float, str]]:
    """Cuts the table off the file, so that only pixels are left for the ranking to see."""
    with fits.open(cube, memmap=False) as hdus:
        table = hdus["TRUTH"]
        truth = [(float(row["STREHL"]), str(row["GLITCH"])) for row in table.data]
        start = table.fileinfo()["hdrLoc"]
    with open(cube, "r+b") as file:
        file.truncate(start)
    return truth


def kept(burst: Burst) -> list[int]:
    return [index for index, frame in enumerate(burst) if frame.verdict == "good"]


def sharpest(burst: Burst) -> list[int]:
    """What a perfect choice would keep."""
    count = max(int(KEEP * len(burst) + 0.5), 1)
    return sorted(range(len(burst)), key=lambda index: -burst[index].strehl)[:count]


def gain(burst: Burst, chosen: Sequence[int]) -> float:
    """Returns the gain in mean Strehl ratio, or 0 if no frame is chosen."""
    mean = fmean(frame.strehl for frame in burst)
    return fmean(burst[index].strehl for index in chosen) - mean if chosen else 0


def efficiency(bursts: Sequence[Burst]) -> float:
    """1 for a perfect choice, and 0 for a random one."""
    possible = sum(gain(burst, sharpest(burst)) for burst in bursts)
    return sum(gain(burst, kept(burst)) for burst in bursts) / possible


def middle_bias(burst: Burst) -> float:
    """The share of the kept frames that lie in the burst's middle half, less a perfect choice's."""

    def share(chosen: Sequence[int]) -> float:
        return fmean(len(burst) <= 4 * index + 2 < 3 * len(burst) for index in chosen)

    return share(kept(burst)) - share(sharpest(burst)) if kept(burst) else 0
