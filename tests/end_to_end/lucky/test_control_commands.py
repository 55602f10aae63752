"""lucky status, control and keygen, and the keys of every command that connects."""

import stat

import pytest
import zmq
from astropy.io import fits
from support.checks import check_ranking, check_stored
from support.harness import TIMEOUT_S, free_tcp_endpoint
from support.reference import make_burst

FRAMES = make_burst()
SMALL = ("--size", "64x48", "--frames", 4)


@pytest.fixture
def two_channels(harness):
    return harness.daemon([{"name": "red"}, {"name": "blue"}]).start()


def control(daemon, line, **options):
    return daemon.harness.lucky("control", daemon.settings["control"], *line.split(), **options)


def test_status_shows_channels_and_disks_as_text_or_json(harness, two_channels):
    events = two_channels.subscriber()
    two_channels.sender("red").store(FRAMES)
    events.counters(lambda now: now["stored_bursts"])
    (status,) = harness.lucky_events("status", two_channels.settings["control"])
    assert [(each["name"], each["good"]) for each in status["channels"]] == [
        ("red", 4),
        ("blue", 0),
    ]

    text = harness.lucky("status", "--config", two_channels.config).stdout
    titles, red = (line.split() for line in text.splitlines()[2:4])
    expected = {"channel": "red", "backend": harness.backend, "metric": "clarity", "keep": "70%"}
    expected |= {"bursts": "1", "good": "4", "bad": "2", "missing": "0"}
    assert dict(zip(titles, red, strict=True)).items() >= expected.items()
    assert f"  {two_channels.root}" in text


def test_a_daemon_that_listens_on_every_address_is_asked_on_loopback(harness):
    endpoint = harness.daemon(control=free_tcp_endpoint()).start().settings["control"]
    (harness.folder / "any.conf").write_text(f'control = "{endpoint.replace("127.0.0.1", "*")}";')
    assert "camera" in harness.lucky("status", "--config", "any.conf").stdout


def test_status_shows_an_alarm(harness, two_channels):
    events = two_channels.subscriber()
    two_channels.root.joinpath("manifests/red").write_text("in the way")
    two_channels.sender("red").send_burst(FRAMES)
    events.next("alarm", lambda alarm: alarm["code"] == "store")
    assert "ALARM red store: " in harness.lucky("status", two_channels.settings["control"]).stdout


@pytest.mark.threads
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--keep 0.5 --metric gradient", {"metric": "gradient", "keep": 0.5}),
        ("--region 4,8,32,40", {"region": (4, 8, 32, 40)}),
        ("--region [4,8,32,40] --set keep_count=1", {"region": (4, 8, 32, 40), "keep_count": 1}),
        (
            "--metric spectral_ratio --set spectral_ratio.ring=[0.1,0.5]",
            {"metric": "spectral_ratio", "ring": (0.1, 0.5)},
        ),
        ("--keep-all 5", {"keep": 1}),
    ],
)
def test_control_changes_the_next_burst_of_one_channel(two_channels, line, expected):
    assert control(two_channels, f"--channel red {line}").stdout.strip()
    defaults = {"metric": "clarity"}
    check_ranking(two_channels.sender("red").store(FRAMES), FRAMES, **defaults | expected)
    check_ranking(two_channels.sender("blue").store(FRAMES), FRAMES, **defaults)


def test_a_region_and_keeping_all_can_be_ended(harness, two_channels):
    control(two_channels, "--keep-all 5 --region 4,8,32,40")
    text = harness.lucky("status", two_channels.settings["control"]).stdout
    assert text.count("keeping all for 5 min") == 2
    answers = harness.parse_lines(control(two_channels, "--keep-all 0 --region [] --json").stdout)
    assert [answer["event"] for answer in answers] == ["done", "done"]
    check_ranking(two_channels.sender("blue").store(FRAMES), FRAMES, "clarity")


def test_a_reload_comes_before_the_settings_beside_it(two_channels):
    two_channels.settings |= {"metric": "gradient", "keep": 0.2}
    two_channels.write_config()
    control(two_channels, "--keep 0.5 --reload")
    check_ranking(two_channels.sender().store(FRAMES), FRAMES, "gradient", keep=0.5)


def test_a_refusal_names_its_cause_and_changes_nothing(two_channels):
    two_channels.config.write_text("keep = 7;\n")
    for line, cause in [
        ("--metric gradient --keep 70", "keep"),
        ("--metric sharp --keep-all 5", "gradient"),
        ("--region 1,2", "region"),
        ("--set memory_mib=1", "memory_mib"),
        ("--channel green --keep 0.5", "green"),
        ("--reload", f"{two_channels.config}:1:"),
    ]:
        assert cause in control(two_channels, line, status=1).stderr
    check_ranking(two_channels.sender().store(FRAMES), FRAMES, "clarity")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("control {}", "what to change"),
        ("control {} --set keep", "NAME=VALUE"),
        ("control {} --keep-all soon", "--keep-all"),
        ("control {} --channel ../x --keep 1", "--channel"),
        ("status nowhere", "nowhere"),
        ("status --config plain.conf", "no `control`"),
        ("status {} --key a.key", "together"),
        ("status {} --key absent.key --server-key a.pub", "absent.key"),
        ("watch {} --key plain.conf --server-key a.pub", "holds no key"),
        ("simulate {} --key a.key --server-key absent.pub", "absent.pub"),
        ("keygen keys/", "NAME"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_why(harness, line, cause):
    (harness.folder / "plain.conf").write_text("keep = 0.5;\n")
    harness.lucky("keygen", "a")
    assert cause in harness.lucky(*line.format(harness.endpoint()).split(), status=2).stderr


def test_without_an_answer_control_says_whether_the_request_arrived(harness):
    endpoint = harness.endpoint()
    args = ("control", endpoint, "--reload", "--timeout")
    assert "no daemon answers" in harness.lucky(*args, 0.2, status=1).stderr
    harness.socket(zmq.ROUTER).bind(endpoint)
    assert "may yet act" in harness.lucky(*args, 1, status=1).stderr


def test_a_channel_is_not_taken_for_the_control_socket(harness, daemon):
    assert (
        "not luckyd's control"
        in harness.lucky("status", daemon.channel()["endpoint"], status=1).stderr
    )


def test_keygen_makes_a_private_pair_and_overwrites_nothing(harness):
    public = harness.lucky("keygen", "camera").stdout
    secret = (harness.folder / "camera.key").read_bytes()
    assert zmq.curve_public(secret.strip()).decode() + "\n" == public
    assert (harness.folder / "camera.pub").read_text() == public
    assert stat.S_IMODE((harness.folder / "camera.key").stat().st_mode) == 0o600
    assert harness.lucky("keygen", "other").stdout != public

    (harness.folder / "camera.pub").unlink()
    assert "exists" in harness.lucky("keygen", "camera", status=1).stderr
    assert (harness.folder / "camera.key").read_bytes() == secret
    assert not (harness.folder / "camera.pub").exists()


@pytest.fixture(scope="module")
def curve_daemon(module_harness):
    harness = module_harness
    keys = {name: harness.lucky("keygen", name).stdout.strip() for name in ("daemon", "us", "them")}
    curve = {"key_file": harness.folder / "daemon.key", "clients": [keys["us"]]}
    endpoints = {name: free_tcp_endpoint() for name in ("publish", "control")}
    return harness.daemon([{"endpoint": free_tcp_endpoint()}], curve=curve, **endpoints).start()


def test_every_command_connects_with_keys(module_harness, curve_daemon):
    harness, settings = module_harness, curve_daemon.settings
    (harness.folder / "windows.key").write_text(
        (harness.folder / "us.key").read_text(), newline="\r\n"
    )
    keys = ("--server-key", "daemon.pub", "--key", "us.key")
    literal = (
        "--server-key",
        (harness.folder / "daemon.pub").read_text().strip(),
        "--key",
        "windows.key",
    )
    watch = harness.spawn(harness.lucky_command("watch", settings["publish"], "--bursts", 1, *keys))
    assert "listening" in watch.stderr.readline()

    harness.lucky("control", settings["control"], "--keep", 0.5, *literal)
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    (event,) = harness.lucky_events("send", curve_daemon.channel()["endpoint"], "cube.fits", *keys)
    check_ranking(event, FRAMES, "clarity", keep=0.5)
    check_stored(event, FRAMES, curve_daemon.root)
    assert "3 good, 3 bad" in watch.communicate(timeout=TIMEOUT_S)[0]
    assert "50%" in harness.lucky("status", settings["control"], *keys).stdout


@pytest.mark.parametrize("command", ["simulate", "watch", "status"])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("", "wants CURVE keys"),
        ("--server-key daemon.pub --key them.key", "`curve.clients` lacks the key"),
        ("--server-key them.pub --key us.key", "server key is wrong"),
    ],
)
def test_wrong_keys_are_explained(module_harness, curve_daemon, command, keys, cause):
    target = {
        "simulate": (curve_daemon.channel()["endpoint"], *SMALL),
        "watch": (curve_daemon.settings["publish"],),
        "status": (curve_daemon.settings["control"],),
    }[command]
    assert cause in module_harness.lucky(command, *target, *keys.split(), status=1).stderr
