"""Shared fixtures. LUCKYD_BUILD names the build folder, and LUCKYD_TEST_BACKEND is cpu or cuda."""

import gc
import os
from pathlib import Path

import pytest
from support.disks import NoNamespaceError, SizeLimit, Tmpfs
from support.harness import REPOSITORY, Harness
from support.reference import TOLERANCES

pytest.register_assert_rewrite("support.checks")


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """Modules and tests last for the whole run, so the garbage collector need not search them."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session")
def build():
    folder = Path(os.environ.get("LUCKYD_BUILD", REPOSITORY / "build")).resolve()
    if not (folder / "daemon/luckyd").exists():
        pytest.exit(f"{folder} holds no luckyd; build it, or set LUCKYD_BUILD", returncode=2)
    return folder


@pytest.fixture(scope="session")
def meson_build(build):
    """The build folder, for tests that install from it. A GPU host may have only the programs."""
    if not (build / "meson-info").exists():
        pytest.skip("the build was brought from elsewhere, and cannot be installed")
    return build


@pytest.fixture(scope="session")
def backend():
    name = os.environ.get("LUCKYD_TEST_BACKEND", "cpu")
    if name not in ("cpu", "cuda"):
        pytest.exit(f"LUCKYD_TEST_BACKEND must be cpu or cuda, not {name}", returncode=2)
    return name


@pytest.fixture(scope="session")
def library(build):
    """Has the Python package load this build's C library, also in child processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LUCKYD_LIBRARY", str(build / "tools/luckyd-python.so"))
        yield


@pytest.fixture
def harness(build, backend, tmp_path):
    """Runs programs in a scratch folder, and ends them after the test."""
    with Harness(build, backend, tmp_path) as harness:
        yield harness


@pytest.fixture(scope="module")
def module_harness(build, backend, tmp_path_factory):
    """A Harness that lasts for all the tests of a file."""
    with Harness(build, backend, tmp_path_factory.mktemp("module")) as harness:
        yield harness


@pytest.fixture(scope="module")
def daemon(module_harness):
    """A running daemon that a module's tests share, with a channel named after each metric."""
    channels = [{"name": name, "metric": name} for name in TOLERANCES]
    return module_harness.daemon(channels).start()


@pytest.fixture
def sender(daemon):
    """A new connection to the shared daemon's gradient channel."""
    with daemon.sender("gradient") as sender:
        yield sender


@pytest.fixture
def faulty_gpu(harness, build):
    """Returns a folder, and the environment that selects the stand-in GPU of faulty_gpu.c.

    While the folder has a file such as `score.fails` or `measure.hangs`, that step does so.
    """
    fault_folder = harness.folder / "faults"
    fault_folder.mkdir()
    module = build / "tests/support/faulty-gpu.so"
    return fault_folder, {"LUCKYD_CUDA_MODULE": str(module), "FAULTY_GPU": str(fault_folder)}


@pytest.fixture
def tmpfs(harness):
    """Makes small real file systems, or skips the test where that is not allowed."""

    def make(**options):
        try:
            return Tmpfs(harness, **options)
        except NoNamespaceError as error:
            pytest.skip(str(error))

    return make


@pytest.fixture(params=["tmpfs", "size limit"])
def disk(request, harness, tmpfs):
    """A disk that can be filled: a real one, and then the stand-in that works anywhere."""
    return tmpfs() if request.param == "tmpfs" else SizeLimit(harness)
