#!/usr/bin/env python3
"""Times `lucky rank` on the CPU beside the same jobs written with astropy and OpenCV.

All read one simulated burst from FITS files in memory, a file a frame, and take turns. Each peer
runs as a plain loop, and again with a thread a core. The peers' times leave out starting Python;
lucky's are of the whole command, with screening and digests. Fails if the gradient's scores differ.
Needs OpenCV: opencv-python-headless from pip.
"""

import argparse
import json
import math
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import astropy
import cv2
import numpy as np
from astropy.io import fits
from trial import Lucky, LuckyError

Scores = list[float]
Job = Callable[[], Scores]

TOLERANCE = 1e-5  # that the gradient promises
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    scores: Scores


def mean_gradient(path: Path) -> float:
    frame = fits.getdata(path)
    here = frame[:-1, :-1]
    down = cv2.subtract(frame[1:, :-1], here, dtype=cv2.CV_32F)
    across = cv2.subtract(frame[:-1, 1:], here, dtype=cv2.CV_32F)
    return float(cv2.mean(cv2.magnitude(down, across, down))[0]) / math.sqrt(2)


def laplacian_deviation(path: Path) -> float:
    """PlanetarySystemStacker's recipe."""
    blurred = cv2.GaussianBlur(fits.getdata(path), (7, 7), 0)
    return float(cv2.meanStdDev(cv2.Laplacian(blurred[::2, ::2], cv2.CV_32F))[1].item())


def in_a_loop(score: Callable[[Path], float], files: Sequence[Path]) -> Scores:
    return [score(path) for path in files]


def on_threads(score: Callable[[Path], float], files: Sequence[Path]) -> Scores:
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(score, files))


def rank(lucky: Lucky, files: Sequence[Path], *options: str) -> Scores:
    memory_mib = sum(path.stat().st_size for path in files) // 2**20 + 512
    words = [f"--frames={len(files)}", f"--set=memory_mib={memory_mib}", *options]
    done = lucky.run("rank", str(files[0].parent), "--backend=cpu", "--json", *words)
    frames = json.loads(done.stdout)["frames"]
    return [math.nan if frame["score"] is None else frame["score"] for frame in frames]


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(job: Job) -> Run:
    wall, cpu = time.perf_counter(), cpu_seconds()
    scores = job()
    return Run(time.perf_counter() - wall, cpu_seconds() - cpu, scores)


def time_jobs(title: str, ours: Job, peers: dict[str, Job], repeats: int) -> list[Scores]:
    """Prints each job's medians, and gives its scores. Ours come first."""
    jobs = {"lucky rank": ours, **peers}
    rounds = [[timed(job) for job in jobs.values()] for _ in range(repeats)]
    runs = list(zip(*rounds, strict=True))
    walls = [median(run.wall_s for run in each) for each in runs]
    cpus = [median(run.cpu_s for run in each) for each in runs]
    print(f"\n{title:44}{'wall s':>8}{'ratio':>8}{'CPU s':>8}{'ratio':>8}")
    for name, wall, cpu in zip(jobs, walls, cpus, strict=True):
        print(f"  {name:42}{wall:8.2f}{wall / walls[0]:8.2f}{cpu:8.2f}{cpu / cpus[0]:8.2f}")
    return [run.scores for run in rounds[0]]


def peers_of(score: Callable[[Path], float], files: Sequence[Path]) -> dict[str, Job]:
    return {
        "astropy and OpenCV": partial(in_a_loop, score, files),
        f"the same on {CORES} threads": partial(on_threads, score, files),
    }


def draw_files(lucky: Lucky, folder: Path, size: str, frames: int) -> list[Path]:
    cube = folder / "cube.fits"
    lucky.run("simulate", str(cube), f"--size={size}", f"--frames={frames}")
    files = [folder / f"{index:05}.fits" for index in range(frames)]
    with fits.open(cube, memmap=False) as hdus:
        for index, path in enumerate(files):
            fits.writeto(path, hdus[0].section[index])
    cube.unlink()
    return files


def compare(lucky: Lucky, files: Sequence[Path], repeats: int) -> bool:
    print(f"astropy {astropy.__version__}, OpenCV {cv2.__version__}, {CORES} cores.")
    gradient = partial(rank, lucky, files, "--metric=gradient")
    ours, *theirs = time_jobs(
        "The mean gradient", gradient, peers_of(mean_gradient, files), repeats
    )
    title = "The default metric, and a Laplacian"
    time_jobs(title, partial(rank, lucky, files), peers_of(laplacian_deviation, files), repeats)
    gap = np.max(np.abs(np.array(theirs) / ours - 1))
    print(f"\nThe gradient's scores differ by at most {gap:.1e}; {TOLERANCE:.0e} is allowed.")
    return bool(gap <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", default="2560x2160", help="of a frame (default %(default)s)")
    add("--frames", type=int, default=100, help="in the burst (default %(default)s)")
    add("--repeats", type=int, default=5, help="runs to take the median of (default %(default)s)")
    add("--scratch", default="/dev/shm", help="where the files lie (default %(default)s)")
    add("--build", type=Path, default=Path(__file__).parents[2] / "build")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.frames < 2:
        parser.error("--repeats must be at least 1, and --frames at least 2")
    lucky = Lucky(arguments.build / "tools/lucky")
    try:
        with tempfile.TemporaryDirectory(prefix="luckyd-peers.", dir=arguments.scratch) as scratch:
            files = draw_files(lucky, Path(scratch), arguments.size, arguments.frames)
            print(f"{len(files)} uint16 frames of {arguments.size}; medians of", end=" ")
            print(f"{arguments.repeats} runs.")
            return 0 if compare(lucky, files, arguments.repeats) else 1
    except (LuckyError, OSError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
