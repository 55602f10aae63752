"""Operators change a running daemon, by its control socket or by reloading its file."""

import signal

import pytest
import zmq
from support.checks import check_ranking, check_stored, indices, read_manifest
from support.harness import alarms_besides_disk, next_alarm, wait_until, wait_until_read
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(10)


@pytest.fixture
def running(harness):
    return harness.daemon([{"name": "red"}, {"name": "blue"}], metric="gradient").start()


def kept(daemon, channel=None):
    event = daemon.sender(channel).store(FRAMES)
    check_stored(event, FRAMES, daemon.root)
    return event["counts"]["good"]


def send_sighup(daemon):
    """Sends SIGHUP, which is handled before any request that follows it."""
    daemon.process.send_signal(signal.SIGHUP)
    return alarms_besides_disk(daemon.status())


def test_set_changes_one_channel_or_all(running):
    running.ask("set", channel="blue", settings={"keep": 0.2})
    assert (kept(running, "red"), kept(running, "blue")) == (7, 2)
    running.ask("set", settings={"keep_count": 4})
    assert (kept(running, "red"), kept(running, "blue")) == (4, 4)
    running.ask("set", channel="red", settings={"keep": "0.9"})
    shown = [each["settings"] for each in running.status()["channels"]]
    assert (shown[0]["keep"], shown[1]["keep_count"], kept(running, "red")) == (0.9, 4, 9)


def test_metric_and_region_change_between_bursts_and_never_within_one(running):
    sender, region = running.sender(), [4, 8, 40, 50]
    burst = sender.send_burst(FRAMES, range(5))
    wait_until_read(sender)
    running.ask("set", settings={"metric": "spectral_ratio", "region": region, "keep": 0.5})
    check_ranking(sender.store(FRAMES, range(5, 10), burst=burst), FRAMES, "gradient")
    event = sender.store(FRAMES)
    check_ranking(event, FRAMES, "spectral_ratio", keep=0.5, region=region)
    assert read_manifest(event, running.root)[1]["settings"]["region"] == region


@pytest.mark.parametrize(
    ("command", "fields", "expected_text"),
    [
        ("set", {"settings": {"keep": 0.1, "metric": "best"}}, "metric must be"),
        ("set", {"settings": {"keep": 70}}, "70% is 0.7"),
        ("set", {"settings": {"keep": "0.1; frames = 2"}}, "keep must be"),
        ("set", {"settings": {"keep": 0.1, "keep_count": 1}}, "not both"),
        ("set", {"settings": {"keep": 0.1, "region": [0, 0, 900, 900]}}, "outside a frame"),
        ("set", {"settings": {"memory_mib": 1}}, "these can: metric keep"),
        ("set", {"settings": {"keep": 0.1}, "channel": "green"}, "there are: red blue"),
        ("set", {"settings": {"keep": 0.1}, "channel": 0}, "no channel"),
        ("set", {"settings": []}, "needs settings"),
        ("keep_all", {}, "minutes must be"),
        ("keep_all", {"minutes": -1}, "minutes must be"),
        ("keep_all", {"minutes": 1e300}, "minutes must be"),
        ("halt", {}, "status, set, keep_all or reload"),
    ],
)
def test_a_wrong_request_is_refused_and_changes_nothing(running, command, fields, expected_text):
    kept(running, "blue")
    assert expected_text in running.ask(command, "refused", **fields)["reason"]
    assert (kept(running, "red"), kept(running, "blue")) == (7, 7)


@pytest.mark.parametrize("parts", [[b""], [b"\xff"], [b"[]"], [b"a", b"b", b"c"]])
def test_a_malformed_request_is_answered(harness, running, parts):
    dealer = harness.socket(zmq.DEALER)
    dealer.connect(running.settings["control"])
    dealer.send_multipart(parts)
    assert dealer.recv_json()["event"] == "refused"
    dealer.send_json({"command": "status"})
    assert dealer.recv_json()["event"] == "status"


def test_keeping_all_takes_in_the_open_burst_and_survives_a_reload(harness):
    daemon = harness.daemon(bad_frames="discard", keep_count=2).start()
    sender = daemon.sender()
    burst = sender.send_burst(FRAMES, [0])
    wait_until_read(sender)
    daemon.ask("keep_all", minutes=30)
    daemon.ask("reload")
    assert 1700 < daemon.status()["channels"][0]["keep_all_s"] <= 1800
    for event in (sender.store(FRAMES, range(1, 10), burst=burst), sender.store(FRAMES)):
        assert (event["keep_all"], len(indices(event, "good"))) == (True, 10)
        check_stored(event, FRAMES, daemon.root)
    daemon.ask("keep_all", minutes=0)
    event = sender.store(FRAMES)
    assert (event["keep_all"], event["counts"]["good"]) == (False, 2)


def test_keeping_all_survives_a_crash_and_so_does_its_end(running):
    running.ask("keep_all", channel="red", minutes=30)
    running.restart(signal.SIGKILL)
    assert 1700 < running.status()["channels"][0]["keep_all_s"] <= 1800
    assert (kept(running, "red"), kept(running, "blue")) == (10, 7)
    running.ask("keep_all", minutes=0)
    assert kept(running.restart(signal.SIGKILL), "red") == 7


def test_keeping_all_works_without_a_disk_and_says_that_it_is_not_saved(running):
    away = running.root.rename(running.root.with_name("away"))
    assert "a restart would forget" in running.ask("keep_all", minutes=30)["message"]
    away.rename(running.root)
    assert kept(running) == 10


def test_keeping_all_ends_by_itself(running):
    running.ask("keep_all", channel="red", minutes=0.005)
    assert kept(running, "blue") == 7
    wait_until(lambda: running.status()["channels"][0]["keep_all_s"] == 0, "its end")
    assert kept(running, "red") == 7
    assert kept(running.restart(), "red") == 7


def test_sighup_applies_a_new_file_from_the_next_burst_on(running):
    sender = running.sender()
    burst = sender.send_burst(FRAMES, [0])
    wait_until_read(sender)
    running.ask("set", channel="blue", settings={"keep": 0.1})
    running.settings["keep"] = 0.3
    running.write_config()
    assert send_sighup(running) == {}
    assert sender.store(FRAMES, range(1, 10), burst=burst)["counts"]["good"] == 7
    assert (kept(running, "red"), kept(running, "blue")) == (3, 3)


@pytest.mark.parametrize("damage", ["wrong", "gone"])
def test_a_bad_file_leaves_the_old_settings_and_raises_an_alarm(running, damage):
    events = running.subscriber()
    running.settings |= {"keep": 0.3, "timeout_ms": "soon"}
    running.write_config()
    if damage == "gone":
        running.config.unlink()
    assert f"{running.config}:" in send_sighup(running)["settings"]
    for _ in range(2):
        next_alarm(events, "settings")
    assert "the old settings stay" in running.ask("reload", "refused")["reason"]
    assert kept(running) == 7

    running.settings["timeout_ms"] = None
    running.write_config()
    assert (send_sighup(running), kept(running)) == ({}, 3)


def test_a_change_that_needs_a_restart_says_so_and_the_rest_applies(harness, running):
    before = running.config.read_text()
    running.settings["channels"][1]["memory_mib"] = 8
    running.settings["channels"].append({"name": "green", "endpoint": harness.endpoint()})
    running.settings["keep"] = 0.3
    running.write_config()
    expected = "these changes need a restart: memory_mib of blue, adding channel green"
    assert running.ask("reload")["message"].endswith(expected)
    assert (send_sighup(running), kept(running, "blue")) == ({"restart": expected}, 3)
    running.config.write_text(before)
    assert send_sighup(running) == {}


def test_a_reload_can_start_deleting(running):
    events = running.subscriber()
    name = running.sender().store(FRAMES)["name"]
    running.settings["bad_max_age_hours"] = 0.0001
    running.write_config()
    running.ask("reload")
    assert events.next("deleted")["name"] == name
