"""Checks how the C library behaves in the process that loads it. test_host_process.py runs this."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import luckyd
import numpy as np

FAULTS = Path(os.environ["FAULTY_GPU"])
SCENE = np.random.default_rng(0).normal(1000, 100, (8, 8)).repeat(4, 0).repeat(4, 1)
FRAMES = np.random.default_rng(1).normal(SCENE, 3, (20, 32, 32)).astype("float32")


def process_state():
    status = Path("/proc/self/status").read_text()
    # glibc keeps the signals after 31 for itself, and handles them once there is a thread.
    signals = [int(mask, 16) % 2**31 for mask in re.findall(r"Sig(?:Blk|Ign|Cgt):\s(\w+)", status)]
    blas_threads = ctypes.CDLL("libopenblas.so.0").openblas_get_num_threads()
    return signals, blas_threads, sorted(os.listdir("/proc/self/fd")), sorted(Path().rglob("*"))


def check_that_nothing_is_left_changed():
    ctypes.CDLL("libopenblas.so.0").openblas_set_num_threads(2)
    before = process_state()
    luckyd.stack(FRAMES, dark="unpadded.fits", backend="cpu", metric="gradient")
    luckyd.denoise(FRAMES[0], "ksvd", ksvd={"iterations": 0}, noise={"sigma": 3}, backend="cpu")
    assert process_state() == before


def check_that_python_runs_during_a_call_and_can_interrupt_it():
    """The stand-in GPU hangs until another thread removes its file, which needs the GIL."""
    interrupted = threading.Event()

    def on_interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def interrupt():
        while not (FAULTS / "opened").exists():
            time.sleep(0.005)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait()
        (FAULTS / "measure.hangs").unlink()

    sys.setswitchinterval(60)  # so that the main thread cancels the call before `interrupt` goes on
    signal.signal(signal.SIGINT, on_interrupt)
    (FAULTS / "calls").touch()
    (FAULTS / "measure.hangs").touch()
    threading.Thread(target=interrupt).start()
    try:
        luckyd.rank(np.tile(FRAMES, (50, 1, 1)), metric="gradient", backend="cuda")
    except KeyboardInterrupt:
        # Of the 1,000 frames, only the run of 256 that hung can have been read.
        assert (FAULTS / "calls").read_text().split().count("upload") <= 256
    else:
        raise AssertionError("the call was not interrupted")


def check_that_the_gpu_is_preferred_and_the_cpu_takes_over():
    on_gpu = luckyd.rank(FRAMES, metric="gradient")
    (FAULTS / "score.fails").touch()
    warned = []
    warnings.showwarning = lambda message, *_: warned.append(str(message))
    on_cpu = luckyd.rank(FRAMES, metric="gradient")
    assert (on_gpu["backend"], on_cpu["backend"]) == ("cuda", "cpu")
    assert on_gpu["frames"] == on_cpu["frames"]
    assert len(warned) == 1
    assert "score fell off the bus" in warned[0]


check_that_nothing_is_left_changed()
check_that_python_runs_during_a_call_and_can_interrupt_it()
check_that_the_gpu_is_preferred_and_the_cpu_takes_over()
