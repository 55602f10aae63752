"""The C library prints nothing, writes no file, leaves signals alone and releases the GIL."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.harness import REPOSITORY

pytestmark = [pytest.mark.no_sanitizer, pytest.mark.usefixtures("library")]


def test_the_process_that_loads_the_library_stays_in_charge(harness, faulty_gpu):
    # lucky maps a file that needs repair, and so catches SIGBUS.
    harness.write_fits("unpadded.fits", np.ones((32, 32), "uint8"))
    os.truncate(harness.folder / "unpadded.fits", 2880 + 32 * 32)
    search_path = [str(REPOSITORY / "tools/python"), *sys.path]
    env = {"PYTHONPATH": os.pathsep.join(search_path), "TMPDIR": str(harness.folder)}
    script = Path(__file__).with_name("host_process.py")
    result = harness.run([sys.executable, script], env=env | faulty_gpu[1])
    assert (result.stdout, result.stderr) == ("", "")
