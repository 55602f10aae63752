#!/usr/bin/python3
"""Sends bursts through kills, full disks, renames, moves and pauses, and checks what is on disk.

The seed fixes the pixels and the order and delays of the faults. Where in the daemon's work each
one lands is up to the scheduler.
"""

import functools
import itertools
import json
import random
import signal
import sys
import time
from collections import Counter

import common
import zmq
from camera import DAY, WINDOW, Camera, make_frames
from check_archive import check_archive
from support.disks import NoNamespaceError, SizeLimit, Tmpfs, daemon_on

SMALLEST_FILE = 2 * 2880
TIMEOUT_MS = 30


class Campaign:
    def __init__(self, harness, disk, seed, output):
        self.disk, self.random, self.counts = disk, random.Random(seed), Counter()
        self.daemon = daemon_on(harness, disk, output=output, timeout_ms=TIMEOUT_MS).start()
        self.camera = Camera(self.daemon, seed)
        self.found = []

    def _recovered(self):
        return set(self.daemon.root.glob("recovered/*/*/*/*"))

    def _kill_and_start(self):
        before = self._recovered()
        self.daemon.kill()
        if self.random.random() < 0.2:
            self.daemon.launch()
            time.sleep(self.random.uniform(0, 0.03))
            self.daemon.kill()
            self.counts["further kills, just after the launch"] += 1
        self.daemon.start()
        self.counts["kills"] += 1
        self.counts["kills that left recovered files"] += self._recovered() != before

    def kill_at_any_time(self):
        self.camera.run_for(self.random.uniform(0, 0.03))
        self._kill_and_start()

    def _wait_until_writing(self):
        """Aims at the first millisecond after a burst's folder appears, as a tmpfs is that fast."""
        camera, delay_s = self.camera, self.random.uniform(0, 0.001)
        camera.finish()
        folder = self.daemon.root / "good/camera" / DAY / str(camera.begun)
        camera.run_until(folder.exists, "folder", limit=camera.begun + 1, wait_ms=0)
        time.sleep(delay_s)

    def kill_while_writing(self):
        self._wait_until_writing()
        self._kill_and_start()

    def rename_the_root(self):
        """Renames it briefly. Only the burst that was being written may be answered meanwhile."""
        root, camera = self.daemon.root, self.camera
        self._wait_until_writing()
        away, begun = root.rename(root.with_name("away")), camera.begun
        camera.run_for(self.random.uniform(0.01, 0.05))
        if root.exists() or max(camera.answers) >= begun:
            self.found.append("a burst was stored while its root was away")
        away.rename(root)
        self.counts["renames of the root"] += 1

    def _move_archive(self):
        """Moves the archive of a daemon that was killed, and starts the daemon on it."""
        daemon = self.daemon
        place = daemon.root.with_name(f"moved{self.counts.total()}")
        daemon.root = daemon.settings["output"]["root"] = daemon.root.rename(place)
        daemon.start()

    def move_the_archive(self):
        self._wait_until_writing()
        self.daemon.kill()
        self.counts["moves of the archive"] += 1
        self._move_archive()

    def _interrupt_pause(self, when):
        self.counts[f"further kills, {when}"] += 1
        if self.random.random() < 0.25:
            self.daemon.kill()
            self.counts["further moves, in a pause"] += 1
            self._move_archive()
        else:
            self.daemon.restart(signal.SIGKILL)

    def _wait_until_replacing(self):
        """Waits for the first new file of a burst that is ranked again, or three time-outs."""
        number, end = self.camera.begun - 1, time.monotonic() + 3 * TIMEOUT_MS / 1000
        folder = self.daemon.root / "good/camera" / DAY / str(number)
        while time.monotonic() < end and not any(folder.glob("*.part")):
            pass
        time.sleep(self.random.uniform(0, 0.002))

    def pause(self):
        """Pauses a burst once or after every frame. Frames that are on disk are not resent."""
        camera = self.camera
        camera.finish()
        length = camera.begin_in_parts()
        cuts = range(1, length) if length > 8 else [self.random.randrange(1, length)]
        *parts, last = itertools.starmap(range, itertools.pairwise([0, *cuts, length]))
        for part in parts:
            camera.send_part(part)
            camera.run_until(lambda: not camera.unsaved, "answer", limit=0)
        if self.random.random() < 0.5:
            self._interrupt_pause("in a pause")
        camera.send_part(last)
        if self.random.random() < 0.5:
            self._wait_until_replacing()
            self._interrupt_pause("as a paused burst is written again")
        camera.finish()
        self.counts["bursts with pauses"] += 1

    def _wait_for_failed_write(self):
        with self.daemon.harness.socket(zmq.SUB) as alarms:
            alarms.subscribe(b"alarm")
            alarms.connect(self.daemon.settings["publish"])

            def failed():
                alarm = json.loads(alarms.recv_multipart()[1]) if alarms.poll(0) else {}
                return alarm.get("code") == "store" and self.disk.error_text in alarm["reason"]

            self.camera.run_until(failed, "failed write")
        self.counts["full disks that made a write fail"] += 1

    def fill_the_disk(self):
        max_free_bytes = SMALLEST_FILE if isinstance(self.disk, SizeLimit) else 100_000
        self.disk.fill(self.daemon, leave=self.random.randrange(max_free_bytes))
        self._wait_for_failed_write()
        if self.random.random() < 0.25:
            self.daemon.restart(signal.SIGKILL)
            self.counts["further kills, on a full disk"] += 1
        self.disk.free_space(self.daemon)

    def run(self, options):
        """Spreads the faults over the bursts, and returns the errors that are found."""
        ways = [self.kill_at_any_time, self.kill_while_writing]
        faults = [ways[i % 2] for i in range(options.kills)]
        faults += [self.fill_the_disk] * options.full_disks + [self.pause] * options.pauses
        faults += [self.rename_the_root] * options.renames + [self.move_the_archive] * options.moves
        self.random.shuffle(faults)
        camera, bursts = self.camera, options.bursts
        for done, fault in enumerate(faults):
            # More than a window of answers proves that the daemon got over the last fault.
            due = max(bursts * done // len(faults), len(camera.answers) + WINDOW + 1)
            camera.run_until(lambda due=due: len(camera.answers) >= due, "answer")
            fault()
        camera.finish(max(bursts, camera.begun + 1))
        status = self.daemon.stop()

        self.counts["bursts"] = camera.begun
        self.counts["frames"] = sum(len(answer["frames"]) for answer in camera.answers.values())
        self.counts["answers that frames are spooled"] = camera.spooled
        self.counts["resends"] = camera.resent
        self.counts["bursts answered as repeats"] = sum(
            "repeat" in a for a in camera.answers.values()
        )
        self.counts["recovered files"] = len(self._recovered())
        self.counts["compressed files"] = sum(
            b"ZCMPTYPE" in path.read_bytes() for path in self.daemon.root.glob("good/**/*.fits")
        )
        frames_of = functools.partial(make_frames, camera.seed)
        found = [*self.found, *check_archive(self.daemon.root, camera.answers, frames_of)]
        return found + ([f"the last luckyd exited with {status}"] if status else [])


def choose_disk(harness, options):
    if options.disk != "limit":
        faults = options.kills + options.full_disks + options.renames + options.moves
        max_bursts = options.bursts + 50 * (faults + options.pauses)
        try:
            return Tmpfs(harness, mib=16 + max_bursts // 8, inodes=1000 + 20 * max_bursts)
        except NoNamespaceError as error:
            if options.disk == "tmpfs":
                sys.exit(str(error))
            print(f"{error}; a limit on file size stands in for it")
    return SizeLimit(harness)


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--bursts", type=int, default=1000, help="at least so many")
    parser.add_argument("--kills", type=int, default=100, help="with SIGKILL")
    parser.add_argument("--full-disks", type=int, default=20, help="each until a write fails")
    parser.add_argument("--renames", type=int, default=50, help="of the root, during a write")
    parser.add_argument("--moves", type=int, default=50, help="of the archive, after a kill")
    parser.add_argument("--pauses", type=int, default=80, help="bursts that outlast the time-out")
    parser.add_argument(
        "--disk",
        choices=["auto", "tmpfs", "limit"],
        default="auto",
        help="a tmpfs of our own that really fills, or TMPDIR with a limit on file size",
    )
    parser.add_argument(
        "--compression", choices=["none", "lossless"], default="none", help="of the stored frames"
    )
    options = parser.parse_args()
    with common.scratch_harness(options) as harness:
        output = {"compression": options.compression}
        campaign = Campaign(harness, choose_disk(harness, options), options.seed, output)
        print(f"seed {options.seed}, on a {type(campaign.disk).__name__}", flush=True)
        errors = campaign.run(options)
    for name, count in sorted(campaign.counts.items()):
        print(f"{count:7} {name}")
    return common.report_errors(errors)


if __name__ == "__main__":
    sys.exit(main())
