#!/usr/bin/env python3
"""Times `lucky select` over archives of many small files: a first run, a second, and a shard."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SIDE, BLOCK = 32, 2880
CARDS = {"SIMPLE": "T", "BITPIX": 8, "NAXIS": 2, "NAXIS1": SIDE, "NAXIS2": SIDE, "EXPTIME": 0.002}


def make_archive(folder: Path, files: int) -> None:
    cards = [*(f"{name:8}= {value:>20}" for name, value in CARDS.items()), "END"]
    header = "".join(card.ljust(80) for card in cards).ljust(BLOCK).encode()
    pixels = random.Random(0)
    folder.mkdir()
    for number in range(files):
        data = pixels.randbytes(SIDE * SIDE).ljust(BLOCK, b"\0")
        (folder / f"f{number}.fits").write_bytes(header + data)


def measure(command: list[str], scratch: Path) -> str:
    """Uses GNU time, since the peak memory of a child of Python would include Python's."""
    report = scratch / "time.txt"
    timed = ["time", "--format=%e %U %S %M", f"--output={report}", *command]
    result = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        sys.exit(result.stderr.decode(errors="replace"))
    wall, user, system, peak_kib = map(float, report.read_text().split())
    return f"{wall:.2f} | {user:.2f} | {system:.2f} | {peak_kib / 1024:.1f}"


def run(build: Path, scratch: Path, files: int) -> bool:
    make_archive(scratch / "in", files)
    out = scratch / "out"
    command = [str(build / "tools/lucky"), "select", str(scratch / "in"), f"--out={out}"]
    command += ["--backend=cpu", "--metric=gradient"]
    for name in ("first", "again"):
        print(f"| {files} | {name} | {measure(command, scratch)} |", flush=True)
    stored = sum(1 for _ in out.rglob("*.fits"))
    shutil.rmtree(out)
    print(f"| {files} | shard 1/10 | {measure([*command, '--shard=1/10'], scratch)} |", flush=True)
    return stored == files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--folder", help="on the disk to test; needs 16 KiB a file")
    options = parser.parse_args()
    print("| Files | Run | Wall, s | User, s | System, s | Peak, MiB |\n|---|---|---|---|---|---|")
    for files in options.files:
        with tempfile.TemporaryDirectory(prefix="luckyd-bench.", dir=options.folder) as scratch:
            if not run(options.build, Path(scratch), files):
                sys.exit("not every frame was stored once")
    return 0


if __name__ == "__main__":
    sys.exit(main())
