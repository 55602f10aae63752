"""A malformed message is refused with its cause, and the channel carries on."""

import pytest
from support.checks import check_ranking, check_stored
from support.harness import frame_parts, new_burst_id
from support.reference import make_burst

FRAMES = make_burst(3)


def message(**changes):
    return frame_parts(FRAMES[0], **{"burst": "broken", "index": 0, "count": 3} | changes)


HEADER, PIXELS = message()
MALFORMED = {
    "one part": ([HEADER], "two parts"),
    "three parts": ([HEADER, PIXELS, b"more"], "two parts"),
    "many parts": ([HEADER, PIXELS] * 20, "two parts"),
    "empty header": ([b"", PIXELS], "not JSON"),
    "cut header": ([HEADER[:-1], PIXELS], "not JSON"),
    "not UTF-8": ([b'{"burst": "\xff"}', PIXELS], "burst must"),
    "deep nesting": ([b"[" * 50_000, PIXELS], "not JSON"),
    "not an object": ([b"[1, 2]", PIXELS], "object"),
    "long header": (message(padding="x" * 65536), "64 KiB"),
    "no pixels": ([HEADER, b""], "0 bytes"),
    "few pixels": ([HEADER, PIXELS[:-1]], f"{len(PIXELS) - 1} bytes"),
    "extra pixels": ([HEADER, PIXELS + b"x"], f"{len(PIXELS) + 1} bytes"),
    "index past count": (message(index=3), "index 3"),
    "too big for memory": (message(count=10_000), "memory_mib"),
    "negative frame": (message(burst=None, frame=-1), "frame must"),
} | {
    f"{field} {value!r:.20}": (message(**{field: value}), field)
    for field, values in {
        "shape": [None, [3072], [48, 64, 1], [0, 64], [-48, -64], [16385, 1], ["48", "64"]],
        "type": [None, "int64", 16],
        "burst": [
            None,
            "",
            ".hidden",
            "..",
            "../up",
            "/tmp/a",
            "a/b",
            "!a",
            "a[1]",
            "a(b)",
            "a\nb",
            "a~2",
            "é",
            "x" * 65,
            1.5,
            True,
        ],
        "index": [None, -1, 0.5, "0", 10_000, 2**32, 10**30],
        "count": [0, 10_001, "3"],
        "run": [7, "a\0", "\ud800"],
        "kind": ["bias"],
    }.items()
    for value in values
}


@pytest.mark.parametrize(("parts", "cause"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_message_is_refused_and_the_open_burst_survives(sender, parts, cause):
    burst = sender.send_burst(FRAMES, [0])
    sender.send_parts(parts)
    refusal = sender.reply("refused")
    assert cause in refusal["reason"]
    assert (refusal["schema"], refusal["retry"]) == (1, False)
    check_ranking(sender.store(FRAMES, [1, 2], burst=burst), FRAMES, "gradient")


@pytest.mark.parametrize(
    "change", [{"shape": [64, 48]}, {"type": "int16"}, {"count": 4}, {"kind": "dark"}], ids=str
)
def test_a_frame_unlike_its_burst_is_refused_by_burst_and_index(daemon, sender, change):
    burst = sender.send_burst(FRAMES, [0])
    sender.send_parts(message(burst=burst, index=1, **change))
    refusal = sender.reply("refused")
    assert (refusal["burst"], refusal["index"]) == (burst, 1)
    assert next(iter(change)) in refusal["reason"]
    check_stored(sender.store(FRAMES, [1, 2], burst=burst), FRAMES, daemon.root)


@pytest.mark.parametrize(
    ("parts", "place"),
    [
        (message(frame=7, shape=0), {"burst": "broken", "index": 0}),
        (message(burst=None, frame=0, shape=0), {"frame": 0}),
        (message(burst=None, frame=-1), {}),
        (message(burst="/"), {}),
        ([b"{", PIXELS], {}),
    ],
    ids=["burst", "running number", "bad number", "bad burst", "not JSON"],
)
def test_a_refusal_gives_only_the_place_that_was_sent(sender, parts, place):
    sender.send_parts(parts)
    refusal = sender.reply("refused")
    assert {name: refusal[name] for name in refusal.keys() & {"burst", "index", "frame"}} == place


def test_refusals_are_counted_and_logged_on_every_socket_type(harness):
    kinds = ["router", "pull", "sub"]
    daemon = harness.daemon([{"name": kind, "socket": kind} for kind in kinds]).start()
    for kind in kinds:
        sender = daemon.sender(kind)
        for parts, _ in MALFORMED.values():
            sender.send_parts(parts)
        sender.send_burst(FRAMES)
    status = daemon.subscriber().next(
        "status", lambda now: all(channel["stored_bursts"] for channel in now["channels"])
    )
    for channel in status["channels"]:
        assert (channel["refused"], channel["frames"]) == (len(MALFORMED), 3)
        assert 0 < daemon.log.count(f"{channel['name']}: refused a message") < len(MALFORMED)


def test_a_frame_larger_than_all_memory_is_answered(harness):
    sender = harness.daemon(memory_mib=1).start().sender()
    sender.send_parts([message(shape=[1024, 1024], count=1)[0], bytes(2 << 20)])
    assert "memory_mib" in sender.reply("refused")["reason"]


def test_a_burst_that_finds_memory_full_may_be_retried(harness):
    frames = make_burst(2, (400, 400))
    sender = harness.daemon(memory_mib=1).start().sender()
    first, second = sender.send_burst(frames, [0]), new_burst_id()
    sender.send_burst(frames, [0], burst=second)
    assert sender.reply("refused")["retry"] is True
    sender.store(frames, [1], burst=first)
    check_ranking(sender.store(frames, burst=second), frames, "clarity")
