"""The HTTP server of `lucky monitor`: its state, its metrics, and the requests that it refuses."""

import json
import os
import shutil
import time

import pytest
from support.checks import column
from support.harness import REPOSITORY, free_tcp_endpoint, wait_until
from support.monitoring import Monitor, Publisher, seeing, write_manifest
from support.reference import make_burst

FRAMES = make_burst()
HOUR_S = 3600


@pytest.fixture(scope="module")
def served(module_harness):
    """A daemon that has stored a burst with a blank frame, that event, and a monitor of both."""
    output = {"root": module_harness.folder / 'a "quoted" \\ name', "min_free_mib": 10**9}
    daemon = module_harness.daemon(output=output, post=["stack"]).start()
    monitor = Monitor(module_harness, "--config", daemon.config)
    monitor.overview()
    frames = FRAMES.copy()
    frames[2] = 0
    event = daemon.sender().store(frames)
    monitor.overview(lambda now: now["status"]["channels"][0]["stored_bursts"])
    return daemon, event, monitor


@pytest.fixture
def monitor(served):
    return served[2]


def means(channel, figure):
    return [mean for _, _, mean, _ in channel["histories"][figure]["points"]]


def qualities(channel):
    return means(channel, "quality")


def test_the_monitor_has_the_latest_burst(served):
    _, event, monitor = served
    channel = monitor.channel()
    for field in ("verdict", "score", "reason"):
        assert column(channel["burst"], field) == column(event, field)
    assert qualities(channel)[-1] == pytest.approx(event["quality"], abs=1e-4)


def test_the_metrics_match_the_daemons_status(served):
    daemon, event, monitor = served
    metrics = monitor.metrics()
    expected = {
        "up": 1,
        "alarms": sum(name.startswith("alarm{") for name in metrics),
        'alarm{channel="",code="disk"}': 1,
        'received_frames_total{channel="camera"}': 6,
        'received_bytes_total{channel="camera"}': FRAMES.nbytes,
        'frames_total{channel="camera",verdict="good"}': 4,
        'frames_total{channel="camera",verdict="invalid"}': 1,
        'burst_quality{channel="camera"}': event["quality"],
        f'channel_info{{channel="camera",backend="{daemon.backend}",metric="clarity"}}': 1,
    }
    assert {name: metrics.get(name) for name in expected} == expected
    (disk,) = daemon.status()["disks"]
    label = json.dumps(disk["path"])
    assert metrics[f"disk_size_bytes{{path={label}}}"] == disk["total_bytes"]


def test_every_figure_of_a_channel_is_a_metric(harness):
    status, publisher = harness.daemon(post=["stack"]).start().status(), Publisher(harness)
    (channel,) = status["channels"]
    del channel["backlog"]  # which is only the greatest of its stages'
    stage, marks = channel["post"]["stack"], {}
    for owner, figures in (("channel", channel), ("stage", stage)):
        for name in [name for name, value in figures.items() if type(value) in (int, float)]:
            marks[owner, name] = figures[name] = 1000 + len(marks)
    publisher.sync_status(status)
    metrics = publisher.monitor.metrics()
    assert [name for name, mark in marks.items() if mark not in metrics.values()] == []
    assert metrics['post_backlog_bursts{channel="camera",stage="stack"}'] == stage["backlog"]


def test_the_seeing_metrics_are_those_of_the_latest_burst_or_absent(harness, served):
    daemon, event, _ = served
    status, publisher = daemon.status(), Publisher(harness, "--manifests", harness.folder)

    def metrics_after(value):
        publisher.publish(event, seeing=value)
        publisher.sync_status(status)
        metrics = publisher.monitor.metrics()
        return {name: metrics[name] for name in metrics if name.startswith("seeing_")}

    assert metrics_after(seeing(12.5, 6.8, 16.9)) == {
        'seeing_r0_meters{channel="camera"}': 0.125,
        'seeing_aperture_over_r0{channel="camera"}': 6.8,
        'seeing_lambda_over_r0_pixels{channel="camera"}': 16.9,
    }
    assert metrics_after(seeing(None, None, 9)) == {
        'seeing_lambda_over_r0_pixels{channel="camera"}': 9
    }
    assert metrics_after(None) == {}


def test_promtool_accepts_the_metrics(harness, served):
    unpacked = REPOSITORY / "build/promtool/usr/bin"  # by tools/test.sh
    promtool = shutil.which("promtool") or shutil.which("promtool", path=unpacked)
    if not promtool:
        pytest.skip("promtool is not installed")
    daemon, event, _ = served
    publisher = Publisher(harness, "--manifests", harness.folder)
    publisher.publish(event, seeing=seeing(9.8, 6.8, 16.9))
    publisher.sync_status(daemon.status())
    (harness.folder / "metrics").write_text(publisher.monitor.request("/metrics").text)
    result = harness.run(["sh", "-c", 'exec "$0" check metrics <metrics', promtool])
    assert result.stdout + result.stderr == ""


def test_without_a_daemon_the_monitor_serves_and_reports_it_down(harness):
    monitor = Monitor(harness, harness.endpoint())
    assert monitor.url.startswith("http://127.0.0.1:")
    assert monitor.metrics() == {"up": 0, "monitor_missed_events_total": 0}
    assert monitor.stop() == ""


def test_a_refused_handshake_is_shown_until_one_succeeds(harness):
    daemon = harness.daemon(publish=free_tcp_endpoint(), allow=["127.0.0.2"]).start()
    monitor = Monitor(harness, daemon.settings["publish"])
    refused = monitor.overview(lambda now: now["connection_error"])
    assert "`allow` lacks this address" in refused["connection_error"]
    daemon.settings["allow"] = ["127.0.0.1"]
    daemon.restart()
    assert monitor.overview()["connection_error"] is None
    daemon.sender().store(FRAMES)
    monitor.channel(lambda channel: channel["preview"])


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:8", "127.0.0.1:80", "[::1]", "[::1]:9")),
        *(
            (host, 403)
            for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org")
        ),
        *((host, 403) for host in ("", "[", "localhost:80@example.org", "x" * 300)),
    ],
)
def test_on_loopback_only_loopback_host_names_are_answered(monitor, host, status):
    for path in ("/", "/metrics", "/overview.json"):
        assert monitor.request(path, headers={"Host": host}).status == status


def test_the_server_is_read_only_and_serves_no_other_files(monitor):
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert monitor.request("/overview.json", method).status == 405
    for path in ("/../luckyd.conf", "/page/main.js", "/channel.json", "/channel.json?name=../x"):
        assert monitor.request(path).status == 404
    assert monitor.request("/", body="ignored").status == monitor.request("/", "HEAD").status == 200


def test_the_page_is_its_source_files_under_a_strict_policy(monitor):
    files = list((REPOSITORY / "tools/monitor/page").iterdir())
    assert files
    for file in files:
        response = monitor.request(f"/{file.name}")
        assert response.text == file.read_text()
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert "unsafe" not in response.headers["Content-Security-Policy"]


def test_wrong_usage_is_explained(harness, monitor):
    for address in ("", "example.org:80", "127.0.0.1", "127.0.0.1:65536", "::1:80", ":80"):
        assert "ADDRESS:PORT" in harness.lucky("monitor", "--listen", address, status=2).stderr
    assert (
        "`publish`"
        in harness.lucky(
            "monitor", "--config", harness.daemon(publish=None).config, status=2
        ).stderr
    )
    assert "tcp://HOST:PORT" in harness.lucky("monitor", "nowhere", "--listen", 0, status=2).stderr
    taken = harness.lucky("monitor", harness.endpoint(), "--listen", monitor.address, status=1)
    assert f"{monitor.url}: Address already in use" in taken.stderr


def test_the_manifests_are_read_while_the_daemon_is_down(harness):
    daemon = harness.daemon(timeout_ms=100).start()
    sender = daemon.sender()
    first = sender.store(FRAMES, range(5), burst="b", time="2014-01-02T03:04:05")
    revised = sender.store(FRAMES, [5], burst="b")
    assert revised["revision"] == 2
    daemon.stop()
    channel = Monitor(harness, "--config", daemon.config).channel()
    assert channel["burst"]["counts"] == revised["counts"]
    both = (first["quality"] + revised["quality"]) / 2  # its point spans the two rankings
    assert qualities(channel) == [pytest.approx(both, abs=1e-4)]


def test_late_frames_make_no_counter_fall(harness):
    daemon = harness.daemon(timeout_ms=100).start()
    monitor = Monitor(harness, "--config", daemon.config)
    for part in (range(4), [4]):
        daemon.sender().store(FRAMES, part, burst="b")
    wait_until(lambda: monitor.metrics().get('late_frames_total{channel="camera"}'), "the status")
    metrics = monitor.metrics()
    assert metrics['missing_frames{channel="camera"}'] == 1
    assert metrics['frames_total{channel="camera",verdict="missing"}'] == 2


def test_the_history_is_one_day_from_a_few_folders(harness, served):
    daemon, event, _ = served
    folder = harness.folder / "manifests"
    write_manifest(folder, event, "too-old", 0.9, 25 * HOUR_S)
    write_manifest(folder, event, "a", 0.1, 23 * HOUR_S)
    write_manifest(folder, event | {"run": "x" * 5000}, "b.r2", 0.2, 12 * HOUR_S)
    write_manifest(folder, event | {"run": ', "frames": ['}, "c", 0.3, 6 * HOUR_S, day="20140102")
    for days, quality, age_h in ((-2, 0.31, 5.8), (1, 0.32, 5.4)):  # as `day_starts` may file them
        day = time.strftime("%Y%m%d", time.gmtime(time.time() + days * 24 * HOUR_S))
        path = write_manifest(folder, event, day, quality, age_h * HOUR_S, day=day)
        os.utime(path.parent, (1, 1))
    write_manifest(folder, event, "dark", None, 5 * HOUR_S)
    last = write_manifest(folder, event, "d", 0.4, HOUR_S)
    write_manifest(folder, event, "a", 0.9, 60, ending=".r2.json")
    write_manifest(folder, event, "e", 0.9, 60, ending=".json.part")
    last.with_name("broken.json").write_text('{"name": "broken", "qual')
    os.mkfifo(last.with_name("pipe.json"))
    for day in range(20150101, 20150120):
        decoy = write_manifest(folder, event, "decoy", 0.9, 2 * HOUR_S, day=str(day))
        os.utime(decoy.parent, (day, day))
    decoy.unlink()  # a second folder that has changed; the others must not be opened

    publisher = Publisher(harness, "--manifests", folder)
    publisher.sync_status(daemon.status())
    channel = publisher.monitor.channel()
    assert (channel["burst"]["name"], qualities(channel)) == ("d", [0.1, 0.2, 0.3, 0.31, 0.32, 0.4])


@pytest.mark.threads
def test_missed_events_are_counted_and_recovered_from_the_manifests(harness, served):
    daemon, event, _ = served
    folder, status = harness.folder / "manifests", daemon.status()
    publisher = Publisher(harness, "--manifests", folder)
    publisher.sync_status(status)
    error = publisher.monitor.overview(lambda now: now["manifests_error"])["manifests_error"]
    assert f"{folder}: No such file" in error

    write_manifest(folder, event, "missed", 0.5, 0)
    next(publisher.seq)
    assert publisher.sync_status(status)["missed_events"] == 1
    assert publisher.monitor.channel()["burst"]["name"] == "missed"
    wait_until(lambda: not publisher.monitor.overview()["manifests_error"], "the error to end")


def test_the_monitors_state_is_bounded_whatever_is_published(harness, served):
    daemon, event, _ = served
    status, publisher = daemon.status(), Publisher(harness, "--manifests", harness.folder)
    for parts in ([b"one part"], [b"x", b"\xff"], [b"x", b"[]"], [b"x", b'{"seq": "1"}']):
        publisher.socket.send_multipart(parts)
    for kind in ("status", "stored", "alarm", "preview", "reconstruction_preview", "new"):
        for odd in (None, 7, "x", [7, None], {"x": []}):
            publisher.publish(dict.fromkeys([*event, *status], odd), event=kind, channel="camera")
    publisher.sync_status({key: [7, None] for key in status}, event="status")
    assert publisher.monitor.metrics()["up"] == 1

    for number in range(200):
        publisher.publish(event, channel=f"c{number}")
        publisher.publish({"event": "alarm", "code": f"a{number}", "reason": ""})
    overview = publisher.monitor.overview(lambda now: now["notices"][0].get("code") == "a199")
    assert (len(overview["channels"]), len(overview["notices"])) == (32, 16)
    assert publisher.sync_status(status)["channels"] == []
    publisher.monitor.stop()
