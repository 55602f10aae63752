"""`lucky select` over an archive: repeated runs, growing folders and shards."""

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
OPTIONS = ["--metric", "gradient", "--set", "screen=false", "--frames", 4]
DATED = fits.Header({"DATE-OBS": "2020-05-06"})
IN_OPEN = 0x20


@pytest.fixture
def archive(harness):
    """Nine bursts: of single frames, of a gzipped cube and of a capture."""
    folder = harness.folder / "in"
    folder.mkdir()
    for number, pixels in enumerate(FRAMES):
        fits.writeto(folder / f"f{number}.fits", pixels, DATED)
    fits.writeto(harness.folder / "cube", FRAMES, DATED)
    (folder / "g.fits.gz").write_bytes(gzip.compress((harness.folder / "cube").read_bytes()))
    (folder / "h.ser").write_bytes(capture(FRAMES))
    return folder


def select(harness, *args, **options):
    return harness.lucky_events(
        "select", "in", "--out", harness.folder / "out", *OPTIONS, *args, **options
    )


def newly_stored(events):
    return [event["name"] for event in events if not event.get("repeat")]


@contextlib.contextmanager
def opened_files(folder):
    """Gives a set, which afterwards holds the names of the files that were opened."""
    libc, names = ctypes.CDLL(None), set()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        assert libc.inotify_add_watch(watch.fileno(), bytes(folder), IN_OPEN) >= 0
        yield names
        notifications = watch.read(1 << 20) or b""
    names.update(
        path.name for path in folder.iterdir() if f"\0{path.name}\0".encode() in notifications
    )


def test_a_second_run_opens_no_input_and_prints_the_same_events(harness, archive):
    with opened_files(archive) as opened:
        first = select(harness)
    assert (len(newly_stored(first)), len(opened)) == (9, 14)
    before = snapshot(harness.folder / "out")
    with opened_files(archive) as opened:
        assert select(harness) == [event | {"repeat": True} for event in first]
    assert (opened, snapshot(harness.folder / "out")) == (set(), before)
    harness.lucky("verify", harness.folder / "out")


def test_a_file_that_changed_is_read_again_though_its_size_and_mtime_are_the_same(harness, archive):
    select(harness)
    path, frames = archive / "f6.fits", FRAMES[4:8].copy()
    before = path.stat()
    frames[2, 3, 4] += 1
    with fits.open(path, "update") as hdus:
        hdus[0].data[3, 4] += 1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)
    with opened_files(archive) as opened:
        events = select(harness)
    assert (newly_stored(events), opened) == (["f4-0000~2"], {f"f{i}.fits" for i in range(4, 8)})
    check_stored(events[1], frames, harness.folder / "out")


def test_a_copied_archive_or_a_corrupt_cache_costs_one_reading_and_stores_nothing(harness, archive):
    select(harness)
    shutil.copytree(archive.rename(harness.folder / "old"), archive)
    assert newly_stored(select(harness)) == []
    cache_files = [
        path for path in harness.folder.glob("out/.luckyd/files/memos/**/*") if path.is_file()
    ]
    assert cache_files
    for path in cache_files:
        path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    for expected in (14, 0):
        with opened_files(archive) as opened:
            assert newly_stored(select(harness)) == []
        assert len(opened) == expected


def test_what_is_gone_from_the_output_or_new_in_the_archive_is_stored(harness, archive):
    first = select(harness)
    Path(first[0]["frames"][0]["path"]).unlink()
    next(harness.folder.glob("out/manifests/files/*/h-0004.json")).unlink()
    fits.writeto(archive / "i.fits", FRAMES[:2])
    assert newly_stored(select(harness)) == ["f0-0000~2", "h-0004~2", "i-0000"]


@pytest.mark.parametrize(
    ("args", "cause"),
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
    harness, archive, args, cause
):
    fits.writeto(harness.folder / "dark.fits", np.ones_like(FRAMES[0]))
    select(harness)
    before = snapshot(harness.folder / "out")
    for _ in ("from the digest cache", "from the pixels"):
        result = harness.lucky("select", "in", "--out", "out", *OPTIONS, *args.split(), status=1)
        assert (result.stdout, snapshot(harness.folder / "out")) == ("", before)
        assert result.stderr.count(cause) == result.stderr.count("give another --out") == 9
        shutil.rmtree(harness.folder / "out/.luckyd/files/memos")


def test_a_calibration_is_known_by_its_contents_and_idle_settings_do_not_count(harness, archive):
    dark = harness.folder / "dark.fits"
    fits.writeto(dark, np.ones_like(FRAMES[0]))
    select(harness, "--set", "dark=dark.fits")
    assert newly_stored(select(harness, "--set", f"dark={dark}", "--set", "timeout_ms=7")) == []
    fits.writeto(dark, np.full_like(FRAMES[0], 2), overwrite=True)
    result = harness.lucky(
        "select", "in", "--out", "out", *OPTIONS, "--set=dark=dark.fits", status=1
    )
    assert "another dark, flat or mask" in result.stderr


def test_a_run_of_the_first_release_resumes_though_its_dark_is_now_combined_otherwise(harness):
    """That release recorded only the files' names."""
    harness.write_fits("a.fits", FRAMES[:4])
    harness.write_fits("dark.fits", np.ones_like(FRAMES[:3]))
    args = ["select", "a.fits", "--out=out", *OPTIONS, "--set=dark=dark.fits"]
    harness.lucky(*args)
    (path,) = harness.folder.glob("out/manifests/*/*/*.json")
    manifest = json.loads(path.read_text())
    del manifest["calibration"], manifest["settings"]["calibration"]
    path.write_text(json.dumps(manifest))
    shutil.rmtree(harness.folder / "out/calibration")
    harness.write_fits("dark.fits", np.full_like(FRAMES[:3], 2))
    assert [event["repeat"] for event in harness.lucky_events(*args, "--set=post=stack")] == [True]
    assert fits.getval(*harness.folder.glob("out/stacked/*/*/*"), "STKDARK") == "dark.fits"


def test_out_replaces_the_folders_of_a_settings_file_but_not_its_layout(harness):
    harness.write_fits("a.fits", FRAMES[:4])
    (harness.folder / "my.conf").write_text(
        'output = { root = "live"; good = "fast"; layout = "cube"; compression = "lossless"; };'
    )
    harness.lucky("select", "a.fits", "--config=my.conf", "--out=out", *OPTIONS, "--keep=1")
    (cube,) = harness.folder.glob("out/good/**/*.fits")
    assert fits.getval(cube, "ZCMPTYPE", 1, disable_image_compression=True) == "RICE_1"
    np.testing.assert_array_equal(fits.getdata(cube), FRAMES[:4])
    assert not any((harness.folder / name).exists() for name in ("live", "fast"))


def test_existing_products_of_other_settings_are_an_error(harness):
    fits.writeto(harness.folder / "a.fits", FRAMES[:4])
    args = ["select", "a.fits", "--out", "out", *OPTIONS, "--set", "post=wavelet"]
    harness.lucky(*args)
    harness.lucky(*args, "--set", "ksvd.atoms=64")
    assert "levels=4" in harness.lucky(*args, "--set", "wavelet.levels=2", status=1).stderr
    assert "sigma=0" in harness.lucky(*args, "--set", "noise.sigma=3", status=1).stderr
    shutil.rmtree(harness.folder / "out/denoised")
    harness.lucky(*args, "--set", "wavelet.levels=2")


@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied"])
def test_a_folder_that_grows_anywhere_has_each_frame_stored_once(harness, copied):
    folder, frames = harness.folder / "in", make_burst(30, (20, 24))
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
            shutil.copytree(folder.rename(harness.folder / f"old{len(expected)}{captured}"), folder)
        events = select(harness, "--shard=1/2") + select(harness, "--shard=2/2")
        new = {e["name"]: e["counts"]["expected"] for e in events if not e.get("repeat")}
        assert new == expected
    assert len(list(harness.folder.glob("out/*/files/*/*/*.fits"))) == 14 + 12


def test_folders_whose_files_have_the_same_names_grow_apart(harness):
    nights = {harness.folder / "in": FRAMES[:6], harness.folder / "more": FRAMES[6:]}
    for ends in ((2, 3), (6, 6)):
        for (folder, frames), end in zip(nights.items(), ends, strict=True):
            folder.mkdir(exist_ok=True)
            for number in range(len(list(folder.iterdir())), end):
                fits.writeto(folder / f"f{number}.fits", frames[number])
        events = select(harness, "more")
    assert [event["counts"]["expected"] for event in events] == [2, 4, 3, 3]
    assert newly_stored(events) == ["f2-0000", "f3-0000"]


def test_a_flawed_file_is_reported_by_every_run(harness, archive):
    (archive / "h.ser").write_bytes(capture(FRAMES, count=0))
    (archive / "j.fits").write_bytes((archive / "f0.fits").read_bytes()[:3000])
    for _ in range(2):
        stderr = harness.lucky("select", "in", "--out", "out", *OPTIONS, status=1).stderr
        assert "h.ser: the capture did not finish" in stderr
        assert "j.fits: the file is truncated" in stderr


def contents(root):
    """Every stored file, and every manifest as if it lay in another root."""
    return {
        path.relative_to(root): data.replace(bytes(root), b"")
        for path, data in snapshot(root).items()
    }


@pytest.mark.parametrize("first", [0, 1])
def test_shards_at_once_in_one_folder_equal_one_whole_run(harness, archive, first):
    (harness.folder / "more").mkdir()  # with names that are taken, so that their order matters
    (harness.folder / "more/h.ser").write_bytes(capture(FRAMES[::-1]))
    whole = select(harness, "more")
    args = ["select", "in", "more", "--out", harness.folder / "shared", *OPTIONS, "--json"]
    shards = [
        harness.spawn(harness.lucky_command(*args, f"--shard={first + k}/4")) for k in range(4)
    ]
    outputs = [harness.parse_lines(shard.communicate()[0]) for shard in shards]
    assert [shard.returncode for shard in shards] == [0] * 4
    assert all(outputs)
    assert sorted(event["name"] for events in outputs for event in events) == sorted(
        newly_stored(whole)
    )
    assert contents(harness.folder / "shared") == contents(harness.folder / "out")
    assert newly_stored(harness.lucky_events(*args[:-1])) == []


def test_a_shard_that_runs_twice_at_once_stores_its_bursts_once(harness, archive):
    args = ["select", "in", "--out", "out", *OPTIONS, "--json", "--shard=2/2"]
    processes = [harness.spawn(harness.lucky_command(*args)) for _ in range(2)]
    events = [
        json.loads(line) for process in processes for line in process.communicate()[0].splitlines()
    ]
    assert (len(events), sorted(newly_stored(events))) == (
        8,
        ["f4-0000", "g-0000", "g-0008", "h-0004"],
    )
    harness.lucky("verify", harness.folder / "out")


@pytest.mark.parametrize("shard", ["5/4", "0/0", "-1/4", "2", "1/2x", "1/99999999999"])
def test_an_invalid_shard_is_wrong_usage(harness, shard):
    assert "K/N" in harness.lucky("select", ".", "--out", "out", "--shard", shard, status=2).stderr
    assert not (harness.folder / "out").exists()


def test_the_slurm_script_turns_a_task_into_a_shard(harness):
    def run(task, low, high, count, status=0, **more):
        given = {"ID": task, "MIN": low, "MAX": high, "COUNT": count}
        env = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in given.items()}
        command = [REPOSITORY / "examples/select.sbatch", "in"]
        return harness.run(command, status, env=env | {"LUCKY": "echo"} | more).stdout

    assert run(3, 1, 8, 8).startswith("select --shard 3/8 ")
    assert run(7, 7, 7, 1, SHARDS="16").startswith("select --shard 7/16 ")
    assert run(7, 7, 7, 1, status=2) == run(3, 1, 5, 3, status=2) == ""
