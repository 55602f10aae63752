"""The daemon's scores match a float64 reference, for every metric, pixel type and region."""

import numpy as np
import pytest
from support.checks import check_ranking, check_stored, column, indices
from support.reference import PIXEL_TYPES, TOLERANCES, make_burst

pytestmark = [pytest.mark.many_pixels, pytest.mark.parametrize("metric", TOLERANCES)]


@pytest.mark.parametrize("shape", [(64, 64), (67, 131), (90, 53)], ids=str)
@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_every_type_and_size_is_ranked_and_stored_exactly(daemon, metric, dtype, shape):
    frames = make_burst(4, shape, dtype)
    event = daemon.sender(metric).store(frames)
    assert (event["type"], event["shape"]) == (dtype, list(shape))
    check_ranking(event, frames, metric)
    check_stored(event, frames, daemon.root)


def test_frames_of_850_pixels_a_side(daemon, metric):
    frames = make_burst(3, (850, 850))
    check_ranking(daemon.sender(metric).store(frames), frames, metric)


def test_frequencies_exactly_on_an_edge_of_the_ring(daemon, metric):
    frames = make_burst(shape=(400, 400))  # a cut-out of 200, so r = 0.05 at (3, 4) and (0, 5)
    check_ranking(daemon.sender(metric).store(frames), frames, metric)


def test_order_of_arrival_does_not_change_the_scores(daemon, metric):
    frames = make_burst(12)
    sender = daemon.sender(metric)
    ordered = sender.store(frames)
    shuffled = sender.store(frames, np.random.default_rng(1).permutation(12))
    assert column(shuffled, "score") == pytest.approx(column(ordered, "score"), rel=1e-6)
    check_stored(shuffled, frames, daemon.root)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_missing_pixels_are_left_out_and_stored_as_they_came(daemon, metric, dtype):
    frames = make_burst(dtype=dtype)
    frames[0, 20:23, 30:35] = np.nan
    frames[1, 24, 31], frames[2, 25, 33], frames[3, -1, -1] = np.inf, -np.inf, np.nan
    event = daemon.sender(metric).store(frames)
    assert event["counts"]["invalid"] == 0
    check_ranking(event, frames, metric)
    check_stored(event, frames, daemon.root)


def test_a_frame_with_no_finite_pixel_is_invalid(daemon, metric):
    frames = make_burst(dtype="float32")
    frames[2] = np.nan
    frames[2, 0, :3] = np.inf, 1, 2  # so that it is not merely blank
    event = daemon.sender(metric).store(frames)
    assert indices(event, "invalid") == [2]
    assert event["frames"][2]["reason"] == "no finite score"
    check_ranking(event, frames, metric)
    check_stored(event, frames, daemon.root)


def test_blank_frames_are_set_aside_before_ranking(daemon, metric):
    frames = make_burst(10)
    frames[1], frames[4] = 0, 65535
    event = daemon.sender(metric).store(frames)
    assert indices(event, "invalid") == [1, 4]
    assert [event["frames"][i]["reason"] for i in (1, 4)] == ["blank", "saturated"]
    check_ranking(event, frames, metric, without=[1, 4])
    check_stored(event, frames, daemon.root)


def test_without_screen_a_blank_frame_is_left_to_the_metric(harness, metric):
    frames = make_burst()
    frames[1] = 500
    event = harness.daemon(metric=metric, screen=False).start().sender().store(frames)
    assert event["frames"][1]["reason"] == ("no finite score" if metric == "mfgs" else None)  # 0/0
    check_ranking(event, frames, metric)


def test_a_region_replaces_the_default_area(harness, metric):
    frames, region = make_burst(shape=(70, 91)), [3, 7, 41, 57]
    daemon = harness.daemon(metric=metric, region=region).start()
    event = daemon.sender().store(frames)
    check_ranking(event, frames, metric, region=region)
    check_stored(event, frames, daemon.root)


def test_a_region_outside_the_frame_leaves_the_burst_unranked(harness, metric):
    frames = make_burst(3)
    daemon = harness.daemon(metric=metric, region=[40, 0, 40, 40]).start()
    event = daemon.sender().store(frames)
    assert column(event, "verdict") == ["unranked"] * 3
    assert all("region" in reason for reason in column(event, "reason"))
    check_stored(event, frames, daemon.root)


def test_frames_too_small_to_score_are_stored_unranked(daemon, metric):
    frames = make_burst(3, (1, 9))
    event = daemon.sender(metric).store(frames)
    assert column(event, "verdict") == ["unranked"] * 3
    assert "too small" in event["reason"]
    check_stored(event, frames, daemon.root)


def test_listed_shapes_and_others_are_both_ranked(harness, metric):
    sender = harness.daemon(metric=metric, frames=6, shapes=[[48, 64], [51, 77]]).start().sender()
    for shape in [(51, 77), (60, 60), (48, 64)]:
        frames = make_burst(shape=shape)
        check_ranking(sender.store(frames), frames, metric)
