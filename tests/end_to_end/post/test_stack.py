"""The stack: which frames go in, their brightness, defects of the sensor, and its dates."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.products import FRAMES, GOOD, declare_space_low, post_daemon, reload
from support.stacks import SIDE, StoredBurst, blurred, moved, noisy, radius, stack_at, texture

pytestmark = pytest.mark.many_pixels

DRIFT = [(3 * i, -4 * i) for i in range(8)]
SHAKE = [(0, 0), (2, -1), (-3, 2), (1, 4), (-2, -3), (4, 1), (0, -4), (-4, 0)]
STILL = [(0, 0)] * 8
CLOUD = np.linspace(1, 0.4, 8)[:, None, None]
FIELD = 1000 + 50 * texture()
COLOURS = np.tile([[1, 0.6], [0.6, 0.3]], (SIDE // 2, SIDE // 2))


def star(row, col, sigma, flux):
    """A Gaussian star, integrated over its pixels."""
    fine = (np.arange(8 * SIDE) + 0.5) / 8 - 0.5
    rows, cols = (np.exp(-((fine - at) ** 2) / (2 * sigma**2)) for at in (row, col))
    image = np.outer(rows.reshape(SIDE, 8).sum(1), cols.reshape(SIDE, 8).sum(1))
    return flux * image / image.sum()


def plain_stack(frames, shifts):
    return np.mean(
        [np.roll(f, -np.array(s), (0, 1)) for f, s in zip(frames, shifts, strict=True)], 0
    )


def test_frames_that_cannot_be_used_are_listed_and_raise_no_alarm(harness):
    daemon = post_daemon(harness, ["stack"], stack={"max_shift": 10})
    declare_space_low(daemon)
    events = daemon.start().subscriber()
    stored = daemon.sender().store(FRAMES, burst="b")
    best, second, third, fourth = GOOD
    stored["frames"][best]["shift"] = None
    stored["frames"][fourth]["shift"][1] += 20
    next(daemon.root.glob("manifests/*/*/b.json")).write_text(json.dumps(stored))
    declare_space_low(daemon, False)
    reload(daemon)

    event = events.next("processed")
    assert (event["reference"], {each["index"] for each in event["shifts"]}) == (
        second,
        {second, third},
    )
    reasons = {each["index"]: each["reason"] for each in event["skipped"] if each["intact"]}
    assert reasons.keys() == {best, fourth}
    assert "could not place" in reasons[best]
    assert "stack.max_shift" in reasons[fourth]
    assert fits.getval(event["paths"][0], "NCOMBINE") == 2
    events.next("status")  # since an alarm would be published after the event
    assert not any(seen.get("code") == "unprocessed" for _, seen in events.seen)


def test_with_no_frame_placed_the_stack_is_the_best_frame_as_it_is(harness):
    frames = noisy(moved(FIELD, SHAKE)).astype("float32")
    frames[:, 40, 50] = 30000
    burst = StoredBurst(harness, frames).place([None] * 8)
    np.testing.assert_array_equal(burst.stack(), frames[0])
    assert "leaves out 7 of 8 good frames" in burst.stderr


def test_by_default_any_shift_will_do_that_leaves_an_overlap(harness):
    shifts = [(0, 0), (100, -90), (3 * SIDE, 0)]
    burst = StoredBurst(harness, noisy(moved(FIELD, shifts))).place(shifts)
    assert np.std(burst.stack() - FIELD) < 5.1
    assert burst.header["NCOMBINE"] == 2


@pytest.mark.parametrize("cards", [{}, {"BAYERPAT": "RGGB"}])
def test_a_manifest_without_shifts_is_stacked_by_the_same_registration(harness, cards):
    frames = moved(1000 + 50 * texture(blur=4), 2 * np.array(SHAKE) // 3)
    burst = StoredBurst(harness, noisy(frames * (COLOURS if cards else 1), 1), **cards)
    with_shifts = burst.stack()
    for entry in burst.manifest["frames"]:
        del entry["shift"]
    assert np.std(burst.stack() - with_shifts) < 0.1
    reference = frames[burst.header["STKREF"]] * (COLOURS if cards else 1)
    assert np.std((with_shifts - reference)[8:-8, 8:-8]) < 2


def test_without_shifts_frames_too_small_to_register_are_averaged(harness):
    frames = noisy(np.full((4, 3, 5), 100))
    burst = StoredBurst(harness, frames, "--metric=gradient")
    for entry in burst.manifest["frames"]:
        del entry["shift"]
    np.testing.assert_allclose(burst.stack(), frames.mean(0), rtol=1e-6)


def test_without_shifts_damaged_frames_are_left_out_of_the_stack(harness):
    burst = StoredBurst(harness, noisy(moved(FIELD, SHAKE)))
    for entry in burst.manifest["frames"]:
        del entry["shift"]
    burst.path.write_text(json.dumps(burst.manifest))
    for entry in burst.manifest["frames"][:3]:
        with Path(entry["path"]).open("r+b") as frame:
            frame.seek(9000)
            frame.write(b"oops")
    stderr = harness.lucky(*burst.args, "--set=post=stack", status=1).stderr
    assert "stack skipped 3 frames" in stderr
    assert fits.getval(next(burst.out.glob("stacked/*/*/*")), "NCOMBINE") == 5


@pytest.mark.parametrize("bias", [0, 100, 5000, -30000])
def test_cloud_leaves_no_seams_in_a_lit_field(harness, bias):
    stack = stack_at(harness, noisy(moved(FIELD, DRIFT) * CLOUD + bias, 2), DRIFT)
    error = stack - (FIELD * CLOUD.mean() + bias)
    assert abs(error.mean()) < 0.3
    assert np.std(error[-20:]) < 2.5  # of 50 x 0.3 if the contrast were left as it is


@pytest.mark.parametrize("colours", [1, COLOURS], ids=["mono", "mosaic"])
def test_on_dark_sky_only_the_light_is_scaled(harness, colours):
    """A limb that runs into the margins, on a sky that the cloud makes brighter."""
    disk = blurred((radius(100, 30) < 60) * 1.0, 1.5) * FIELD
    shifts = [(2 * i, -4 * i) for i in range(8)]
    sky = 300 + 20 * (1 - CLOUD)
    cards = {"BAYERPAT": "RGGB"} if colours is COLOURS else {}
    frames = noisy(moved(disk, shifts) * colours * CLOUD + sky * colours, 1)
    error = (
        stack_at(harness, frames, shifts, **cards) - (disk * CLOUD.mean() + sky.mean()) * colours
    )
    assert np.abs(blurred(error, 3)).max() < 2


def test_neither_a_flare_nor_seeing_changes_the_scale(harness):
    flare = np.array([star(50, 60, 7, flux) for flux in np.linspace(3e6, 0, 8)])
    seen = [
        blurred(FIELD + light, blur)
        for light, blur in zip(flare, np.linspace(0, 3, 8), strict=True)
    ]
    frames = [np.roll(frame, shift, (0, 1)) for frame, shift in zip(seen, DRIFT, strict=True)]
    stack = stack_at(harness, noisy(frames, 1), DRIFT)
    assert np.std((stack - seen[0])[-3:]) < 1.3  # which the reference alone covers
    assert np.std((stack - np.mean(seen, 0))[:100, 30:]) < 0.5


def test_a_twinkling_star_keeps_its_mean_flux_and_its_sky_has_no_seams(harness):
    fluxes, widths = 1e5 * np.array([1, 2, 0.5, 1.4, 0.3, 1, 0.7, 1.1]), np.linspace(1, 5, 8)
    frames = [
        star(50 + rows, 70 + cols, width, flux) + 200
        for (rows, cols), width, flux in zip(DRIFT, widths, fluxes, strict=True)
    ]
    light = stack_at(harness, noisy(frames, 2), DRIFT) - 200
    assert light[radius(50, 70) < 25].sum() == pytest.approx(fluxes.mean(), rel=0.005)
    assert np.abs(blurred(light * (radius(50, 70) > 25), 4)).max() < 0.6


@pytest.mark.parametrize("colours", [1, COLOURS], ids=["mono", "mosaic"])
def test_hot_and_dead_pixels_leave_no_trails(harness, colours):
    shifts = 2 * np.array(SHAKE)
    frames = noisy(moved(1000 + 50 * texture(blur=5), shifts) * colours * CLOUD, 3)
    cards = {"BAYERPAT": "RGGB"} if colours is COLOURS else {}
    intact = stack_at(harness, frames, shifts, **cards)
    for row, col, excess in ((20, 30, 4000), (20, 31, 900), (70, 0, 2000), (91, 44, 120)):
        frames[:, row, col] += excess
    frames[:, 50, 91], frames[:, 100, 100], frames[:, 30, 77] = 0, 65535, frames[:, 30, 77] / 3
    assert np.abs(stack_at(harness, frames, shifts, **cards) - intact).max() < 5


@pytest.mark.parametrize("shifts", [STILL, SHAKE], ids=["still", "shaken"])
def test_undersampled_stars_are_not_hot_pixels(harness, shifts):
    places = [(15 + 14 * i + 0.1 * i, 15 + 25 * j + 0.12 * j) for i in range(7) for j in range(4)]
    sky = 100 + sum(star(*place, 0.35, 60 * 1.3**i) for i, place in enumerate(places))
    frames = noisy(moved(sky, shifts))
    frames[:, 8, 8] += 5000
    assert np.abs(stack_at(harness, frames, shifts) - sky)[4:-4, 4:-4].max() < 12


def test_zeros_outside_a_disk_and_in_holes_do_not_smear_into_the_scene(harness):
    seen = (radius() < 55) & (radius(50, 70) > 2.5)
    stack = stack_at(harness, noisy(moved(FIELD, SHAKE) * CLOUD, 1) * seen, SHAKE)
    assert np.abs(stack - FIELD * CLOUD.mean())[radius() < 55].max() < 12
    assert not stack[radius() > 62].any()


def flaw(kind):
    """What a sensor with that flaw lets through."""
    gain = np.ones((SIDE, SIDE))
    if kind == "dust":
        return 1 - 0.3 * blurred((radius(40, 50) < 4) + 0.5 * (radius(90, 70) < 3), 1)
    if kind == "columns":
        gain[:, 30], gain[:, 61], gain[50:, 90] = 0, 0.97, 1.3
    if kind == "mottle":
        return 1 + 0.02 * texture(seed=5, blur=0.7)
    return blurred((radius() < 56) * 1.0, 0.8).clip(0) if kind == "stop" else gain


@pytest.mark.parametrize("colours", [1, COLOURS], ids=["mono", "mosaic"])
@pytest.mark.parametrize(
    ("kind", "share_left"), [("dust", 0.25), ("columns", 0.15), ("mottle", 0.65), ("stop", 0.1)]
)
def test_what_is_fixed_on_the_sensor_stays_out_of_the_stack(harness, kind, share_left, colours):
    shifts = np.random.default_rng(3).integers(-4, 5, (12, 2)) * (2 if colours is COLOURS else 1)
    shifts[0] = 0
    clear = np.random.default_rng(4).uniform(0.6, 1, (12, 1, 1))
    light = moved(4 * FIELD, shifts) * colours * clear
    cards = {"BAYERPAT": "RGGB"} if colours is COLOURS else {}
    stack = stack_at(harness, noisy(light * flaw(kind), 3) + 100, shifts, **cards)
    scene = 4 * FIELD * colours * clear.mean()
    left, smeared = (
        np.sqrt(np.mean((image - scene)[radius() < 55] ** 2))
        for image in (stack - 100, plain_stack(light * flaw(kind), shifts))
    )
    assert left < share_left * smeared
    assert np.isfinite(stack).all()


def test_a_hot_column_on_dark_sky_is_subtracted_and_dims_no_star(harness):
    sky = 200 + star(60, 64, 1.5, 1e5)
    frames = noisy(moved(sky, DRIFT), 1)
    frames[:, :, 60] += 80
    error = stack_at(harness, frames, DRIFT) - sky
    assert np.abs(error[:15, 30:]).max() < 3  # away from the star; 10 if it is smeared
    assert abs(error[radius(60, 64) < 6].sum()) < 0.005 * 1e5


def test_seeing_and_a_cosmic_ray_are_not_taken_for_the_sensor(harness):
    limb = blurred((radius(100, 30) < 70) * 1.0, 1) * 4 * FIELD + 100
    blurs = np.random.default_rng(2).uniform(0, 2.5, 8)
    frames = noisy(
        [np.roll(blurred(limb, b), s, (0, 1)) for b, s in zip(blurs, SHAKE, strict=True)]
    )
    frames[3, 20, 100] += 30000
    change = (stack_at(harness, frames, SHAKE) - plain_stack(frames, SHAKE))[4:-4, 4:-4]
    assert np.std(change) < 0.3  # beside noise of 1.8
    assert np.abs(change).max() < 5


def test_the_sky_beside_a_meteor_is_not_taken_for_blind(harness):
    frames = noisy(moved(100 + star(30, 30, 2, 1e4), SHAKE[:4]))
    frames[1, 70:73] += 5000
    change = stack_at(harness, frames, SHAKE[:4]) - plain_stack(frames, SHAKE[:4])
    assert np.abs(change[4:-4, 4:-4]).max() < 10


def test_an_undersampled_star_has_no_dark_ring_and_keeps_its_flux_and_peak(harness):
    shifts = np.random.default_rng(0).normal(0, 2, (8, 2))
    shifts[0] = 0
    frames = [star(60.2 + rows, 70.3 + cols, 0.42, 1e5) + 200 for rows, cols in shifts]
    light = (stack_at(harness, noisy(frames, 1), shifts) - 200)[radius(60, 70) < 10]
    assert light.min() > -1e-3 * light.max()  # plain Lanczos gives -5%
    assert light.sum() == pytest.approx(1e5, rel=1e-3)
    assert light.max() > 0.85 * (frames[0].max() - 200)


def test_a_sky_that_is_clipped_at_black_keeps_its_light(harness):
    planet = blurred((radius() < 20) * FIELD, 2)
    frames = np.maximum(noisy(moved(planet, SHAKE)) - 12, 0).round()
    plain = plain_stack(frames, SHAKE)
    assert np.abs(stack_at(harness, frames, SHAKE) - plain)[4:-4, 4:-4].max() < 0.01


@pytest.mark.parametrize(
    ("cards", "end"),
    [
        ({"EXPTIME": 0.75}, "2026-03-15T00:00:00.25"),
        ({"EXPTIME": 0.75, "TIMESYS": "TAI"}, "2026-03-15T00:00:00.25"),
        ({}, "2026-03-14T23:59:59.5"),
    ],
)
def test_the_stack_ends_when_its_last_exposure_does(harness, cards, end):
    (harness.folder / "in").mkdir()
    for index, pixels in enumerate(FRAMES[:3]):
        header = fits.Header(cards | {"DATE-OBS": f"2026-03-14T23:59:5{7 + index}.5"})
        fits.writeto(harness.folder / f"in/{index}.fits", pixels, header)
    harness.lucky("select", "in", "--out", "out", "--keep=1", "--set=post=stack")
    header = fits.getheader(next(harness.folder.glob("out/stacked/*/*/*")))
    assert (header["DATE-BEG"], header["DATE-END"]) == ("2026-03-14T23:59:57.5", end)
