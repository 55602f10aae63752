"""The lucky command: its options, output and exit statuses."""

import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column, snapshot
from support.harness import NO_GPU, TIMEOUT_S, wait_until
from support.reference import TOLERANCES, make_burst

COMMANDS = "rank select denoise send simulate watch monitor status control verify keygen bench"
FRAMES = make_burst()
SMALL = ("--size", "65x48", "--frames", 4)


@pytest.fixture
def cube(harness):
    fits.writeto(harness.folder / "cube.fits", FRAMES, fits.Header({"OBJECT": "Sun"}))
    return "cube.fits"


@pytest.mark.parametrize("command", COMMANDS.split())
def test_every_command_is_listed_and_has_help(harness, command):
    assert f"  {command} " in harness.lucky("--help").stdout
    assert harness.lucky(command, "--help").stdout.startswith(f"usage: lucky {command}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "usage"),
        ("polish", "polish"),
        ("rank", "INPUT"),
        ("rank cube.fits --wrong", "--wrong"),
        ("rank cube.fits -keep 1", "-k is not an option"),
        ("rank cube.fits --json=1", "--json=1 is not an option"),
        ("rank cube.fits --keep", "--keep needs a value"),
        ("rank cube.fits --keep 70", "keep"),
        ("rank cube.fits --metric sharp", "gradient"),
        ("rank cube.fits --backend tpu", "cuda"),
        ("rank cube.fits --set kepe=1", "kepe"),
        ("rank cube.fits --set keep", "NAME=VALUE"),
        ("rank cube.fits --config absent.conf", "absent.conf"),
        ("select cube.fits", "--out"),
        ("send nowhere cube.fits", "nowhere"),
        ("watch nowhere", "nowhere"),
        ("simulate new.fits --size 64x0", "--size"),
        ("simulate new.fits --type int64", "uint16"),
        ("bench --repeats 0", "--repeats"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_why(harness, cube, line, cause):
    result = harness.lucky(*line.split(), status=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_rank_prints_a_table_like_its_json_and_writes_nothing(harness, cube):
    (event,) = harness.lucky_events("rank", cube)
    assert event["event"] == "ranked"
    check_ranking(event, FRAMES, "clarity")
    rows = [line.split() for line in harness.lucky("rank", cube).stdout.splitlines()[2:]]
    assert [int(row[1]) for row in rows] == column(event, "rank")
    assert [float(row[2]) for row in rows] == pytest.approx(column(event, "score"), rel=1e-5)
    assert [row[3] for row in rows] == column(event, "verdict")
    assert [path.name for path in harness.folder.iterdir()] == [cube]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--metric gradient --keep 0.3", {"metric": "gradient", "keep": 0.3}),
        ('--set metric="gradient" --set keep_count=1', {"metric": "gradient", "keep_count": 1}),
        (
            "--metric spectral_ratio --set spectral_ratio.ring=[0,0.5]",
            {"metric": "spectral_ratio", "ring": (0, 0.5)},
        ),
        ("--config my.conf", {"metric": "gradient", "keep_count": 2}),
        ("--keep 0.5 --config my.conf", {"metric": "gradient", "keep": 0.5}),
    ],
)
def test_options_override_the_settings_file(harness, cube, line, expected):
    (harness.folder / "my.conf").write_text('metric = "gradient"; keep_count = 2;\n')
    (event,) = harness.lucky_events("rank", cube, *line.split())
    check_ranking(event, FRAMES, **expected)


def test_without_a_gpu_auto_says_why_and_cuda_fails(harness, cube):
    auto = harness.lucky("rank", cube, "--backend", "auto", env=NO_GPU)
    assert "back end cpu" in auto.stderr
    assert "because" in auto.stderr
    cuda = harness.lucky("rank", cube, "--backend", "cuda", env=NO_GPU, status=1)
    assert "cuda back end cannot start" in cuda.stderr


def test_selecting_twice_changes_nothing(harness, cube):
    out = harness.folder / "out"
    (first,) = harness.lucky_events("select", cube, "--out", out)
    before = snapshot(out)
    (second,) = harness.lucky_events("select", cube, "--out", out)
    assert second["frames"] == first["frames"]
    assert snapshot(out) == before


def test_progress_shows_on_a_terminal_only(harness, cube):
    output, terminal = harness.lucky_on_terminal("rank", cube, "--json")
    assert "%)" in terminal
    assert terminal.endswith("\r\033[K")
    assert len(harness.parse_lines(output)) == 1
    assert harness.lucky("rank", cube).stderr == ""


def test_send_waits_until_each_burst_is_stored(harness, daemon, cube):
    events = harness.lucky_events("send", daemon.channel()["endpoint"], cube, "--frames", 4)
    for event, frames in zip(events, [FRAMES[:4], FRAMES[4:]], strict=True):
        check_ranking(event, frames, "gradient")
        check_stored(event, frames, daemon.root)
        assert event["run"]
        assert fits.getval(event["frames"][0]["path"], "OBJECT") == "Sun"


def test_send_names_an_unreadable_file_and_sends_the_rest(harness, daemon, cube):
    result = harness.lucky("send", daemon.channel()["endpoint"], "a.fits", cube, "--json", status=1)
    assert "a.fits" in result.stderr
    (event,) = harness.parse_lines(result.stdout)
    check_stored(event, FRAMES, daemon.root)


def test_send_fails_with_the_reason_for_a_refusal(harness):
    fits.writeto(harness.folder / "big.fits", make_burst(4, (400, 400)))
    endpoint = harness.daemon(memory_mib=1).start().channel()["endpoint"]
    assert "memory_mib" in harness.lucky("send", endpoint, "big.fits", status=1).stderr


def test_send_gives_up_when_no_daemon_answers(harness, cube):
    endpoint = harness.endpoint()
    assert endpoint in harness.lucky("send", endpoint, cube, "--timeout", 1, status=1).stderr


def test_watch_prints_stored_bursts_as_text_or_json(harness):
    daemon = harness.daemon().start()
    command = harness.lucky_command("watch", daemon.settings["publish"], "--bursts", 1)
    with (harness.folder / "log").open("w") as log:
        watchers = [harness.spawn([*command, *more], stderr=log) for more in ([], ["--json"])]
    wait_until(lambda: (harness.folder / "log").read_text().count("listening") == 2, "the watchers")
    event = daemon.sender().store(FRAMES)
    text, lines = (watcher.communicate(timeout=TIMEOUT_S)[0] for watcher in watchers)
    assert [watcher.returncode for watcher in watchers] == [0, 0]
    assert f"stored camera {event['burst']}" in text
    assert "4 good, 2 bad" in text
    assert harness.parse_lines(lines)[-1] == event


@pytest.mark.parametrize("start", [[], ["--resident"]])
def test_bench_reports_each_metric_beside_its_baseline(harness, start):
    baseline, *rows = harness.lucky_events("bench", *SMALL, *start, "--repeats", 1)
    assert [row["what"] for row in rows] == [*TOLERANCES, "clarity"]
    for row in rows:
        assert (row["frames"], row["shape"]) == (4, [48, 65])
        assert row["ratio"] == pytest.approx(row["ms"] / row["yardstick_ms"])
        assert (row["yardstick_ms"] == baseline["ms"]) or not start
    table = harness.lucky(
        "bench", *SMALL, "--repeats", 1, "--metric=gradient", "--calibrate"
    ).stdout
    assert "gradient" in table
    assert "spectral_ratio" not in table
