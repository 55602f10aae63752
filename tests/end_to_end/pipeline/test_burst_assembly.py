"""How frames are assembled into bursts, and under which day and name a burst is stored."""

from datetime import UTC, datetime

import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, indices, read_manifest, snapshot
from support.harness import next_alarm
from support.reference import make_burst


def test_interleaved_bursts_stay_apart(daemon, sender):
    bursts = {"left": make_burst(4, seed=1), 17: make_burst(4, (33, 35), "uint8", seed=2)}
    for index in range(4):
        for burst, frames in bursts.items():
            sender.send_frame(frames[index], burst=burst, index=index, count=4, run="r", extra=[1])
    for burst, frames in bursts.items():
        event = sender.reply("stored")
        assert (event["burst"], event["run"]) == (str(burst), "r")
        check_stored(event, frames, daemon.root)


@pytest.mark.parametrize("metric", ["gradient", "spectral_ratio"])
def test_a_short_burst_times_out_and_keeps_its_share_of_the_expected_length(harness, metric):
    frames = make_burst(10)
    daemon = harness.daemon(metric=metric, timeout_ms=500, keep=0.5).start()
    event = daemon.sender().store(frames, [1, 2, 3, 5, 6, 7, 8])
    assert indices(event, "missing") == [0, 4, 9]
    assert event["counts"]["good"] == 5
    check_ranking(event, frames, metric, keep=0.5, without=[0, 4, 9])
    check_stored(event, frames, daemon.root)


def test_area_detector_numbers_form_bursts_from_the_first_one_seen(harness):
    frames = make_burst(8)
    daemon = harness.daemon(frames=4).start()
    sender = daemon.sender()
    for at in [0, 2, 1, 4, 3, 5, 6, 7]:
        sender.send_frame(frames[at], htype="array-1.0", frame=41 + at, ndattr={"Shot": at})
    for start in (0, 4):
        event = sender.reply("stored")
        assert event["burst"] == str(41 + start)
        check_ranking(event, frames[start : start + 4], "clarity")
        check_stored(event, frames[start : start + 4], daemon.root)
        assert fits.getval(event["frames"][3]["path"], "SHOT") == start + 3


def test_a_counter_that_starts_again_closes_the_open_burst(harness):
    frames = make_burst(6)
    daemon = harness.daemon(frames=4, timeout_ms=600_000).start()
    sender = daemon.sender()
    for pixels, number in zip(frames, [100, 101, 1, 2, 3, 4], strict=True):
        sender.send_frame(pixels, frame=number)
    cut, fresh = sender.reply("stored"), sender.reply("stored")
    assert (cut["burst"], indices(cut, "missing")) == ("100", [2, 3])
    assert (fresh["burst"], indices(fresh, "missing")) == ("1", [])
    check_stored(fresh, frames[2:], daemon.root)


def test_skipped_bursts_raise_an_alarm_and_are_counted_even_in_a_flood(harness):
    daemon = harness.daemon([{"socket": "pull"}], frames=2).start()
    events, sender = daemon.subscriber(), daemon.sender()
    for _ in range(20):
        sender.send_parts([b"rubbish"])
    for pixels, number in zip(make_burst(4), [0, 1, 6, 7], strict=True):
        sender.send_frame(pixels, frame=number)
    assert "skipped 2" in next_alarm(events, "skipped")["reason"]
    assert events.counters(lambda now: now["stored_bursts"] == 2)["skipped_bursts"] == 2


@pytest.mark.parametrize(
    ("times", "day"),
    [
        (["2026-03-15T00:00:00.1", "2026-03-14T23:59:59.9"], "20260314"),
        ([None, "2024-02-29T12:00:00Z"], "20240229"),
        (["2026-01-01T01:00:00+02:00", None], "20251231"),
    ],
)
def test_the_day_is_that_of_the_earliest_time_in_utc(daemon, sender, times, day):
    frames = make_burst(2)
    for index, time in enumerate(times):
        sender.send_frame(frames[index], burst=f"on{day}", index=index, count=2, time=time)
    event = sender.reply("stored")
    assert read_manifest(event, daemon.root)[0] == day
    check_stored(event, frames, daemon.root)


@pytest.mark.parametrize("zone", ["EAST-14", "WEST+12"])  # one of them is always on another day
def test_without_a_time_the_day_is_that_of_arrival_in_utc(harness, zone):
    daemon = harness.daemon().start(env={"TZ": zone})
    before = datetime.now(UTC)
    event = daemon.sender().store(make_burst(2))
    days = {f"{moment:%Y%m%d}" for moment in (before, datetime.now(UTC))}
    assert read_manifest(event, daemon.root)[0] in days


@pytest.mark.parametrize("restart", [False, True])
def test_a_reused_id_overwrites_nothing(harness, restart):
    fields = {"burst": "twice", "time": "2026-03-14T02:15:00"}
    daemon = harness.daemon().start()
    daemon.sender().store(make_burst(seed=1), **fields)
    before = snapshot(daemon.root)
    if restart:
        daemon.restart()
    frames = make_burst(seed=2)
    event = daemon.sender().store(frames, **fields)
    assert (event["burst"], event["name"]) == ("twice", "twice~2")
    check_stored(event, frames, daemon.root)
    assert before.items() < snapshot(daemon.root).items()


def test_a_repeated_burst_is_answered_but_not_stored_again(daemon, sender):
    first = sender.store(make_burst())
    before = snapshot(daemon.root)
    again = sender.store(make_burst(), burst=first["burst"])
    assert again["frames"] == first["frames"]
    assert snapshot(daemon.root) == before
