#!/usr/bin/env python3
"""Times `lucky rank` on the CPU beside the same jobs written with astropy and OpenCV.

All read one simulated burst from FITS files in memory, a file a frame, and take turns. Each peer
runs as a plain loop, and again with a thread a core. The peers' times leave out starting Python;
lucky's are of the whole command, with screening and digests. Fails if the gradient's scores differ.
With --in-memory, `lucky bench` is timed beside numpy and OpenCV on whole batches of frames instead.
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
import numpy.typing as npt
from astropy.io import fits
from trial import BENCH_MODES, Lucky, LuckyError

Scores = list[float]
Job = Callable[[], Scores]
Frames = npt.NDArray[np.uint16]

TOLERANCE = 1e-5  # that the gradient promises
BATCH_PIXELS = 2**18  # a batch's temporary arrays fit in the cache
RING = (0.05, 0.15)  # the default, where 1 is the Nyquist frequency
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


def numpy_gradient(frames: Frames) -> npt.ArrayLike:
    pixels = frames.astype(np.float32)
    here = pixels[:, :-1, :-1]
    down, across = pixels[:, 1:, :-1] - here, pixels[:, :-1, 1:] - here
    return np.asarray(np.sqrt(down * down + across * across).mean((1, 2)) / math.sqrt(2))


def opencv_gradient(frames: Frames) -> npt.ArrayLike:
    """Takes the frames as one tall image, and leaves out the rows that span two of them."""
    count, rows, cols = frames.shape
    tall = frames.reshape(-1, cols)
    down = cv2.subtract(tall[1:, :-1], tall[:-1, :-1], dtype=cv2.CV_32F)
    across = cv2.subtract(tall[:-1, 1:], tall[:-1, :-1], dtype=cv2.CV_32F)
    sums = np.append(cv2.reduce(cv2.magnitude(down, across, down), 1, cv2.REDUCE_SUM), 0)
    return np.asarray(sums.reshape(count, rows)[:, :-1].mean(1) / (cols - 1) / math.sqrt(2))


class RingPowers:
    """The spectral ratio's work on each frame. Its window and ring are made ahead of time."""

    def __init__(self, rows: int, cols: int) -> None:
        self.quarter = np.s_[:, rows // 4 :, cols // 4 :]
        self.window = np.outer(np.hanning(rows // 2), np.hanning(cols // 2))
        radius = 2 * np.hypot(np.fft.fftfreq(rows // 2, 1)[:, None], np.fft.rfftfreq(cols // 2, 1))
        self.ring = (radius >= RING[0]) & (radius < RING[1])

    def __call__(self, frames: Frames) -> npt.ArrayLike:
        rows, cols = self.window.shape
        spectra = np.fft.rfft2(frames[self.quarter][:, :rows, :cols] * self.window)
        return np.asarray(np.abs(spectra[:, self.ring] / spectra[:, :1, 0]) ** 2)


def in_batches(work: Callable[[Frames], npt.ArrayLike], frames: Frames, threads: int) -> Scores:
    length = max(BATCH_PIXELS // frames[0].size, 1)
    batches = [frames[first : first + length] for first in range(0, len(frames), length)]
    with ThreadPoolExecutor(threads) as pool:
        values = np.concatenate(list(pool.map(work, batches)))
    return list(values if values.ndim == 1 else (values / values.mean(0)).mean(1))


def compare_in_memory(lucky: Lucky, size: str, count: int, repeats: int) -> None:
    cols, rows = map(int, size.split("x"))
    frames = np.random.default_rng(1).integers(9000, 11000, (count, rows, cols), np.uint16)
    cv2.setNumThreads(1)
    print(f"{count} uint16 frames of {size}; numpy {np.__version__}, OpenCV {cv2.__version__}.")
    peers: dict[str, Callable[[Frames], npt.ArrayLike]] = {
        "gradient, numpy": numpy_gradient,
        "gradient, OpenCV": opencv_gradient,
        "spectral_ratio, numpy": RingPowers(rows, cols),
    }
    threads = min(CORES, 8)  # as many as the CPU back end takes
    for name, work in peers.items():
        runs = [timed(partial(in_batches, work, frames, threads)) for _ in range(repeats)]
        print(f"{f'{name}, {threads} threads':<50}{1000 * median(r.wall_s for r in runs):8.1f} ms")
    for mode, option in BENCH_MODES.items():
        for name, ms in lucky.bench(size, count, repeats, option).items():
            print(f"{f'{name}, lucky bench, {mode}':<50}{ms:8.1f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", default="2560x2160", help="of a frame (default %(default)s)")
    add("--frames", type=int, default=100, help="in the burst (default %(default)s)")
    add("--repeats", type=int, default=5, help="runs to take the median of (default %(default)s)")
    add("--scratch", default="/dev/shm", help="where the files lie (default %(default)s)")
    add("--in-memory", action="store_true", help="time frames in memory, not files")
    add("--build", type=Path, default=Path(__file__).parents[2] / "build")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.frames < 2:
        parser.error("--repeats must be at least 1, and --frames at least 2")
    lucky = Lucky(arguments.build / "tools/lucky", "cpu")
    try:
        if arguments.in_memory:
            compare_in_memory(lucky, arguments.size, arguments.frames, arguments.repeats)
            return 0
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
