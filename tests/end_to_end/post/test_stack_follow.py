"""The stack and the reconstruction of a following channel are aligned with its leader's."""

import numpy as np
import pytest
from astropy.io import fits
from support.products import post_daemon
from support.stacks import blurred, moved, noisy, texture

SHIFTS = [(0, 0), (2, -1), (-3, 2), (3, 3), (-2, -3), (1, -2), (0, -3), (-3, 0), (2, 2), (-1, 1)]
LEADER_BLURS = [1.4, 1.2, 2.2, 0.6, 1.0, 2.4, 1.6, 2.0, 1.8, 2.6]
FOLLOWER_BLURS = [1.4, 1.2, 2.2, 1.6, 0.6, 2.4, 1.0, 2.0, 1.8, 2.6]
BEST = 3  # of the leader; the follower's own is 4, which lies 5 and 6 pixels from it
SCENE = 5000 + 400 * texture()


def frames_of(blurs, scene=SCENE, seed=1):
    seen = [np.roll(blurred(scene, b), s, (0, 1)) for b, s in zip(blurs, SHIFTS, strict=True)]
    return noisy(seen, 10, seed).astype("uint16")


def stack_both(harness, following, filters="a" * 10, stage="stack"):
    """The follower's `stored` and `processed` events."""
    channels = [{}, {"name": "white", "follow": "camera"}]
    daemon = post_daemon(harness, [stage], channels, keep=0.6).start()
    events = daemon.subscriber()
    daemon.sender().store(frames_of(LEADER_BLURS), burst="b")
    leader = events.next("processed")
    assert leader["reference"] == BEST
    assert offset_from_leader(leader["paths"][0]) < 0.1
    sender = daemon.sender("white")
    for index, (pixels, name) in enumerate(zip(following, filters, strict=True)):
        sender.send_frame(pixels, burst="b", index=index, count=10, cards={"FILTER": name})
    return sender.reply("stored"), events.next("processed")


def offset_from_leader(path, mirrored=False):
    """In pixels, from the peak of the correlation with the scene as the leader's best shows it."""
    stack = fits.getdata(path)[:, :: -1 if mirrored else 1]
    stack = np.nan_to_num(stack - np.nanmean(stack))
    wanted = np.roll(SCENE, SHIFTS[BEST], (0, 1))
    surface = np.fft.ifft2(np.fft.fft2(stack) * np.fft.fft2(wanted).conj()).real
    assert surface.argmax() == 0
    sides = ((surface[1, 0], surface[-1, 0]), (surface[0, 1], surface[0, -1]))
    return max(abs(a - b) / (4 * surface[0, 0] - 2 * (a + b)) for a, b in sides)


@pytest.mark.parametrize(
    ("stage", "mirrored"), [("stack", False), ("stack", True), ("reconstruct", True)]
)
def test_a_follower_takes_the_leaders_reference_and_its_own_shifts(harness, stage, mirrored):
    following = frames_of(FOLLOWER_BLURS, seed=2)[..., :: -1 if mirrored else 1]
    stored, event = stack_both(harness, following, stage=stage)
    assert (stored["frames"][4]["rank"], stored["frames"][4]["reference"]) == (1, BEST)
    assert (event["reference"], event["skipped"]) == (BEST, [])
    assert offset_from_leader(event["paths"][0], mirrored) < 0.1


@pytest.mark.parametrize("stage", ["stack", "reconstruct"])
def test_a_follower_is_aligned_even_if_its_copy_of_the_reference_is_invalid(harness, stage):
    following = frames_of(FOLLOWER_BLURS, seed=2)[..., ::-1].copy()
    following[BEST] = 0
    stored, event = stack_both(harness, following, stage=stage)
    assert (stored["frames"][BEST]["verdict"], event["reference"]) == ("invalid", 4)
    assert offset_from_leader(event["paths"][0], mirrored=True) < 0.2


def test_each_group_of_a_follower_is_aligned_with_the_leader(harness):
    _, event = stack_both(harness, frames_of(FOLLOWER_BLURS, seed=2), "ab" * 5)
    assert [each["index"] for each in event["references"]] == [4, BEST]
    assert max(offset_from_leader(path) for path in event["paths"]) < 0.2


@pytest.mark.parametrize(("stage", "used"), [("stack", 6), ("reconstruct", 10)])
def test_a_follower_too_faint_to_register_takes_the_leaders_shifts(harness, stage, used):
    faint = frames_of(FOLLOWER_BLURS, 5000 + 0.1 * texture(), seed=2)
    stored, event = stack_both(harness, faint, stage=stage)
    found = [entry["shift"] for entry in stored["frames"]]
    np.testing.assert_allclose(found, np.subtract(SHIFTS, SHIFTS[BEST]), atol=0.2)
    assert (len(event["shifts"]), event["skipped"]) == (used, [])


@pytest.mark.parametrize(
    ("mapping", "side"),
    [([[1, 0], [0, -1]], 128), ([[0, -1], [1, 0]], 128), ([[-1.2, 0.6], [0.6, 1.2]], 192)],
    ids=["mirrored", "turned", "askew and of another scale"],
)
def test_the_leaders_shifts_are_mapped_to_the_followers_orientation_and_scale(
    harness, mapping, side
):
    daemon = post_daemon(harness, [], [{}, {"name": "white", "follow": "camera"}]).start()
    shifts = np.random.default_rng(0).integers(-8, 9, (30, 2))
    daemon.sender().store(noisy(moved(SCENE, shifts), 10).astype("uint16"), burst="b")
    own = shifts @ np.transpose(mapping)
    faint = moved(5000 + 0.5 * texture(seed=1, side=side), own.round().astype(int))
    stored = daemon.sender("white").store(noisy(faint, 10, 2).astype("uint16"), burst="b")
    found = np.array([entry["shift"] for entry in stored["frames"]])
    assert np.std(found - own, 0).max() < 0.1 * np.std(own)
