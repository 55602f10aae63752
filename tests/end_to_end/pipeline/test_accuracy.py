"""The accuracy benchmark: its arithmetic, that it runs, and that the default metric holds up."""

import sys

import pytest
from astropy.io import fits
from support.harness import REPOSITORY
from trial import Frame, efficiency, middle_bias, take_truth

pytestmark = pytest.mark.numerical


def burst(strehls, kept):
    return [Frame(s, "none", "good" if i in kept else "bad", None) for i, s in enumerate(strehls)]


@pytest.mark.parametrize(
    ("kept", "expected"), [({7, 8, 9}, 1), ({0, 1, 2}, -1), ({9, 8, 4}, 5 / 7), (set(), 0)]
)
def test_efficiency_is_the_share_of_the_possible_gain(kept, expected):
    assert efficiency([burst(range(10), kept)]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kept", "expected"), [({0, 7}, 0), ({1, 6}, 0), ({2, 5}, 1), ({0, 3}, 0.5)]
)
def test_middle_bias_counts_kept_frames_in_the_middle_half(kept, expected):
    assert middle_bias(burst([9, 1, 1, 1, 1, 1, 1, 9], kept)) == expected


def test_the_truth_is_taken_out_of_what_is_ranked(rig):
    path = rig.folder / "new.fits"
    rig.lucky("simulate", path, "--size", 16, "--frames", 3)
    strehls = fits.getdata(path, "TRUTH")["STREHL"].tolist()
    assert take_truth(str(path)) == [(strehl, "none") for strehl in strehls]
    assert b"STREH" not in path.read_bytes()
    assert fits.getdata(path).shape == (3, 16, 16)


def benchmark(rig, build, backend, line):
    """The rows that it prints, by their first cell."""
    program = [sys.executable, REPOSITORY / "tools/dev/accuracy.py"]
    words = ["--build", build, "--backend", backend, *line.split()]
    text = rig.run([*program, *words], patience_s=300).stdout
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {row[0]: row[1:] for row in rows if row}


def test_it_finds_the_metrics_and_sees_that_cloud_fools_the_gradient(rig, build, backend):
    rows = benchmark(rig, build, backend, "--table conditions --scene spots --size 96 --frames 40")
    assert rows["Metric"] == ["bright", "faint", "cloud", "sensor", "mean", "worst burst"]
    assert {"gradient", "spectral_ratio", "mfgs"} <= set(rows)
    bright, _, cloud, _, mean, worst = map(float, rows["gradient"])
    assert bright > 0.8 > cloud
    assert worst < mean < bright


def test_the_default_metric_keeps_its_efficiency(rig, build, backend):
    """These seeded bursts give 0.958, and at least 0.934 in each condition."""
    rows = benchmark(
        rig, build, backend, "--table conditions --metric clarity --size 320 --seeds 77"
    )
    *conditions, mean, _ = map(float, rows["clarity"])
    assert mean > 0.954
    assert min(conditions) > 0.925


def test_it_prints_the_hard_cases(rig, build, backend):
    rows = benchmark(rig, build, backend, "--table hard --metric gradient --size 32 --frames 4")
    assert len(rows["gradient"]) == len(rows["Metric"]) == 8
    assert all(-3 < float(figure) <= 1 for figure in rows["gradient"][:-1])


def test_it_prints_the_real_cases(rig, build, backend):
    rows = benchmark(rig, build, backend, "--table real --metric gradient --size 40x32 --frames 4")
    assert rows["Case"] == ["gradient"]
    for case in "dust", "field stop", "star", "drifting planet", "bursts of three":
        assert -3 < float(rows[case][0]) <= 1


def test_it_counts_every_frame_that_is_screened(rig, build, backend):
    rows = benchmark(rig, build, backend, "--table screening --scene spots --size 64 --frames 10")
    assert int(rows["broken: all"][0]) + int(rows["sound: all"][0]) == 12 * 10 * (2 + 8)
    assert rows["broken: saturated"][1] == "100.00%"
