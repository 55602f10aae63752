"""The linter's check of includes passes a layered tree, and names each error in a bad one."""

import subprocess
import sys

import pytest
from support.harness import REPOSITORY

pytestmark = pytest.mark.no_sanitizer

# Each file, and the headers that it includes.
VALID_TREE = {
    "kernels/base/error.h": [],
    "kernels/cpu/median.h": ["kernels/base/error.h"],
    "daemon/util/log.h": ["kernels/base/error.h", "stdio.h"],
    "daemon/util/log.c": ["daemon/util/log.h", "daemon/util/clock.h"],
    "daemon/util/clock.h": [],
    "daemon/archive/index.h": ["daemon/util/log.h"],
    "daemon/service/channel.h": [],
    "tools/lucky/main.c": ["daemon/archive/index.h"],
}


def check_includes(root, tree):
    """Writes the tree, and returns the check's exit status and its lines of errors."""
    for name, headers in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    command = [sys.executable, REPOSITORY / "tools/dev/check_includes.py", root]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stderr.splitlines()


def test_a_layered_tree_passes(tmp_path):
    assert check_includes(tmp_path, VALID_TREE) == (0, [])


def test_upward_includes_and_unlisted_folders_are_errors(tmp_path):
    errors = {
        "kernels/base/image.cuh": ["kernels/cpu/median.h"],
        "daemon/archive/index.c": ["daemon/archive/index.h", "../service/channel.h"],
        "daemon/misc/other.c": [],
    }
    assert check_includes(tmp_path, VALID_TREE | errors) == (
        1,
        [
            "daemon/misc/other.c is in none of LAYERS",
            "daemon/archive/index.c:2 includes daemon/service/channel.h, "
            "but daemon/archive is below daemon/service",
            "kernels/base/image.cuh:1 includes kernels/cpu/median.h, "
            "but kernels/base is below kernels",
        ],
    )


def test_every_circle_of_modules_is_an_error(tmp_path):
    circles = {
        "daemon/util/clock.c": ["daemon/util/log.h"],
        "tools/a.h": ["tools/b.h"],
        "tools/b.h": ["tools/c.h"],
        "tools/c.h": ["tools/a.h"],
    }
    status, errors = check_includes(tmp_path, VALID_TREE | circles)
    steps = [error.removeprefix("a circle of modules: ").split("; ") for error in errors]
    assert status == 1
    assert sorted(map(sorted, steps)) == [
        [
            "daemon/util/clock.c:1 includes daemon/util/log.h",
            "daemon/util/log.c:2 includes daemon/util/clock.h",
        ],
        [
            "tools/a.h:1 includes tools/b.h",
            "tools/b.h:1 includes tools/c.h",
            "tools/c.h:1 includes tools/a.h",
        ],
    ]


def test_a_folder_without_sources_does_not_pass(tmp_path):
    status, errors = check_includes(tmp_path, {})
    assert status == 2
    assert "has no C sources" in errors[-1]
