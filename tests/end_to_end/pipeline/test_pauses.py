"""A burst whose camera pauses, or is slower than `timeout_ms`, ends as if it had come in one go."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_latest, check_ranking, column, indices, latest_manifest
from support.harness import alarms_besides_disk, next_alarm, wait_until
from support.reference import make_burst

FRAMES = make_burst(12, seed=5)
DAY, NOON = "20260314", "2026-03-14T12:00:00"
PROMPT_CLOSINGS = 8


def start(harness, channels=({},), output=None, **settings):
    daemon = harness.daemon(channels, **{"timeout_ms": 200, "metric": "gradient"} | settings)
    daemon.settings["output"] |= output or {}
    return daemon.start()


def answer(sender):
    return json.loads(sender.socket.recv())


def send_slowly(sender, frames, chosen, **fields):
    """Each frame waits for the answer to the one before, and so for a time-out."""
    answers = []
    for index in chosen:
        sender.send_burst(frames, [index], burst="b", **fields)
        answers.append(answer(sender))
    return answers


def index_entries(daemon):
    return {path.name for path in daemon.root.glob(".luckyd/*/ledger/*/*") if not path.suffix}


def contents(root, name):
    """A burst's files, but for the cards that differ between two bursts of the same frames."""
    found = {}
    for path in root.glob(f"*/camera/*/{name}*/*.fits"):
        with fits.open(path, memmap=False) as hdus:
            own = ("BURST", "CHECKSUM", "DATE")
            found[path.parts[-5], path.name] = [
                ({key: str(hdu.header[key]) for key in hdu.header if key not in own}, data)
                for hdu in hdus
                for data in [None if hdu.data is None else np.asarray(hdu.data).tobytes()]
            ]
    return found


@pytest.mark.parametrize("output", [{}, {"layout": "cube", "compression": "lossless"}], ids=str)
@pytest.mark.parametrize("kind", ["science", "dark"])
def test_a_paused_burst_has_the_files_of_one_that_did_not_pause(harness, output, kind):
    daemon = start(harness, output=output, keep=0.5)
    sender = daemon.sender()

    def send(burst, chosen):
        for index in chosen:
            cards = {"FILTER": "3934 Å", "EXPTIME": [0.001, 0.005][index % 2], "HISTORY": "test"}
            fields = {"burst": burst, "index": index, "count": 12, "kind": kind, "cards": cards}
            sender.send_frame(FRAMES[index], time=f"{NOON}.{index:02}", **fields)
        return sender.reply("stored")

    whole = send("whole", range(12))
    send("paused", range(7))
    send("paused", [7, 8])
    event = send("paused", range(9, 12))
    assert (event["name"], event["added"], event["rankings"]) == ("paused", 3, 3)
    for member in ("verdict", "rank", "score", "digest"):
        assert column(event, member) == column(whole, member)
    assert (event["time"], event["warnings"]) == (whole["time"], whole["warnings"])
    assert contents(daemon.root, "paused") == contents(daemon.root, "whole") != {}
    harness.lucky("verify", daemon.root)


@pytest.mark.threads
def test_a_slow_camera_ends_with_the_best_frames(harness):
    daemon, frames = start(harness, timeout_ms=5), make_burst(30, (32, 32))
    sender = daemon.sender()
    *answers, event = send_slowly(sender, frames, range(30))
    while event["event"] != "stored" or event["counts"]["missing"]:
        event = answer(sender)
    assert "spooled" in {each["event"] for each in answers}
    check_ranking(event, frames, "gradient")
    check_latest(event, frames, daemon.root)
    assert not list(daemon.root.glob(".luckyd/*/spool/*"))
    wait_until(lambda: daemon.status()["channels"][0]["late_frames"] == 29, "the counters")
    (counters,) = daemon.status()["channels"]
    assert [counters[name] for name in ("good", "bad", "missing", "stored_bursts")] == [21, 9, 0, 1]


def test_a_ranking_that_keeps_fewer_is_not_counted_twice(harness):
    daemon = start(harness, keep=0.5)
    sender = daemon.sender()
    sender.store(FRAMES, range(6), burst="b")
    daemon.ask("set", settings={"keep": 0.25})
    sender.store(FRAMES, range(6, 12), burst="b")
    sender.store(FRAMES, burst="later")
    sender.store(FRAMES, burst="last")
    wait_until(lambda: daemon.status()["channels"][0]["stored_bursts"] == 3, "the counters")
    assert [daemon.status()["channels"][0][name] for name in ("good", "bad")] == [9, 27]


def test_two_slow_cameras_with_the_same_ids_raise_an_alarm(harness):
    """Their frames never meet in an open burst."""
    daemon = start(harness, timeout_ms=5)
    events = daemon.subscriber()
    cameras = [(daemon.sender(), FRAMES), (daemon.sender(), make_burst(12, seed=6))]
    for index in range(3):
        for sender, frames in cameras:
            send_slowly(sender, frames, [index])
    assert "two senders" in next_alarm(events, "senders")["reason"]


def send_numbered(sender, numbers, **fields):
    for number in numbers:
        sender.send_frame(FRAMES[number % 12], frame=100 + number, count=12, **fields)


@pytest.mark.parametrize(
    ("rest", "later", "name", "missing"),
    [
        (range(7, 12), "12:20", "100", 2),
        (range(5, 17), "12:20", "105", 0),
        ([5], "12:40", "105", 11),
    ],
    ids=["the rest of the burst", "a new acquisition", "much later"],
)
def test_running_numbers_go_on_after_a_restart_in_a_pause(harness, rest, later, name, missing):
    daemon = start(harness)
    with daemon.sender() as sender:
        send_numbered(sender, range(5), time=NOON, run="r")
        sender.reply("stored")
    sender = daemon.restart().sender()
    send_numbered(sender, rest, time=f"2026-03-14T{later}:00", run="r")
    event = sender.reply("stored")
    assert (event["name"], event["counts"]["missing"]) == (name, missing)


@pytest.mark.threads
def test_an_acquisition_after_many_snapshots_is_a_burst_of_its_own(harness):
    """The last snapshot is in a burst that is being kept open, as for a slow camera."""
    daemon = start(harness, timeout_ms=100)
    sender = daemon.sender()
    for number in range(PROMPT_CLOSINGS + 1):
        time.sleep(0.3 * (number == PROMPT_CLOSINGS))  # the wait is four times this
        send_numbered(sender, [number])
        last = answer(sender)
    assert last["event"] == "spooled"
    send_numbered(sender, range(9, 21))
    stored = {event["name"]: event for event in (sender.reply("stored") for _ in range(2))}
    assert indices(stored["100"], "missing") == [9, 10, 11]
    check_ranking(stored["109"], np.roll(FRAMES, -9, axis=0), "gradient")
    assert not list(daemon.root.glob(".luckyd/*/spool/*"))
    harness.lucky("verify", daemon.root)


@pytest.mark.parametrize("torn", [False, True])
def test_a_crash_loses_no_frame_of_a_slow_camera(harness, torn):
    daemon = start(harness, timeout_ms=30)
    sender = daemon.sender()
    answers = send_slowly(sender, FRAMES, range(PROMPT_CLOSINGS))
    time.sleep(0.4)  # so that it is waited for four times as long, which the kill cuts short
    answers += send_slowly(sender, FRAMES, [PROMPT_CLOSINGS])
    daemon.kill()
    assert [each["event"] for each in answers] == ["stored"] * PROMPT_CLOSINGS + ["spooled"]
    assert (answers[-1]["indices"], answers[-1]["counts"]["missing"]) == ([8], 3)
    (spool,) = daemon.root.glob(".luckyd/*/spool/*")
    if torn:
        spool.write_bytes((spool.read_bytes() * 2)[:-1])

    daemon.settings["timeout_ms"] = 200
    daemon.start()
    wait_until(
        lambda: latest_manifest(answers[0], daemon.root)["counts"]["missing"] == 3, "frame 8"
    )
    event = daemon.sender().store(FRAMES, [9, 10, 11], burst="b")
    check_ranking(event, FRAMES, "gradient")
    check_latest(event, FRAMES, daemon.root)
    assert not list(daemon.root.glob(".luckyd/*/spool/*"))


@pytest.mark.parametrize("named", [0, 5, 12])
def test_a_crash_while_the_files_are_replaced_is_finished_at_the_next_start(harness, named):
    """Another daemon does the whole job, which gives the manifest that this one did not write."""
    other, daemon = start(harness, keep=0.25), start(harness, keep=0.25)
    for each in (other, daemon):
        each.sender().store(FRAMES, range(6), burst="b", time=NOON)
    other.sender().store(FRAMES, range(6, 12), burst="b", time=NOON)
    manifest = Path("manifests/camera", DAY, "b.r2.json")
    os.mkfifo(fifo := daemon.root / f"{manifest}.part.part")
    daemon.sender().send_burst(FRAMES, range(6, 12), burst="b", time=NOON)
    wait_until(lambda: index_entries(daemon) == index_entries(other), "the step before it")
    daemon.kill()

    fifo.unlink()
    text = (other.root / manifest).read_text().replace(str(other.root), str(daemon.root))
    (daemon.root / f"{manifest}.part").write_text(text)
    for part in sorted(daemon.root.glob("[gb]*/camera/*/b/*.part"))[:named]:
        part.rename(part.with_suffix(""))
    daemon.start()
    check_ranking(check_latest(json.loads(text), FRAMES, daemon.root), FRAMES, "gradient", 0.25)
    harness.lucky("verify", daemon.root)


def test_the_products_are_those_of_the_last_ranking(harness):
    daemon = start(harness, keep=0.25, post=["wavelet", "stack"])
    events, sender = daemon.subscriber(), daemon.sender()
    whole = sender.store(FRAMES, burst="whole")
    worst = sorted(range(12), key=lambda index: -whole["frames"][index]["rank"])
    sender.store(FRAMES, worst[:6], burst="paused")
    for _ in range(2):
        events.next("processed", lambda event: event["name"] == "paused")
    sender.store(FRAMES, worst[6:], burst="paused")
    wait_until(lambda: daemon.log.count("processed burst paused") == 4, "the new products")

    made = sorted(int(path.name[:4]) for path in daemon.root.glob("denoised/*/*/paused/*"))
    assert made == indices(whole, "good")
    stacks = [fits.getdata(path, memmap=False) for path in daemon.root.glob("stacked/*/*/*.fits")]
    np.testing.assert_array_equal(*stacks)
    assert alarms_besides_disk(daemon.status()) == {}
    harness.lucky("verify", daemon.root)


def test_discarded_frames_stay_bad_and_the_best_are_still_kept(harness):
    daemon = start(harness, keep=0.25, bad_frames="discard")
    sender = daemon.sender()
    whole = sender.store(FRAMES)
    sender.store(FRAMES, range(7), burst="b")
    event = sender.store(FRAMES, range(7, 12), burst="b")
    assert column(event, "verdict") == column(whole, "verdict")
    check_latest(event, FRAMES, daemon.root)
    harness.lucky("verify", daemon.root)


def test_a_burst_that_was_kept_whole_stays_so(harness):
    daemon = start(harness, keep=0.25)
    sender = daemon.sender()
    daemon.ask("keep_all", minutes=5)
    sender.store(FRAMES, range(6), burst="b")
    daemon.ask("keep_all", minutes=0)
    assert sender.store(FRAMES, range(6, 12), burst="b")["counts"]["good"] == 12


def test_the_rest_is_stored_apart_if_an_earlier_file_is_damaged(harness):
    daemon = start(harness)
    sender = daemon.sender()
    path = Path(sender.store(FRAMES, range(6), burst="b")["frames"][2]["path"])
    with path.open("r+b") as file:
        file.seek(-3000, os.SEEK_END)
        file.write(b"damage")
    event = sender.store(FRAMES, range(6, 12), burst="b")
    assert (event["name"], indices(event, "good")) == ("b~2", list(range(6, 12)))
    assert f"ranked by itself: {path}" in daemon.log


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("later", "name"), [("12:20:00", "b"), ("12:40:00", "b~2")])
def test_an_id_that_comes_again_much_later_is_another_burst(harness, restart, later, name):
    daemon = start(harness)
    daemon.sender().store(FRAMES, range(6), burst="b", time=NOON)
    if restart:
        daemon.restart(signal.SIGKILL)
    event = daemon.sender().store(FRAMES, range(6, 12), burst="b", time=f"2026-03-14T{later}")
    assert (event["name"], event["counts"]["missing"]) == (name, 0 if name == "b" else 6)


@pytest.mark.parametrize("leader_first", [True, False])
def test_a_follower_that_pauses_with_its_leader_follows_the_whole_burst(harness, leader_first):
    daemon = start(
        harness, [{}, {"name": "white", "follow": "camera", "timeout_ms": 800}], keep=0.25
    )
    leader, follower = daemon.sender(), daemon.sender("white")
    others = make_burst(12, seed=6)
    for part in (range(6), range(6, 12)):
        follower.send_burst(others, part, burst="w", time=NOON)
        if not leader_first:
            wait_until(lambda: daemon.status()["channels"][1]["queued_bursts"], "its time-out")
        led = leader.store(FRAMES, part, burst="h", time=NOON)
        event = follower.reply("stored")
    assert (event["follow"]["followed"], indices(event, "good")) == (True, indices(led, "good"))
    assert max(indices(led, "good")) >= 6
