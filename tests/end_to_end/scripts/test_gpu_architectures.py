"""Which architectures tools/demo.sh builds for, with stand-ins for nvidia-smi and nvcc."""

import os
import subprocess

import pytest
from support.harness import REPOSITORY

pytestmark = pytest.mark.no_sanitizer


@pytest.mark.parametrize(
    ("nvidia_smi", "expected"),
    [
        ("echo 9.0", "90"),
        ("echo 9.0; echo 8.6; echo 9.0", "86,90"),
        ("echo 12.0", "90"),  # newer than this nvcc, so the driver compiles the newest PTX
        ("echo 6.1", ""),  # older than Turing
        ("echo 'No devices were found'; exit 6", ""),
    ],
)
def test_only_the_gpus_that_are_present_are_built_for(tmp_path, nvidia_smi, expected):
    stand_ins = {"nvidia-smi": nvidia_smi, "nvcc": "printf 'sm_%s\\n' 61 75 80 86 90 90a"}
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    script = 'source "$0" && local_gpu_architectures'
    command = ["bash", "-euo", "pipefail", "-c", script, REPOSITORY / "tools/common.sh"]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(command, env=env, text=True).strip() == expected
