"""A sender's text cannot inject anything into paths, FITS headers, the log or events."""

import json
from urllib.parse import unquote

import pytest
from astropy.io import fits
from support.checks import check_stored, header_strings
from support.harness import frame_parts, new_burst_id
from support.reference import make_burst

FRAMES = make_burst(3, (8, 8))
HEADER_BYTES = 64 * 1024
TEXTS = {
    "path": "../../../up",
    "cfitsio name": "!a.fits(b.fits)[1]",
    "JSON": 'x", "event": "alarm',
    "format": "%s%n\\",
    "log line": "a\nluckyd: forged\r\x1b[2J\x85\u2028",
    "FITS card": "'" + " " * 68 + "END" + " " * 77 + "'",
    "FITS scaling": "x" * 72 + "BSCALE  = 2".ljust(80) + "BSCALE  = 2",
}
each_text = pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)


def gradient_daemon(harness):
    return harness.daemon(metric="gradient").start()


def send_everywhere(sender, text):
    """Puts the text in every place that takes one. Returns the refusals and the stored burst."""
    valid = {"burst": "plain", "index": 0, "run": text}
    refusals = []
    for field in ("burst", "index", "count", "type", "kind", "shape"):
        sender.send_frame(FRAMES[0], **valid | {field: text})
        refusals.append(sender.reply("refused"))
    sender.send_parts([text.encode(), b""])
    sender.reply("refused")
    cards = {text: 1, "NOTE": [text, text], "HISTORY": text, "DATE": text}
    return refusals, sender.store(FRAMES, burst="plain", run=text, time=text, cards=cards)


@each_text
def test_the_text_names_no_file_and_breaks_no_log_line(harness, text):
    daemon = gradient_daemon(harness)
    _, stored = send_everywhere(daemon.sender(), text)
    assert daemon.stop() == 0

    files = {path for path in harness.folder.rglob("*") if path.is_file()}
    outside = {path for path in files if daemon.root not in path.parents}
    assert outside == {daemon.config, daemon.log_path}
    assert {str(path) for path in files if path.suffix == ".fits"} == {
        frame["path"] for frame in stored["frames"]
    }

    assert "was left out" in daemon.log
    for line in daemon.log_path.read_bytes().decode().removesuffix("\n").split("\n"):
        assert line.isprintable()
        assert line.startswith("luckyd: ")
        assert not line.startswith("luckyd: forged")


@pytest.fixture(scope="module")
def events(daemon):
    return daemon.subscriber()


@each_text
def test_replies_events_manifests_and_headers_give_the_text_back(daemon, sender, events, text):
    refusals, stored = send_everywhere(sender, text)
    for event in (*refusals, stored, events.next("ranked"), events.next("stored")):
        assert event["run"] == text
    check_stored(stored, FRAMES, daemon.root)
    assert unquote(header_strings(stored["frames"][0]["path"])["NOTE"]) == text


@pytest.mark.parametrize("form", ["{}", " {} ", "hierarch  HIERARCH {}", "{}\0", "{}\t", "{:8}= 3"])
def test_no_spelling_of_a_structural_card_gets_through(daemon, sender, form):
    names = ["BITPIX", "NAXIS1", "NAXIS3", "bzero", "BSCALE", "BLANK", "XTENSION", "END", "BURST"]
    event = sender.store(FRAMES, cards={form.format(name): 3 for name in names})
    assert len(event["warnings"]) == len(names)
    check_stored(event, FRAMES, daemon.root)
    plain = sender.store(FRAMES)
    keywords = [list(fits.getheader(each["frames"][0]["path"])) for each in (event, plain)]
    assert keywords[0] == keywords[1]


@pytest.mark.parametrize("burst", ["-", "a..", "a.fits.gz", "stdout", "a.part", "a.json", "x" * 64])
def test_an_id_that_looks_like_a_file_is_only_a_name(daemon, sender, burst):
    event = sender.store(FRAMES, burst=burst)
    assert event["name"] == burst
    check_stored(event, FRAMES, daemon.root)


@pytest.mark.parametrize("lookalike_first", [True, False])
def test_an_id_cannot_take_the_place_of_another_bursts_revision(harness, lookalike_first):
    daemon = harness.daemon(metric="gradient", timeout_ms=500).start()
    sender, others = daemon.sender(), make_burst(3, (8, 8), seed=1)
    fields = {"time": "2026-03-14"}
    sender.store(FRAMES, [0, 1], burst="a", **fields)
    sendings = [(others, [0, 1, 2], "a.r2"), (FRAMES, [2], "a")]
    for frames, indices, burst in sendings if lookalike_first else reversed(sendings):
        event = sender.store(frames, indices, burst=burst, **fields)
        assert (event["burst"], event["counts"]["missing"]) == (burst, 0)
    assert sender.store(others, burst="a.r2", **fields)["repeat"]
    assert sender.store(FRAMES, burst="a", **fields)["repeat"]


def filled_header(member, item):
    """A valid header of exactly the limit, in which `member` holds numbered copies of `item`."""
    start, pixels = frame_parts(FRAMES[0], burst=new_burst_id(), index=0, count=1)
    before, after = f", {member}}}".encode().split(b"...")
    header, number = start[:-1] + before, 0
    while (
        len(header) + len(more := item.replace("#", str(number)).encode()) + len(after)
        <= HEADER_BYTES
    ):
        header, number = header + more, number + 1
    return (header + after).ljust(HEADER_BYTES), pixels


@pytest.mark.parametrize(
    ("member", "item"),
    [
        ('"run": "..."', "r"),
        ('"time": "..."', "é"),
        ('"cards": {"A": "..."}', "'"),
        ('"cards": {... "Z": 1}', '"K#": 1,'),
        ('"cards": {... "Z": 1}', '"K#": NaN,'),
        ('"cards": {... "Z": 1}', f'"PC{"1" * 30}#": 1,'),
        ('"cards": {"HISTORY": [... "z"]}', '"a",'),
    ],
    ids=["run", "time", "quotes", "cards", "bad cards", "digits", "history"],
)
def test_a_header_full_of_text_is_stored_and_one_byte_more_is_refused(daemon, sender, member, item):
    header, pixels = filled_header(member, item)
    sender.send_parts([header + b" ", pixels])
    assert "64 KiB" in sender.reply("refused")["reason"]
    sender.send_parts([header, pixels])
    event = sender.reply("stored")
    assert len(event["warnings"]) <= 32
    check_stored(event, FRAMES[:1], daemon.root)


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"shape": [16385, 16385]}, "16384"),
        ({"count": 10_001}, "10000"),
        ({"burst": "x" * 60_000}, "1 to 64"),
        ({"cards": {"A": "x" * (8 << 20)}}, "64 KiB"),
    ],
    ids=["shape", "count", "id", "header"],
)
def test_a_refusal_names_the_limit_and_does_not_repeat_the_excess(sender, fields, limit):
    sender.send_frame(FRAMES[0], **{"burst": "a", "index": 0} | fields)
    refusal = sender.reply("refused")
    assert limit in refusal["reason"]
    assert len(json.dumps(refusal)) < 300
