"""A GPU that cannot be used at the start: `auto` takes the CPU under an alarm, and `cuda` fails."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored
from support.harness import NO_GPU, alarms_besides_disk, wait_until
from support.reference import make_burst

FRAMES = make_burst(6)
FAULTS = ["count", "open", "pin", "large-pin", "alloc", "large-alloc", "measure", "score"]
# With little memory to pin, only the step that hangs misses its deadline, even on a busy host.
IMPATIENT = {"backend": "auto", "shapes": [[48, 64]], "gpu_timeout_ms": 200, "memory_mib": 1}


def check_on_the_cpu(daemon):
    """Returns the reason of each channel's alarm."""
    event = daemon.sender().store(FRAMES)
    check_ranking(event, FRAMES, "clarity")
    check_stored(event, FRAMES, daemon.root)
    status = daemon.status()
    assert {channel["backend"] for channel in status["channels"]} == {"cpu"}
    assert daemon.stop() == 0
    return {each["channel"]: each["reason"] for each in status["alarms"] if each["code"] == "gpu"}


@pytest.mark.parametrize("step", FAULTS)
def test_auto_starts_on_the_cpu_under_an_alarm(harness, faulty_gpu, step):
    fault_folder, env = faulty_gpu
    (fault_folder / f"{step}.fails").touch()
    daemon = harness.daemon(backend="auto", shapes=[[48, 64]]).start(env=env)
    assert f"{step} fell off the bus" in check_on_the_cpu(daemon)["camera"]


def test_a_hang_while_the_gpu_opens_is_waited_for_once(harness, faulty_gpu):
    """All of these wait at the same time, since the wait is long."""
    fault_folder, env = faulty_gpu
    (fault_folder / "open.hangs").touch()
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    args = ["rank", "cube.fits", "--json", "--backend", "auto", "--set", "gpu_timeout_ms=1"]
    lucky = harness.spawn(harness.lucky_command(*args), env=env)
    cuda_only = harness.daemon(backend="cuda", gpu_timeout_ms=1).launch(env=env)
    daemon = harness.daemon([{}, {"name": "second"}], backend="auto", gpu_timeout_ms=1).start(
        env=env
    )

    reasons = check_on_the_cpu(daemon)
    assert "did not open within 5000 ms" in reasons["camera"]
    assert "hung while another channel opened it" in reasons["second"]
    assert (cuda_only.wait(), "did not open within" in cuda_only.log) == (1, True)
    out, err = lucky.communicate()
    assert (lucky.returncode, "did not open within" in err) == (0, True)
    check_ranking(json.loads(out), FRAMES, "clarity")


@pytest.mark.parametrize(("step", "wait_ms"), [("large-pin", 204), ("large-alloc", 200)])
def test_a_hang_while_memory_is_pinned_or_shapes_are_prepared(harness, faulty_gpu, step, wait_ms):
    fault_folder, env = faulty_gpu
    (fault_folder / f"{step}.hangs").touch()
    daemon = harness.daemon(**IMPATIENT).start(env=env)
    assert f"no answer within {wait_ms} ms" in check_on_the_cpu(daemon)["camera"]


@pytest.mark.threads
@pytest.mark.parametrize("step", ["large-pin", "large-alloc"])
def test_a_gpu_that_answers_too_late_at_the_start_is_freed(harness, faulty_gpu, step):
    fault_folder, env = faulty_gpu
    (fault_folder / f"{step}.hangs").touch()
    daemon = harness.daemon(**IMPATIENT).start(env=env)

    def threads():
        names = set()
        for path in Path(f"/proc/{daemon.process.pid}/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has ended.
                names.add((path / "comm").read_text().strip())
        return names

    assert "device" in threads()
    (fault_folder / f"{step}.hangs").unlink()
    wait_until(lambda: not threads() & {"device", "cleanup"}, "the GPU's threads to end")
    assert "no answer within" in check_on_the_cpu(daemon)["camera"]


@pytest.mark.parametrize("step", ["open", "large-pin"])
def test_cuda_does_not_start_on_the_cpu(harness, faulty_gpu, step):
    fault_folder, env = faulty_gpu
    (fault_folder / f"{step}.fails").touch()
    daemon = harness.daemon(backend="cuda").launch(env=env)
    assert (daemon.wait(), f"{step} fell off the bus" in daemon.log) == (1, True)


def test_a_working_gpu_and_a_host_without_one_raise_no_alarm(harness, faulty_gpu):
    for env, backend in (faulty_gpu[1], "cuda"), (NO_GPU, "cpu"):
        status = harness.daemon(backend="auto").start(env=env).status()
        assert (status["channels"][0]["backend"], alarms_besides_disk(status)) == (backend, {})


@pytest.mark.parametrize("step", ["open", "large-pin", "measure"])
def test_lucky_ranks_on_the_cpu_with_a_warning(harness, faulty_gpu, step):
    fault_folder, env = faulty_gpu
    (fault_folder / f"{step}.fails").touch()
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    result = harness.lucky("rank", "cube.fits", "--json", "--backend", "auto", env=env)
    check_ranking(json.loads(result.stdout), FRAMES, "clarity")
    assert "warning: back end cpu" in result.stderr
    assert f"{step} fell off the bus" in result.stderr


def test_lucky_denoises_on_the_cpu_if_the_gpu_is_out_of_memory(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    (fault_folder / "large-alloc.fails").touch()
    fits.writeto(harness.folder / "in.fits", FRAMES[0])
    for backend in "cpu", "auto":
        args = ["in.fits", f"{backend}.fits", "--method", "wavelet", "--backend", backend]
        result = harness.lucky("denoise", *args, env=env)
    assert "large-alloc fell off the bus" in result.stderr
    assert np.array_equal(
        *(fits.getdata(harness.folder / f"{name}.fits") for name in ("cpu", "auto"))
    )


def test_each_channel_and_its_post_stages_take_their_own_gpu(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    channels = [{}, {"name": "second", "gpu": 1, "post": ["stack"]}]
    daemon = harness.daemon(channels, backend="cuda").start(env=env)
    events = daemon.subscriber()
    daemon.sender("second").store(FRAMES)
    events.next("processed")
    assert (fault_folder / "opened").read_text().splitlines() == [
        "ranking 0",
        "ranking 1",
        "post 1",
    ]


def test_a_gpu_that_does_not_exist_is_named(harness, faulty_gpu):
    message, env = "gpu = 2, but CUDA sees 2 GPUs, numbered from 0", faulty_gpu[1]
    cuda_only = harness.daemon([{"gpu": 2}], backend="cuda").launch(env=env)
    assert (cuda_only.wait(), message in cuda_only.log) == (1, True)
    daemon = harness.daemon([{"gpu": 2}], backend="auto").start(env=env)
    assert message in check_on_the_cpu(daemon)["camera"]


def test_the_gpu_under_test_passes_the_self_test(harness):
    if harness.backend != "cuda":
        pytest.skip("needs a GPU")
    status = harness.daemon(backend="auto").start().status()
    assert (status["channels"][0]["backend"], alarms_besides_disk(status)) == ("cuda", {})
