"""Simulated frames agree with optical theory, and with the truth that is recorded with them."""

import numpy as np
import pytest
from astropy.io import fits
from support.simulated import CLEAN, QUIET, correlation, scene_of, simulate

pytestmark = pytest.mark.numerical

AIRY_PEAK = np.pi / 16  # of the light, with two pixels to lambda / D


def stars(harness, count=1, spacing=64):
    picture = np.zeros((count * spacing, count * spacing))
    picture[spacing // 2 :: spacing, spacing // 2 :: spacing] = 1
    return f"{scene_of(harness, picture)} --size {count * spacing} {CLEAN}"


def peak(image, zoom=6):
    """The height and place of the highest point, between pixels too."""
    side = len(image)
    spectrum = np.pad(np.fft.fftshift(np.fft.fft2(image)), side * (zoom - 1) // 2)
    fine = np.fft.ifft2(np.fft.ifftshift(spectrum)).real * zoom**2
    y, x = np.unravel_index(fine.argmax(), fine.shape)
    return fine.max() / QUIET / AIRY_PEAK, y / zoom - side // 2, x / zoom - side // 2


@pytest.mark.parametrize("seeing", [2, 7])
def test_the_recorded_strehl_ratio_is_the_peak_of_a_star(harness, seeing):
    frames, truth = simulate(harness, f"{stars(harness)} --seeing {seeing} --frames 30")
    assert [peak(frame)[0] for frame in frames] == pytest.approx(truth["STREHL"], rel=0.025)


@pytest.mark.parametrize("more", ["", "--patch 1000"])
def test_the_recorded_shift_is_where_a_star_lands(harness, more):
    frames, truth = simulate(harness, f"{stars(harness)} --seeing 1 --jitter 4 --frames 30 {more}")
    _, y, x = np.transpose([peak(frame) for frame in frames])
    assert y == pytest.approx(truth["SHIFT_Y"], abs=0.3)
    assert x == pytest.approx(truth["SHIFT_X"], abs=0.3)
    assert np.std([y, x]) == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize("more", ["", "--patch 1000", "--sampling 1"])
def test_a_planet_drifts_steadily_across_the_sensor_in_each_burst(harness, more):
    line = f"{CLEAN} --scene planet --size 96 --seeing 0 --frames 6 --bursts 2 --drift 55 {more}"
    frames, truth = simulate(harness, line)
    shifts = np.transpose([truth["SHIFT_Y"], truth["SHIFT_X"]])
    assert shifts[:6] == pytest.approx(shifts[6:])
    assert shifts[:6] == pytest.approx(np.linspace(shifts[0], -shifts[0], 6))
    assert np.hypot(*shifts[5] - shifts[0]) == pytest.approx(55)
    disks = np.maximum(frames - 0.1 * QUIET, 0)
    places = np.array([[np.average(i, weights=d) for i in np.indices(d.shape)] for d in disks])
    assert np.ptp(places - shifts, axis=0).max() < 0.05


@pytest.mark.parametrize("more", ["", "--patch 1000"])
def test_adaptive_optics_removes_its_share_of_the_motion(harness, more):
    line = f"{stars(harness)} --seeing 4 --frames 10 {more}"
    _, plain = simulate(harness, line)
    frames, truth = simulate(harness, f"{line} --correction 0.9")
    for axis in "SHIFT_X", "SHIFT_Y":
        assert truth[axis] == pytest.approx(0.1 * plain[axis], abs=1e-3)
    assert [peak(frame)[0] for frame in frames] == pytest.approx(truth["STREHL"], rel=0.025)


def test_full_correction_leaves_what_noll_gives_for_15_modes(harness):
    _, truth = simulate(harness, "--size 1 --frames 200 --r0-spread 0 --seeing 4 --correction 1")
    assert -np.log(truth["STREHL"]).mean() == pytest.approx(0.0279 * 4 ** (5 / 3), rel=0.07)


@pytest.mark.parametrize(("seeing", "sampling"), [(1, 2), (2, 3), (6, 0.8)])
def test_image_motion_and_sharpness_follow_noll(harness, seeing, sampling):
    line = f"--size 1 --frames 1000 --r0-spread 0 --seeing {seeing} --sampling {sampling}"
    _, truth = simulate(harness, line)
    shifts = np.array([truth["SHIFT_X"], truth["SHIFT_Y"]]) / sampling
    assert np.mean(shifts**2) == pytest.approx(0.182 * seeing ** (5 / 3), rel=0.1)
    if seeing <= 2:  # beyond which the approximation fails
        assert truth["STREHL"].mean() == pytest.approx(np.exp(-0.134 * seeing ** (5 / 3)), rel=0.03)


def test_the_long_exposure_has_the_transfer_function_of_fried(harness):
    frames, _ = simulate(harness, f"{stars(harness)} --seeing 3 --r0-spread 0 --frames 1500")
    transfer = np.fft.fft2(np.fft.ifftshift(frames.mean(axis=0))).real / QUIET
    u = np.arange(16) / 32
    perfect = 2 / np.pi * (np.arccos(u) - u * np.sqrt(1 - u * u))
    expected = perfect * np.exp(-3.44 * (3 * u) ** (5 / 3))
    assert (transfer[0, :16] + transfer[:16, 0]) / 2 == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("memory", "expected"), [(0, 0), (3, np.exp(-1 / 3))])
def test_r0_is_log_normal_with_its_memory(harness, memory, expected):
    _, truth = simulate(harness, f"--size 1 --frames 1500 --seeing 3 --r0-memory {memory}")
    logs = np.log(truth["D_OVER_R0"] / 3)
    assert (logs.mean(), logs.std()) == pytest.approx((0, 0.2), abs=0.03)
    assert correlation(logs[1:], logs[:-1]) == pytest.approx(expected, abs=0.08)


def test_an_undersampled_pixel_adds_up_the_light_that_falls_on_it(harness):
    fine, fine_truth = simulate(harness, f"{CLEAN} --frames 3 --size 96")
    coarse, truth = simulate(harness, f"{CLEAN} --frames 3 --size 48 --sampling 1")
    assert coarse == pytest.approx(fine.reshape(3, 48, 2, 48, 2).mean(axis=(2, 4)), rel=3e-4)
    assert truth["STREHL"].tolist() == fine_truth["STREHL"].tolist()


def test_blur_and_motion_vary_across_the_field_only_when_asked(harness):
    def measure(more):
        frames, truth = simulate(harness, f"{stars(harness, 3)} --seeing 3 --frames 20 {more}")
        tiles = frames.reshape(20, 3, 64, 3, 64).swapaxes(2, 3).reshape(20, 9, 64, 64)
        return np.array([[peak(tile, 3) for tile in frame] for frame in tiles]), truth["STREHL"]

    even, _ = measure("")
    assert even.std(axis=1).max() < 0.01
    varied, strehl = measure("--patch 64")
    assert np.all(varied.std(axis=1).mean(axis=0) > [0.04, 0.5, 0.5])
    assert correlation(varied[..., 0].mean(axis=1), strehl) > 0.95
    assert varied[..., 0].mean() == pytest.approx(strehl.mean(), rel=0.15)


@pytest.mark.parametrize("more", ["", "--patch 50", "--sampling 0.7", "--evolve 3", "--cloud 0.5"])
def test_an_even_scene_stays_even_and_loses_light_only_to_cloud(harness, more):
    scene = scene_of(harness, np.full((5, 7), 3.0))
    frames, truth = simulate(harness, f"{scene} {CLEAN} --size 90x70 --frames 4 {more}")
    assert np.allclose(frames, QUIET * truth["TRANSMISSION"][:, None, None], rtol=4e-4)
    assert np.all(truth["TRANSMISSION"] < 1) == ("cloud" in more)


@pytest.mark.parametrize(("electrons", "read"), [(0.5, 0), (10, 3), (30, 0), (300, 3), (20000, 9)])
def test_noise_is_poisson_plus_read_noise_on_a_bias(harness, electrons, read):
    line = f"--size 200 --frames 10 --type float32 --electrons {electrons} --read-noise {read}"
    frames, _ = simulate(harness, f"{scene_of(harness, np.ones((4, 4)))} {line}")
    noise, variance = frames - 100 - electrons, electrons + read**2
    assert noise.mean() == pytest.approx(0, abs=0.01 * variance**0.5)
    assert noise.var() == pytest.approx(variance, rel=0.015)
    assert np.mean(noise**3) == pytest.approx(electrons, abs=0.03 * variance**1.5)
    assert abs(correlation(noise[1:], noise[:-1])) < 0.01


def test_the_calibration_files_undo_the_sensor(harness):
    line = (
        f"{scene_of(harness, np.ones((4, 4)))} --size 200x150 --preset sensor --calibration masters"
    )
    frames, truth = simulate(harness, line)
    dark, flat, mask = (
        fits.getdata(harness.folder / f"masters/{name}.fits") for name in ("dark", "flat", "mask")
    )
    assert flat.std() == pytest.approx(0.02, rel=0.03)
    assert mask.mean() == pytest.approx(0.001, rel=0.5)
    assert np.array_equal(mask == 1, dark > 100)
    corrected = (frames.mean(axis=0) - dark) / flat
    assert np.allclose(corrected, 3000 * truth["TRANSMISSION"].mean(), rtol=0.015)


def flat_of(harness, flaw):
    """The master flat, once it is seen to be all that the flaw does to frames that move."""
    line = f"{CLEAN} --size 200x150 --frames 2 --jitter 3"
    plain, _ = simulate(harness, line)
    frames, _ = simulate(harness, f"{line} {flaw} --calibration masters")
    flat = fits.getdata(harness.folder / "masters/flat.fits")
    assert np.allclose(frames, plain * flat, atol=4e-4 * QUIET)
    return flat


def test_dust_casts_small_round_shadows(harness):
    flat = flat_of(harness, "--dust 5")
    shaded = (flat < 1).astype(int)
    corners = shaded[:-1, :-1] + shaded[1:, :-1] + shaded[:-1, 1:] + shaded[1:, 1:]
    assert np.sum(corners == 1) - np.sum(corners == 3) == 4 * 5  # Euler's number counts the specks
    assert 5 * np.pi * 2**2 < shaded.sum() < 5 * np.pi * 7**2
    assert 0.4 <= flat.min() <= 0.8 < flat.max() == 1


def test_mottle_has_its_rms_and_a_grain_of_a_few_pixels(harness):
    flat = flat_of(harness, "--mottle 0.02")
    assert (flat.mean(), flat.std()) == pytest.approx((1, 0.02), abs=0.001)
    assert correlation(flat[1:], flat[:-1]) > 0.6
    assert abs(correlation(flat[8:], flat[:-8])) < 0.1


def test_fringes_have_their_amplitude_and_period(harness):
    flat = flat_of(harness, "--fringes 0.05")
    assert (flat.min(), flat.max(), flat.std()) == pytest.approx((0.95, 1.05, 0.0354), abs=0.001)
    power = abs(np.fft.fft2(flat - 1)) ** 2
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(200), np.fft.fftfreq(150)))
    assert power[(frequencies > 1 / 50) & (frequencies < 1 / 8)].sum() > 0.9 * power.sum()


def test_no_light_falls_outside_the_field_stop(harness):
    flat = flat_of(harness, "--field-stop 0.8")
    y, x = np.indices(flat.shape)
    radii = np.hypot(y - 74.5, x - 99.5)
    assert np.all(flat[radii < 59] == 1)
    assert np.all(flat[radii > 61] == 0)


def test_a_scene_evolves_steadily_and_stays_as_sharp(harness):
    frames, _ = simulate(harness, f"{CLEAN} --size 256 --seeing 0 --frames 21 --evolve 20")
    detail = np.diff(frames, axis=2)
    likeness = [correlation(detail[0], detail[later]) for later in (1, 5, 20)]
    assert likeness[0] > 0.95
    assert likeness[0] > likeness[1] > 0.5 > likeness[2]
    assert detail.std(axis=(1, 2)) == pytest.approx(detail.std(), rel=0.05)


def test_a_flare_saturates_its_share_in_each_burst(harness):
    frames, truth = simulate(harness, "--size 200 --frames 20 --bursts 2 --flare 0.1")
    shares = (frames == 65535).mean(axis=(1, 2)).reshape(2, 20)
    assert shares[:, 0].tolist() == [0, 0]
    assert shares.max(axis=1) == pytest.approx(0.1, rel=0.25)
    assert set(truth["GLITCH"]) == {"none"}


def test_granulation_has_the_contrast_and_spectrum_of_the_sun(harness):
    (frame,), _ = simulate(harness, f"{CLEAN} --seeing 0 --frames 1")
    assert frame.mean() == pytest.approx(QUIET, rel=0.02)
    assert 0.04 < frame.std() / frame.mean() < 0.06
    window = np.outer(np.hanning(512), np.hanning(512))
    power = abs(np.fft.fft2((frame / frame.mean() - 1) * window)) ** 2 / np.sum(window**2)
    r = 2 * np.hypot(*np.meshgrid(*[np.fft.fftfreq(512)] * 2))
    # A restored image from the Swedish Solar Telescope, through the same perfect aperture.
    for low, high, real in (0.02, 0.04, -0.6), (0.1, 0.15, -1.5), (0.3, 0.4, -3.7):
        assert np.log10(power[(low <= r) & (r < high)].mean()) == pytest.approx(real, abs=0.35)


def test_spots_the_disk_and_the_limb_look_like_themselves(harness):
    spots, disk, limb = (
        simulate(harness, f"{CLEAN} --size 256 --seeing 0 --frames 1 --scene {name}")[0][0] / QUIET
        for name in ("spots", "disk", "limb")
    )
    assert 0.25 < spots.min() < 0.45 < 0.9 < np.median(spots)
    assert 0.5 < np.mean(limb > 0.2) < 0.75

    lit = disk > 0.2
    assert not np.any([lit[0], lit[-1], lit[:, 0], lit[:, -1]])
    y, x = np.nonzero(lit)
    radii = np.hypot(y - y.mean(), x - x.mean()) / np.sqrt(lit.sum() / np.pi)
    for radius in 0.1, 0.6, 0.9:
        expected = 0.4 + 0.6 * np.sqrt(1 - radius**2)
        assert np.median(disk[lit][abs(radii - radius) < 0.02]) == pytest.approx(expected, abs=0.03)


def test_stars_and_the_planet_look_like_themselves(harness):
    star, binary, field, planet = (
        simulate(harness, f"{CLEAN} --size 256 --seeing 0 --frames 1 --scene {name}")[0][0] / QUIET
        for name in ("star", "binary", "stars", "planet")
    )

    def local_maxima(image, min_height):
        """The places and heights of the pixels that are the highest within 6 each way."""
        highest = np.pad(image, 6)
        for axis in 0, 1:
            highest = np.lib.stride_tricks.sliding_window_view(highest, 13, axis).max(axis=-1)
        found = (image == highest) & (image > min_height)
        return np.argwhere(found), np.sort(image[found])

    assert local_maxima(star, 0.01)[1] == pytest.approx([1], abs=0.02)
    places, heights = local_maxima(binary, 0.01)
    assert heights == pytest.approx([0.4, 1], abs=0.02)
    assert np.hypot(*places[0] - places[1]) == pytest.approx(10, abs=1)
    _, heights = local_maxima(field, 0.01)
    assert len(heights) > 15
    assert heights[-1] > 50 * heights[0]

    assert np.sqrt(np.sum(planet > 0.2) / np.pi) == pytest.approx(0.12 * 256, abs=1)
    assert np.median(planet) < 0.002
    y, x = np.argwhere(planet > 0.2).mean(axis=0).astype(int)
    middle = planet[y - 12 : y + 12, x - 12 : x + 12]
    assert middle.mean(axis=1).std() > max(2 * middle.mean(axis=0).std(), 0.03)  # belts
