"""Fixtures. LUCKYD_BUILD names the build folder, and LUCKYD_TEST_BACKEND is cpu or cuda."""

import os
from pathlib import Path

import pytest
from support.disks import NoNamespaceError, SizeLimit, Tmpfs
from support.harness import REPOSITORY, Rig
from support.reference import TOLERANCES

pytest.register_assert_rewrite("support.checks")


@pytest.fixture(scope="session")
def build():
    folder = Path(os.environ.get("LUCKYD_BUILD", REPOSITORY / "build")).resolve()
    if not (folder / "daemon/luckyd").exists():
        pytest.exit(f"{folder} holds no luckyd; build it, or set LUCKYD_BUILD", returncode=2)
    return folder


@pytest.fixture(scope="session")
def meson_build(build):
    """The same, for tests that install from it. A GPU host may have only its programs."""
    if not (build / "meson-info").exists():
        pytest.skip("the build was brought from elsewhere, and cannot be installed")
    return build


@pytest.fixture(scope="session")
def backend():
    name = os.environ.get("LUCKYD_TEST_BACKEND", "cpu")
    if name not in ("cpu", "cuda"):
        pytest.exit(f"LUCKYD_TEST_BACKEND must be cpu or cuda, not {name}", returncode=2)
    return name


@pytest.fixture
def rig(build, backend, tmp_path):
    with Rig(build, backend, tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def module_rig(build, backend, tmp_path_factory):
    with Rig(build, backend, tmp_path_factory.mktemp("module")) as rig:
        yield rig


@pytest.fixture(scope="module")
def daemon(module_rig):
    """A running daemon that a module's tests share, with a channel named after each metric."""
    channels = [{"name": name, "metric": name} for name in TOLERANCES]
    return module_rig.daemon(channels).start()


@pytest.fixture
def sender(daemon):
    """A new connection to the shared daemon's gradient channel."""
    with daemon.sender("gradient") as sender:
        yield sender


@pytest.fixture
def faulty_gpu(rig, build):
    """The folder of orders for a stand-in GPU, and the environment that chooses that GPU."""
    orders = rig.folder / "faults"
    orders.mkdir()
    module = build / "tests/support/faulty-gpu.so"
    return orders, {"LUCKYD_CUDA_MODULE": str(module), "FAULTY_GPU": str(orders)}


@pytest.fixture
def tmpfs(rig):
    """Makes small real file systems, or skips the test where that is not allowed."""

    def make(**options):
        try:
            return Tmpfs(rig, **options)
        except NoNamespaceError as error:
            pytest.skip(str(error))

    return make


@pytest.fixture(params=["tmpfs", "size limit"])
def disk(request, rig, tmpfs):
    """A disk that can be filled: a real one, and then the stand-in that works anywhere."""
    return tmpfs() if request.param == "tmpfs" else SizeLimit(rig)
