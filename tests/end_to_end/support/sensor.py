"""A small camera whose dark and flat are known, for the tests of master darks and flats."""

import numpy as np

SHAPE = (48, 64)
READ_NOISE = 3
LIGHT = 9000

_rng = np.random.default_rng(17)
HOT = _rng.random(SHAPE) < 0.006
BIAS = _rng.normal(600, 4, SHAPE)
FLAT = _rng.normal(1, 0.04, SHAPE) * np.linspace(0.85, 1.15, SHAPE[1])
FLAT /= FLAT.mean()


def dark(exposure=1):
    return BIAS + exposure * (20 + 700 * HOT)


def expose(light, count=None, exposure=1, flat=FLAT, seed=0):
    """Returns `count` frames of even `light`, or a frame for each plane of `light`."""
    rng = np.random.default_rng([seed, int(np.sum(light)), int(100 * exposure)])
    mean = np.broadcast_to(light * flat, (count or len(light), *SHAPE))
    counts = rng.poisson(mean) + rng.normal(dark(exposure), READ_NOISE, mean.shape)
    return np.clip(counts, 0, 65535).round().astype("uint16")


def flat_error(found, truth=FLAT, where=~HOT):
    """The rms of `found` over `truth`, whatever the level of either."""
    ratio = (found / truth)[where]
    return np.std(ratio / ratio.mean())
