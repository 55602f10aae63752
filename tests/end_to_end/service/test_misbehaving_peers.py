"""Senders and subscribers that misbehave cost no frame that reached the daemon."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zmq
from support.checks import (
    check_file,
    check_latest,
    check_ranking,
    check_stored,
    column,
    digest,
    indices,
    snapshot,
)
from support.harness import QUICK_RANKING, frame_parts, wait_until, wait_until_read
from support.reference import make_burst

SOCKETS = ["router", "pull", "sub"]
SOON_MS, NEVER_MS = 500, 600_000
FRAMES, OTHERS = make_burst(4, seed=1), make_burst(4, seed=2)
# A channel of 1 MiB has room for two of these.
LARGE = {name: make_burst(2, (300, 400), seed=seed) for seed, name in enumerate("abc")}
ROOM_FOR_TWO = {"memory_mib": 1, "timeout_ms": NEVER_MS, **QUICK_RANKING}


def start(harness, socket, **settings):
    daemon = harness.daemon([{"socket": socket}], **settings).start()
    return daemon, daemon.subscriber(), daemon.sender()


@pytest.mark.parametrize("socket", SOCKETS)
def test_dropped_repeated_and_reordered_frames(harness, socket):
    daemon, events, sender = start(harness, socket, timeout_ms=SOON_MS)
    frames = make_burst(6)
    sender.send_burst(frames, [4, 0, 4, 5, 2, 0, 0])
    event = events.next("stored")
    assert indices(event, "missing") == [1, 3]
    check_ranking(event, frames, "clarity", without=[1, 3])
    check_stored(event, frames, daemon.root)
    assert events.counters(lambda now: now["stored_bursts"])["repeated_frames"] == 3


@pytest.mark.parametrize("socket", SOCKETS)
def test_late_frames_are_added_in_revisions(harness, socket):
    daemon, events, sender = start(harness, socket, timeout_ms=SOON_MS)
    burst = sender.send_burst(FRAMES, [0, 2])
    events.next("stored")
    before = {path: text for path, text in snapshot(daemon.root).items() if path.suffix == ".json"}
    for revision, sent in [(2, [3]), (3, range(4))]:
        sender.send_burst(FRAMES, sent, burst=burst)
        event = events.next("stored")
        assert (event["name"], event["revision"], event["added"]) == (burst, revision, 1)
        assert check_latest(event, FRAMES, daemon.root)["frames"] == event["frames"]
    check_ranking(event, FRAMES, "clarity")
    assert before.items() < snapshot(daemon.root).items()
    assert events.counters(lambda now: now["late_frames"] == 2)["stored_bursts"] == 1


@pytest.mark.parametrize(
    ("setting", "count"), [(4, None), (100, 4)], ids=["never", "only at first"]
)
def test_a_late_frame_needs_no_count(harness, setting, count):
    daemon = harness.daemon(frames=setting, timeout_ms=SOON_MS).start()
    sender = daemon.sender()
    sender.store(FRAMES, [0, 1, 3], burst="b", count=count)
    event = sender.store(FRAMES, [2], burst="b", count=None)
    assert (event["name"], event["revision"], indices(event, "missing")) == ("b", 2, [])
    check_latest(event, FRAMES, daemon.root)


@pytest.mark.parametrize("name", ["0002.fits", "0002.fits.part"])
def test_a_late_frame_whose_file_name_is_taken_is_stored_beside_its_burst(harness, name):
    daemon = harness.daemon(timeout_ms=SOON_MS, keep=1).start()
    sender = daemon.sender()
    first = sender.store(FRAMES, [0, 1, 3], burst="b")
    foreign_file = Path(first["frames"][0]["path"]).with_name(name)
    foreign_file.write_text("somebody else's")
    event = sender.store(FRAMES, [2], burst="b")
    assert (event["name"], indices(event, "missing")) == ("b~2", [0, 1, 3])
    check_stored(event, FRAMES, daemon.root)
    assert foreign_file.read_text() == "somebody else's"


def test_an_aborted_burst_does_not_hold_up_the_next(harness):
    daemon = harness.daemon(timeout_ms=NEVER_MS).start()
    sender = daemon.sender()
    aborted = sender.send_burst(FRAMES, [0, 1])
    check_stored(sender.store(OTHERS), OTHERS, daemon.root)
    daemon.process.terminate()
    daemon.wait_for_log("stopping")
    assert daemon.stop() == 0
    event = sender.reply("stored")
    assert (event["name"], indices(event, "missing")) == (aborted, [2, 3])
    check_stored(event, FRAMES, daemon.root)


@pytest.mark.parametrize("socket", SOCKETS)
def test_an_aborted_burst_is_not_mixed_with_the_next_of_its_id(harness, socket):
    daemon, events, sender = start(harness, socket, timeout_ms=NEVER_MS)
    sender.send_burst(FRAMES, [0, 1], burst="b")
    sender.send_burst(OTHERS, burst="b")
    aborted, whole = events.next("stored"), events.next("stored")
    assert (aborted["name"], indices(aborted, "missing")) == ("b", [2, 3])
    assert (whole["name"], indices(whole, "missing")) == ("b~2", [])
    check_stored(aborted, FRAMES, daemon.root)
    check_stored(whole, OTHERS, daemon.root)


@pytest.mark.parametrize("numbered", [False, True], ids=["named", "numbered"])
@pytest.mark.parametrize("reached", [3, 4], ids=["mid-burst", "between bursts"])
@pytest.mark.parametrize("first", [OTHERS[0], FRAMES[0]], ids=["new first", "same first"])
def test_a_restarted_counter_starts_a_whole_new_burst(harness, numbered, reached, first):
    daemon = harness.daemon(frames=4, timeout_ms=2000).start()
    sender, fresh = daemon.sender(), [first, *OTHERS[1:]]
    for frames in (FRAMES[:reached], fresh):
        for at, pixels in enumerate(frames):
            place = {"frame": 1 + at} if numbered else {"burst": 1, "index": at}
            sender.send_frame(pixels, **place)
    old, new = sender.reply("stored"), sender.reply("stored")
    assert (old["name"], indices(old, "missing")) == ("1", list(range(reached, 4)))
    assert (new["name"], indices(new, "missing")) == ("1~2", [])
    check_stored(old, FRAMES, daemon.root)
    check_stored(new, fresh, daemon.root)


@pytest.mark.parametrize("socket", ["router", "pull"])
@pytest.mark.parametrize("numbered", [False, True], ids=["named", "numbered"])
@pytest.mark.parametrize("runs", [(None, None), ("a", "b")], ids=["no runs", "runs"])
def test_two_cameras_on_one_channel_are_kept_apart(harness, socket, numbered, runs):
    daemon, events, first = start(harness, socket, frames=4, timeout_ms=NEVER_MS)
    cameras = [first, daemon.sender()]
    frames = [make_burst(8, seed=seed) for seed in (1, 2)]
    turns = sorted((at + 2 * who, who, at) for who in (0, 1) for at in range(8))
    for sent, (_, who, at) in enumerate(turns, 1):
        place = {"frame": at} if numbered else {"burst": at // 4, "index": at % 4}
        cameras[who].send_frame(frames[who][at], run=runs[who], **place)
        wait_until(lambda n=sent: daemon.status()["channels"][0]["frames"] == n, "the frame")
    stored = [tuple(column(events.next("stored"), "digest")) for _ in range(4)]
    assert set(stored) == {
        tuple(map(digest, each[at : at + 4])) for each in frames for at in (0, 4)
    }
    alarms = {event["code"] for _, event in events.seen if event["event"] == "alarm"}
    assert ("senders" in alarms) == (runs[0] is None)


def test_the_shape_may_change_between_bursts_of_one_id(harness):
    daemon = harness.daemon().start()
    sender = daemon.sender()
    # The second has the very bytes of the first, and so its digests.
    bursts = {"b": FRAMES, "b~2": FRAMES.reshape(4, 64, 48), "b~3": make_burst(3, dtype="float32")}
    for frames in bursts.values():
        sender.send_burst(frames, burst="b")
    for name, frames in bursts.items():
        event = sender.reply("stored")
        assert (event["name"], indices(event, "missing")) == (name, [])
        check_stored(event, frames, daemon.root)


@pytest.mark.parametrize("before", [4, 2], ids=["between bursts", "mid-burst"])
def test_the_shape_may_change_under_running_numbers(harness, before):
    daemon = harness.daemon(frames=4, timeout_ms=SOON_MS).start()
    sender = daemon.sender()
    sent = [*FRAMES[:before], *make_burst(4, (40, 56))]
    for number, pixels in enumerate(sent):
        sender.send_frame(pixels, frame=number)
    pending = {digest(pixels): pixels for pixels in sent}
    while pending:
        event = sender.reply("stored")
        for entry in event["frames"]:
            if entry["verdict"] != "missing":
                check_file(event, entry, pending.pop(entry["digest"]))


def test_the_frames_of_a_sender_that_vanishes_are_stored(harness):
    daemon, events, sender = start(harness, "router", timeout_ms=SOON_MS)
    with sender:
        burst = sender.send_burst(FRAMES, [0, 1])
        wait_until_read(sender)
    event = events.next("stored")
    assert indices(event, "missing") == [2, 3]
    check_stored(event, FRAMES, daemon.root)
    event = daemon.sender().store(FRAMES, burst=burst)
    assert indices(check_latest(event, FRAMES, daemon.root), "missing") == []


def drain(socket):
    messages = []
    while socket.poll(200):
        messages.append(socket.recv_multipart())
    return messages


def test_a_sender_that_never_reads_holds_up_nobody(harness):
    daemon = harness.daemon().start()
    events, non_reader = daemon.subscriber(), harness.socket(zmq.DEALER)
    non_reader.rcvhwm = 1
    non_reader.connect(daemon.channel()["endpoint"])
    for _ in range(5000):
        non_reader.send(b"to be refused")
    for index, pixels in enumerate(FRAMES):
        non_reader.send_multipart(frame_parts(pixels, burst="deaf", index=index, count=4))
    check_stored(events.next("stored"), FRAMES, daemon.root)
    check_stored(daemon.sender().store(OTHERS), OTHERS, daemon.root)
    assert daemon.stop() == 0
    assert len(drain(non_reader)) < 5000, "the replies never backed up, so this proved nothing"


def test_a_stalled_subscriber_holds_up_nobody(harness):
    daemon = harness.daemon(keep_count=1, bad_frames="discard").start()
    stalled = harness.socket(zmq.SUB)
    stalled.rcvhwm = 1
    stalled.subscribe(b"stored")
    stalled.subscribe(b"ranked")
    stalled.subscribe(b"status")
    stalled.connect(daemon.settings["publish"])
    stalled.recv_multipart()
    events, sender, frames = daemon.subscriber(), daemon.sender(), make_burst(30, (32, 32))
    for _ in range(200):
        event = sender.store(frames)
        assert events.next("stored")["name"] == event["name"]
    check_stored(event, frames, daemon.root, discard=True)
    assert daemon.stop() == 0
    assert len(drain(stalled)) < 400, "the events never backed up, so this proved nothing"


def test_a_router_defers_more_open_bursts_than_fit(harness):
    daemon = harness.daemon(**ROOM_FOR_TWO).start()
    sender = daemon.sender()
    for name, frames in LARGE.items():
        sender.send_burst(frames, [0], burst=name)
    refusal = sender.reply("refused")
    assert (refusal["burst"], refusal["retry"]) == ("c", True)
    for name, rest in [("a", [1]), ("b", [1]), ("c", [0, 1])]:
        event = sender.store(LARGE[name], rest, burst=name)
        assert (event["name"], indices(event, "missing")) == (name, [])
        check_stored(event, LARGE[name], daemon.root)


def send_large(sender, order):
    """Sends frames of LARGE, written as in "a0 b1"."""
    for name, index in order.split():
        sender.send_burst(LARGE[name], [int(index)], burst=name)


def expect_large(daemon, events, name, missing):
    event = events.next("stored")
    assert (event["name"], indices(event, "missing")) == (name, missing)
    check_latest(event, LARGE[name], daemon.root)


@pytest.mark.parametrize("socket", ["pull", "sub"])
def test_without_replies_the_oldest_open_burst_is_evicted(harness, socket):
    daemon, events, sender = start(harness, socket, **ROOM_FOR_TWO)
    send_large(sender, "a0 b0 c0 b1 c1")
    for name, missing in [("a", [1]), ("b", []), ("c", [])]:
        expect_large(daemon, events, name, missing)
    send_large(sender, "a0 a1")
    expect_large(daemon, events, "a", [])
    assert events.counters(lambda now: now["late_frames"])["evicted_bursts"] == 1


@pytest.mark.parametrize(
    ("socket", "order"),
    [(socket, "b0 c0 a0 b1 c1") for socket in SOCKETS]
    + [(socket, "b0 a0 c0 b1 c1") for socket in ("pull", "sub")],
)
def test_a_stray_repeat_of_a_stored_burst_evicts_no_live_one(harness, socket, order):
    daemon, events, sender = start(harness, socket, **ROOM_FOR_TWO)
    send_large(sender, "a0 a1")
    expect_large(daemon, events, "a", [])
    send_large(sender, order)
    expect_large(daemon, events, "b", [])
    expect_large(daemon, events, "c", [])


@pytest.mark.parametrize(
    "removed", [["good"], ["good", "bad"], ["good", "bad", "manifests"]], ids=str
)
def test_a_resent_burst_whose_files_were_removed_is_stored_again(harness, removed):
    daemon = harness.daemon().start()
    sender = daemon.sender()
    burst = sender.store(FRAMES)["burst"]
    for folder in removed:
        shutil.rmtree(daemon.root / folder / "camera")
    event = sender.store(FRAMES, burst=burst)
    assert not event.get("repeat")
    check_stored(event, FRAMES, daemon.root)
    assert sender.store(FRAMES, burst=burst)["repeat"]


@pytest.mark.parametrize("socket", SOCKETS)
def test_a_connecting_socket_recovers_after_an_oversize_message(harness, socket):
    daemon = harness.daemon([{"socket": socket, "bind": False}]).start()
    events, sender = daemon.subscriber(), daemon.sender()
    sender.socket.send_multipart([b"{}", np.zeros((256 << 20) + 1, np.uint8)], copy=False)
    events.counters(lambda now: now["disconnects"] > 0)

    def resend():  # what is sent before the new connection stands is lost
        sender.send_burst(FRAMES, burst="after")
        return events.next("status")["channels"][0]["stored_bursts"]

    wait_until(resend, "a burst over the new connection")
    manifest = check_latest({"channel": "camera", "name": "after"}, FRAMES, daemon.root)
    assert indices(manifest, "missing") == []
