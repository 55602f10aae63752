"""How many frames are kept, and which."""

import pytest
from support.checks import check_ranking, check_stored, column, indices
from support.reference import make_burst


@pytest.mark.parametrize(
    ("setting", "count", "good"),
    [
        ({"keep": 0.5}, 5, 3),
        ({"keep": 0.35}, 90, 32),  # in binary the product is just below 31.5
        ({"keep": 0.44}, 10, 4),
        ({"keep": 0.01}, 5, 1),
        ({"keep": 1}, 5, 5),  # an integer to libconfig
        ({"keep_count": 2}, 5, 2),
        ({"keep_count": 9}, 5, 5),
    ],
    ids=str,
)
def test_the_number_kept_rounds_half_up_and_is_at_least_one(harness, setting, count, good):
    frames = make_burst(count, (16, 16))
    event = harness.daemon(metric="gradient", **setting).start().sender().store(frames)
    assert event["counts"]["good"] == good
    check_ranking(event, frames, "gradient", **setting)


@pytest.mark.parametrize("metric", ["gradient", "spectral_ratio"])
def test_ties_go_to_the_lower_index(harness, metric):
    daemon = harness.daemon(metric=metric, screen=False).start()  # which lets copies be ranked
    event = daemon.sender().store([make_burst()[0]] * 5, [4, 2, 0, 3, 1])
    assert column(event, "rank") == [1, 2, 3, 4, 5]
    assert indices(event, "good") == [0, 1, 2, 3]


def test_discarded_frames_leave_a_digest_and_no_file(harness):
    frames = make_burst()
    frames[3] = 7
    daemon = harness.daemon(bad_frames="discard", keep=0.5).start()
    event = daemon.sender().store(frames)
    assert (event["counts"]["bad"], event["counts"]["invalid"]) == (2, 1)
    check_stored(event, frames, daemon.root, discard=True)


@pytest.mark.parametrize("kind", ["dark", "flat", "other"])
def test_calibration_bursts_are_stored_whole_and_unranked(daemon, sender, kind):
    frames = make_burst(3)
    frames[1] = 0
    event = sender.store(frames, kind=kind)
    assert event["kind"] == kind
    assert column(event, "verdict") == ["unranked"] * 3
    assert column(event, "score") == column(event, "rank") == [None] * 3
    check_stored(event, frames, daemon.root)
