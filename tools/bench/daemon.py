#!/usr/bin/env python3
"""Streams reference bursts to a daemon over TCP; reports its losses, rate and peak memory."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FRAMES, WIDTH, HEIGHT = 100, 2560, 2160
OVERHEAD_MIB = 300  # what the CPU back end may use beyond memory_mib


def free_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def stream(build: Path, endpoint: str, bursts: int) -> list[dict[str, int]]:
    """Returns the counts of each burst that was stored."""
    shape = [f"--size={WIDTH}x{HEIGHT}", f"--frames={FRAMES}", f"--bursts={bursts}"]
    sender = subprocess.run(
        [build / "tools/lucky", "simulate", endpoint, "--json", "--loop=10", *shape],
        stdout=subprocess.PIPE,
        check=True,
    )
    return [json.loads(line)["counts"] for line in sender.stdout.splitlines()]


def run(options: argparse.Namespace, scratch: Path) -> bool:
    endpoint = free_endpoint()
    settings = scratch / "luckyd.conf"
    settings.write_text(
        f'backend = "{options.backend}"; memory_mib = {options.memory_mib};\n'
        f'output = {{ root = "{scratch}"; }};\n'
        f'channels = ( {{ name = "bench"; endpoint = "{endpoint}"; }} );\n'
    )
    program = str(options.build / "daemon/luckyd")
    daemon = os.posix_spawn(program, [program, "--config", str(settings)], os.environ)
    try:
        start = time.monotonic()
        counts = stream(options.build, endpoint, options.bursts)
        seconds = time.monotonic() - start
    finally:
        os.kill(daemon, signal.SIGTERM)
        _, status, usage = os.wait4(daemon, 0)

    stored = sum(burst["good"] + burst["bad"] for burst in counts)
    peak_mib = usage.ru_maxrss / 1024
    print(f"{stored} of {options.bursts * FRAMES} frames ranked and stored, {len(counts)} answers")
    print(f"{seconds:.1f} s, {stored * WIDTH * HEIGHT * 2 / seconds / 1e9:.2f} GB/s")
    print(f"peak memory {peak_mib:.0f} MiB = memory_mib {peak_mib - options.memory_mib:+.0f} MiB")
    within = options.backend != "cpu" or peak_mib <= options.memory_mib + OVERHEAD_MIB
    return bool(status == 0 and stored == options.bursts * FRAMES and within)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--folder", help="on the disk to test; needs 1.1 GB a burst")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bursts", type=int, default=10)
    parser.add_argument("--memory-mib", type=int, default=3400)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="luckyd-bench.", dir=options.folder) as scratch:
        return 0 if run(options, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
