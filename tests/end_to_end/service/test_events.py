"""The events on the publish socket: their order, topics, sequence numbers and counters."""

from support.checks import check_counts, check_stored, column
from support.harness import alarms_besides_disk
from support.reference import make_burst


def test_each_burst_is_ranked_then_stored_under_its_topic_with_no_gap_in_seq(harness):
    daemon = harness.daemon([{"name": "red"}, {"name": "blue"}]).start()
    events, frames = daemon.subscriber(), make_burst()
    for name in ("red", "blue"):
        reply = daemon.sender(name).store(frames)
        ranked, stored = events.next("ranked"), events.next("stored")
        assert stored == reply
        check_counts(ranked)
        check_stored(stored, frames, daemon.root)
        for field in ("score", "rank", "verdict"):
            assert column(ranked, field) == column(stored, field)
        assert not any(frame.get("path") for frame in ranked["frames"])

    topics = [topic for topic, _ in events.seen if topic != "status"]
    assert topics == ["ranked.red", "stored.red", "ranked.blue", "stored.blue"]
    numbers = [event["seq"] for _, event in events.seen]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_status_counts_each_channel_apart(harness):
    daemon = harness.daemon([{"name": "busy"}, {"name": "idle"}], timeout_ms=500, keep=0.5).start()
    frames = make_burst()
    frames[0] = 0
    daemon.sender().store(frames, range(5))
    status = daemon.subscriber().next("status", lambda now: now["channels"][0]["stored_bursts"])
    busy, idle = status["channels"]
    counted = {"frames": 5, "bytes": frames[:5].nbytes, "stored_bursts": 1, "timed_out_bursts": 1}
    counted |= {"good": 3, "bad": 1, "invalid": 1, "missing": 1, "unranked": 0, "refused": 0}
    counted |= {"open_bursts": 0, "queued_bursts": 0, "used_bytes": 0}
    assert {name: busy[name] for name in counted} == counted
    assert {idle[name] for name in counted} == {0}
    assert (busy["name"], busy["backend"]) == ("busy", harness.backend)
    assert status["disk"]["free_bytes"] > 0
    assert alarms_besides_disk(status) == {}


def test_publishing_is_optional(harness):
    daemon, frames = harness.daemon(publish=None).start(), make_burst(2)
    check_stored(daemon.sender().store(frames), frames, daemon.root)
