#!/usr/bin/env python3
"""Times `lucky bench` beside what others would write for a GPU, in one run.

The frames are on the GPU already, or with --pinned in pinned host memory. They are uint16, and each
time is a median in ms that ends with the scores on the host. Needs PyTorch and CuPy.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import cupy
import cupyx
import torch
from trial import BENCH_MODES, Lucky

Peers = dict[str, Callable[[], object]]

RING = (0.05, 0.15)  # the default, where 1 is the Nyquist frequency


def gradient(frames: torch.Tensor) -> torch.Tensor:
    pixels = frames.float()
    here = pixels[:, :-1, :-1]
    down, across = pixels[:, 1:, :-1] - here, pixels[:, :-1, 1:] - here
    return ((down * down + across * across) / 2).sqrt().mean((1, 2))


gradient_terms = cupy.ElementwiseKernel(
    "uint16 here, uint16 below, uint16 right",
    "float32 term",
    "float down = below - here, across = right - here;"
    "term = sqrtf((down * down + across * across) / 2)",
)


def fused_gradient(frames: cupy.ndarray) -> cupy.ndarray:
    terms = gradient_terms(frames[:, :-1, :-1], frames[:, 1:, :-1], frames[:, :-1, 1:])
    return terms.mean((1, 2))


def central_quarter(frames: cupy.ndarray) -> cupy.ndarray:
    _, rows, cols = frames.shape
    return frames[:, rows // 4 : rows // 4 + rows // 2, cols // 4 : cols // 4 + cols // 2]


class SpectralRatio:
    """Makes its window and ring ahead of time, as a plan of ours does."""

    def __init__(self, rows: int, cols: int) -> None:
        self.window = cupy.outer(cupy.hanning(rows), cupy.hanning(cols)).astype(cupy.float32)
        radius = 2 * cupy.hypot(cupy.fft.fftfreq(rows)[:, None], cupy.fft.rfftfreq(cols))
        self.rows, self.cols = cupy.nonzero((radius >= RING[0]) & (radius < RING[1]))

    def __call__(self, frames: cupy.ndarray) -> cupy.ndarray:
        spectra = cupy.fft.rfft2(central_quarter(frames) * self.window)
        powers = cupy.abs(spectra[:, self.rows, self.cols] / spectra[:, :1, 0]) ** 2
        return (powers / powers.mean(0)).mean(1)


def time_ms(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * median(times[1:])


def resident_peers(tensor: torch.Tensor) -> Peers:
    array = cupy.from_dlpack(tensor)
    copy, quarters = torch.empty_like(tensor), central_quarter(array).astype(cupy.float32)
    compiled, spectral_ratio = torch.compile(gradient), SpectralRatio(*quarters.shape[1:])
    return {
        "bare copy": lambda: copy.copy_(tensor),
        "gradient, PyTorch": lambda: gradient(tensor).cpu(),
        "gradient, torch.compile": lambda: compiled(tensor).cpu(),
        "spectral_ratio, CuPy": lambda: spectral_ratio(array).get(),
        "its transforms alone, cuFFT": lambda: cupy.fft.rfft2(quarters),
    }


def pinned_peers(tensor: torch.Tensor) -> Peers:
    array = cupy.from_dlpack(tensor)
    pinned = array.get(out=cupyx.empty_like_pinned(array))
    spectral_ratio = SpectralRatio(*central_quarter(array).shape[1:])

    def upload() -> cupy.ndarray:
        array.set(pinned)
        return array

    return {
        "bare upload": upload,
        "gradient, CuPy": lambda: fused_gradient(upload()).get(),
        "spectral_ratio, CuPy": lambda: spectral_ratio(upload()).get(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--width", type=int, default=2560)
    parser.add_argument("--height", type=int, default=2160)
    parser.add_argument("--repeats", type=int, default=31)
    parser.add_argument("--pinned", action="store_true", help="include the upload")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    args = parser.parse_args()

    light = torch.full((args.frames, args.height, args.width), 10000.0, device="cuda")
    tensor = torch.poisson(light).to(torch.uint16)
    print(f"{args.frames} x {args.width} x {args.height} on {torch.cuda.get_device_name()}")
    for name, work in (pinned_peers if args.pinned else resident_peers)(tensor).items():
        print(f"{name:<50}{time_ms(work, args.repeats):8.2f} ms")

    lucky = Lucky(args.build / "tools/lucky", "cuda")
    for mode, option in (BENCH_MODES if args.pinned else {"resident": "--resident"}).items():
        rows = lucky.bench(f"{args.width}x{args.height}", args.frames, args.repeats, option)
        for name, ms in rows.items():
            print(f"{f'{name}, lucky bench, {mode}':<50}{ms:8.2f} ms")


if __name__ == "__main__":
    main()
