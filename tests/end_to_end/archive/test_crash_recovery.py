"""No frame is lost or duplicated when the daemon is killed, stopped or started twice."""

import os
import resource
import signal

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_latest, check_stored, indices, snapshot
from support.disks import daemon_on
from support.harness import next_alarm, parse_event, wait_until, wait_until_read
from support.reference import make_burst

FRAMES = make_burst(4)
DAY, BURST = "20260314", {"burst": "b", "time": "2026-03-14T02:15:00"}


def kill_before_the_manifest(daemon, sent=range(4), manifest="b.json", written="*.fits"):
    """Kills the daemon with the frames' files in place. A FIFO keeps it from going further."""
    fifo = daemon.root / "manifests/camera" / DAY / f"{manifest}.part"
    fifo.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(fifo)
    with daemon.sender() as sender:
        sender.send_burst(FRAMES, sent, **BURST)
        wait_until(
            lambda: len(list(daemon.root.glob(f"[gb]*/camera/{DAY}/b/{written}"))) == 4, "files"
        )
    daemon.kill()
    fifo.unlink()


def check_recovered(folder, expected=range(4)):
    assert sorted(path.name for path in folder.iterdir()) == [f"{i:04}.fits" for i in expected]
    for index in expected:
        pixels = fits.getdata(folder / f"{index:04}.fits", memmap=False)
        np.testing.assert_array_equal(pixels, FRAMES[index])


def check_resend_is_stored_once(daemon):
    sender = daemon.sender()
    event = sender.store(FRAMES, **BURST)
    assert (event["name"], event["revision"], event.get("repeat")) == ("b", 1, None)
    check_stored(event, FRAMES, daemon.root)
    assert sender.store(FRAMES, **BURST)["repeat"]


def test_uncommitted_frames_are_recovered_and_reported(harness):
    daemon = harness.daemon().start()
    kill_before_the_manifest(daemon)
    daemon.start()
    folder = daemon.root / "recovered/camera" / DAY / "b"
    check_recovered(folder)
    assert {path.parent for path in snapshot(daemon.root)} == {folder}
    assert str(folder) in daemon.log
    check_resend_is_stored_once(daemon)
    assert daemon.subscriber().counters(lambda now: now["stored_bursts"])["recovered_files"] == 4


def test_a_second_crash_overwrites_nothing_that_was_recovered(harness):
    daemon = harness.daemon().start()
    for _ in range(2):
        kill_before_the_manifest(daemon)
        daemon.start()
    check_resend_is_stored_once(daemon)
    for name in ("b", "b~2"):
        check_recovered(daemon.root / "recovered/camera" / DAY / name)


def test_a_crash_over_late_frames_leaves_the_committed_ones_alone(harness):
    daemon = harness.daemon(timeout_ms=500).start()
    first = daemon.sender().store(FRAMES, [0, 1], **BURST)
    kill_before_the_manifest(daemon, manifest="b.r2.json.part", written="*.fits.part")
    daemon.start()
    assert len(list(daemon.root.glob("recovered/camera/*/b/*.part"))) == 4
    check_stored(first, FRAMES, daemon.root)
    event = daemon.sender().store(FRAMES, **BURST)
    assert (event["name"], event["revision"], indices(event, "missing")) == ("b", 2, [])
    check_latest(event, FRAMES, daemon.root)


def test_frames_are_recovered_to_another_file_system(harness, tmpfs):
    recovered = tmpfs().path / "recovered"
    daemon = harness.daemon()
    daemon.settings["output"]["recovered"] = recovered
    kill_before_the_manifest(daemon.start())
    check_resend_is_stored_once(daemon.start())
    check_recovered(recovered / "camera" / DAY / "b")


def test_a_burst_whose_reply_was_lost_in_a_crash_is_not_stored_again(harness):
    daemon = harness.daemon().start()
    first = daemon.sender().store(FRAMES, **BURST)
    before = snapshot(daemon.root)
    again = daemon.restart(signal.SIGKILL).sender().store(FRAMES, **BURST)
    assert (again["repeat"], again["frames"]) == (True, first["frames"])
    assert snapshot(daemon.root) == before
    check_stored(first, FRAMES, daemon.root)


def check_held_until_there_is_space(daemon, disk):
    events, sender = daemon.subscriber(), daemon.sender()
    sender.send_burst(FRAMES, **BURST)
    assert disk.error_text in next_alarm(events, "store")["reason"]
    disk.free_space(daemon)
    event = sender.reply("stored")
    assert event["name"] == "b"
    check_stored(event, FRAMES, daemon.root)


def test_the_daemon_starts_on_a_full_disk(harness, disk):
    daemon = daemon_on(harness, disk).start()
    disk.fill(daemon)
    limit = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    daemon.kill()
    daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    check_held_until_there_is_space(daemon, disk)


def test_the_daemon_starts_after_a_crash_with_no_space_to_recover(harness, tmpfs):
    disk = tmpfs()
    daemon = daemon_on(harness, disk).start()
    kill_before_the_manifest(daemon)
    disk.fill()
    disk.use_up_inodes()
    check_held_until_there_is_space(daemon.start(), disk)
    check_recovered(daemon.root / "recovered/camera" / DAY / "b")


def test_stopping_opens_no_new_burst(harness):
    daemon = harness.daemon(timeout_ms=600_000).start()
    sender, newcomer = daemon.sender(), daemon.sender()
    sender.send_burst(FRAMES, [0], **BURST)
    wait_until_read(sender)
    daemon.process.terminate()

    def refusal():  # until then, the daemon takes these for frames that were already on their way
        newcomer.send_burst(FRAMES[:1])
        answer = parse_event(newcomer.socket.recv(), daemon.backend)
        return answer["event"] == "refused" and answer

    answer = wait_until(refusal, "a refusal")
    assert (answer["retry"], "stopping" in answer["reason"]) == (True, True)
    event = sender.store(FRAMES, [1, 2, 3], **BURST)
    assert daemon.wait() == 0
    assert indices(event, "missing") == []
    check_stored(event, FRAMES, daemon.root)
    assert not list(daemon.root.glob(f"*/camera/*/{answer['burst']}"))


def test_stopping_on_a_full_disk_names_the_unstored_and_exits_with_1(harness, disk):
    daemon = daemon_on(harness, disk, timeout_ms=500).start()
    sender = daemon.sender()
    stored = sender.store(FRAMES)
    before = snapshot(daemon.root)
    disk.fill(daemon)
    unstored = [sender.send_burst(FRAMES, sent) for sent in (None, None, [0])]
    wait_until_read(sender)
    assert daemon.stop() == 1
    lines = [line for line in daemon.log.splitlines() if "NOT stored" in line]
    assert len(lines) == len(unstored)
    for burst, line in zip(unstored, lines, strict=True):
        assert (f"burst {burst} " in line, disk.error_text in line) == (True, True)
    assert not sender.socket.poll(0)
    assert snapshot(daemon.root) == before
    check_stored(stored, FRAMES, daemon.root)


@pytest.mark.parametrize("way", ["same path", "symbolic link", "other channel"])
def test_a_second_daemon_on_the_same_output_is_refused(harness, way):
    first = harness.daemon().start()
    root = first.root
    if way == "symbolic link":
        root = harness.folder / "link"
        root.symlink_to(first.root)
    channel = {"name": "other" if way == "other channel" else "camera"}
    second = harness.daemon([channel], output={"root": root}).launch()
    assert second.wait() == 1
    assert ("another luckyd" in second.log, str(root) in second.log) == (True, True)
    check_stored(first.sender().store(FRAMES), FRAMES, first.root)


@pytest.mark.parametrize("setting", ["publish", "control"])
def test_a_second_daemon_on_the_same_ipc_path_is_refused(harness, setting):
    path = harness.socket_path()
    first = harness.daemon(**{setting: f"ipc://{path}"}).start()
    inode = path.stat().st_ino
    second = harness.daemon(**{setting: f"ipc://{path}"}).launch()
    assert second.wait() == 1
    assert ("another luckyd" in second.log, str(path) in second.log) == (True, True)
    assert path.stat().st_ino == inode
    events = first.subscriber()
    first.sender().send_burst(FRAMES)
    check_stored(events.next("stored"), FRAMES, first.root)
