"""Only like frames are ranked together: groups within a burst, and sequences of files."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column
from support.products import post_daemon, shaken_burst

DEPTHS = (1, 0.4, 0.1)  # the light at each wavelength
WAVELENGTHS = (6173.3, 6173.335, 6173.37)
IN_RUNS, IN_CYCLES = np.repeat(range(3), 6), np.tile(range(3), 6)


def scan(steps):
    """Frames and cards, with another scene at each step and jitter in what was measured."""
    scenes = [iter(shaken_burst(seed) * depth) for seed, depth in enumerate(DEPTHS)]
    frames = np.array([next(scenes[step]) for step in steps], "uint16")
    jitter = np.random.default_rng(1).normal(size=len(steps))
    cards = [
        {"WAVELNTH": WAVELENGTHS[step] + 0.001 * off, "EXPTIME": 0.01 + 2e-6 * off}
        for step, off in zip(steps, jitter, strict=True)
    ]
    return frames, cards


def store(daemon, frames, cards, indices=None):
    sender = daemon.sender()
    for i in range(len(frames)) if indices is None else indices:
        sender.send_frame(frames[i], burst="scan", index=int(i), count=len(frames), cards=cards[i])
    return sender.reply("stored")


def good_in_each(event):
    good = [frame["group"] for frame in event["frames"] if frame["verdict"] == "good"]
    return np.bincount(good, minlength=len(event["groups"])).tolist()


@pytest.mark.parametrize("steps", [IN_RUNS, IN_CYCLES], ids=["in runs", "in cycles"])
@pytest.mark.parametrize("metric", ["clarity", "spectral_ratio"])
def test_each_group_is_ranked_as_it_would_be_alone(harness, metric, steps):
    frames, cards = scan(steps)
    daemon = harness.daemon(metric=metric, keep=0.5).start()
    event = store(daemon, frames, cards, np.random.default_rng(0).permutation(len(frames)))
    assert column(event, "group") == steps.tolist()
    assert good_in_each(event) == [3, 3, 3]
    for number, group in enumerate(event["groups"]):
        alone = daemon.sender().store(frames[steps == number])
        assert "groups" not in alone
        assert "group" not in alone["frames"][0]
        assert group["quality"] == alone["quality"]
        for member in ("verdict", "rank", "score"):
            assert np.array(column(event, member))[steps == number].tolist() == column(
                alone, member
            )
    assert event["quality"] == np.median([group["quality"] for group in event["groups"]])


def test_group_by_names_the_cards_and_keep_count_is_of_each_group(harness):
    frames, cards = scan(IN_CYCLES)
    event = store(harness.daemon(group_by=[], keep_count=2).start(), frames, cards)
    assert "groups" not in event
    assert event["counts"]["good"] == 2

    cards = [{"hierarch Pol State": ["IQ"[i % 2] + " " * i, "a comment"]} for i in range(6)]
    event = store(
        harness.daemon(group_by=["pol state"], keep_count=2).start(), shaken_burst(), cards
    )
    assert good_in_each(event) == [2, 2]


def test_cards_that_come_with_the_first_frame_alone_make_no_groups(harness):
    cards = [{"FILTER": "Ha", "WAVELNTH": 6562.8}, *[{"COUNTER": i} for i in range(5)]]
    assert "groups" not in store(harness.daemon().start(), shaken_burst(), cards)


@pytest.mark.parametrize(
    ("steps", "lost", "expected"),
    [
        (IN_CYCLES, [0, 4, 7, 17], [6, 6, 6]),
        (IN_RUNS, [2, 6, 7, 17], [6, 6, 6]),
        (IN_RUNS, range(11, 18), [6, 6]),
    ],
)
def test_a_missing_frame_counts_for_its_own_group(harness, steps, lost, expected):
    frames, cards = scan(steps)
    daemon = harness.daemon(keep=0.5, timeout_ms=500).start()
    event = store(daemon, frames, cards, [i for i in range(18) if i not in lost])
    assert [group["expected"] for group in event["groups"]] == expected
    assert good_in_each(event) == [3] * len(expected)


def test_a_stale_frame_and_a_group_without_light_cost_the_others_nothing(harness):
    frames, cards = scan(IN_CYCLES)
    frames[4] = frames[3]
    frames[2::3] = frames[6] = 0
    event = store(harness.daemon(keep=0.5).start(), frames, cards)
    assert column(event, "reason")[4:7] == ["frozen", "blank", "blank"]
    assert good_in_each(event) == [3, 3, 0]
    assert [group["reason"] for group in event["groups"]] == [None, None, "no usable signal"]
    assert event["reason"] is None


@pytest.mark.parametrize("layout", ["frames", "cube"])
def test_each_group_has_its_own_stack(harness, layout):
    frames, cards = scan(IN_CYCLES)
    daemon = post_daemon(harness, ["stack"], output={"layout": layout}, keep=0.5).start()
    events = daemon.subscriber(b"preview")
    stored = store(daemon, frames, cards)
    processed = events.next("processed")
    assert [Path(path).name for path in processed["paths"]] == [f"scan+g{i}.fits" for i in range(3)]
    for group, path in enumerate(processed["paths"]):
        pixels, header = fits.getdata(path, header=True)
        best = stored["frames"][header["STKREF"]]
        assert (best["group"], best["rank"]) == (group, 1)
        assert processed["references"][group] == {"group": group, "index": best["index"]}
        assert (header["SELGROUP"], header["NCOMBINE"]) == (group, 3)
        assert header["WAVELNTH"] == pytest.approx(WAVELENGTHS[group], abs=0.005)
        assert np.nanmean(pixels) == pytest.approx(5000 * DEPTHS[group], rel=0.02)

    previews = [event for _, event in events.seen if event["event"] == "preview"]
    preview = previews[0] if previews else events.next("preview")
    best, worst = (stored["frames"][preview[which]["index"]] for which in ("best", "worst"))
    assert (best["rank"], worst["rank"], best["group"]) == (1, 6, worst["group"])

    assert "products 3" in harness.lucky("verify", daemon.root).stdout
    Path(processed["paths"][0]).replace(processed["paths"][1])
    assert "not made from" in harness.lucky("verify", daemon.root, status=1).stdout


def write_files(folder, cards):
    """A file for each header, no two with the same pixels."""
    folder.mkdir(parents=True)
    for i, header in enumerate(cards):
        fits.writeto(folder / f"f{i}.fits", shaken_burst(i // 6)[i % 6], fits.Header(header))
    return folder


def cuts_of(events):
    """Each burst's groups, as in "aab aaa"."""
    return " ".join("".join("abcde"[f.get("group", 0)] for f in e["frames"]) for e in events)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("RRRGGGRRR", "aaa aaa aaa"),
        ("RRGG", "aa aa"),
        ("RGBRGBRG", "abcabcab"),
        ("RRGGRRGG", "aabbaabb"),
        ("RGBBGRRGB", "abccbaabc"),
        ("RGBVI", "abcde"),
        ("VVVRGRG   ", "aaa abab aaa"),
    ],
)
def test_a_change_ends_a_sequence_unless_the_files_interleave(harness, filters, expected):
    cards = [
        {"EXPTIME": 0.01 + 1e-6 * (i % 3)} | ({} if name == " " else {"FILTER": name})
        for i, name in enumerate(filters)
    ]
    folder = write_files(harness.folder / "in", cards)
    assert cuts_of(harness.lucky_events("rank", folder)) == expected
    assert cuts_of(harness.lucky_events("rank", folder, "--set", "group_by=[]")) == "a" * len(cards)


def test_a_sequence_ends_at_a_folder_and_where_burst_changes(harness):
    first = write_files(harness.folder / "1", [{}] * 4)
    second = write_files(
        harness.folder / "2", [{}] * 3 + [{"BURST": "x"}] * 2 + [{"BURST": "y"}] * 3
    )
    assert cuts_of(harness.lucky_events("rank", first, second)) == "aaaa aaa aa aaa"


@pytest.mark.parametrize("layout", ["frames", "cube"])
def test_groups_survive_storing_and_a_second_run(harness, layout):
    folder = write_files(
        harness.folder / "in", [{"WAVELNTH": WAVELENGTHS[i % 3]} for i in range(9)]
    )
    args = ("select", folder, "--out", "out", "--keep", "1", "--set", f"output.layout={layout}")
    args += ("--set", "screen=false", "--set", "post=stack")
    (first,) = harness.lucky_events(*args)
    stacks = sorted(harness.folder.glob("out/stacked/*/*/*"))
    stacks[1].unlink()
    (again,) = harness.lucky_events(*args)
    assert again["repeat"]
    assert cuts_of([first, again]) == "abcabcabc abcabcabc"
    assert [fits.getval(path, "WAVELNTH") for path in stacks] == list(WAVELENGTHS)

    path = Path(first["frames"][1]["path"])
    assert fits.getheader(path).get("SELGROUP") == {"frames": 1, "cube": None}[layout]
    assert cuts_of(harness.lucky_events("rank", path.parent)) == "abcabcabc"


def test_groups_of_a_long_file_are_read_again_in_little_memory(harness):
    """Frames this large take turns in a few places when they are only ranked."""
    rng = np.random.default_rng(0)
    frames = rng.normal(1000, np.arange(10, 22)[:, None, None], (12, 1024, 1024)).astype("float32")
    hdus = [
        fits.ImageHDU(frame, fits.Header({"FILTER": "RG"[i % 2]})) for i, frame in enumerate(frames)
    ]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(harness.folder / "in.fits")
    args = (
        "rank",
        "in.fits",
        "--metric",
        "gradient",
        "--set",
        "threads=2",
        "--set",
        "screen=false",
    )
    (event,) = harness.lucky_events(*args)
    (together,) = harness.lucky_events(*args, "--set", "group_by=[]")
    assert column(event, "score") == column(together, "score")
    assert column(event, "rank") == np.repeat([6, 5, 4, 3, 2, 1], 2).tolist()


def test_a_gpu_that_fails_leaves_the_groups_to_the_cpu(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    frames, cards = scan(IN_CYCLES)
    expected = store(harness.daemon(backend="cpu").start(), frames, cards)
    daemon = harness.daemon(backend="cuda").start(env=env)
    (fault_folder / "score.fails").touch()
    sender = daemon.sender()
    for i, frame in enumerate(frames):
        sender.send_frame(frame, burst="scan", index=i, count=len(frames), cards=cards[i])
    event = sender.socket.recv_json()
    assert (event["backend"], event["failover"]) == ("cpu", "score fell off the bus")
    assert column(event, "score") == column(expected, "score")


def test_lucky_send_cuts_as_rank_does_and_keeps_files_of_one_name_apart(harness):
    first = write_files(harness.folder / "1", [{"FILTER": name} for name in "RGRGRG"])
    second = write_files(harness.folder / "2", [{"FILTER": name} for name in "BBBVVV"])
    endpoint = harness.daemon().start().channel()["endpoint"]
    assert cuts_of(harness.lucky_events("send", endpoint, first, second)) == "ababab aaa aaa"
    endpoint = harness.daemon().start().channel()["endpoint"]
    assert cuts_of(harness.lucky_events("send", endpoint, second, "--group-by", "[]")) == "aaabbb"
