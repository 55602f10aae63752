"""The post-stages yield to storing, keep a backlog and resume, and their failures harm no burst."""

import os
import subprocess
from pathlib import Path

import pytest
from astropy.io import fits
from support.checks import check_stored
from support.disks import SizeLimit
from support.harness import alarms_besides_disk, new_burst_id, next_alarm, wait_until
from support.products import (
    FRAMES,
    GOOD,
    STAGES,
    declare_space_low,
    identities,
    names_for,
    pixels_in,
    post_daemon,
    products_in,
    reload,
    shaken_burst,
    stage_status,
    wait_until_done,
)

pytestmark = pytest.mark.threads

PAIR = ("wavelet", "stack")


def alarm(daemon, code):
    return alarms_besides_disk(daemon.status()).get(code)


def wait_until_done_without_alarms(daemon):
    wait_until_done(daemon)
    wait_until(lambda: not alarms_besides_disk(daemon.status()), "the alarms to end")


def start_paused(harness, stages, channels=({},), **settings):
    """A running daemon whose stages are paused until `resume_stages`."""
    daemon = post_daemon(harness, stages, channels, **settings)
    declare_space_low(daemon)
    return daemon.start()


def resume_stages(daemon, **settings):
    declare_space_low(daemon, False)
    reload(daemon, **settings)


def test_only_the_post_stages_threads_have_the_lowest_priority(harness):
    daemon = post_daemon(harness, PAIR, backend="cpu").start()
    daemon.sender().store(FRAMES)
    wait_until_done(daemon)
    low_priority = []
    for task in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        io = subprocess.check_output(["ionice", "-p", task.name], text=True)
        if (os.getpriority(os.PRIO_PROCESS, int(task.name)), io) == (19, "best-effort: prio 7\n"):
            low_priority.append((task / "comm").read_text().strip())
    assert sorted(low_priority) == ["measure", "measure", "post"]


def test_no_write_starts_while_another_channel_stores_a_burst(harness):
    daemon = start_paused(harness, ["wavelet"], [{}, {"name": "other", "post": []}])
    daemon.sender().store(FRAMES, burst="b")
    (daemon.root / "good/other").touch()
    events, other = daemon.subscriber(), daemon.sender("other")
    other.send_burst(FRAMES)
    next_alarm(events, "store")
    resume_stages(daemon)
    events.next("status")
    events.next("status")
    assert (products_in(daemon.root), stage_status(daemon)["wavelet"]["backlog"]) == ({}, 1)
    (daemon.root / "good/other").unlink()
    events.next("processed")
    assert [event["event"] for _, event in events.seen].count("stored") == 1


def test_the_backlog_waits_for_disk_space_and_survives_stops_and_kills(harness):
    names = [f"b{number}" for number in range(4)]
    daemon, steady = start_paused(harness, STAGES), post_daemon(harness, STAGES).start()
    for each in daemon, steady:
        sender = each.sender()
        for seed, name in enumerate(names):
            sender.store(shaken_burst(seed), burst=name)
    assert "min_free_mib" in wait_until(lambda: alarm(daemon, "post"), "the alarm")
    assert (daemon.status()["channels"][0]["backlog"], products_in(daemon.root)) == (4, {})
    assert daemon.stop() == 0

    declare_space_low(daemon, False)
    kept = {}
    for _ in range(3):
        daemon.start()
        goal = min(len(kept) + 5, len(names) * len(names_for("", STAGES)))
        wait_until(lambda n=goal: len(list(daemon.root.glob("[ds]*/**/*.fits"))) >= n, "products")
        daemon.kill()
        kept |= {n: i for n, i in identities(daemon.root).items() if n.endswith(".fits")} | kept
    (daemon.root / "denoised/camera").mkdir(parents=True, exist_ok=True)
    (daemon.root / "denoised/camera/ksvd.fits.part").write_text("cut short")
    wait_until_done_without_alarms(daemon.start())
    wait_until_done(steady)
    assert kept.items() <= identities(daemon.root).items()
    assert products_in(daemon.root).keys() == {n for name in names for n in names_for(name, STAGES)}
    assert pixels_in(daemon.root) == pixels_in(steady.root)


def test_a_stage_that_is_behind_does_a_burst_once_for_all_its_rankings(harness):
    daemon = start_paused(harness, ["wavelet"], timeout_ms=100)
    sender = daemon.sender()
    for part in ([0], [1], range(2, len(FRAMES))):
        event = sender.store(FRAMES, part, burst="b")
    resume_stages(daemon)
    wait_until_done(daemon)
    assert stage_status(daemon)["wavelet"]["frames"] == event["counts"]["good"]
    harness.lucky("verify", daemon.root)


def test_a_stage_that_is_turned_off_keeps_its_backlog(harness):
    daemon = start_paused(harness, PAIR)
    daemon.sender().store(FRAMES, burst="b")
    resume_stages(daemon, post=["stack"])
    wait_until(lambda: stage_status(daemon)["stack"]["state"] == "idle", "the stack")
    wavelet = stage_status(daemon)["wavelet"]
    assert (wavelet["state"], wavelet["backlog"], alarm(daemon, "post")) == ("off", 1, None)
    assert products_in(daemon.root).keys() == {"b.fits"}
    reload(daemon, post=list(PAIR))
    wait_until_done(daemon)
    assert products_in(daemon.root).keys() == names_for("b", PAIR)


def test_a_burst_in_memory_is_not_read_back_and_gives_the_same_products(harness):
    cards = {"OBJECT": ["Sun  ", "a comment too long for its card " * 4], "COMMENT": "wraps " * 20}
    output = {"layout": "cube"}
    cached, restarted = (start_paused(harness, PAIR, output=dict(output)) for _ in range(2))
    stored = [
        daemon.sender().store(FRAMES, burst="b", time="2026-03-14T02:15:00", cards=cards)
        for daemon in (cached, restarted)
    ]
    with fits.open(stored[0]["frames"][GOOD[0]]["path"]) as cube:
        path, place = cube.filename(), cube.fileinfo(0)
    with Path(path).open("r+b") as cube:
        cube.seek(place["datLoc"])
        cube.write(bytes(place["datSpan"]))
    assert restarted.stop() == 0
    restarted.start()

    def products_of(daemon):
        resume_stages(daemon)
        wait_until_done(daemon)
        return {name: path.read_bytes() for name, path in products_in(daemon.root).items()}

    expected = products_of(restarted)
    assert expected.keys() == names_for("b", PAIR)
    assert products_of(cached) == expected


def test_frames_that_are_damaged_or_gone_are_skipped_and_nothing_is_overwritten(harness):
    daemon = start_paused(harness, PAIR)
    sender = daemon.sender()
    paths = [Path(frame["path"]) for frame in sender.store(FRAMES, burst="b")["frames"]]
    for frame in sender.store(FRAMES, burst="gone")["frames"]:
        Path(frame["path"]).unlink()
    sender.store(FRAMES, burst="torn")
    assert daemon.stop() == 0  # so that the pixels are no longer in memory
    events = daemon.start().subscriber()
    next(daemon.root.glob("manifests/*/*/torn.json")).write_text("{")
    paths[3].unlink()
    with paths[2].open("r+b") as best:
        best.seek(9000)
        best.write(b"oops")
    foreign = daemon.root / "denoised/camera" / paths[0].parents[1].name / "b/0005.wavelet.fits"
    foreign.parent.mkdir(parents=True)
    foreign.write_bytes(paths[1].read_bytes())
    resume_stages(daemon)

    processed = {event["stage"]: event for event in (events.next("processed") for _ in PAIR)}
    reasons = {each["index"]: each["reason"] for each in processed["wavelet"]["skipped"]}
    assert reasons.keys() == {2, 3, 5}
    assert "digest" in reasons[2]
    assert "No such file" in reasons[3]
    assert "in the way" in reasons[5]
    assert [Path(path).name for path in processed["wavelet"]["paths"]] == ["0000.wavelet.fits"]
    assert foreign.read_bytes() == paths[1].read_bytes()
    header = fits.getheader(processed["stack"]["paths"][0])
    assert (header["NCOMBINE"], header["STKREF"], processed["stack"]["reference"]) == (2, 0, 0)
    assert any(event.get("code") == "unprocessed" for _, event in events.seen)
    wait_until_done_without_alarms(daemon)
    assert "stack skipped 4 frames of burst gone" in daemon.log
    assert "wavelet passed over burst torn" in daemon.log
    assert daemon.log.count("processed burst") == 2


def test_a_write_that_fails_leaves_nothing_and_is_tried_again(harness):
    daemon, disk = start_paused(harness, PAIR), SizeLimit(harness)
    daemon.sender().store(FRAMES, burst="b")
    disk.fill(daemon, leave=16000)
    resume_stages(daemon)
    wait_until(lambda: (alarm(daemon, "post") or "").count(disk.error_text) == 2, "both to fail")
    assert not list(daemon.root.glob("[ds]*/**/*.fits"))
    disk.free_space(daemon)
    wait_until_done_without_alarms(daemon)
    assert products_in(daemon.root).keys() == names_for("b", PAIR)


@pytest.mark.parametrize("fault", ["full", "unmounted"])
def test_a_disk_for_products_is_watched_and_holds_up_only_its_stages(harness, tmpfs, fault):
    disk = tmpfs()
    daemon = post_daemon(harness, PAIR, output={"denoised": disk.path / "denoised"}).start()
    assert str(disk.path / "denoised") in [each["path"] for each in daemon.status()["disks"]]
    (disk.fill if fault == "full" else disk.unmount)()
    check_stored(daemon.sender().store(FRAMES, burst="b"), FRAMES, daemon.root)
    assert wait_until(lambda: alarm(daemon, "post"), "the alarm").startswith("wavelet: the ")
    wait_until(lambda: "b.fits" in products_in(daemon.root), "the stack")
    assert products_in(disk.path) == {}
    (disk.free_space if fault == "full" else disk.mount)()
    wait_until_done_without_alarms(daemon)
    assert products_in(disk.path).keys() == names_for("b", ["wavelet"])


@pytest.mark.parametrize(
    ("fault", "cause"), [("post.fails", "fell off the bus"), ("post.hangs", "within 1000 ms")]
)
def test_the_post_stages_fail_over_to_the_cpu(harness, faulty_gpu, fault, cause):
    fault_folder, env = faulty_gpu
    settings = {"backend": "cuda", "gpu_timeout_ms": 1000, "shapes": [list(FRAMES.shape[1:])]}
    daemon = post_daemon(harness, PAIR, **settings).start(env=env)
    sender = daemon.sender()

    def process(name):
        sender.store(FRAMES, burst=name)  # which requires that the GPU scored it
        wait_until_done(daemon)
        pixels = pixels_in(daemon.root)
        return [pixels[each] for each in sorted(names_for(name, PAIR))]

    expected = process("healthy")
    assert alarm(daemon, "post_gpu") is None
    (fault_folder / fault).touch()
    assert process("faulty") == expected
    assert alarms_besides_disk(daemon.status()).keys() == {"post_gpu"}
    assert cause in alarm(daemon, "post_gpu")
    assert stage_status(daemon)["stack"]["backend"] == "cpu"
    (fault_folder / fault).unlink()
    wait_until(lambda: process(new_burst_id()) and not alarm(daemon, "post_gpu"), "the GPU")
    assert daemon.stop() == 0


def test_frames_on_the_gpu_give_the_products_of_their_files(harness, faulty_gpu):
    _, env = faulty_gpu
    frames = FRAMES[:, :, :75]  # so that their rows are padded there
    products = []
    for restarts in (False, True):
        daemon = post_daemon(harness, PAIR, backend="cuda")
        declare_space_low(daemon)
        daemon.start(env=env).sender().store(frames, burst="b")
        if restarts:
            assert daemon.stop() == 0
            daemon.start(env=env)
        resume_stages(daemon)
        wait_until_done(daemon)
        products.append(pixels_in(daemon.root))
    assert products[0].keys() == names_for("b", PAIR)
    assert products[0] == products[1]


def test_stopping_does_not_wait_for_a_gpu_that_hangs(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    (fault_folder / "post.hangs").touch()
    daemon = post_daemon(harness, ["wavelet"], backend="cuda", gpu_timeout_ms=3600000).start(
        env=env
    )
    daemon.sender().store(FRAMES, burst="b")
    daemon.subscriber()  # takes until the next status
    assert (daemon.stop(), products_in(daemon.root)) == (0, {})
    (fault_folder / "post.hangs").unlink()
    wait_until_done(daemon.start(env=env))
    assert products_in(daemon.root).keys() == names_for("b", ["wavelet"])


def test_select_finishes_the_stages_on_the_cpu(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    (fault_folder / "post.fails").touch()
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    args = ["select", "cube.fits", "--out", "out", "--backend", "cuda", "--set", 'post=["stack"]']
    assert "stack ran on the CPU: post fell off the bus" in harness.lucky(*args, env=env).stderr
    assert len(products_in(harness.folder / "out")) == 1
