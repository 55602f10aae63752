"""Starting, choosing a back end, and stopping."""

import functools
import resource
import signal
import socket

import pytest
from support.checks import check_ranking, check_stored, indices
from support.harness import NO_GPU, TIMEOUT_S, wait_until_read
from support.reference import make_burst

pytestmark = pytest.mark.threads


def open_a_burst(sender, frames):
    """Returns once the daemon holds frame 0."""
    burst = sender.send_burst(frames, [0])
    wait_until_read(sender)
    return burst


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_stopping_lets_the_open_burst_finish(harness, how):
    daemon, frames = harness.daemon(timeout_ms=600_000).start(), make_burst()
    sender = daemon.sender()
    burst = open_a_burst(sender, frames)
    daemon.process.send_signal(how)
    daemon.wait_for_log("stopping")
    event = sender.store(frames, range(1, 6), burst=burst)
    assert daemon.wait() == 0
    check_ranking(event, frames, "clarity")
    check_stored(event, frames, daemon.root)


@pytest.mark.parametrize(("timeout_ms", "signals"), [(500, 1), (600_000, 2)])
def test_an_unfinished_burst_is_stored_at_its_time_out_or_a_second_signal(
    harness, timeout_ms, signals
):
    daemon, frames = harness.daemon(timeout_ms=timeout_ms).start(), make_burst(3)
    sender = daemon.sender()
    open_a_burst(sender, frames)
    for _ in range(signals):
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
    assert daemon.wait() == 0
    event = sender.reply("stored")
    assert indices(event, "missing") == [1, 2]
    check_stored(event, frames, daemon.root)


def test_systemd_is_notified_of_ready_once_the_sockets_listen_and_then_of_stopping(harness):
    path, frames = harness.socket_path(), harness.socket_path()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(path))
        systemd.settimeout(TIMEOUT_S)
        daemon = harness.daemon([{"endpoint": f"ipc://{frames}"}])
        daemon.launch(env={"NOTIFY_SOCKET": str(path)})
        assert b"READY=1" in systemd.recv(4096)
        assert frames.is_socket()
        assert daemon.stop() == 0
        assert b"STOPPING=1" in systemd.recv(4096)


def test_a_low_soft_limit_on_open_files_holds_up_no_burst(harness):
    limits = (80, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    daemon = harness.daemon()
    daemon.start(preexec_fn=functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, limits))
    frames = make_burst(100, (32, 32))
    check_stored(daemon.sender().store(frames), frames, daemon.root)


def test_an_unusable_output_folder_stops_the_start(harness):
    daemon = harness.daemon()
    daemon.root.write_text("a file")
    assert daemon.launch().wait() == 1
    assert str(daemon.root) in daemon.log


def test_auto_without_a_gpu_takes_the_cpu_and_says_why(harness):
    daemon = harness.daemon(backend="auto").start(env=NO_GPU)
    (line,) = [line for line in daemon.log.splitlines() if "back end cpu" in line]
    assert any(word in line.partition("because")[2] for word in ("NVIDIA", "CUDA", "GPU"))
    assert daemon.sender().store(make_burst())["backend"] == "cpu"


def test_cuda_without_a_gpu_refuses_to_start(harness):
    daemon = harness.daemon(backend="cuda").launch(env=NO_GPU)
    assert daemon.wait() == 1
    assert "cuda back end cannot start" in daemon.log
