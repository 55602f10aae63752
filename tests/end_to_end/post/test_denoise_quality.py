"""A denoiser makes no frame worse and keeps faint flux, alone or in a burst."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.denoising import denoise, each_method, gain_db, noisy, scene
from support.markers import numerical
from support.products import pixels_in, post_daemon, products_in, wait_until_done
from support.stacks import blurred

pytestmark = pytest.mark.many_pixels

SIDE = 128


def binned(image):
    return image.reshape(SIDE, 4, SIDE, 4).mean((1, 3))


def texture(blur=2.0, move=0):
    """An undersampled texture of deviation about 1. The arguments are in quarter pixels."""
    fine = np.random.default_rng(5).normal(size=(4 * SIDE, 4 * SIDE))
    return 9 * binned(blurred(np.roll(fine, move, 1), blur))


def crowded_stars():
    rng = np.random.default_rng(6)
    sky = np.zeros((4 * SIDE, 4 * SIDE))
    sky[tuple(rng.integers(0, 4 * SIDE, (2, 5000)))] = 2000 * (1 + rng.pareto(1.5, 5000))
    return binned(blurred(sky, 2))


def grain(seed):
    """Each pixel's own offset, which no lone frame can tell from noise."""
    return np.random.default_rng(100 + seed).normal(size=(SIDE, SIDE))


SHARP = {"texture": 20 * texture(), "stars": crowded_stars()}


@each_method
@pytest.mark.parametrize("name", SHARP)
def test_a_sharp_lone_frame_is_no_worse(harness, method, name):
    before = noisy(SHARP[name], 1)
    after, _ = denoise(harness, before, method)
    assert gain_db(SHARP[name], before, after) > -0.05


@pytest.mark.parametrize("name", SHARP)
def test_a_frame_without_noise_is_unchanged(harness, name):
    before = SHARP[name].astype("float32")
    after, header = denoise(harness, before, "wavelet")
    assert np.array_equal(after, before)
    assert header["NOISESIG"] == 0


def test_a_sharp_disk_is_no_worse_though_its_sky_is_all_noise(harness):
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2
    disk = np.hypot(y, x) < 0.4 * SIDE
    light = 20000 * (1 + 0.1 * texture()) * disk
    before = noisy(np.random.default_rng(2).poisson(light), 3)
    after, _ = denoise(harness, before, "perona_malik")
    assert gain_db(light[disk], before[disk], after[disk]) > -0.05


@each_method
def test_seeing_and_motion_between_frames_are_not_noise(harness, method):
    clean = 20 * np.stack([texture(), texture(2.2, 1), texture(2.1, 3), texture(2.6, 20)])
    before = noisy(clean, 1)
    after, _ = denoise(harness, before, method)
    assert min(map(gain_db, clean, before, after)) > -0.05


@each_method
def test_a_cube_loses_its_noise_and_keeps_the_grain_that_its_planes_share(harness, method):
    clean = np.stack([100 * scene(SIDE, SIDE) + 6 * grain(0)] * 2)
    before = noisy(clean, 5)
    after, _ = denoise(harness, before, method)
    assert min(map(gain_db, clean, before, after)) > 1
    assert gain_db(clean[0], before[0], denoise(harness, before[0], method)[0]) < 0.5


@pytest.mark.parametrize(("move", "min_gain_db"), [(0, 0.15), (0.3, -0.05)])
def test_nearly_flat_detail_is_denoised_only_if_the_frames_tell_it_from_noise(
    harness, move, min_gain_db
):
    down, across = np.fft.fftfreq(SIDE)[:, None], np.fft.fftfreq(SIDE)
    spectrum = np.fft.fft2(6 * grain(0)) * np.exp(-1.5 * (down**2 + across**2))
    turn = np.exp(2j * np.pi * move * (down + across))
    clean = np.fft.ifft2([spectrum, spectrum * turn]).real
    before = noisy(clean, 1)
    after, _ = denoise(harness, before, "wavelet")
    assert min(map(gain_db, clean, before, after)) > min_gain_db


def power_law(exponent, side=SIDE):
    """An image of deviation 100, whose power goes as the frequency to minus `exponent`."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.fftfreq(side))
    frequency[0, 0] = np.inf
    white = np.fft.fft2(np.random.default_rng(8).normal(size=(side, side)))
    image = np.fft.ifft2(white / frequency ** (exponent / 2)).real
    return 100 * image / image.std()


def moving(image, moves):
    return np.stack([np.roll(image, move, (0, 1)) for move in moves])


MOVES = [(0, 0), (3, -2), (-4, 6), (1, 1)]


@pytest.mark.parametrize("exponent", [0.7, 1])
def test_a_lone_frame_whose_spectrum_never_levels_off_is_unchanged(harness, exponent):
    before = noisy(power_law(exponent), 3).astype("float32")
    before[5, 7] = np.nan
    after, header = denoise(harness, before, "wavelet")
    assert np.array_equal(after, before, equal_nan=True)
    assert header["NOISESIG"] == 0


@pytest.mark.parametrize("exponent", [0, *numerical(1)])
def test_the_planes_of_a_long_cube_are_registered_to_tell_detail_from_noise(harness, exponent):
    clean = moving(power_law(exponent, 96), MOVES * 17)
    before = noisy(clean, 50)
    after, _ = denoise(harness, before, "wavelet")
    gains = list(map(gain_db, clean, before, after))
    assert min(gains) > -0.05
    assert max(gains[:4]) > 0.5


@pytest.mark.parametrize("exponent", [1, 2])
def test_detail_finer_than_the_pixels_survives_a_move_by_part_of_one(harness, exponent):
    fine = moving(power_law(exponent, 4 * SIDE), [(0, 0), (10, -6), (-13, 17), (4, 4)])
    clean = np.stack([binned(each) for each in fine])
    before = noisy(clean, 2)
    after, _ = denoise(harness, before, "wavelet")
    assert min(map(gain_db, clean, before, after)) > -0.05


def test_stored_frames_are_registered_by_the_rankings_shifts(harness):
    fits.writeto(harness.folder / "cube.fits", noisy(1000 + moving(power_law(1), MOVES), 40))
    out = harness.folder / "out"
    harness.lucky("select", "cube.fits", "--out", out, "--keep", "1", "--set", "post=wavelet")
    # It errs low where a moved partner does not reach.
    assert noise_found(out) == pytest.approx([38] * 4, abs=6)


def with_a_stray_frame(image, place):
    """A burst in which the frame at that place is turned, so that it cannot be registered."""
    clean = moving(image, MOVES + MOVES[1:3])
    clean[place] = np.rot90(clean[place])
    return clean


@pytest.mark.parametrize(("place", "mosaic"), [(0, False), (3, False), (3, True)])
def test_the_other_planes_show_that_a_stray_ones_white_detail_is_scene(harness, place, mosaic):
    clean = 1000 + with_a_stray_frame(power_law(0), place)
    if mosaic:
        clean = np.kron(clean, [[0.6, 1], [1, 0.5]])
    before = noisy(clean, 30)
    header = fits.Header({"BAYERPAT": "RGGB"}) if mosaic else None
    gains = list(map(gain_db, clean, before, denoise(harness, before, "wavelet", header=header)[0]))
    assert min(gains) > -0.05


@pytest.mark.parametrize("exponent", [0, 3.5])
def test_a_stored_stray_frame_is_left_only_if_its_burst_has_white_detail(harness, exponent):
    clean = 1000 + with_a_stray_frame(power_law(exponent), 2)
    fits.writeto(harness.folder / "cube.fits", noisy(clean, 40))
    out = harness.folder / "out"
    options = "--keep", "1", "--set", "post=wavelet", "--set", "screen=false"
    (stored,) = harness.lucky_events("select", "cube.fits", "--out", out, *options)
    assert not stored["frames"][2].get("shift")
    found = noise_found(out)
    assert max(found) < 48
    assert (0 in found) == (exponent == 0)


@pytest.mark.parametrize("values", [[-9999], [0], [-1e30], [0, 65535]])
@pytest.mark.parametrize("planes", [1, 2])
def test_scattered_values_for_no_data_are_kept_and_the_rest_is_denoised(harness, values, planes):
    clean = np.stack([1000 + 200 * scene(SIDE, SIDE)] * planes)
    bad = np.stack([grain(0) > 1.3] * planes)
    markers = np.random.default_rng(4).choice(values, clean.shape)
    before = np.where(bad, markers, noisy(clean, 20)).astype("float32")
    after = denoise(harness, before, "wavelet")[0].reshape(clean.shape)
    assert np.array_equal(after[bad], before[bad])
    assert gain_db(clean[~bad], before[~bad], after[~bad]) > 6


@pytest.mark.parametrize(("value", "spread"), [(-1e30, 0), (-9999, 0), (-9999, 50), (0, 3)])
def test_bad_pixels_in_nearly_every_window_are_not_taken_for_noise(harness, value, spread):
    intact = noisy(1000 + 200 * scene(SIDE, SIDE), 10)
    before = np.where(grain(0) > 0.5, value + spread * grain(1), intact).astype("float32")
    assert np.array_equal(denoise(harness, before, "wavelet")[0], before)


def test_missing_pixels_do_not_hide_that_a_spectrum_never_levels_off(harness):
    before = np.where(grain(0) > 1.2, np.nan, noisy(power_law(0.7), 3)).astype("float32")
    assert np.array_equal(denoise(harness, before, "wavelet")[0], before, equal_nan=True)


def radius(side=SIDE):
    return np.hypot(*np.mgrid[:side, :side] - side / 2)


def exposed(light, read=3):
    return noisy(np.random.default_rng(2).poisson(light), read)


@pytest.mark.parametrize(
    ("exponent", "electrons", "side", "read"),
    [(0, 5000, SIDE, 3), (1, 2000, 256, 5), (1, 50000, 512, 3), (1, 800, 256, 15)],
)
def test_a_lone_disk_with_white_detail_keeps_it_and_its_sky_is_denoised(
    harness, exponent, electrons, side, read
):
    disk, sky = radius(side) < 50, radius(side) > 58
    light = electrons * (1 + power_law(exponent, side) / 1000) * disk
    before = exposed(light, read)
    after, header = denoise(harness, before, "perona_malik")
    assert gain_db(light[disk], before[disk], after[disk]) > -0.05
    assert gain_db(light[sky], before[sky], after[sky]) > 6
    assert header["NOISESIG"] == pytest.approx(read, rel=0.15)


def test_white_detail_that_no_sensors_counts_could_have_as_noise_is_kept(harness):
    before = exposed(3000 + 3 * power_law(0)).astype("uint16")
    assert np.array_equal(denoise(harness, before, "wavelet")[0], before)
    plain = (exposed(np.full((SIDE, SIDE), 3000)).round() * 16).astype("uint16")
    assert denoise(harness, plain, "wavelet")[1]["NOISESIG"] == pytest.approx(16 * 55, rel=0.1)


def test_detail_that_rises_with_the_square_of_the_light_is_not_photon_noise(harness):
    light = 2000 * np.exp(-((radius(256) / 70) ** 2)) * (1 + power_law(0, 256) / 1500)
    before = exposed(light, 15)
    assert gain_db(light, before, denoise(harness, before, "wavelet")[0]) > -0.05


@pytest.mark.parametrize(("planes", "limb_darkening"), [(1, 1), (2, 0)])
def test_photon_noise_far_above_the_skys_is_still_removed(harness, planes, limb_darkening):
    """As an EMCCD has. The darker limb shows that it is noise, or else the partner does."""
    disk = radius() < 50
    light = np.stack([200 * disk * (1 - limb_darkening * (radius() / 50) ** 2)] * planes)
    before = exposed(light, 0.2)
    after, _ = denoise(harness, before, "wavelet")
    assert gain_db(light, before, after) > 2.5


def test_diffusion_does_not_bias_a_field_that_is_all_slopes(harness):
    rng = np.random.default_rng(6)
    sky = np.zeros((SIDE, SIDE))
    sky[tuple(rng.integers(0, SIDE, (2, 8000)))] = 1500 * (1 + rng.pareto(1.5, 8000))
    light = blurred(sky, 1.3) + 50
    before = exposed(light)
    after, header = denoise(harness, before, "perona_malik")
    bare, _ = denoise(harness, before, "perona_malik", "noise.safeguard=false")
    assert header["NOISESIG"] > 0
    assert gain_db(light, before, bare) < -0.1
    assert gain_db(light, before, after) > -0.03


@each_method
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (2, 200, 3)])
def test_a_frame_too_narrow_for_a_window_is_unchanged(harness, method, shape):
    before = noisy(np.full(shape, 100.0), 5).astype("float32")
    assert np.array_equal(denoise(harness, before, method)[0], before)


def test_each_colour_of_a_mosaic_has_its_own_partner(harness):
    colours = np.tile([[500, 1000], [1000, 300]], (SIDE // 2, SIDE // 2))
    clean = np.stack([colours + 10 * grain(0)] * 2)
    before = noisy(clean, 5)
    after, _ = denoise(harness, before, "wavelet", header=fits.Header({"BAYERPAT": "RGGB"}))
    assert min(map(gain_db, clean, before, after)) > 0.5


def test_a_repeated_plane_says_nothing_of_the_noise(harness):
    before = noisy(200 * scene(), 25)
    after, _ = denoise(harness, np.stack([before, before]), "wavelet")
    assert np.array_equal(after[1], denoise(harness, before, "wavelet")[0])


def test_diffusion_through_dense_detail_is_held_back(harness):
    clean = 3 * grain(0)
    before = noisy(clean, 1)
    bare, _ = denoise(harness, before, "perona_malik", "noise.sigma=1", "noise.safeguard=false")
    after, _ = denoise(harness, before, "perona_malik", "noise.sigma=1")
    assert gain_db(clean, before, bare) < -1
    assert gain_db(clean, before, after) > 0


@each_method
@pytest.mark.parametrize(("electrons", "width"), [(300, 1.5), (400, 1.0)])
def test_faint_stars_keep_their_flux(harness, method, electrons, width):
    places = [(y, x) for y in range(12, 250, 23) for x in range(12, 250, 23)]
    sky = np.zeros((256, 256))
    sky[tuple(np.transpose(places))] = electrons
    clean = blurred(sky, width)
    before = np.random.default_rng(3).poisson(clean + 60) - 60.0
    after, _ = denoise(harness, before, method)

    def flux(image):
        return sum(image[y - 5 : y + 6, x - 5 : x + 6].sum() for y, x in places)

    assert flux(after) / flux(before) == pytest.approx(1, abs=0.05)
    assert gain_db(clean, before, after) > 9


def grainy_frames(groups):
    """Frames with noise of deviation 10, and for each group a fixed grain twice as strong."""
    clean = np.stack([1000 + 200 * scene(SIDE, SIDE) + 20 * grain(group) for group in groups])
    return noisy(clean, 10).astype("uint16")


def noise_found(root):
    return [fits.getval(path, "NOISESIG") for path in products_in(root).values()]


def test_the_daemon_takes_the_noise_from_frames_of_one_group(harness):
    groups = [0, 1, 0, 1, 0, 1]
    daemon = post_daemon(harness, ["wavelet"], keep=1.0).start()
    sender = daemon.sender()
    for i, frame in enumerate(grainy_frames(groups)):
        cards = {"FILTER": "AB"[groups[i]]}
        sender.send_frame(frame, burst="b", index=i, count=len(groups), cards=cards)
    sender.reply("stored")
    wait_until_done(daemon)
    assert noise_found(daemon.root) == pytest.approx([10] * 6, rel=0.15)


def test_a_resumed_burst_has_the_same_partners_and_a_lost_one_is_replaced(harness):
    fits.writeto(harness.folder / "cube.fits", grainy_frames([0] * 4))
    out = harness.folder / "out"
    select = "select", "cube.fits", "--out", out, "--keep", "1", "--set", "post=wavelet"
    (stored,) = harness.lucky_events(*select)
    whole = pixels_in(out)
    for path in products_in(out).values():
        path.unlink()
        harness.lucky(*select)
        assert pixels_in(out) == whole

    for path in products_in(out).values():
        path.unlink()
    second = next(frame for frame in stored["frames"] if frame["rank"] == 2)
    with Path(second["path"]).open("r+b") as file:  # one that is cut short would be stored anew
        file.seek(-6000, 2)
        file.write(b"damaged")
    harness.lucky(*select, status=1)
    assert noise_found(out) == pytest.approx([10] * 3, rel=0.15)
