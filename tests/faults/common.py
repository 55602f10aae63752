"""Options and reporting for this folder's programs. Importing it makes `support` importable."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPOSITORY / "tests/end_to_end"))

from support.harness import Harness  # noqa: E402

# AddressSanitizer holds on to freed memory, which would look like a leak.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}


def make_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    build = os.environ.get("LUCKYD_BUILD", REPOSITORY / "build")
    backend = os.environ.get("LUCKYD_TEST_BACKEND", "cpu")
    parser.add_argument("--build", type=Path, default=build, help="the build folder")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default=backend, help="for scoring")
    parser.add_argument("--seed", type=int, default=1, help="of every random choice")
    return parser


@contextlib.contextmanager
def scratch_harness(options):
    """Yields a Harness in a temporary folder, which is removed afterwards."""
    if not (options.build / "daemon/luckyd").exists():
        sys.exit(f"{options.build} holds no luckyd; build it, or give --build")
    with (
        tempfile.TemporaryDirectory(prefix="luckyd-") as folder,
        Harness(options.build.resolve(), options.backend, Path(folder).resolve()) as harness,
    ):
        yield harness


def usage(daemon):
    """Returns the daemon's resident and peak memory, and its numbers of files and threads."""
    process = Path(f"/proc/{daemon.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "rss_kib": int(status["VmRSS"].split()[0]),
        "peak_kib": int(status["VmHWM"].split()[0]),
        "files": len(os.listdir(process / "fd")),
        "threads": int(status["Threads"]),
    }


def report_errors(errors):
    """Prints the verdict, and returns the exit status."""
    for error in errors[:20]:
        print(f"FAULT: {error}")
    print(f"FAILED, with {len(errors)} faults" if errors else "passed")
    return 1 if errors else 0
