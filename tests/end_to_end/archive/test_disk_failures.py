"""A disk that is full, read-only or gone holds a burst up, and the daemon carries on by itself."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import zmq
from support.checks import check_latest, check_stored, column
from support.disks import MIB, SizeLimit, daemon_on
from support.harness import QUICK_RANKING, alarm_codes, next_alarm, wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(4)


class Outage:
    """A daemon that has stored one burst, and is about to lose its disk."""

    def __init__(self, daemon, frames=FRAMES, folders=None):
        self.daemon, self.frames, self.folders = daemon.start(), frames, folders
        self.events, self.sender = daemon.subscriber(), daemon.sender()
        self.first = self.sender.store(frames)
        self.burst = None

    def hold_a_burst(self):
        """Returns the alarm's reason."""
        self.burst = self.sender.send_burst(self.frames)
        reason = next_alarm(self.events, "store")["reason"]
        assert self.burst in reason
        assert not self.sender.socket.poll(0)
        return reason

    def check_carries_on(self):
        event = self.sender.reply("stored")
        assert (event["name"], event["revision"]) == (self.burst, 1)
        for each in (self.first, event):
            manifest = check_latest(each, self.frames, self.daemon.root, self.folders)
            assert None not in column(manifest, "path")
        status = self.events.next("status", lambda now: now["channels"][0]["stored_bursts"] == 2)
        assert "store" not in alarm_codes(status)
        assert not list(self.daemon.root.rglob("*.part"))


def test_a_full_disk_holds_the_burst_until_there_is_space(harness, disk):
    outage = Outage(daemon_on(harness, disk))
    disk.fill(outage.daemon)
    assert disk.error_text in outage.hold_a_burst()
    assert "store" in alarm_codes(outage.events.next("status"))
    disk.free_space(outage.daemon)
    outage.check_carries_on()


def test_a_disk_that_fills_within_the_last_block_of_a_file(harness, disk):
    outage = Outage(daemon_on(harness, disk), FRAMES[:1])
    size = Path(outage.first["frames"][0]["path"]).stat().st_size
    # On a real disk the journal takes one block, which leaves the frame one short.
    block = os.statvfs(disk.path).f_frsize
    disk.fill(outage.daemon, size - 1 if isinstance(disk, SizeLimit) else -(-size // block) * block)
    reason = outage.hold_a_burst()
    assert ("0000.fits" in reason, disk.error_text in reason) == (True, True)
    disk.free_space(outage.daemon)
    outage.check_carries_on()


def test_the_disk_may_fill_at_any_block_of_a_burst(harness, tmpfs):
    """Stopping makes the daemon try at once, where it would wait a second."""
    disk, frames, refused = tmpfs(), FRAMES[:2], set()
    daemon = daemon_on(harness, disk)
    for blocks in range(100):
        with daemon.start().sender() as sender:
            disk.fill(leave=blocks * os.statvfs(disk.path).f_frsize)
            sender.send_burst(frames, burst="b")
            wait_until(lambda: "stored burst" in daemon.log or "alarm store" in daemon.log, "a try")
            if daemon.stop() == 0:
                event = sender.reply("stored")
                break
        assert not [*daemon.root.rglob("*.fits*"), *daemon.root.rglob("*.json*")]
        refused |= {kind for kind in ("journal", ".fits", "ledger", ".json") if kind in daemon.log}
        disk.free_space()
        shutil.rmtree(daemon.root)
    assert refused == {"journal", ".fits", "ledger", ".json"}
    assert event["name"] == "b"
    check_stored(event, frames, daemon.root)


def test_a_read_only_disk_holds_the_burst(harness, tmpfs):
    disk = tmpfs()
    outage = Outage(daemon_on(harness, disk))
    disk.mount("ro")
    assert os.strerror(errno.EROFS) in outage.hold_a_burst()
    disk.unmount()
    outage.check_carries_on()


def test_a_root_that_was_moved_away_is_not_made_again(harness):
    outage = Outage(harness.daemon())
    root = outage.daemon.root
    away = root.rename(root.with_name("away"))
    assert str(root) in outage.hold_a_burst()
    assert not root.exists()
    away.rename(root)
    outage.check_carries_on()


@pytest.mark.parametrize("folder", ["root", "good", "bad", "manifests"])
@pytest.mark.parametrize("below", ["", "data"], ids=["mount point", "below it"])
def test_nothing_is_written_under_an_unmounted_disk(harness, tmpfs, folder, below):
    disk, daemon = tmpfs(), harness.daemon()
    output = daemon.settings["output"]
    output[folder] = disk.path / below
    daemon.root = output["root"]
    outage = Outage(daemon, folders=[output.get(n, daemon.root / n) for n in ("good", "bad")])
    if folder == "manifests":  # where the checks look for them
        (daemon.root / "manifests").symlink_to(output[folder])
    disk.unmount()
    assert str(disk.path) in outage.hold_a_burst()
    assert not list(disk.path.iterdir())
    disk.mount()
    outage.check_carries_on()


@pytest.mark.parametrize("full", ["good", "bad"])
def test_good_and_bad_may_be_on_different_file_systems(harness, tmpfs, full):
    disks, daemon = {"good": tmpfs(), "bad": tmpfs()}, harness.daemon()
    folders = {name: disk.path / name for name, disk in disks.items()}
    daemon.settings["output"] |= folders
    outage = Outage(daemon, folders=folders.values())
    for entry in outage.first["frames"]:
        assert Path(entry["path"]).is_relative_to(folders[entry["verdict"]])
    disks[full].fill()
    assert str(folders[full]) in outage.hold_a_burst()
    status = outage.events.next("status", lambda now: now["disk"]["free_bytes"] == 0)
    shown = {each["path"]: each["free_bytes"] for each in status["disks"]}
    assert (len(shown), shown[str(folders[full])]) == (3, 0)
    disks[full].free_space()
    outage.check_carries_on()


@pytest.mark.parametrize("socket", ["router", "pull"])
def test_a_full_disk_slows_the_sender_and_times_nothing_out(harness, disk, socket):
    channels = [{"socket": socket, **QUICK_RANKING}]
    daemon = daemon_on(harness, disk, channels, memory_mib=1, timeout_ms=800).start()
    events, sender, frames = daemon.subscriber(), daemon.sender(), make_burst(2, (300, 400))
    sender.socket.sndhwm = 2
    disk.fill(daemon)
    sent = 0
    while sender.socket.poll(1000, zmq.POLLOUT):
        assert sent < 24, "the daemon takes in more than its memory holds"
        sender.send_burst(frames, [sent % 2], burst=sent // 2)
        sent += 1
    assert events.counters(lambda now: now["waiting"])["queued_bursts"] == 2

    disk.free_space(daemon)
    sender.send_burst(frames, range(sent % 2, 2), burst=sent // 2)
    for number in range(sent // 2 + 1):
        event = events.next("stored")
        assert (event["name"], event["counts"]["missing"]) == (str(number), 0)
        check_latest(event, frames, daemon.root)


def test_little_free_space_raises_an_alarm_and_stops_nothing(harness):
    daemon = harness.daemon()
    daemon.settings["output"]["min_free_mib"] = shutil.disk_usage(harness.folder).total // MIB + 1
    assert str(daemon.root) in next_alarm(daemon.start().subscriber(), "disk")["reason"]
    check_stored(daemon.sender().store(FRAMES), FRAMES, daemon.root)


def test_the_alarm_for_free_space_ends_when_space_is_freed(harness, tmpfs):
    disk = tmpfs()
    daemon = daemon_on(harness, disk, output={"min_free_mib": 4}).start()
    events = daemon.subscriber()
    status = events.next("status")
    assert (alarm_codes(status), status["disk"]["seconds_to_full"]) == (set(), None)
    disk.fill(leave=3 * MIB)
    events.next("status", lambda now: now["disk"]["free_bytes"] == 3 * MIB)
    status = events.next("status", lambda now: "disk" in alarm_codes(now))
    (shown,) = status["disks"]
    assert (shown["free_bytes"], shown["total_bytes"]) == (3 * MIB, 16 * MIB)
    disk.free_space()
    events.next("status", lambda now: not now["alarms"])


def test_a_filling_disk_raises_an_alarm_early_with_the_time_left(harness, tmpfs):
    disk = tmpfs(mib=64)
    daemon = daemon_on(harness, disk, output={"min_free_mib": 1}, **QUICK_RANKING).start()
    events, sender, frames = daemon.subscriber(), daemon.sender(), make_burst(4, (300, 400))

    def store_for_a_second():
        check_latest(sender.store(frames), frames, daemon.root)
        status = events.next("status")
        return status["alarms"] and status

    status = wait_until(store_for_a_second, "an alarm")
    assert alarm_codes(status) == {"disk"}
    assert status["disk"]["free_bytes"] > 16 * MIB
    # A burst comes with each status, and so a second's worth of disk is about one burst.
    expected_s = status["disk"]["free_bytes"] / frames.nbytes
    assert expected_s / 4 < status["disk"]["seconds_to_full"] < 30 * 60
    assert status["disks"][0]["seconds_to_full"] == status["disk"]["seconds_to_full"]
