"""Adds the C library to the Python package that pyproject.toml describes, and the CUDA module too.

Meson builds both, with the options in MESON_OPTIONS. If LUCKYD_BUILD names a finished meson build,
they are taken from there and nothing is compiled.
"""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# As paths in a meson build, which are also ninja's targets.
LIBRARY, CUDA_MODULE = "tools/luckyd-python.so", "kernels/cuda/luckyd-cuda.so"


def compile_libraries(build: Path) -> None:
    options = shlex.split(os.environ.get("MESON_OPTIONS", ""))
    subprocess.run(
        ["meson", "setup", str(build), "-Dtests=disabled", "-Ddebug=false", *options], check=True
    )
    targets = subprocess.check_output(["ninja", "-C", build, "-t", "targets", "all"], text=True)
    cuda = [CUDA_MODULE] if f"{CUDA_MODULE}:" in targets else []
    subprocess.run(["ninja", "-C", str(build), LIBRARY, *cuda], check=True)


class BuildWithLibraries(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        build = Path(os.environ.get("LUCKYD_BUILD") or Path(scratch, "meson"))
        if not os.environ.get("LUCKYD_BUILD"):
            compile_libraries(build)
        package = Path("tools/python" if self.editable_mode else self.build_lib, "luckyd")
        shutil.copy(build / LIBRARY, package)
        if (build / CUDA_MODULE).exists():
            shutil.copy(build / CUDA_MODULE, package)


# Setuptools would work in build/, which is meson's, and would pack what earlier runs left there.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        cmdclass={"build_py": BuildWithLibraries},
        # The library is for this platform, but ctypes loads it into any version of Python.
        options={
            "build": {"build_base": scratch},
            "bdist_wheel": {"plat_name": sysconfig.get_platform()},
        },
    )
