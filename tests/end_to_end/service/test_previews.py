"""The `preview` event: its pictures of the best and the worst frame, and when it is sent."""

import time

import numpy as np
import pytest
import zmq
from support.previews import cut, picture, without_mosaic
from support.reference import PIXEL_TYPES, make_burst

FRAMES = make_burst()


@pytest.fixture(scope="module")
def preview_of(module_harness):
    """Stores a burst on a channel that has had none, and returns its `stored` and `preview`."""
    names = [f"c{number}" for number in range(15)]
    channels = [{"name": name} for name in names]
    daemon = module_harness.daemon(channels, metric="gradient", screen=False, threads=1).start()
    events = daemon.subscriber(b"preview")

    def store(frames, **fields):
        with daemon.sender(names.pop()) as sender:
            return sender.store(frames, **fields), events.next("preview")

    return store


@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_the_pictures_are_the_best_and_the_worst_frame(preview_of, dtype):
    frames = make_burst(shape=(47, 61), dtype=dtype)
    stored, preview = preview_of(frames)
    assert (preview["burst"], preview["name"]) == (stored["burst"], stored["name"])
    assert preview["cutout"] == [0, 0, 47, 61]
    for which, rank in (("best", 1), ("worst", len(frames))):
        entry = stored["frames"][preview[which]["index"]]
        assert (entry["rank"], entry["score"]) == (rank, preview[which]["score"])
        shown, sent = picture(preview, which), cut(frames[entry["index"]], preview)
        assert np.corrcoef(shown.ravel(), sent.ravel())[0, 1] > 0.995
    assert np.ptp(picture(preview, "best")) == 255
    assert picture(preview, "worst").std() < 0.5 * picture(preview, "best").std()


def test_a_large_frame_is_cut_where_the_detail_is_and_cloud_is_undone(preview_of):
    frames = np.full((2, 600, 900), 30000, "uint16")
    frames[0, 400:, 700:] += make_burst(1, (200, 200))[0] // 8
    frames[1] = frames[0] // 2
    _, preview = preview_of(frames)
    assert preview["cutout"] == [344, 644, 256, 256]
    assert np.abs(picture(preview, "best") - picture(preview, "worst")).max() <= 1


@pytest.mark.parametrize(("order", "step"), [("TOP-DOWN", 1), ("BOTTOM-UP", -1)])
def test_the_pictures_are_the_right_way_up(preview_of, order, step):
    _, preview = preview_of(FRAMES, cards={"ROWORDER": order})
    for which in ("best", "worst"):
        upright = cut(FRAMES[preview[which]["index"]], preview)[::step]
        assert np.corrcoef(picture(preview, which).ravel(), upright.ravel())[0, 1] > 0.995


def test_a_bayer_frame_is_shown_without_its_mosaic(preview_of):
    scene = make_burst(shape=(47, 61)).astype("float32")
    gains = np.tile([[0.4, 1], [1, 0.2]], (24, 31))[:47, :61].astype("float32")
    _, preview = preview_of(scene * gains, cards={"BAYERPAT": "RGGB"})
    expected = without_mosaic(cut((scene * gains)[preview["best"]["index"]], preview))
    assert np.corrcoef(picture(preview, "best").ravel(), expected.ravel())[0, 1] > 0.995


def test_a_star_is_not_burnt_out_and_a_hot_pixel_does_not_dim_it(preview_of):
    rows, columns = np.indices((200, 200)) - 100.5
    frame = 100 + 3000 * np.exp(-(rows**2 + columns**2) / 4)
    frame += np.random.default_rng(0).normal(0, 5, frame.shape)
    frame[70, 70] = 60000
    _, preview = preview_of(frame[None].astype("float32"))
    shown = picture(preview, "best")
    assert np.median(shown) < 5
    assert (shown > 250).sum() == 4 + 1


def test_a_small_planet_far_from_the_middle_of_a_large_frame_is_found(preview_of):
    frame = np.random.default_rng(0).normal(100, 5, (300, 2560)).astype("float32")
    frame[120:180, 380:440] += 1000
    _, preview = preview_of(frame[None])
    assert (cut(frame, preview) > 500).sum() > 0.9 * 60 * 60


def test_missing_pixels_are_black_and_a_flat_frame_is_grey(preview_of):
    frames = np.ones((1, 20, 30), "float32")
    frames[0, 3, 4:6] = np.nan, np.inf
    shown = picture(preview_of(frames)[1], "best")
    np.testing.assert_array_equal(shown, np.where(np.isfinite(frames[0]), 128, 0))


def test_previews_are_made_only_for_who_asks_and_are_numbered_like_any_event(harness):
    daemon = harness.daemon([{"name": "red"}, {"name": "blue"}]).start()
    events, subscriber = daemon.subscriber(), harness.socket(zmq.SUB)
    for topic in (b"preview.blue", b"status"):
        subscriber.subscribe(topic)
    daemon.sender("blue").store(FRAMES, burst="before")
    subscriber.connect(daemon.settings["publish"])
    subscriber.recv_multipart()
    daemon.sender("red").store(FRAMES)
    daemon.sender("blue").store(FRAMES, kind="dark")
    daemon.sender("blue").store(FRAMES, burst="asked")
    events.next("preview")

    subscriber.close()
    events.next("status")
    events.next("status")
    daemon.sender("blue").store(FRAMES, burst="after")
    events.next("stored", lambda stored: stored["burst"] == "after")
    events.next("status")
    previews = [(topic, event["burst"]) for topic, event in events.seen if "best" in event]
    assert previews == [("preview.blue", "asked")]
    numbers = [event["seq"] for _, event in events.seen]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


@pytest.mark.threads
def test_at_most_one_preview_a_second_is_sent_and_the_last_burst_gets_one(harness):
    daemon = harness.daemon().start()
    events, sender, start_s = daemon.subscriber(b"preview"), daemon.sender(), time.monotonic()
    last = [sender.store(FRAMES) for _ in range(10)][-1]
    events.next("preview", lambda preview: preview["burst"] == last["burst"])
    count = sum(event["event"] == "preview" for _, event in events.seen)
    assert count <= 1 + time.monotonic() - start_s
