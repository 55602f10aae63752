"""luckyd's command line and settings file: what is accepted, and the message for each mistake."""

import pytest
from support.harness import REPOSITORY

VALID = 'output = { root = "out"; };\nchannels = ({ name = "a"; endpoint = "ipc://a"; });\n'


def check(harness, text, status, *options):
    (harness.folder / "my.conf").write_text(text)
    return harness.luckyd("--config", "my.conf", *options, status=status)


@pytest.mark.parametrize(
    "text",
    [
        VALID,
        "\ufeff" + VALID,
        VALID + "# no newline",
        VALID.replace("\n", "\r\n"),
        VALID + "keep = 1 frames = 5\nregion = [0,0,100,200];",
        VALID + "\ufeffkeep\u200b =\u30000.5;",
    ],
    ids=["plain", "byte-order mark", "last comment", "CRLF", "terse", "unseen characters"],
)
def test_check_accepts_valid_settings_and_creates_nothing(harness, text):
    assert "valid" in check(harness, text, 0, "--check").stdout
    assert [path.name for path in harness.folder.iterdir()] == ["my.conf"]


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("kepe = 0.5;", ["kepe", "keep"]),
        ("chanels = ();", ["mean channels?"]),
        ("wavlet = { levels = 3; };", ["mean wavelet?"]),
        ("levels = 3;", ["mean wavelet.levels?"]),
        ("timeout = 500;", ["mean timeout_ms?"]),
        ("wavelet = { sharpness = 3; };", ["wavelet.basis", "ksvd,", "insecure, channels"]),
        ("Frames = 5;", ["Frames", "frames"]),
        ("keep = ;", ["keep has no value"]),
        ("keep =", ["keep has no value"]),
        ("keep = # later\n\nframes = 5;", ["keep has no value"]),
        ("spectral_ratio = { ring =\n};", ["ring has no value"]),
        ("keep = 0;", ["keep", "above 0"]),
        ("keep = 70;", ["keep", "up to 1"]),
        ("keep = 0,5;", ["0.5"]),
        ("keep = 70 %;", ["percentage", "0.7"]),
        ("timeout_ms = 5,000;", ["5000 for thousands"]),
        ("memory_mib = 4 GB;", ["without GB"]),
        ("spectral_ratio = { ring = [0,05, 0,15]; };", ["0.05"]),
        ("region = [1 2 3 4];", ["commas"]),
        ("wavelet.levels = 3;", ["wavelet = { levels = ...; };"]),
        ("[wavelet]", ["no [sections]"]),
        ("; a remark", ["starts with #"]),
        ("/* a /* b */ */", ["nested"]),
        ("keep = 0.5; keep = 0.6;", ["given before"]),
        ('output = { layout = "cube"; };', ["given before", "members in the first"]),
        ("keep 0.5", ["keep has no =", "starts with #, a setting is written name = value;"]),
        ("keep\uff1d0.5;", ["plain ASCII"]),
        ("dark = ~/dark.fits;", ["without ~"]),
        ('metric = "mfgs\u201d;', ["straight"]),
        ("metric = \u201emfgs\u201c;", ["straight"]),
        ("keep = 0.5; keep_count = 3;", ["keep_count", "not both"]),
        ("frames = 0.9;", ["frames", "whole number"]),
        ("frames = 0;", ["frames", "files only"]),
        ("memory_mib = 10000000000;", ["memory_mib"]),
        ("frames = 4294967396;", ["frames"]),  # which would wrap to 100
        ('metric = "sharp";', ["metric", "gradient", "spectral_ratio"]),
        ("metric = gradient;", ["quotes"]),
        ("metric = \u201cgradient\u201d;", ["straight"]),
        ("screen = yes;", ["true"]),
        ("spectral_ratio = { ring = [0.3, 0.1]; };", ["ring", "inner below outer"]),
        ("region = [1, 2, 3];", ["region", "first row"]),
        ('socket = "pull";', ["socket", "in a channel"]),
        (f'publish = "ipc:///{"x" * 107}";', ["publish", "107"]),
        ("/* never closed", ["comment"]),
        ('@include "."', ["@include"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named_with_its_file_and_line(harness, line, expected_text):
    message = check(harness, f"{VALID}{line}\n", 2, "--check").stderr
    assert message.startswith("my.conf:3: ")
    assert [word for word in expected_text if word not in message] == []


def test_a_fault_at_the_end_is_on_the_last_line(harness):
    assert check(harness, VALID + "shapes = (", 2, "--check").stderr.startswith("my.conf:3: a (")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"], ids=repr)
def test_a_comment_ends_with_its_line_and_a_value_may_be_on_the_next(harness, end):
    text = f"{VALID}# a comment\nframes =\n5;\nkeep = 70;\n".replace("\n", end)
    assert check(harness, text, 2, "--check").stderr.startswith("my.conf:6: keep")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 256 * 1024, "256 KiB"),
        ("a = 1;" * 4096, "more than 4096 settings"),
        ("a = " + "(" * 17, "more than 16 deep"),
        ("frames = 10001;", "10000"),
        ("shapes = (" + "[64, 64], " * 8 + "[64, 64]);", "8"),
    ],
    ids=["size", "settings", "depth", "frames", "shapes"],
)
def test_a_file_past_a_limit_is_refused(harness, text, limit):
    assert limit in check(harness, VALID + text, 2, "--check").stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VALID.splitlines()[0], "channels is required"),
        (VALID.splitlines()[1], "output.root is required"),
        (VALID.replace('name = "a"; ', ""), "needs a name"),
        (VALID.replace("})", '}, { name = "a"; endpoint = "ipc://b"; })'), "two channels"),
    ],
    ids=["no channels", "no root", "no name", "same name"],
)
def test_the_daemon_does_not_start_on_incomplete_settings(harness, text, cause):
    message = check(harness, text, 2).stderr
    assert message.startswith("my.conf:")
    assert cause in message


def test_check_finds_a_listed_shape_that_cannot_fit_in_memory(harness):
    message = check(
        harness, VALID + "shapes = ([2160, 2560]); memory_mib = 1;", 2, "--check"
    ).stderr
    assert message.startswith("my.conf:")
    assert "memory_mib" in message


@pytest.mark.parametrize(
    ("args", "cause"),
    [([], "usage:"), (["--wrong"], "usage:"), (["--config", "absent.conf"], "absent.conf")],
)
def test_wrong_usage_exits_with_2(harness, args, cause):
    assert cause in harness.luckyd(*args, status=2).stderr


def test_the_solar_example_is_valid_and_has_three_channels(harness):
    path = REPOSITORY / "config/solar.conf"
    assert "valid" in harness.luckyd("--config", path, "--check").stdout
    code = "".join(line.partition("#")[0] for line in path.read_text().splitlines())
    assert code.count("endpoint") == 3


def test_the_documented_settings_are_the_real_ones(harness):
    printed = harness.luckyd("--settings").stdout
    assert "| `keep` |" in printed
    assert printed in (REPOSITORY / "docs/reference/settings.md").read_text()
