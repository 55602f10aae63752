"""The text and JSON that `lucky watch` prints for events."""

import json

import pytest
import zmq
from support.harness import TIMEOUT_S


def watch(harness, events, *args, locale="C.UTF-8"):
    """The lines that it prints for these events."""
    socket, endpoint = harness.socket(zmq.XPUB), harness.endpoint()
    socket.bind(endpoint)
    bursts = sum(event["event"] == "stored" for event in events)
    command = harness.lucky_command("watch", endpoint, "--bursts", bursts, *args)
    process = harness.spawn(command, env={"LC_ALL": locale}, encoding="utf-8")
    assert socket.recv() == b"\1"
    for seq, event in enumerate(events, 1):
        socket.send_multipart([b"topic", json.dumps(event | {"seq": seq}).encode()])
    return process.communicate(timeout=TIMEOUT_S)[0].splitlines()


def stored(scores):
    burst = {"channel": "sun", "name": "a", "shape": [8, 8], "type": "uint16", "counts": {}}
    return {"event": "stored", **burst, "frames": [{"score": score} for score in scores]}


@pytest.mark.parametrize(("locale", "marks"), [("C.UTF-8", "▁▂▃▄▅▆▇█·"), ("C", "_.:-=+*#?")])
def test_a_line_ends_with_the_scores_in_time_order(harness, locale, marks):
    expected = {
        (*range(-3, 5), None): marks,
        (2.5, 2.5): marks[4] * 2,
        (None,): marks[8],
        (0,) * 5000 + (None, 1) * 2500: marks[0] * 16 + marks[7] * 16,
    }
    lines = watch(harness, [stored(scores) for scores in expected], locale=locale)
    assert [line.split()[-1] for line in lines] == list(expected.values())


def test_a_damaged_event_does_not_hide_the_next(harness):
    (line,) = watch(harness, [stored([1]) | {"shape": None, "name": "damaged"}, stored([1])])
    assert line.startswith("stored sun a ")


def test_json_has_every_event_but_no_pictures(harness):
    frame = {"index": 1, "png": "AAAA"}
    pair = {"event": "reconstruction_preview", "reconstruction": {"frames": 9, "png": "AAAA"}}
    events = [{"event": "preview", "best": frame, "worst": frame}, pair, stored([1])]
    assert list(map(json.loads, watch(harness, events, "--json"))) == [
        {"event": "preview", "seq": 1, "best": {"index": 1}, "worst": {"index": 1}},
        {"event": "reconstruction_preview", "seq": 2, "reconstruction": {"frames": 9}},
        stored([1]) | {"seq": 3},
    ]


def test_a_line_has_r0_or_else_the_seeing_in_pixels(harness):
    seeings = [{"r0_cm": 9.84, "lambda_over_r0_px": 16.9}, {"lambda_over_r0_px": 16.9}, None]
    lines = watch(harness, [stored([1]) | {"seeing": seeing} for seeing in seeings])
    assert [line.partition("; ")[2][:-3] for line in lines] == [
        "r0 9.8 cm",
        "lambda/r0 16.9 px",
        "",
    ]
