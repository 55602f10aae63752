"""The metrics and the selection in float64, from their definitions, and seeded bursts."""

import math
from fractions import Fraction

import numpy as np

PIXEL_TYPES = ["uint8", "uint16", "int16", "int32", "uint32", "float32", "float64"]
TOLERANCES = {"gradient": 1e-5, "spectral_ratio": 1e-4, "mfgs": 1e-5}


def make_burst(count=6, shape=(48, 64), dtype="uint16", seed=0):
    """One scene under a different blur in each frame, over most of the type's range."""
    rng = np.random.default_rng(seed)
    scene = np.fft.fft2(rng.normal(size=shape))
    squared = np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.fftfreq(shape[1]) ** 2
    sigmas = rng.permutation(np.linspace(0.6, 2.5, count))
    frames = np.fft.ifft2(scene * np.exp(-2 * np.pi**2 * sigmas[:, None, None] ** 2 * squared)).real
    frames += rng.normal(scale=0.002, size=frames.shape)
    frames = (frames - frames.min()) / np.ptp(frames)
    kind = np.dtype(dtype).kind
    high = 1000.0 if kind == "f" else np.iinfo(dtype).max
    low = 0 if kind == "u" else -high / 4
    return (low + frames * (high - low)).astype(dtype)


def _cut(frames, region):
    """As float64, with NaN for every missing pixel."""
    row, column, rows, columns = region
    area = np.array(frames, np.float64)[:, row : row + rows, column : column + columns]
    return np.where(np.isfinite(area), area, np.nan)


def _mean_of_finite(values):
    finite = values[np.isfinite(values)]
    return finite.mean() if finite.size else np.nan


def gradient(frames, region=None):
    f = _cut(frames, region or (0, 0, *frames[0].shape))
    down, right = f[:, 1:, :-1] - f[:, :-1, :-1], f[:, :-1, 1:] - f[:, :-1, :-1]
    return np.array([_mean_of_finite(terms) for terms in np.sqrt((down**2 + right**2) / 2)])


def mfgs(frames, region=None):
    f = _cut(frames, region or (0, 0, *frames[0].shape))
    padded = np.pad(f, ((0, 0), (1, 1), (1, 1)), mode="edge")
    near = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    filtered = np.abs(np.diff(np.median(near, axis=(3, 4))))
    a = np.where(np.isnan(filtered), 0, np.abs(np.diff(f))).sum(axis=(1, 2))
    b = np.nansum(filtered, axis=(1, 2))
    with np.errstate(invalid="ignore"):
        return 2 * a * b / (a**2 + b**2)


def ring_mask(h, w, ring):
    """Over the full plane, in exact arithmetic: a frequency on an edge belongs above it."""
    ky, kx = (np.minimum(np.arange(n), n - np.arange(n)).astype(np.int64) for n in (h, w))
    scaled = 4 * ((ky[:, None] * w) ** 2 + (kx * h) ** 2)  # (r h w) squared
    inner, outer = (math.ceil((Fraction(str(edge)) * h * w) ** 2) for edge in ring)
    return (inner <= scaled) & (scaled < outer)


def spectral_ratio(frames, region=None, ring=(0.05, 0.15)):
    rows, columns = frames[0].shape
    cuts = _cut(frames, region or (rows // 4, columns // 4, rows // 2, columns // 2))
    h, w = cuts.shape[1:]
    for cut in cuts:
        cut[np.isnan(cut)] = _mean_of_finite(cut)
    power = np.abs(np.fft.fft2(cuts * np.outer(np.hanning(h), np.hanning(w)))) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        in_ring = (power / power[:, :1, :1])[:, ring_mask(h, w, ring)]
    valid = np.isfinite(in_ring).all(axis=1)
    return (in_ring / in_ring[valid].mean(axis=0)).mean(axis=1)


def scores(frames, metric, without=(), **options):
    """A score for each frame, and NaN for those that have none or are in `without`."""
    used = [index for index in range(len(frames)) if index not in without]
    measure = {"gradient": gradient, "spectral_ratio": spectral_ratio, "mfgs": mfgs}[metric]
    result = np.full(len(frames), np.nan)
    result[used] = measure([frames[index] for index in used], **options)
    return result


def keep_count(keep, expected):
    return max(1, math.floor(Fraction(str(keep)) * expected + Fraction(1, 2)))


def best_first(values):
    """The indices of the finite scores. Ties go to the lower index."""
    return sorted(np.flatnonzero(np.isfinite(values)).tolist(), key=lambda index: -values[index])
