"""The accuracy benchmark: its arithmetic, that it runs, and that the default metric holds up."""

import re
import sys
from statistics import fmean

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


def test_the_truth_is_taken_out_of_what_is_ranked(harness):
    path = harness.folder / "new.fits"
    harness.lucky("simulate", path, "--size", 16, "--frames", 3)
    strehls = fits.getdata(path, "TRUTH")["STREHL"].tolist()
    assert take_truth(str(path)) == [(strehl, "none") for strehl in strehls]
    assert b"STREH" not in path.read_bytes()
    assert fits.getdata(path).shape == (3, 16, 16)


def benchmark(harness, build, backend, line):
    """Returns the rows that the benchmark prints, by their first cell, and its standard error."""
    program = [sys.executable, REPOSITORY / "tools/dev/accuracy.py"]
    args = ["--build", build, "--backend", backend, *line.split()]
    result = harness.run([*program, *args], timeout_s=300)
    text = result.stdout
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {row[0]: row[1:] for row in rows if row}, result.stderr


def test_the_conditions_table_lists_the_metrics_and_shows_that_cloud_harms_the_gradient(
    harness, build, backend
):
    rows, _ = benchmark(
        harness, build, backend, "--table conditions --scene spots --size 96 --frames 40"
    )
    assert rows["Metric"] == ["bright", "faint", "cloud", "sensor", "mean", "worst burst"]
    assert {"gradient", "spectral_ratio", "mfgs"} <= set(rows)
    bright, _, cloud, _, mean, worst = map(float, rows["gradient"])
    assert bright > 0.8 > cloud
    assert worst < mean < bright


def test_the_default_metric_keeps_its_efficiency(harness, build, backend):
    """These seeded bursts give 0.958, and at least 0.934 in each condition."""
    rows, _ = benchmark(
        harness, build, backend, "--table conditions --metric clarity --size 320 --seeds 77"
    )
    *conditions, mean, _ = map(float, rows["clarity"])
    assert mean > 0.954
    assert min(conditions) > 0.925


def check_means(figures, log, options):
    """Each case's figure is the mean of its 8 trials, and each of them had the case's option."""
    trials = re.findall(r"(--size=.*?)  gradient (-?\d+\.\d{3})", log)
    assert len(trials) == 8 * len(figures)
    for number, (case, figure) in enumerate(figures.items()):
        lines, efficiencies = zip(*trials[8 * number : 8 * number + 8], strict=True)
        assert float(figure) == pytest.approx(fmean(map(float, efficiencies)), abs=0.001)
        if option := options.pop(case, None):
            assert all(option in line.split() for line in lines)
    assert options == {}, "the table lacks these cases"


def test_the_table_of_hard_cases_gives_the_mean_of_each_cases_trials(harness, build, backend):
    line = "--table hard --metric gradient --size 32 --frames 4 --each"
    rows, log = benchmark(harness, build, backend, line)
    assert len(rows["gradient"]) == len(rows["Metric"]) == 8
    figures = dict(zip(rows["Metric"][:-1], rows["gradient"][:-1], strict=True))
    options = {"limb": "--scene=limb", "undersampled": "--sampling=1", "small": "--size=64"}
    check_means(figures, log, options)


def test_the_table_of_real_cases_gives_the_mean_of_each_cases_trials(harness, build, backend):
    line = "--table real --metric gradient --size 40x32 --frames 4 --each"
    rows, log = benchmark(harness, build, backend, line)
    assert rows["Case"] == ["gradient"]
    options = {
        "dust": "--dust=10",
        "field stop": "--field-stop=0.9",
        "star": "--scene=star",
        "drifting planet": "--drift=22",
        "bursts of three": "--frames=3",
    }
    check_means({case: cells[0] for case, cells in list(rows.items())[2:]}, log, options)


def test_the_screening_table_counts_every_frame(harness, build, backend):
    rows, _ = benchmark(
        harness, build, backend, "--table screening --scene spots --size 64 --frames 10"
    )
    assert int(rows["broken: all"][0]) + int(rows["sound: all"][0]) == 12 * 10 * (2 + 8)
    assert rows["broken: saturated"][1] == "100.00%"
