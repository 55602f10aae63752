"""The wheel, made from the tested build. tools/dev/python-install.sh also compiles one."""

import re
import shutil
import sys
import tomllib

import pytest
from support.harness import REPOSITORY

pytestmark = pytest.mark.no_sanitizer

CODE_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def test_the_package_is_the_same_with_and_without_its_library():
    whole, clients = (
        tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "tools/python")
    )
    for key in "name", "version", "requires-python", "dependencies":
        assert whole[key] == clients[key]


@pytest.mark.skipif(sys.prefix != sys.base_prefix, reason="needs the system's own Python")
def test_the_manual_runs_on_the_installed_wheel(harness, meson_build, faulty_gpu):
    source = harness.folder / "source"  # pip builds in place
    shutil.copytree(REPOSITORY / "tools/python", source / "tools/python")
    for name in "pyproject.toml", "setup.py":
        shutil.copy(REPOSITORY / name, source)
    # Offline: pip, and the dependencies that it checks, are the system's.
    harness.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"])
    python = harness.folder / "venv/bin/python"
    install = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source]
    harness.run(install, env={"LUCKYD_BUILD": str(meson_build)})
    shutil.rmtree(source)

    (site,) = harness.folder.glob("venv/lib/*/site-packages")
    assert "Tag: py3-none-linux_" in next(site.glob("luckyd-*/WHEEL")).read_text()
    has_cuda = (meson_build / "kernels/cuda/luckyd-cuda.so").exists()
    assert (site / "luckyd/luckyd-cuda.so").exists() == has_cuda
    assert (site / "luckyd/py.typed").exists()

    harness.lucky("simulate", "burst.fits", "--size=64", "--frames=10")
    harness.lucky("select", "burst.fits", "--out=selected", "--set=post=stack")
    manual = (REPOSITORY / "docs/how-to/python.md").read_text()
    script = "".join(CODE_BLOCK.findall(manual)) + "print(event['backend'])"
    # The stand-in GPU plays both the driver and the wheel's module, which must be found unaided.
    _, env = faulty_gpu
    module = env.pop("LUCKYD_CUDA_MODULE")
    for path in harness.folder / "libcuda.so.1", site / "luckyd/luckyd-cuda.so":
        shutil.copy(module, path)
    env |= {"LD_LIBRARY_PATH": str(harness.folder), "LUCKYD_LIBRARY": ""}
    printed = harness.run([python, "-I", "-c", script], env=env).stdout
    assert printed.endswith("\ncuda\n")
    assert "burst-0000 (7, 64, 64) (64, 64)" in printed
