"""The bare wavelet filter of `lucky denoise` against the same denoising written with PyWavelets."""

import math

import numpy as np
import pytest
from astropy.io import fits

pywt = pytest.importorskip("pywt")

BASES = [
    "haar",
    *(f"db{n}" for n in range(1, 16)),
    *(f"sym{n}" for n in range(2, 11)),
    *(f"coif{n}" for n in range(1, 6)),
    *pywt.wavelist("bior"),
]
SIGMA = 25


def noisy_scene(rows, cols):
    y, x = np.mgrid[:rows, :cols]
    scene = 120 + 80 * np.sign(np.sin(0.3 * x + 0.2 * y)) + 30 * np.sin(0.02 * x * y)
    return np.random.default_rng(rows).normal(scene, SIGMA).astype(np.float32)


def band_noise(basis, level):
    """Of the horizontal, vertical and diagonal details, where the pixels' is 1."""
    wavelet, low = pywt.Wavelet(basis), [1]
    for j in range(level):
        spacing = np.eye(1, 2**j)[0]
        high = np.convolve(low, np.kron(wavelet.dec_hi, spacing))
        low = np.convolve(low, np.kron(wavelet.dec_lo, spacing))
    low, high = np.linalg.norm(low), np.linalg.norm(high)
    return low * high, low * high, high * high


def soft(band, threshold):
    return np.sign(band) * np.maximum(abs(band) - threshold, 0)


def ksigma(details, noises, level):
    return [soft(band, 2 * noise) for band, noise in zip(details, noises, strict=True)]


def bayes(details, noises, level):
    signals = [np.mean(band**2) - noise**2 for band, noise in zip(details, noises, strict=True)]
    return [
        soft(band, noise**2 / math.sqrt(signal) if signal > 0 else math.inf)
        for band, noise, signal in zip(details, noises, signals, strict=True)
    ]


def per_level(details, noises, level):
    diagonal = np.sort(abs(details[2]), axis=None)
    deviation = diagonal[(diagonal.size - 1) // 2] / 0.67449
    threshold = deviation * math.sqrt(2 * math.log(diagonal.size)) / math.log(level + 1)
    return [soft(band, threshold) for band in details]


def denoise_once(image, basis, levels, rule, level=1):
    low, details = pywt.dwt2(image, basis, "symmetric")
    if level < levels:
        low = denoise_once(low, basis, levels, rule, level + 1)
    details = rule(details, SIGMA * np.array(band_noise(basis, level)), level)
    return pywt.idwt2((low, details), basis, "symmetric")[: image.shape[0], : image.shape[1]]


def expected(image, basis="sym4", levels=4, shifts=4, rule=bayes):
    image = image.astype(float)
    padded = (np.pad(image, (t, 0), "symmetric") for t in range(shifts))
    each = [denoise_once(copy, basis, levels, rule)[t:, t:] for t, copy in enumerate(padded)]
    clean = np.mean(each, axis=0)
    return clean + image.mean() - clean.mean()


def denoised(harness, image, **settings):
    fits.writeto(harness.folder / "in.fits", image)
    args = [f"--set=wavelet.{name}={value}" for name, value in settings.items()]
    args += ["--method=wavelet", f"--set=noise.sigma={SIGMA}", "--set=noise.safeguard=false"]
    harness.lucky("denoise", "in.fits", "out.fits", *args)
    return fits.getdata(harness.folder / "out.fits")


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=3e-6 * abs(wanted).max())


def test_the_reference_has_every_basis_and_the_known_band_noise():
    assert len(BASES) == 45
    assert band_noise("bior3.7", 1) == pytest.approx((1.1202, 1.1202, 0.6250), abs=5e-5)
    assert band_noise("bior3.7", 2) == pytest.approx((2.2919, 2.2919, 1.9743), abs=5e-5)
    assert band_noise("db15", 5) == pytest.approx((1, 1, 1))


@pytest.mark.parametrize("basis", BASES)
def test_a_basis_matches_pywavelets(harness, basis):
    image, settings = noisy_scene(37, 53), {"basis": basis, "levels": 3, "shifts": 2}
    got = denoised(harness, image, rule="ksigma", **settings)
    assert_close(got, expected(image, rule=ksigma, **settings))


@pytest.mark.parametrize("shape", [(1, 9), (5, 5), (40, 37), (131, 200)], ids=str)
def test_the_defaults_are_four_shifts_of_four_levels_of_sym4_by_bayes(harness, shape):
    image = noisy_scene(*shape)
    assert_close(denoised(harness, image), expected(image))


def test_the_level_rule_takes_one_shift_and_ignores_the_noise_of_bands(harness):
    image = noisy_scene(75, 64)
    got = denoised(harness, image, rule="level", basis="bior2.4", shifts=4)
    assert_close(got, expected(image, "bior2.4", shifts=1, rule=per_level))
