#!/usr/bin/env python3
"""
Times a burst's last frame to its `ranked` event, with no post-stages and with all of them.

One daemon gets reference bursts at a camera's pace, and a reload turns the stages on half way. The
exit status is 1 if they were not at work during every burst, or more than doubled the median.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPOSITORY / "tools/python"))

import luckyd  # noqa: E402

STAGES = ("wavelet", "perona_malik", "ksvd", "stack")
DISTINCT_FRAMES = 7
LAST_SPAN_S = 0.5  # before a burst's last frame, in which the stages must be seen at work
TIMEOUT_S = 120

Frame = NDArray[np.uint16]


def make_frames(rows: int, cols: int) -> list[Frame]:
    """Granules with photon noise, more or less blurred and a little moved."""
    rng = np.random.default_rng(1)
    side = 512
    spectrum = np.fft.rfft2(rng.normal(size=(side, side)))
    squared = np.fft.fftfreq(side, 1.0)[:, None] ** 2 + np.fft.rfftfreq(side, 1.0) ** 2
    frames = []
    for number, blur in enumerate(np.linspace(2, 4, DISTINCT_FRAMES)):
        tile = np.fft.irfft2(spectrum * np.exp(-2 * np.pi**2 * blur**2 * squared))
        tile = np.roll(4000 + 3000 * tile, number, axis=(0, 1)).astype(np.float32)
        scene = np.tile(tile, (rows // side + 1, cols // side + 1))[:rows, :cols]
        noise = rng.standard_normal((rows, cols), dtype=np.float32)
        frames.append((scene + np.sqrt(scene) * noise).astype(np.uint16))
    return frames


@dataclass
class Sample:
    latency_ms: float
    backend: str
    fps: float
    worked: Counter[str]  # frames that went through each stage while this burst arrived
    worked_last: int  # the frames that all stages did in the last LAST_SPAN_S
    stacking: bool  # at the burst's end; the stack counts no frames while it learns the sensor
    busy: float  # the share of the burst's time that the stages spent working


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.settings = scratch / "luckyd.conf"
        self.endpoints = {name: f"ipc://{scratch}/{name}" for name in ("in", "events", "control")}
        self.frames = make_frames(options.height, options.width)
        self.control = luckyd.Control(self.endpoints["control"], timeout=TIMEOUT_S)
        self.ranked = luckyd.Watcher(self.endpoints["events"], only="ranked", timeout=TIMEOUT_S)
        self.sender = luckyd.Sender(self.endpoints["in"], timeout=TIMEOUT_S)

    def configure(self, stages: tuple[str, ...]) -> None:
        options = self.options
        burst_mib = options.frames * options.width * options.height * 2 >> 20
        listed = ", ".join(f'"{stage}"' for stage in stages)
        self.settings.write_text(
            f'backend = "{options.backend}"; memory_mib = {2 * burst_mib + 512};\n'
            f'publish = "{self.endpoints["events"]}"; control = "{self.endpoints["control"]}";\n'
            f'output = {{ root = "{self.scratch}/out"; min_free_mib = 0; warn_minutes = 0; }};\n'
            f'frames = {options.frames}; post = [{listed}]; bad_frames = "discard";\n'
            f"shapes = ([{options.height}, {options.width}]);\n"
            f'channels = ( {{ name = "bench"; endpoint = "{self.endpoints["in"]}"; }} );\n'
        )

    def progress(self) -> tuple[Counter[str], float]:
        """The frames that the stages have done, and the seconds that they took."""
        stages = self.control.status()["channels"][0]["post"]
        frames = Counter({name: stage["frames"] for name, stage in stages.items()})
        return frames, sum(stage["busy_s"] for stage in stages.values())

    def send_burst(self) -> Sample:
        count, fps = self.options.frames, self.options.fps
        burst = self.sender.begin(count)
        start, (first_frames, first_busy_s) = time.perf_counter(), self.progress()
        span_frames = first_frames
        for index in range(count):
            if index == count - round(LAST_SPAN_S * fps):
                span_frames, _ = self.progress()
            time.sleep(max(0, start + index / fps - time.perf_counter()))
            sent = time.perf_counter()
            burst.add(self.frames[index % DISTINCT_FRAMES])
        event = next(self.ranked)
        end, (frames, busy_s) = time.perf_counter(), self.progress()
        stack = self.control.status()["channels"][0]["post"].get("stack", {})
        burst.wait()
        return Sample(
            latency_ms=1000 * (end - sent),
            backend=event["backend"],
            fps=(count - 1) / (sent - start),
            worked=frames - first_frames,
            worked_last=(frames - span_frames).total(),
            stacking=stack.get("state") == "working",
            busy=(busy_s - first_busy_s) / (end - start),
        )

    def clear_products(self) -> None:
        """Deletes the products, which for each stage take twice the space of their burst."""
        for path in self.scratch.glob("out/denoised/*/*/*/*.fits"):
            path.unlink()

    def measure(self, stages: tuple[str, ...]) -> list[Sample]:
        """The first burst is not timed: it warms the daemon up, or gives the stages a backlog."""
        self.configure(stages)
        self.control.reload()
        self.send_burst()
        deadline = time.monotonic() + TIMEOUT_S
        while stages and time.monotonic() < deadline:  # until each has made its denoiser
            status = self.control.status()["channels"][0]["post"]
            if all(stage["frames"] or stage["state"] == "failing" for stage in status.values()):
                break
            time.sleep(0.05)
        samples = []
        for _ in range(self.options.bursts):
            samples.append(self.send_burst())
            self.clear_products()
        return samples


def report(title: str, samples: list[Sample]) -> float:
    print(f"\n{title}\n  latency ms  frames/s  stages busy  frames in the last 0.5 s  and in all")
    for each in samples:
        print(
            f"  {each.latency_ms:10.1f}  {each.fps:8.1f}  {each.busy:11.0%}"
            f"  {each.worked_last:24}  {', '.join(f'{n} {s}' for s, n in each.worked.items())}"
        )
    latencies = [each.latency_ms for each in samples]
    print(f"  median {statistics.median(latencies):.1f} ms, worst {max(latencies):.1f} ms")
    return statistics.median(latencies)


def run(options: argparse.Namespace, scratch: Path) -> bool:
    bench = Bench(options, scratch)
    bench.configure(())
    command = [options.build / "daemon/luckyd", "--config", bench.settings]
    log = scratch / "log"
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as daemon:
        try:
            while "ready\n" not in log.read_text():
                if daemon.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            without, with_all = bench.measure(()), bench.measure(STAGES)
            status = bench.control.status()
        finally:
            daemon.send_signal(signal.SIGTERM)

    base = report("No post-stages", without)
    ratio = report("All post-stages", with_all) / base
    print(f"\nratio of the medians: {ratio:.2f}")
    for name, stage in status["channels"][0]["post"].items():
        print(f"{name}: {stage['frames']} frames in {stage['busy_s']:.1f} s on {stage['backend']}")
    problems = [f"alarm {alarm['code']}: {alarm['reason']}" for alarm in status["alarms"]]
    if any(each.backend != options.backend for each in without + with_all):
        problems.append(f"a burst was not scored on {options.backend}")
    if not all(each.worked_last or each.stacking for each in with_all):
        problems.append("the stages were not seen at work at the end of every burst")
    if not all(any(each.worked[stage] for each in with_all) for stage in STAGES):
        problems.append("not every stage was at work while bursts arrived")
    for problem in problems:
        print(f"not a fair measurement: {problem}")
    return not problems and ratio <= 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=REPOSITORY / "build")
    parser.add_argument("--folder", help="for the output: about 14 GB at the defaults")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--bursts", type=int, default=5, help="that are timed, in each half")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--fps", type=float, default=50)
    parser.add_argument("--width", type=int, default=2560)
    parser.add_argument("--height", type=int, default=2160)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="luckyd-bench.", dir=options.folder) as scratch:
        return 0 if run(options, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
