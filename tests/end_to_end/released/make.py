"""Makes archives.tar.xz: a small archive of each layout, as release 0.1.0 wrote it.

Build that release, and run this with an empty /srv of its own:

    unshare -Urm sh -c 'mount -t tmpfs x /srv && python3 make.py BUILD'

Each root, /srv/luckyd/LAYOUT, has the frames of /srv/luckyd/in.fits five times. `lucky select`
stored them as in-0000, and the daemon's channel `camera` as these bursts:

    done     with its wavelet and stack products
    late     whose last frame came late, in a second revision
    owed     which is still in the backlog of both post-stages
    crashed  whose files are in the journal, and have no manifest
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from astropy.io import fits
from support.harness import Harness, wait_until
from support.products import FRAMES, declare_space_low, post_daemon, wait_until_done

TOP, TIME = Path("/srv/luckyd"), "2026-03-14T02:15:00"
SMALL = FRAMES[:4, :24, :32]


def store_bursts(harness, root, packing):
    daemon = post_daemon(harness, ["wavelet", "stack"], output={"root": root, **packing})
    daemon.settings["timeout_ms"] = 300
    sender = daemon.start().sender()
    sender.store(SMALL, burst="done", time=TIME)
    sender.store(SMALL, range(3), burst="late", time=TIME)
    sender.store(SMALL, burst="late", time=TIME)
    wait_until_done(daemon)
    declare_space_low(daemon)
    sender = daemon.restart().sender()
    sender.store(SMALL, burst="owed", time=TIME)

    fifo = root / "manifests/camera/20260314/crashed.json.part"  # the daemon waits at this FIFO
    os.mkfifo(fifo)
    sender.send_burst(SMALL, burst="crashed", time=TIME)
    wait_until(lambda: len(list(root.glob(".luckyd/camera/backlog/*/*.crashed"))) == 2, "backlog")
    daemon.kill()
    fifo.unlink()


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    TOP.mkdir()
    fits.writeto(TOP / "in.fits", SMALL)
    build = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, Harness(build, "cpu", Path(scratch)) as harness:
        for layout in ("frames", "cube"):
            for compression in ("none", "lossless"):
                root = TOP / f"{layout}-{compression}"
                packing = {"layout": layout, "compression": compression}
                store_bursts(harness, root, packing)
                sets = [f"--set=output.{name}={value}" for name, value in packing.items()]
                harness.lucky("select", TOP / "in.fits", "--out", root, *sets)
    with tarfile.open(Path(__file__).with_name("archives.tar.xz"), "w:xz") as tar:
        tar.add(TOP, ".", filter=without_owner)


if __name__ == "__main__":
    main()
