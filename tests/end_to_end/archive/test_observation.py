"""The light, saturation, image motion and cards that a `stored` event gives of its burst."""

import numpy as np
import pytest
from support.checks import column
from support.reference import make_burst

FRAMES = make_burst() // 32 + 500  # as from a 12-bit camera, well below its full scale


def test_light_is_the_mean_above_the_dark_without_masked_pixels(harness):
    frames, mask = FRAMES.copy(), np.zeros(FRAMES.shape[1:], np.uint8)
    frames[:, 7], mask[7] = 65535, 1
    frames[2] //= 4  # an invalid frame counts, since it shows the cloud
    harness.write_fits("dark.fits", np.full(mask.shape, 100, np.float32))
    harness.write_fits("mask.fits", mask)
    files = {"dark": harness.folder / "dark.fits", "mask": harness.folder / "mask.fits"}
    sender = harness.daemon(**files).start().sender()
    mean = np.delete(frames, 7, axis=1).mean()
    for kind, dark in (("science", 100), ("flat", 100), ("dark", 0)):
        event = sender.store(frames, kind=kind)
        assert event["light_level"] == pytest.approx(mean - dark, rel=1e-4)
        assert event["saturated_share"] == 0


@pytest.mark.parametrize(("scale", "ceiling"), [(2, 4095), (32, 65520), (32, 65535)])
def test_clipped_pixels_are_counted_at_any_full_scale(sender, scale, ceiling):
    frames = np.minimum(FRAMES.astype(int) * scale, ceiling).astype(np.uint16)
    share = (frames == ceiling).mean()
    assert 0.001 < share < 0.2
    assert sender.store(frames)["saturated_share"] == pytest.approx(share, rel=1e-4)


def test_light_that_only_touches_a_full_scale_is_not_saturated(sender):
    assert sender.store(FRAMES + (4095 - FRAMES.max()))["saturated_share"] == 0


def test_a_large_burst_is_sampled_over_its_field_and_its_frames(sender):
    rows, times = np.arange(256)[:, None], np.arange(20)[:, None, None]
    frames = (np.zeros(256) + 40 * rows + 300 * times + 5000 * (rows % 2)).astype(np.uint16)
    frames[:, 100:150, :128] = 65535
    event = sender.store(frames, kind="flat")
    assert event["light_level"] == pytest.approx(frames.mean(), rel=0.02)
    assert event["saturated_share"] == pytest.approx((frames == 65535).mean(), rel=0.1)


def test_image_motion_is_the_rms_of_the_true_shifts(sender):
    scene = make_burst(1, (128, 128))[0]
    moves = np.array([[0, 0], [2, -1], [-1, 3], [1, 1], [-3, 0], [0, -2]])
    event = sender.store(np.array([np.roll(scene, move, (0, 1)) for move in moves]))
    assert None not in column(event, "shift")
    assert event["image_motion_px"] == pytest.approx(np.sqrt(moves.var(axis=0).sum()), abs=0.05)
    assert sender.store(FRAMES, kind="dark")["image_motion_px"] is None


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({}, [None, None, None, None]),
        (
            {"object": ["η Car ", "target"], "WAVELNTH": [6563, "[Angstrom]"], "EXPTIME": 0.01},
            ["η Car", 6563, pytest.approx(656.3), 0.01],
        ),
        ({"OBJECT": 14012, "WAVELNTH": 656, "EXPTIME": [5, "[ms]"]}, ["14012", 656, None, None]),
        ({"OBJECT": "a" + "é" * 500, "WAVELNTH": "red"}, ["a" + "é" * 127, None, None, None]),
    ],
)
def test_cards_are_given_as_far_as_they_are_certain(sender, cards, expected):
    event = sender.store(FRAMES, cards=cards)
    names = ("object", "wavelnth", "wavelength_nm", "exposure_s")
    assert [event[name] for name in names] == expected


def test_each_group_has_its_own_and_the_burst_what_they_share(sender):
    frames = FRAMES * np.array([1, 2] * 3, np.uint16)[:, None, None]
    for index, pixels in enumerate(frames):
        cards = {"WAVELNTH": 6562 + index % 2, "EXPTIME": 0.02, "OBJECT": "Sun"}
        sender.send_frame(pixels, burst="scan", index=index, count=len(frames), cards=cards)
    event = sender.reply("stored")
    for number, group in enumerate(event["groups"]):
        assert group["light_level"] == pytest.approx(frames[number::2].mean(), rel=1e-4)
        assert (group["wavelnth"], group["exposure_s"]) == (6562 + number, 0.02)
    assert event["light_level"] == pytest.approx(frames.mean(), rel=1e-4)
    assert (event["object"], event["wavelnth"], event["exposure_s"]) == ("Sun", None, 0.02)
