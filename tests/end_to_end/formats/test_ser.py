"""Reading SER captures: byte order, time stamps, wrong frame counts and refusals."""

import gzip
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support import reference
from support.checks import check_fitsverify, check_ranking, check_stored, column
from support.reference import make_burst
from support.ser import START, capture, header, stamps

PLAIN = ["--metric", "gradient", "--set", "screen=false"]
WIDE, NARROW = make_burst(3, (20, 24)), make_burst(3, (20, 24), "uint8")
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(0, 2**16, WIDE.shape, "uint16")
PLANET = np.zeros((3, 300, 8), "uint16")
PLANET[:, 200:212] = WIDE[:, :12, :8]
SHIFTED = NARROW.astype("uint16") << 8
SHIFTED[:, 5, 5] = 0xFFFF

# Pixels that show their byte order, and the depth that is claimed for them.
CLEAR_BYTE_ORDER = {
    "16 bits": (WIDE, 16),
    "12 bits": (WIDE >> 4, 12),
    "12 bits called 16": (WIDE >> 4, 16),
    "12 bits shifted up": (WIDE & 0xFFF0, 12),
    "12 bits of noise": (NOISE >> 4, 12),
    "a faint dark": (NOISE >> 12, 12),
    "a bias": ((NOISE >> 12) + 1000, 16),
    "a planet": (PLANET, 16),
}
AMBIGUOUS_BYTE_ORDER = {
    "noise": NOISE,
    "8 bits shifted up": SHIFTED,
    "8 bits as they are": NARROW.astype("uint16"),
}

# A file's bytes, its frames, and a word of its warning.
KINDS = {
    f"{name} {order} flag {flag}": (capture(frames, order, depth, flag=flag), frames, None)
    for name, (frames, depth) in CLEAR_BYTE_ORDER.items()
    for order in "<>"
    for flag in (0, 1)
}
KINDS |= {
    f"{name} flag {flag}": (capture(frames, "<>"[flag], flag=flag), frames, "flag decides")
    for name, frames in AMBIGUOUS_BYTE_ORDER.items()
    for flag in (0, 1)
}
TINY = make_burst(40, (4, 4), "uint8")  # whose trailer is as long as twenty frames
LIKE_STAMPS = 2270 + (WIDE >> 15)  # any four of these read as a date
LOCAL = START + timedelta(hours=8)
KINDS |= {
    "8 bits": (capture(NARROW, flag=1), NARROW, None),
    "other signature": (capture(WIDE, signature=b"Some program"), WIDE, None),
    "texts": (capture(WIDE, texts=(b"Ren\xe9", b"ASI174MM".ljust(40), b"x" * 40)), WIDE, None),
    "stamps": (capture(WIDE) + stamps(3), WIDE, None),
    "local stamps": (capture(WIDE) + stamps(3, LOCAL), WIDE, None),
    "cut stamps": (capture(WIDE) + stamps(3)[:-3], WIDE, None),
    "zero stamps": (capture(TINY) + bytes(320), TINY, None),
    "no time": (capture(WIDE, local=0, utc=-1), WIDE, None),
    "long trailer": (capture(TINY) + stamps(40) + bytes(99), TINY, None),
    "count 0": (capture(WIDE, count=0), WIDE, "counts 0 frames, and it holds 3"),
    "count 0 cut": (capture(WIDE, count=0)[:-1], WIDE[:2], "cut short"),
    "count 0 stamps": (capture(TINY, count=0) + stamps(40), TINY, "holds 40"),
    "cut": (capture(WIDE)[:-500], WIDE[:2], "cut short"),
    "count too high": (capture(WIDE, count=2**31 - 1) + stamps(3), WIDE, "holds 3"),
    "count too low": (capture(WIDE, count=2), WIDE, "counts 2 frames, and it holds 3"),
    "count too low stamps": (capture(WIDE, count=1) + stamps(3), WIDE, "holds 3"),
    "count half": (capture(TINY, count=20) + stamps(40), TINY, "holds 40"),
    "count too low few stamps": (capture(TINY, count=9) + stamps(9), TINY, "holds 40"),
    "count too low zero stamps": (capture(WIDE, count=1) + bytes(24), WIDE, "holds 3"),
    "count too low cut": (capture(WIDE, count=1)[:-7], WIDE[:2], "cut short"),
    "pixels like stamps": (capture(LIKE_STAMPS, depth=12, count=1), LIKE_STAMPS, "holds 3"),
}


@pytest.fixture(scope="module")
def selected(module_harness):
    """Each kind's event, and the messages."""
    folder = module_harness.folder / "in"
    folder.mkdir()
    for name, (data, *_) in KINDS.items():
        (folder / f"{name}.SER").write_bytes(data)
    result = module_harness.lucky("select", "in", *PLAIN, "--out", "out", "--json")
    events = module_harness.parse_lines(result.stdout)
    return {Path(event["frames"][0]["source"]).stem: event for event in events}, result.stderr


@pytest.mark.parametrize("name", KINDS)
def test_a_capture_gives_its_frames_and_is_left_untouched(module_harness, selected, name):
    data, frames, warning = KINDS[name]
    event = selected[0][name]
    assert (event["type"], len(event["frames"])) == (frames.dtype.name, len(frames))
    np.testing.assert_allclose(column(event, "score"), reference.gradient(frames), 1e-5)
    np.testing.assert_array_equal(fits.getdata(event["frames"][-1]["path"]), frames[-1])
    lines = [line for line in selected[1].splitlines() if f"in/{name}.SER" in line]
    assert [warning in line and "warning" in line for line in lines] == [True] * bool(warning)
    assert (module_harness.folder / f"in/{name}.SER").read_bytes() == data


def test_the_header_s_fields_are_passed_on(selected):
    check_fitsverify([event["frames"][0]["path"] for event in selected[0].values()])
    cards = {
        "OBSERVER": "Ren%C3%A9",
        "INSTRUME": "ASI174MM",
        "TELESCOP": "x" * 40,
        "ROWORDER": "TOP-DOWN",
        "BITDEPTH": 16,
        "SERORDER": "little",
        "DATE-LOC": "2024-05-07T07:30:00.0000000",
        "BAYERPAT": None,
    }
    stored = fits.getheader(selected[0]["texts"]["frames"][1]["path"])
    assert {name: stored.get(name) for name in cards} == cards


OWN = [f"2024-05-06T23:30:00.0{i}0000{i}" for i in range(3)]


@pytest.mark.parametrize(
    ("name", "times"),
    {
        "stamps": OWN,
        "local stamps": OWN,
        "count too high": OWN,
        "count too low stamps": OWN,
        "cut stamps": [*OWN[:2], OWN[0]],
        "8 bits": OWN[:1] * 3,
        "no time": [None] * 3,
    }.items(),
)
def test_a_frame_s_time_is_its_stamp_in_utc_or_else_the_start(selected, name, times):
    event = selected[0][name]
    assert [fits.getheader(path).get("DATE-OBS") for path in column(event, "path")] == times
    assert event["time"] == times[0]


def test_the_byte_order_can_be_overridden(harness):
    (harness.folder / "a.ser").write_bytes(capture(WIDE))
    daemon = harness.daemon(metric="gradient", screen=False).start()
    for expected_text in (
        ["rank", "a.ser", *PLAIN, "--set", "ser.byte_order=big"],
        ["rank", "a.ser", *PLAIN, "--byte-order", "big"],
        ["send", daemon.channel()["endpoint"], "a.ser", "--byte-order", "big"],
    ):
        check_ranking(*harness.lucky_events(*expected_text), WIDE.byteswap(), "gradient")
    assert "little or big" in harness.lucky(*expected_text[:-1], "middle", status=2).stderr


def test_a_changed_override_is_not_taken_for_stored(harness):
    (harness.folder / "a.ser").write_bytes(capture(WIDE))
    for order, frames in (("auto", WIDE), ("big", WIDE.byteswap())):
        args = ["select", "a.ser", *PLAIN, "--byte-order", order, "--out", harness.folder / "out"]
        check_stored(*harness.lucky_events(*args), frames, harness.folder / "out")


REFUSED = {
    "rgb.ser": (capture(NARROW, colour=100), "RGB"),
    "bgr.ser": (capture(NARROW, colour=101), "BGR"),
    "colour.ser": (capture(NARROW, colour=5), "colour id is 5"),
    "header.ser": (capture(NARROW)[:100], "no whole SER header"),
    "empty.ser": (capture(NARROW, count=0)[:600], "no whole frame"),
    "width.ser": (header((20, -1), 8, 1) + bytes(99), "20 x -1"),
    "depth.ser": (capture(WIDE, depth=32), "32 bits"),
    "shallow.ser": (capture(WIDE, depth=8), "those of 16-bit frames"),
    "zipped.ser.gz": (gzip.compress(capture(WIDE)), "gunzip"),
}


def test_what_cannot_be_read_is_refused_with_the_cause(harness):
    for name, (data, _) in REFUSED.items():
        (harness.folder / name).write_bytes(data)
    result = harness.lucky("rank", ".", "--json", status=1)
    assert result.stdout == ""
    for name, (_, cause) in REFUSED.items():
        assert re.search(f"/{name}: .*{cause}", result.stderr), name


def test_frames_and_stamps_past_4_gib(harness):
    frames = make_burst(2, (256, 256))
    count = 2**32 // frames[0].nbytes + 2
    with open(harness.folder / "long.ser", "wb") as file:
        file.write(header((256, 256), 16, count))
        file.seek((count - 2) * frames[0].nbytes, 1)
        file.write(frames.byteswap().tobytes() + stamps(count))
    bursts = count // 2
    args = ["--frames", 2, "--shard", f"{bursts}/{bursts}", "--byte-order", "big", *PLAIN]
    (event,) = harness.lucky_events("select", "long.ser", *args, "--out", harness.folder / "out")
    check_stored(event, frames, harness.folder / "out")
    assert (event["burst"], event["time"]) == ("long-32768", "2024-05-06T23:35:27.6832768")


def test_single_frames_of_either_format_form_a_sequence(harness):
    (harness.folder / "f1.ser").write_bytes(capture(NARROW[:1]))
    (harness.folder / "f2.ser").write_bytes(capture(WIDE[:1], ">"))
    fits.writeto(harness.folder / "f3.fits", WIDE[1] / 3)
    (event,) = harness.lucky_events("select", ".", *PLAIN, "--out", harness.folder / "out")
    check_stored(event, [NARROW[0], WIDE[0], WIDE[1] / 3], harness.folder / "out")


def test_a_dark_and_a_flat_may_be_captures(harness):
    dark, flat = NOISE >> 10, NARROW[0] // 4 + 100 + (NOISE >> 14).astype("uint8")
    for name, data in {"a": capture(WIDE), "d": capture(dark, ">", 12), "f": capture(flat)}.items():
        (harness.folder / f"{name}.ser").write_bytes(data)
    (event,) = harness.lucky_events("rank", "a.ser", *PLAIN, "--set=dark=d.ser", "--set=flat=f.ser")
    check_ranking(event, (WIDE - dark.mean(axis=0)) / flat.mean(axis=0) * flat.mean(), "gradient")
