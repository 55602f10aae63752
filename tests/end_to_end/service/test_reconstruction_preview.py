"""The `reconstruction_preview` event: a reconstruction beside the best frame of its burst."""

import numpy as np
import pytest
from astropy.io import fits
from support.previews import cut, picture, without_mosaic
from support.products import post_daemon
from support.stacks import blurred, noisy, texture

STAGE = "reconstruct"
EVENT = "reconstruction_preview"
SCENE = 5000 + 400 * texture()
SHIFTS = [(0, 0), (2, -1), (-3, 2), (3, 3), (-2, -3), (1, -2), (0, -3), (-3, 0), (2, 2), (-1, 1)]


def frames_of(best):
    """Frames of one moving scene, of which the one with index `best` is the sharpest."""
    blurs = np.roll(np.linspace(0.7, 1.8, len(SHIFTS)), best)
    seen = [np.roll(blurred(SCENE, b), s, (0, 1)) for b, s in zip(blurs, SHIFTS, strict=True)]
    return noisy(seen, 10, best).astype("float32")


def event_of(events, kind, channel="camera"):
    """The channel's first event of that kind, even if it has been read already."""

    def is_wanted(event):
        return event["event"] == kind and event["channel"] == channel

    seen = [event for _, event in events.seen if is_wanted(event)]
    return seen[0] if seen else events.next(kind, is_wanted)


def next_pair(events, channel="camera"):
    """The channel's preview, and the paths of the products."""
    return event_of(events, EVENT, channel), event_of(events, "processed", channel)["paths"]


def assert_shows(preview, product, frame):
    """Both cutouts must have the stretch that fits the product, scaled by their brightness."""
    shown = picture(preview, "reconstruction")
    unclipped = (shown > 0) & (shown < 255)
    stretch = np.polyfit(product[unclipped], shown[unclipped], 1)
    assert np.ptp(shown) == 255
    in_both = np.isfinite(product + frame)
    frame = frame * product[in_both].sum() / frame[in_both].sum()
    for which, pixels in (("reconstruction", product), ("best", frame)):
        expected = np.nan_to_num(np.polyval(stretch, pixels)).clip(0, 255)
        np.testing.assert_allclose(picture(preview, which), expected, atol=0.6)


def test_the_best_frame_is_calibrated_and_moved_onto_the_reconstruction(harness):
    dark = np.random.default_rng(1).uniform(500, 900, SCENE.shape).astype("float32")
    fits.writeto(harness.folder / "dark.fits", dark)
    follower = {"name": "white", "follow": "camera", "dark": harness.folder / "dark.fits"}
    daemon = post_daemon(harness, [STAGE], [{}, follower]).start()
    events, frames = daemon.subscriber(f"{EVENT}.white".encode(), b"preview"), frames_of(best=4)
    frames[:, 40, 50] = frames[4, 20:24] = np.nan
    daemon.sender().store(frames_of(best=3), burst="b")
    stored = daemon.sender("white").store(frames + dark, burst="b")
    preview, (path,) = next_pair(events, "white")

    assert (preview["name"], preview["group"]) == ("b", None)
    assert (preview["best"]["index"], preview["best"]["score"]) == (4, stored["frames"][4]["score"])
    assert preview["reconstruction"]["frames"] == fits.getval(path, "NCOMBINE")
    # The reconstruction lies on the leader's best frame.
    moved = np.roll(frames[4], np.subtract(SHIFTS[3], SHIFTS[4]), (0, 1))
    assert min(preview["cutout"][2:]) > min(SCENE.shape) / 2
    assert_shows(preview, cut(fits.getdata(path), preview), cut(moved, preview))

    events.counters(lambda channel: channel["post"][STAGE]["bursts"] == 1)
    assert [topic for topic, event in events.seen if event["event"] == EVENT] == [f"{EVENT}.white"]


@pytest.mark.threads
def test_each_subscriber_who_comes_late_gets_the_latest_reconstruction(harness):
    daemon = post_daemon(harness, [STAGE]).start()
    events = daemon.subscriber()
    for name in ("older", "latest"):
        daemon.sender().store(frames_of(best=2), burst=name)
        events.next("processed")
    first = daemon.subscriber(EVENT.encode())
    sent = [events.next(EVENT)]
    second = daemon.subscriber(EVENT.encode())
    sent.append(events.next(EVENT))
    assert [each["name"] for each in sent] == ["latest"] * 2
    assert [event_of(each, EVENT) for each in (first, second)] == sent


def test_bayer_frames_in_groups_show_the_group_of_the_bursts_quality_upright(harness):
    daemon = post_daemon(harness, [STAGE]).start()
    events, sender = daemon.subscriber(EVENT.encode()), daemon.sender()
    gains = np.tile(np.float32([[0.4, 1], [1, 0.2]]), np.array(SCENE.shape) // 2)
    frames = np.concatenate([frames_of(best) * gains for best in (1, 5, 8)])
    for index, pixels in enumerate(frames):
        cards = {"FILTER": "abc"[index // 10], "BAYERPAT": "RGGB", "ROWORDER": "BOTTOM-UP"}
        sender.send_frame(pixels, burst="b", index=index, count=len(frames), cards=cards)
    stored = sender.reply("stored")
    preview, paths = next_pair(events)

    group, best = preview["group"], stored["frames"][preview["best"]["index"]]
    assert stored["groups"][group]["quality"] == stored["quality"]
    assert (best["group"], best["rank"]) == (group, 1)
    product, frame = (
        without_mosaic(cut(pixels, preview))[::-1]
        for pixels in (fits.getdata(paths[group]), frames[best["index"]])
    )
    assert_shows(preview, product, frame)
