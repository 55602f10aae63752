"""How good a reconstruction is, and that it does no harm where it cannot help."""

import json
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from reconstruction import Burst, inner, moved_onto
from support.stacks import blurred
from trial import Lucky

pytestmark = pytest.mark.numerical

MAX_LOSS_DB = 0.3  # against the stack, on either score
MAX_FLUX_ERROR = 0.005
TILE_STEP = 64
BIAS = 100


@pytest.fixture(scope="module")
def simulate(module_harness):
    """Makes a small Burst from options of `lucky simulate`."""
    lucky = Lucky(module_harness.lucky_path, module_harness.backend)
    small = "--size 96x96 --frames 24 --seeing 5 --sampling 2 --granule 10 --seed 41"
    return lambda options="": Burst.simulate(lucky, f"{small} {options}")


@pytest.fixture(scope="module")
def ordinary(simulate):
    """A burst of granulation, and its reconstruction."""
    burst = simulate()
    return burst, burst.reconstruct(*burst.telescope)


def gains(burst, image, other):
    return np.subtract(burst.score(image), burst.score(other))


def error_of(burst, image):
    return image - moved_onto(burst.truth, image)


def distances_from(centre, shape):
    rows, cols = np.indices(shape)
    return np.hypot(rows - centre[0], cols - centre[1])


def test_it_is_clearly_better_than_the_stack_and_the_best_frame(ordinary):
    burst, image = ordinary
    guessed = burst.reconstruct()
    for other in burst.best_and_stack():
        assert np.all(gains(burst, image, other) > (7, 3))
        assert np.all(gains(burst, guessed, other) > (5, 2))
    assert inner(image).std() == pytest.approx(inner(image - error_of(burst, image)).std(), rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        "--seeing 0.3",
        "--seeing 0.1 --electrons 60000",
        "--seeing 0.2 --scene limb --size 160x160 --sampling 2.5",
        "--electrons 100",
        "--pattern 0.02 --hot-pixels 0.001 --dust 4",
        "--correction 0.8",
        "--evolve 50",
        "--cloud 0.5 --drift 12",
        "--scene limb",
        "--scene planet --obstruction 0.4",
        "--scene binary",
        "--sampling 4 --seeing 3 --size 128x128 --bayer RGGB",
        "--frames 5",
        "--frames 3 --seeing 8",
        "--frames 3 --seeing 7 --size 256x256 --sampling 2.5 --seed 54",
        "--frames 2 --seed 1",
        "--size 56x40 --seeing 3",
    ],
)
def test_it_is_no_worse_than_the_stack_and_keeps_the_flux(simulate, options):
    burst = simulate(options)
    stack = burst.stack()
    for image in burst.reconstruct(*burst.telescope), burst.reconstruct():
        assert gains(burst, image, stack).min() > -MAX_LOSS_DB
        expected = stack if burst.bayer else moved_onto(burst.truth, image)
        flux = np.nansum(image - BIAS) / np.sum((expected - BIAS)[np.isfinite(image + expected)])
        assert flux == pytest.approx(burst.transmission, rel=MAX_FLUX_ERROR)


@pytest.mark.parametrize(
    "options", ["--patch 64 --seeing 1", "--patch 64 --seeing 3", "--patch 32 --seeing 6"]
)
def test_motion_that_differs_across_a_tile_does_not_exaggerate_the_contrast(simulate, options):
    burst = simulate(f"--size 160x160 --sampling 2.5 --granule 16 {options}")
    image = burst.reconstruct(*burst.telescope)
    assert gains(burst, image, burst.stack()).min() > 1
    assert inner(image).std() < 1.15 * inner(moved_onto(burst.truth, image)).std()


def test_behind_adaptive_optics_it_has_more_contrast_than_the_best_frames(simulate):
    burst = simulate("--size 160x160 --seeing 3 --correction 0.95 --sampling 2.5 --granule 16")
    assert gains(burst, burst.reconstruct(*burst.telescope), burst.stack()).min() > 1


def reconstruct_with_header(burst, folder):
    """Returns the image, its header and the published seeing."""
    output = burst.run("reconstruct", folder, f"{folder}/image.fits", "--json", *burst.telescope)
    return *fits.getdata(folder / "image.fits", header=True), json.loads(output)["seeing"]


def test_frames_too_faint_for_ranking_to_place_are_used(simulate, tmp_path):
    burst = simulate("--electrons 15 --frames 40 --sampling 2.5 --granule 16 --size 128x128")
    image, header, _ = reconstruct_with_header(burst, tmp_path)
    assert header["NCOMBINE"] == 40
    assert gains(burst, image.astype(float), burst.stack())[0] > 10


def test_frames_of_another_scene_are_left_out(simulate, ordinary, tmp_path):
    burst, expected = ordinary
    frames = np.concatenate([burst.frames, simulate("--seed 42 --frames 3").frames[:, ::-1]])
    unscreened = replace(burst, frames=frames, telescope=[*burst.telescope, "--set=screen=false"])
    image, header, _ = reconstruct_with_header(unscreened, tmp_path)
    assert header["NCOMBINE"] == len(burst.frames)
    assert gains(burst, image.astype(float), expected).min() > -1


@pytest.mark.parametrize(
    "view", ["--size 128x128 --field-stop 0.9", "--size 240x240 --field-stop 0.5"]
)
def test_a_small_field_stop_is_not_taken_for_the_scene(simulate, tmp_path, view):
    burst = simulate(f"{view} --seeing 4 --sampling 2.5 --granule 16")
    image, header, seeing = reconstruct_with_header(burst, tmp_path)
    assert (header["RECDR0"], seeing["d_over_r0"]) == pytest.approx((4, 4), rel=0.2)
    middle = (slice(len(image) // 2 - 32, len(image) // 2 + 32),) * 2
    assert image[middle].std() == pytest.approx(burst.truth[middle].std(), rel=0.15)


def test_a_star_at_the_edge_of_a_tile_is_not_taken_for_bad_seeing(simulate, tmp_path):
    burst = simulate("--scene binary --size 256x256 --seeing 0.4 --sampling 2.5 --seed 2")
    image, header, _ = reconstruct_with_header(burst, tmp_path)
    assert header["RECDR0"] < 1
    assert np.nanmax(image) == pytest.approx(moved_onto(burst.truth, image).max(), rel=0.05)


def test_dust_is_removed_even_if_the_scene_moves_little(simulate):
    view = "--size 192x192 --sampling 2.5 --granule 16"
    burst = simulate(f"{view} --frames 100 --seeing 3 --dust 12 --seed 7")
    assert gains(burst, burst.reconstruct(*burst.telescope), burst.stack()).min() > 2


def test_a_planet_has_no_dark_ring(simulate):
    burst = simulate("--scene planet --size 160x160 --sampling 2.5 --seeing 7 --frames 40 --seed 3")
    image = burst.reconstruct(*burst.telescope) - BIAS
    disk = np.argwhere(image > 0.2 * np.nanmax(image))
    radii = distances_from(disk.mean(0), image.shape).astype(int)
    limb = round(np.sqrt(len(disk) / np.pi))
    profile = np.array([np.nanmean(image[radii == radius]) for radius in range(limb, limb + 30)])
    assert (profile - np.minimum.accumulate(profile)).max() < 0.004 * np.nanmax(image)


def test_a_field_stop_leaves_no_bright_rim(simulate):
    view = "--size 256x256 --sampling 2.5 --granule 16 --field-stop 0.9"
    burst = simulate(f"{view} --seeing 7 --frames 40 --seed 5")
    assert np.nanmax(burst.reconstruct(*burst.telescope)) < 1.1 * burst.truth.max()


def test_missing_pixels_and_frames_cost_little_and_do_not_spread(ordinary):
    burst, whole = ordinary
    frames = burst.frames.copy()
    frames[np.random.default_rng(1).random(frames.shape) < 0.002] = np.nan
    frames[3] = frames[5, 30:50] = frames[:, 60:62, 40:42] = np.nan
    frames[7, 20, 20] = np.inf
    image = replace(burst, frames=frames).reconstruct(*burst.telescope)
    assert np.isfinite(inner(image)).all()
    assert gains(burst, image, whole).min() > -1.5


def test_cosmic_rays_are_not_amplified(ordinary):
    burst = replace(ordinary[0], frames=ordinary[0].frames.copy())
    for index, (row, col) in enumerate(np.random.default_rng(2).integers(16, 80, (8, 2))):
        burst.frames[3 * index, row, col : col + 3] = 60000
    assert gains(burst, burst.reconstruct(*burst.telescope), burst.stack()).min() > -MAX_LOSS_DB


@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e12, 1e18), (1, -1e5)])
def test_the_scale_and_offset_of_the_pixels_do_not_matter(ordinary, scale, offset):
    burst, expected = ordinary
    frames = (burst.frames.astype(float) * scale + offset).astype("float32")
    image = (replace(burst, frames=frames).reconstruct(*burst.telescope) - offset) / scale
    np.testing.assert_allclose(image, expected, atol=0.02 * np.nanstd(expected))


def as_lossy_video(frames):
    """8 bits with gamma and clipped black, whose 8 x 8 blocks have coarse cosine coefficients."""
    levels = 230 * ((frames - BIAS) / frames.max()).clip(0) ** (1 / 2.2) - 25
    basis = np.cos(np.pi / 8 * np.outer(range(8), np.arange(8) + 0.5))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    blocks = np.kron(np.eye(frames.shape[1] // 8), basis)
    steps = np.tile(4 + 3 * np.add.outer(range(8), range(8)), (frames.shape[1] // 8,) * 2)
    coefficients = np.round(blocks @ levels.clip(0) @ blocks.T / steps) * steps
    return np.round(blocks.T @ coefficients @ blocks).clip(0, 255).astype("uint8")


def test_a_planet_in_lossy_video_has_no_dark_ring_or_grain(simulate):
    burst = simulate("--scene planet --size 160x160 --sampling 3 --seeing 4 --electrons 1000")
    burst.frames = as_lossy_video(burst.frames)
    stack, image = burst.stack(), burst.reconstruct()
    radii = distances_from(np.argwhere(stack > 100).mean(0), stack.shape).astype(int)
    profile = np.array([image[radii == radius].mean() for radius in range(20, 60)])
    sky = (radii > 32) & (radii < 60)
    grain = np.std((image - blurred(np.nan_to_num(image), 2))[sky])
    assert (profile - np.minimum.accumulate(profile)).max() < 1  # count, of about 200 on the disk
    assert np.nanmin(image) > -2
    assert grain < 1


def test_faint_light_leaves_no_blotches_at_the_edges(simulate):
    burst = simulate("--electrons 50 --size 160x128")
    edge = np.pad(np.zeros((128 - 16, 160 - 16), bool), 8, constant_values=True)
    stack, image = burst.stack(), burst.reconstruct(*burst.telescope)
    difference = blurred(np.nan_to_num(image - stack), 4)
    assert abs(difference[edge]).max() < 1.5 * abs(difference[~edge]).max()


def test_errors_do_not_follow_the_grid_of_tiles(simulate):
    burst = simulate("--size 320x320 --frames 16 --seeing 3 --electrons 5000")
    error = error_of(burst, burst.reconstruct(*burst.telescope))[32:-32, 32:-32]
    for lines in error, error.T:
        steps = np.diff(lines, axis=0, append=lines[-2:-1])
        for values, width in (steps, 1), (lines, 8):
            places = abs(values).reshape(-1, TILE_STEP // width, width * len(lines))
            typical = np.median(places, (0, 2))
            assert typical.max() < 1.25 * np.median(typical)


def test_a_double_star_is_as_sharp_in_a_large_empty_frame(simulate):
    large = simulate("--scene binary --size 320x320 --frames 16 --electrons 5000")
    row, col = np.unravel_index(large.truth.argmax(), large.truth.shape)
    small = replace(large, frames=large.frames[:, row - 48 : row + 48, col - 48 : col + 48])
    peaks = [np.nanmax(each.reconstruct()) for each in (large, small)]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.15)
    assert peaks[0] > 0.7 * large.truth.max()


def test_a_small_pore_keeps_its_depth(simulate, ordinary, tmp_path):
    granulation = ordinary[0].truth
    pore = distances_from((48, 48), granulation.shape) < 4
    fits.writeto(tmp_path / "pore.fits", np.where(pore, 0.3, 1) * granulation)
    burst = simulate(f"--scene {tmp_path}/pore.fits")
    image = burst.reconstruct(*burst.telescope)
    depths = [np.median(inner(each)) - inner(each).min() for each in (image, burst.truth)]
    assert depths[0] == pytest.approx(depths[1], rel=0.1)


def test_remove_telescope_divides_by_its_transfer_function(ordinary):
    burst, image = ordinary
    sharper = burst.reconstruct(*burst.telescope, "--set=reconstruct.remove_telescope=true")
    window = np.outer(*map(np.hanning, inner(image).shape))
    before, after = (
        np.fft.fft2(window * inner(each - inner(each).mean())) for each in (image, sharper)
    )
    shares = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, window.shape))) / 0.5  # of the cutoff
    for share in 0.2, 0.4, 0.6:
        ring = abs(shares - share) < 0.02
        transfer = 2 / np.pi * (np.arccos(share) - share * np.sqrt(1 - share**2))
        gain = np.linalg.norm(after[ring]) / np.linalg.norm(before[ring])
        assert gain == pytest.approx(1 / transfer, rel=0.15)
    assert np.nanmean(sharper) == pytest.approx(np.nanmean(image), rel=1e-4)
