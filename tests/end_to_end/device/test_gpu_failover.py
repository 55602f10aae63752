"""A GPU that fails or hangs costs no frame and no ranking: the CPU finishes the burst."""

import json
from collections import Counter

import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column
from support.harness import alarms_besides_disk, wait_until, wait_until_read
from support.reference import make_burst
from support.simulated import simulate

pytestmark = pytest.mark.threads

FRAMES = make_burst(6)
# For larger bursts, on which the stand-in GPU takes seconds under ThreadSanitizer.
NO_TIMEOUT = {"gpu_timeout_ms": 60000}


class FaultyGpu:
    def __init__(self, harness, fault_folder, env):
        self.harness, self.fault_folder, self.env = harness, fault_folder, env

    def start(self, **settings):
        settings = {"backend": "cuda", "metric": "gradient", "gpu_timeout_ms": 1500, **settings}
        self.daemon = self.harness.daemon(**settings).start(env=self.env)
        self.sender = self.daemon.sender()

    def check_answer(self):
        """Returns the back end and the reason for a failover, once the burst has been checked."""
        event = self.sender.socket.recv_json()
        check_ranking(event, FRAMES, self.daemon.settings["metric"])
        check_stored(event, FRAMES, self.daemon.root)
        return event["backend"], event["failover"]

    def store(self):
        self.sender.send_burst(FRAMES)
        return self.check_answer()

    def count_calls(self, frames):
        """Returns a burst's `stored` event, and how many uploads and scorings it took."""
        calls = self.fault_folder / "calls"
        calls.write_text("")
        self.sender.send_burst(frames)
        event = self.sender.socket.recv_json()
        return event, Counter(calls.read_text().split())

    @property
    def alarm(self):
        return alarms_besides_disk(self.daemon.status()).get("gpu")


@pytest.fixture
def gpu(harness, faulty_gpu):
    return FaultyGpu(harness, *faulty_gpu)


def test_scoring_beside_screening_gives_what_scoring_after_it_does(gpu):
    """A burst is scored before its screening ends only if the last had no broken frame."""
    broken = FRAMES.copy()
    broken[2] //= 20
    gpu.start(metric="clarity")
    events = []
    for frames in broken, FRAMES, FRAMES, broken:
        gpu.sender.send_burst(frames)
        events.append(gpu.sender.socket.recv_json())
    after, intact, intact_beside, beside = (column(event, "score") for event in events)
    assert after[2] is None
    assert (beside, intact_beside) == (after, intact)
    assert {event["backend"] for event in events} == {"cuda"}


@pytest.mark.parametrize("fault", ["score.fails", "score.hangs"])
def test_a_fault_while_screening_runs_beside_the_gpu_changes_no_verdict(gpu, fault):
    broken = FRAMES.copy()
    broken[2] //= 20
    gpu.start(metric="clarity")
    for frames in broken, FRAMES:
        gpu.sender.send_burst(frames)
    expected, _ = (gpu.sender.socket.recv_json() for _ in range(2))
    burst = gpu.sender.send_burst(broken, range(5))
    wait_until_read(gpu.sender)
    (gpu.fault_folder / fault).touch()
    gpu.sender.send_burst(broken, [5], burst=burst)
    event = gpu.sender.socket.recv_json()
    assert (event["backend"], event["counts"]["invalid"]) == ("cpu", 1)
    for name in "verdict", "reason", "score":
        assert column(event, name) == column(expected, name)


@pytest.mark.parametrize("metric", ["gradient", "clarity"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("measure.fails", "measure fell off the bus"),
        ("score.fails", "score fell off the bus"),
        ("measure.hangs", "no answer within 1500 ms"),
        ("score.hangs", "no answer within 1500 ms"),
    ],
)
def test_a_fault_in_the_middle_of_a_burst(gpu, metric, fault, cause):
    gpu.start(metric=metric)
    assert gpu.store() == ("cuda", None)
    burst = gpu.sender.send_burst(FRAMES, [0, 1, 2])
    wait_until_read(gpu.sender)
    (gpu.fault_folder / fault).touch()
    gpu.sender.send_burst(FRAMES, [3, 4, 5], burst=burst)
    backend, reason = gpu.check_answer()
    assert (backend, cause in reason, cause in gpu.alarm) == ("cpu", True, True)
    assert gpu.daemon.status()["channels"][0]["backend"] == "cpu"
    assert gpu.store()[0] == "cpu"

    (gpu.fault_folder / fault).unlink()
    wait_until(lambda: gpu.store() == ("cuda", None), "the GPU to be used again")
    assert gpu.alarm is None
    assert gpu.daemon.stop() == 0


def test_small_frames_share_an_upload_and_a_fault_in_it_loses_none(harness, gpu):
    frames = make_burst(300, (16, 24))
    fits.writeto(harness.folder / "cube.fits", frames)
    args = ["rank", "cube.fits", "--frames=0", "--json", "--backend=cuda", "--metric=gradient"]
    args += ["--set=screen=false"]
    calls = gpu.fault_folder / "calls"
    calls.write_text("")
    check_ranking(json.loads(harness.lucky(*args, env=gpu.env).stdout), frames, "gradient")
    counts = Counter(calls.read_text().split())
    assert counts["upload"] >= len(frames) > 30 * counts["run"]

    (gpu.fault_folder / "measure.fails").touch()
    event = json.loads(harness.lucky(*args, env=gpu.env).stdout)
    check_ranking(event, frames, "gradient")
    assert event["backend"] == "cpu"


def test_a_lone_small_frame_is_uploaded_without_waiting_for_others(gpu):
    gpu.start(timeout_ms=600000)
    calls = gpu.fault_folder / "calls"
    calls.write_text("")
    gpu.sender.send_burst(FRAMES, [0, 1])
    wait_until(lambda: calls.read_text().count("upload") == 2, "both frames to be uploaded")


def test_a_fault_at_the_start_of_a_burst(gpu):
    gpu.start()
    (gpu.fault_folder / "clear.fails").touch()
    assert gpu.store() == ("cpu", "clear fell off the bus")


def test_a_fault_corrupts_no_other_open_burst(gpu):
    gpu.start()
    other = gpu.sender.send_burst(FRAMES, range(5))
    wait_until_read(gpu.sender)
    (gpu.fault_folder / "score.fails").touch()
    assert gpu.store()[0] == "cpu"
    (gpu.fault_folder / "score.fails").unlink()
    gpu.sender.send_burst(FRAMES, [5], burst=other)
    assert gpu.check_answer() == ("cpu", "the device failed while this burst was open")


def test_a_hang_does_not_time_out_the_bursts_whose_frames_wait_behind_it(gpu):
    gpu.start(timeout_ms=1200)
    (gpu.fault_folder / "score.hangs").touch()
    waiting = gpu.sender.send_burst(FRAMES, [0])
    gpu.sender.send_burst(FRAMES)
    gpu.sender.send_burst(FRAMES)
    gpu.sender.send_burst(FRAMES, range(1, 6), burst=waiting)
    assert [gpu.check_answer()[0] for _ in range(3)] == ["cpu"] * 3


def test_the_daemon_can_stop_while_the_gpu_hangs(gpu):
    gpu.start()
    (gpu.fault_folder / "measure.hangs").touch()
    assert gpu.store()[0] == "cpu"
    assert gpu.daemon.stop() == 0


def test_frames_too_small_to_score_cause_no_failover(gpu):
    gpu.start()
    event = gpu.sender.store(FRAMES[:, :1, :8])
    assert (event["counts"]["unranked"], event["failover"], gpu.alarm) == (6, None, None)


def test_lucky_rank_finishes_on_the_cpu(harness, gpu):
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    (gpu.fault_folder / "measure.fails").touch()
    args = ["rank", "cube.fits", "--json", "--backend", "cuda", "--metric", "gradient"]
    result = harness.lucky(*args, env=gpu.env)
    event = json.loads(result.stdout)
    check_ranking(event, FRAMES, "gradient")
    assert (event["backend"], "fell off the bus" in result.stderr) == ("cpu", True)


def test_a_fault_while_a_drifting_burst_is_measured_again_changes_no_result(gpu, harness):
    """`clear` is next called when the job that follows the drift begins."""
    frames = simulate(harness, "--size 192 --frames 10 --seeing 2 --drift 60")[0].astype("uint16")
    gpu.start(metric="clarity", **NO_TIMEOUT)
    gpu.sender.send_burst(frames)
    expected = gpu.sender.socket.recv_json()
    burst = gpu.sender.send_burst(frames, range(9))
    wait_until_read(gpu.sender)
    (gpu.fault_folder / "clear.fails").touch()
    gpu.sender.send_burst(frames, [9], burst=burst)
    event = gpu.sender.socket.recv_json()
    assert (expected["backend"], event["backend"]) == ("cuda", "cpu")
    for name in "score", "shift":
        assert column(event, name) == column(expected, name)


def test_a_burst_with_rejected_frames_is_scored_again_from_the_same_features(gpu):
    broken = FRAMES.copy()
    broken[2] //= 20
    gpu.start(metric="clarity")
    (gpu.fault_folder / "memory-info.fails").touch()  # so that measuring again would upload again
    _, intact = gpu.count_calls(FRAMES)
    _, thinned = gpu.count_calls(broken)
    assert (thinned["upload"], thinned["score"]) == (intact["upload"], intact["score"] + 1)


def test_a_second_measurement_uses_the_frames_in_the_device_pool(gpu, harness):
    frames = simulate(harness, "--size 190 --frames 10 --seeing 2 --drift 60")[0].astype("uint16")
    gpu.start(metric="clarity", **NO_TIMEOUT)
    (gpu.fault_folder / "memory-info.fails").touch()
    expected, without_pool = gpu.count_calls(frames)
    (gpu.fault_folder / "memory-info.fails").unlink()
    event, with_pool = gpu.count_calls(frames)
    assert with_pool["upload"] == len(frames) < without_pool["upload"]
    assert (expected["backend"], event["backend"]) == ("cuda", "cuda")
    for name in "score", "shift":
        assert column(event, name) == column(expected, name)


def test_bursts_that_wait_for_the_post_stages_leave_the_device_pool_free(gpu, harness):
    frames = simulate(harness, "--size 190 --frames 10 --seeing 2 --drift 60")[0].astype("uint16")
    paused = {"root": harness.folder / "out", "min_free_mib": 10**9}
    gpu.start(metric="clarity", **NO_TIMEOUT, post=["stack"], output=paused)
    for _ in range(4):  # as many as the pool has blocks
        gpu.sender.store(FRAMES)
    _, calls = gpu.count_calls(frames)
    assert calls["upload"] == len(frames)


def test_a_burst_too_large_for_the_device_pool_is_ranked_on_the_gpu_all_the_same(gpu, harness):
    """The stand-in GPU has 16 MiB, of which the pool may take a quarter."""
    frames = simulate(harness, "--size 192 --frames 10 --seeing 2 --drift 60")[0].astype("float64")
    frames = frames.repeat(2, axis=2)
    gpu.start(metric="clarity", **NO_TIMEOUT)
    event, calls = gpu.count_calls(frames)
    assert (event["backend"], calls["upload"] > len(frames)) == ("cuda", True)


def test_a_burst_with_a_stray_pixel_is_measured_again_without_a_second_upload(gpu, harness):
    frames = simulate(harness, "--size 64 --frames 8 --seeing 2")[0].astype("float32")
    gpu.start(metric="clarity", **NO_TIMEOUT)
    clean, clean_calls = gpu.count_calls(frames)
    frames[3, 30, 30] = 1e20
    stray, calls = gpu.count_calls(frames)
    assert (stray["backend"], calls["upload"]) == ("cuda", clean_calls["upload"])
    for found, expected in zip(stray["frames"], clean["frames"], strict=True):
        assert found["shift"] == pytest.approx(expected["shift"], abs=0.05)
        assert found["score"] == pytest.approx(expected["score"], rel=0.02)
