#!/usr/bin/env python3
"""Times luckyd.rank on an array beside `lucky rank` on the same burst as a FITS cube in memory.

The two take turns. lucky's times are of the whole command, and Python's of the call, which in its
first run also loads the library and starts any GPU. Fails if the rankings differ, or if Python is
the slower. In a checkout, run it with PYTHONPATH=tools/python.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import luckyd
from astropy.io import fits
from trial import Lucky, LuckyError


def timed(job: Callable[[], luckyd.Event]) -> tuple[float, float, luckyd.Event]:
    """Returns the wall time, the CPU time with that of child processes, and the job's event."""
    start_s, start_cpu_s = time.perf_counter(), sum(os.times()[:4])
    event = job()
    return time.perf_counter() - start_s, sum(os.times()[:4]) - start_cpu_s, event


def compare(lucky: Lucky, path: str, repeats: int) -> bool:
    cube = fits.getdata(path)
    command = ("rank", path, "--json", "--frames=0", f"--backend={lucky.backend}")
    jobs: dict[str, Callable[[], luckyd.Event]] = {
        "lucky rank": lambda: json.loads(lucky.run(*command).stdout),
        "luckyd.rank": lambda: luckyd.rank(cube, backend=lucky.backend),
    }
    rounds = [[timed(job) for job in jobs.values()] for _ in range(repeats)]
    walls_s, scores = [], set()
    for name, runs in zip(jobs, zip(*rounds, strict=True), strict=True):
        wall_s, cpu_s, events = zip(*runs, strict=True)
        walls_s.append(median(wall_s))
        scores |= {tuple(frame["score"] for frame in event["frames"]) for event in events}
        print(f"{name:12} on {events[0]['backend']}: {median(wall_s):.3f} s", end=" ")
        print(f"(first {wall_s[0]:.3f} s), with {median(cpu_s):.2f} s of CPU time")
    print(f"Python takes {walls_s[1] / walls_s[0]:.2f} times as long.", end=" ")
    print("The scores are equal." if len(scores) == 1 else "THE SCORES DIFFER.")
    return len(scores) == 1 and walls_s[1] <= walls_s[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", default="2560x2160", help="of a frame (default %(default)s)")
    add("--frames", type=int, default=100, help="in the burst (default %(default)s)")
    add("--repeats", type=int, default=5, help="runs to take the median of (default %(default)s)")
    add("--backend", default="auto", help="auto (default), cuda or cpu")
    add("--scratch", default="/dev/shm", help="where the file lies (default %(default)s)")
    add("--build", type=Path, default=Path(__file__).parents[2] / "build")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    os.environ["LUCKYD_LIBRARY"] = str(arguments.build / "tools/luckyd-python.so")
    lucky = Lucky(arguments.build / "tools/lucky", arguments.backend)
    try:
        with tempfile.TemporaryDirectory(prefix="luckyd-python.", dir=arguments.scratch) as scratch:
            path = f"{scratch}/burst.fits"
            lucky.run("simulate", path, f"--size={arguments.size}", f"--frames={arguments.frames}")
            print(f"{arguments.frames} uint16 frames of {arguments.size}; medians of", end=" ")
            print(f"{arguments.repeats} runs.")
            return 0 if compare(lucky, path, arguments.repeats) else 1
    except (LuckyError, OSError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
