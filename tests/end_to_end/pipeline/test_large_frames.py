"""Writing large frames on several threads, prepared `shapes`, and `lucky bench --daemon`."""

import signal

import numpy as np
import pytest
from support.checks import check_stored, column
from support.disks import daemon_on
from support.harness import QUICK_RANKING, next_alarm, wait_until
from support.reference import make_burst

SMALL = ("--size", "96x64", "--frames", 4, "--bursts", 2, "--set", "memory_mib=8")


@pytest.mark.threads
def test_several_threads_write_exact_frames_and_survive_a_full_disk(harness, disk):
    frames = np.random.default_rng(1).integers(1000, 2000, (14, 363, 365), np.uint16)
    daemon = daemon_on(harness, disk, output={"threads": 3}, **QUICK_RANKING).start()
    events, sender = daemon.subscriber(), daemon.sender()
    disk.fill(daemon, frames[0].nbytes * 3 // 4)
    sender.send_burst(frames)
    assert disk.error_text in next_alarm(events, "store")["reason"]
    assert not list(daemon.root.rglob("*.fits*"))
    disk.free_space(daemon)
    check_stored(sender.reply("stored"), frames, daemon.root)


def test_a_listed_shape_changes_no_result(harness):
    frames = make_burst()
    daemons = [
        harness.daemon(frames=6, shapes=shapes) for shapes in (None, [list(frames[0].shape)])
    ]
    plain, prepared = (daemon.start().sender().store(frames) for daemon in daemons)
    assert column(prepared, "score") == column(plain, "score")
    assert daemons[1].status()["channels"][0]["frames"] == len(frames)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("latency", {("median latency", "bare receiver"), ("first burst", "the rest")}),
        ("receive --channels 2", {("received", "bare receivers"), ("peak memory", "memory_mib")}),
        ("store --set output.layout=cube", {("stored", "plain writes"), ("stored", "plain cubes")}),
        ("compress --fps 500 --bursts 2", {("median latency", "uncompressed")}),
        ("idle --seconds 0.3", {("idle", "one core")}),
        (
            "reconstruct --fps 500",
            {("median latency", "without the stage"), ("ranked to product", "a burst lasts")},
        ),
        ("products --fps 500", {("products", "plain writes"), ("a product", "a plain write")}),
    ],
)
def test_bench_measures_a_daemon_and_leaves_nothing(harness, options, expected):
    folder = harness.folder / 'a "b" \\ é'
    folder.mkdir()
    rows = harness.lucky_events("bench", *SMALL, "--folder", folder, "--daemon", *options.split())
    assert expected <= {(row["what"], row["beside"]) for row in rows}
    for row in rows:
        assert row["value"] > 0
        assert row["ratio"] == pytest.approx(row["value"] / row["yardstick"])
    assert not list(folder.iterdir())


def test_bench_says_why_a_daemon_does_not_start(harness):
    result = harness.lucky("bench", *SMALL, "--daemon", "idle", "--frames", 9000, status=1)
    assert "memory_mib is 8" in result.stderr
    assert not list(harness.folder.iterdir())


def test_an_interrupted_bench_clears_up(harness):
    bench = harness.spawn(
        harness.lucky_command("bench", *SMALL, "--daemon", "idle", "--seconds", 600)
    )
    wait_until(lambda: list(harness.folder.glob("*/log")), "the daemon's log")
    bench.send_signal(signal.SIGINT)
    assert "interrupted" in bench.communicate()[1]
    assert not list(harness.folder.iterdir())
