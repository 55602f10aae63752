"""What the tests of the Python package share."""

import luckyd
import numpy as np

from support.harness import REPOSITORY, TIMEOUT_S

PACKAGE = REPOSITORY / "tools/python"


def noise(seed=0, count=4, side=64, dtype="uint16"):
    return np.random.default_rng(seed).integers(50, 120, (count, side, side)).astype(dtype)


def connect(daemon, **options):
    return luckyd.Sender(daemon.channel()["endpoint"], **{"timeout": TIMEOUT_S} | options)
