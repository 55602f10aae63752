"""`lucky select` over an archive: again, and in shards."""

import contextlib
import ctypes
import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_stored, snapshot
from support.harness import REPOSITORY
from support.reference import make_burst
from support.ser import capture

FRAMES = make_burst(12, (20, 24))
WORDS = ["--metric", "gradient", "--set", "screen=false", "--frames", 4]
DATED = fits.Header({"DATE-OBS": "2020-05-06"})
IN_OPEN = 0x20


@pytest.fixture
def archive(rig):
    """Nine bursts: of single frames, of a gzipped cube and of a capture."""
    folder = rig.folder / "in"
    folder.mkdir()
    for number, pixels in enumerate(FRAMES):
        fits.writeto(folder / f"f{number}.fits", pixels, DATED)
    fits.writeto(rig.folder / "cube", FRAMES, DATED)
    (folder / "g.fits.gz").write_bytes(gzip.compress((rig.folder / "cube").read_bytes()))
    (folder / "h.ser").write_bytes(capture(FRAMES))
    return folder


def select(rig, *words, **options):
    return rig.lucky_events("select", "in", "--out", rig.folder / "out", *WORDS, *words, **options)


def news(events):
    return [event["name"] for event in events if not event.get("repeat")]


@contextlib.contextmanager
def openings(folder):
    """Gives a set, which afterwards holds the names of the files that were opened."""
    libc, names = ctypes.CDLL(None), set()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        assert libc.inotify_add_watch(watch.fileno(), bytes(folder), IN_OPEN) >= 0
        yield names
        told = watch.read(1 << 20) or b""
    names.update(path.name for path in folder.iterdir() if f"\0{path.name}\0".encode() in told)


def test_a_second_run_opens_no_input_and_tells_the_same(rig, archive):
    with openings(archive) as opened:
        first = select(rig)
    assert (len(news(first)), len(opened)) == (9, 14)
    before = snapshot(rig.folder / "out")
    with openings(archive) as opened:
        assert select(rig) == [event | {"repeat": True} for event in first]
    assert (opened, snapshot(rig.folder / "out")) == (set(), before)
    rig.lucky("verify", rig.folder / "out")


def test_a_file_that_changed_is_read_again_though_its_size_and_mtime_are_the_same(rig, archive):
    select(rig)
    path, frames = archive / "f6.fits", FRAMES[4:8].copy()
    before = path.stat()
    frames[2, 3, 4] += 1
    with fits.open(path, "update") as hdus:
        hdus[0].data[3, 4] += 1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)
    with openings(archive) as opened:
        events = select(rig)
    assert (news(events), opened) == (["f4-0000~2"], {f"f{i}.fits" for i in range(4, 8)})
    check_stored(events[1], frames, rig.folder / "out")


def test_a_copied_archive_or_torn_memos_cost_one_reading_and_store_nothing(rig, archive):
    select(rig)
    shutil.copytree(archive.rename(rig.folder / "old"), archive)
    assert news(select(rig)) == []
    memos = [path for path in rig.folder.glob("out/.luckyd/files/memos/**/*") if path.is_file()]
    assert memos
    for path in memos:
        path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    for expected in (14, 0):
        with openings(archive) as opened:
            assert news(select(rig)) == []
        assert len(opened) == expected


def test_what_is_gone_from_the_output_or_new_in_the_archive_is_stored(rig, archive):
    first = select(rig)
    Path(first[0]["frames"][0]["path"]).unlink()
    next(rig.folder.glob("out/manifests/files/*/h-0004.json")).unlink()
    fits.writeto(archive / "i.fits", FRAMES[:2])
    assert news(select(rig)) == ["f0-0000~2", "h-0004~2", "i-0000"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--keep 0.3", "keep = 0.7, now 0.3"),
        ("--set keep_count=1", "keep = 0.7, now not used"),
        ("--metric mfgs", 'metric = "gradient", now "mfgs"'),
        ("--frames 6", "frames = 4, now 6"),
        ("--set dark=dark.fits", 'now "dark.fits"'),
        ("--set output.layout=cube", 'now {"layout":"cube"'),
    ],
)
def test_a_run_with_other_settings_fails_with_the_cause_and_stores_nothing(
    rig, archive, words, cause
):
    fits.writeto(rig.folder / "dark.fits", np.ones_like(FRAMES[0]))
    select(rig)
    before = snapshot(rig.folder / "out")
    for _ in ("by its receipts", "by its pixels"):
        result = rig.lucky("select", "in", "--out", "out", *WORDS, *words.split(), status=1)
        assert (result.stdout, snapshot(rig.folder / "out")) == ("", before)
        assert result.stderr.count(cause) == result.stderr.count("give another --out") == 9
        shutil.rmtree(rig.folder / "out/.luckyd/files/memos")


def test_a_calibration_is_known_by_its_contents_and_idle_settings_do_not_count(rig, archive):
    dark = rig.folder / "dark.fits"
    fits.writeto(dark, np.ones_like(FRAMES[0]))
    select(rig, "--set", "dark=dark.fits")
    assert news(select(rig, "--set", f"dark={dark}", "--set", "timeout_ms=7")) == []
    fits.writeto(dark, np.full_like(FRAMES[0], 2), overwrite=True)
    told = rig.lucky("select", "in", "--out", "out", *WORDS, "--set=dark=dark.fits", status=1)
    assert "another dark, flat or mask" in told.stderr


def test_products_of_other_settings_are_not_passed_off(rig):
    fits.writeto(rig.folder / "a.fits", FRAMES[:4])
    words = ["select", "a.fits", "--out", "out", *WORDS, "--set", "post=wavelet"]
    rig.lucky(*words)
    rig.lucky(*words, "--set", "ksvd.atoms=64")
    assert "levels=4" in rig.lucky(*words, "--set", "wavelet.levels=2", status=1).stderr
    assert "sigma=0" in rig.lucky(*words, "--set", "noise.sigma=3", status=1).stderr
    shutil.rmtree(rig.folder / "out/denoised")
    rig.lucky(*words, "--set", "wavelet.levels=2")


@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied"])
def test_a_folder_that_grows_anywhere_has_each_frame_stored_once(rig, copied):
    folder, frames = rig.folder / "in", make_burst(30, (20, 24))
    folder.mkdir()
    steps = [
        ([4, 5, 6, 7, 8, 10], 5, {"f4-0000": 4, "f8-0000": 2, "z-0000": 4, "z-0004": 1}),
        ([11, 12, 13, 14, 15], 7, {"f11-0000": 4, "f15-0000": 1, "z-0005": 2}),
        ([1, 2, 9], 12, {"f1-0000": 2, "f9-0000": 1, "z-0007": 4, "z-0011": 1}),
        ([], 12, {}),
    ]
    for numbers, captured, expected in steps:
        for number in numbers:
            fits.writeto(folder / f"f{number}.fits", frames[number])
        (folder / "z.ser").write_bytes(capture(frames[18 : 18 + captured]))
        if copied:
            shutil.copytree(folder.rename(rig.folder / f"old{len(expected)}{captured}"), folder)
        events = select(rig, "--shard=1/2") + select(rig, "--shard=2/2")
        new = {e["name"]: e["counts"]["expected"] for e in events if not e.get("repeat")}
        assert new == expected
    assert len(list(rig.folder.glob("out/*/files/*/*/*.fits"))) == 14 + 12


def test_folders_whose_files_have_the_same_names_grow_apart(rig):
    nights = {rig.folder / "in": FRAMES[:6], rig.folder / "more": FRAMES[6:]}
    for ends in ((2, 3), (6, 6)):
        for (folder, frames), end in zip(nights.items(), ends, strict=True):
            folder.mkdir(exist_ok=True)
            for number in range(len(list(folder.iterdir())), end):
                fits.writeto(folder / f"f{number}.fits", frames[number])
        events = select(rig, "more")
    assert [event["counts"]["expected"] for event in events] == [2, 4, 3, 3]
    assert news(events) == ["f2-0000", "f3-0000"]


def test_a_flawed_file_is_reported_by_every_run(rig, archive):
    (archive / "h.ser").write_bytes(capture(FRAMES, count=0))
    (archive / "j.fits").write_bytes((archive / "f0.fits").read_bytes()[:3000])
    for _ in range(2):
        told = rig.lucky("select", "in", "--out", "out", *WORDS, status=1).stderr
        assert "h.ser: the capture did not finish" in told
        assert "j.fits: the file is truncated" in told


def contents(root):
    """Every stored file, and every manifest as if it lay in another root."""
    return {
        path.relative_to(root): data.replace(bytes(root), b"")
        for path, data in snapshot(root).items()
    }


@pytest.mark.parametrize("first", [0, 1])
def test_shards_at_once_in_one_folder_equal_one_whole_run(rig, archive, first):
    (rig.folder / "more").mkdir()  # with names that are taken, so that their order matters
    (rig.folder / "more/h.ser").write_bytes(capture(FRAMES[::-1]))
    whole = select(rig, "more")
    words = ["select", "in", "more", "--out", rig.folder / "shared", *WORDS, "--json"]
    shards = [rig.spawn(rig.lucky_command(*words, f"--shard={first + k}/4")) for k in range(4)]
    told = [rig.parse_lines(shard.communicate()[0]) for shard in shards]
    assert [shard.returncode for shard in shards] == [0] * 4
    assert all(told)
    assert sorted(event["name"] for events in told for event in events) == sorted(news(whole))
    assert contents(rig.folder / "shared") == contents(rig.folder / "out")
    assert news(rig.lucky_events(*words[:-1])) == []


def test_a_shard_that_runs_twice_at_once_stores_its_bursts_once(rig, archive):
    words = ["select", "in", "--out", "out", *WORDS, "--json", "--shard=2/2"]
    twins = [rig.spawn(rig.lucky_command(*words)) for _ in range(2)]
    events = [json.loads(line) for twin in twins for line in twin.communicate()[0].splitlines()]
    assert (len(events), sorted(news(events))) == (8, ["f4-0000", "g-0000", "g-0008", "h-0004"])
    rig.lucky("verify", rig.folder / "out")


@pytest.mark.parametrize("shard", ["5/4", "0/0", "-1/4", "2", "1/2x", "1/99999999999"])
def test_a_shard_that_is_none_is_wrong_usage(rig, shard):
    assert "K/N" in rig.lucky("select", ".", "--out", "out", "--shard", shard, status=2).stderr
    assert not (rig.folder / "out").exists()


def test_the_slurm_script_turns_a_task_into_a_shard(rig):
    def run(task, low, high, count, status=0, **more):
        given = {"ID": task, "MIN": low, "MAX": high, "COUNT": count}
        env = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in given.items()}
        command = [REPOSITORY / "examples/select.sbatch", "in"]
        return rig.run(command, status, env=env | {"LUCKY": "echo"} | more).stdout

    assert run(3, 1, 8, 8).startswith("select --shard 3/8 ")
    assert run(7, 7, 7, 1, SHARDS="16").startswith("select --shard 7/16 ")
    assert run(7, 7, 7, 1, status=2) == run(3, 1, 5, 3, status=2) == ""
