"""lucky status, control and keygen, and the keys of every command that connects."""

import stat

import pytest
import zmq
from astropy.io import fits
from support.checks import check_ranking, check_stored
from support.harness import PATIENCE_S, free_tcp_endpoint
from support.reference import make_burst

FRAMES = make_burst()
SMALL = ("--size", "64x48", "--frames", 4)


@pytest.fixture
def steered(rig):
    return rig.daemon([{"name": "red"}, {"name": "blue"}]).start()


def control(daemon, line, **options):
    return daemon.rig.lucky("control", daemon.settings["control"], *line.split(), **options)


def test_status_shows_channels_and_disks_as_text_or_json(rig, steered):
    events = steered.subscriber()
    steered.sender("red").store(FRAMES)
    events.counters(lambda now: now["stored_bursts"])
    (status,) = rig.lucky_events("status", steered.settings["control"])
    assert [(each["name"], each["good"]) for each in status["channels"]] == [
        ("red", 4),
        ("blue", 0),
    ]

    text = rig.lucky("status", "--config", steered.config).stdout
    titles, red = (line.split() for line in text.splitlines()[2:4])
    expected = {"channel": "red", "backend": rig.backend, "metric": "clarity", "keep": "70%"}
    expected |= {"bursts": "1", "good": "4", "bad": "2", "missing": "0"}
    assert dict(zip(titles, red, strict=True)).items() >= expected.items()
    assert f"  {steered.root}" in text


def test_a_daemon_that_listens_on_every_address_is_asked_on_loopback(rig):
    endpoint = rig.daemon(control=free_tcp_endpoint()).start().settings["control"]
    (rig.folder / "any.conf").write_text(f'control = "{endpoint.replace("127.0.0.1", "*")}";')
    assert "camera" in rig.lucky("status", "--config", "any.conf").stdout


def test_status_shows_an_alarm(rig, steered):
    events = steered.subscriber()
    steered.root.joinpath("manifests/red").write_text("in the way")
    steered.sender("red").send_burst(FRAMES)
    events.next("alarm", lambda alarm: alarm["code"] == "store")
    assert "ALARM red store: " in rig.lucky("status", steered.settings["control"]).stdout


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
def test_control_changes_the_next_burst_of_one_channel(steered, line, expected):
    assert control(steered, f"--channel red {line}").stdout.strip()
    usual = {"metric": "clarity"}
    check_ranking(steered.sender("red").store(FRAMES), FRAMES, **usual | expected)
    check_ranking(steered.sender("blue").store(FRAMES), FRAMES, **usual)


def test_a_region_and_keeping_all_can_be_ended(rig, steered):
    control(steered, "--keep-all 5 --region 4,8,32,40")
    text = rig.lucky("status", steered.settings["control"]).stdout
    assert text.count("keeping all for 5 min") == 2
    answers = rig.parse_lines(control(steered, "--keep-all 0 --region [] --json").stdout)
    assert [answer["event"] for answer in answers] == ["done", "done"]
    check_ranking(steered.sender("blue").store(FRAMES), FRAMES, "clarity")


def test_a_reload_comes_before_the_settings_beside_it(steered):
    steered.settings |= {"metric": "gradient", "keep": 0.2}
    steered.write_config()
    control(steered, "--keep 0.5 --reload")
    check_ranking(steered.sender().store(FRAMES), FRAMES, "gradient", keep=0.5)


def test_a_refusal_names_its_cause_and_changes_nothing(steered):
    steered.config.write_text("keep = 7;\n")
    for line, cause in [
        ("--metric gradient --keep 70", "keep"),
        ("--metric sharp --keep-all 5", "gradient"),
        ("--region 1,2", "region"),
        ("--set memory_mib=1", "memory_mib"),
        ("--channel green --keep 0.5", "green"),
        ("--reload", f"{steered.config}:1:"),
    ]:
        assert cause in control(steered, line, status=1).stderr
    check_ranking(steered.sender().store(FRAMES), FRAMES, "clarity")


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
def test_wrong_usage_exits_with_2_and_says_why(rig, line, cause):
    (rig.folder / "plain.conf").write_text("keep = 0.5;\n")
    rig.lucky("keygen", "a")
    assert cause in rig.lucky(*line.format(rig.endpoint()).split(), status=2).stderr


def test_without_an_answer_it_says_whether_the_request_arrived(rig):
    endpoint = rig.endpoint()
    words = ("control", endpoint, "--reload", "--timeout")
    assert "no daemon answers" in rig.lucky(*words, 0.2, status=1).stderr
    rig.socket(zmq.ROUTER).bind(endpoint)
    assert "may yet act" in rig.lucky(*words, 1, status=1).stderr


def test_a_channel_is_not_taken_for_the_control_socket(rig, daemon):
    assert (
        "not luckyd's control" in rig.lucky("status", daemon.channel()["endpoint"], status=1).stderr
    )


def test_keygen_makes_a_private_pair_and_overwrites_nothing(rig):
    public = rig.lucky("keygen", "camera").stdout
    secret = (rig.folder / "camera.key").read_bytes()
    assert zmq.curve_public(secret.strip()).decode() + "\n" == public
    assert (rig.folder / "camera.pub").read_text() == public
    assert stat.S_IMODE((rig.folder / "camera.key").stat().st_mode) == 0o600
    assert rig.lucky("keygen", "other").stdout != public

    (rig.folder / "camera.pub").unlink()
    assert "exists" in rig.lucky("keygen", "camera", status=1).stderr
    assert (rig.folder / "camera.key").read_bytes() == secret
    assert not (rig.folder / "camera.pub").exists()


@pytest.fixture(scope="module")
def guarded(module_rig):
    rig = module_rig
    keys = {name: rig.lucky("keygen", name).stdout.strip() for name in ("daemon", "us", "them")}
    curve = {"key_file": rig.folder / "daemon.key", "clients": [keys["us"]]}
    endpoints = {name: free_tcp_endpoint() for name in ("publish", "control")}
    return rig.daemon([{"endpoint": free_tcp_endpoint()}], curve=curve, **endpoints).start()


def test_every_command_connects_with_keys(module_rig, guarded):
    rig, settings = module_rig, guarded.settings
    (rig.folder / "windows.key").write_text((rig.folder / "us.key").read_text(), newline="\r\n")
    keys = ("--server-key", "daemon.pub", "--key", "us.key")
    literal = (
        "--server-key",
        (rig.folder / "daemon.pub").read_text().strip(),
        "--key",
        "windows.key",
    )
    watch = rig.spawn(rig.lucky_command("watch", settings["publish"], "--bursts", 1, *keys))
    assert "listening" in watch.stderr.readline()

    rig.lucky("control", settings["control"], "--keep", 0.5, *literal)
    fits.writeto(rig.folder / "cube.fits", FRAMES)
    (event,) = rig.lucky_events("send", guarded.channel()["endpoint"], "cube.fits", *keys)
    check_ranking(event, FRAMES, "clarity", keep=0.5)
    check_stored(event, FRAMES, guarded.root)
    assert "3 good, 3 bad" in watch.communicate(timeout=PATIENCE_S)[0]
    assert "50%" in rig.lucky("status", settings["control"], *keys).stdout


@pytest.mark.parametrize("command", ["simulate", "watch", "status"])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("", "wants CURVE keys"),
        ("--server-key daemon.pub --key them.key", "`curve.clients` lacks the key"),
        ("--server-key them.pub --key us.key", "server key is wrong"),
    ],
)
def test_wrong_keys_are_explained(module_rig, guarded, command, keys, cause):
    target = {
        "simulate": (guarded.channel()["endpoint"], *SMALL),
        "watch": (guarded.settings["publish"],),
        "status": (guarded.settings["control"],),
    }[command]
    assert cause in module_rig.lucky(command, *target, *keys.split(), status=1).stderr
