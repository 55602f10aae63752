"""`lucky verify` passes an intact archive wherever it is, and names each error in a damaged one."""

import ctypes
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import indices, snapshot
from support.harness import TIMEOUT_S
from support.reference import PIXEL_TYPES, make_burst

FRAMES = make_burst()


def verify(harness, folder, status=0):
    """Returns the problems and the notes, each as reasons by path, and the totals."""
    *findings, totals = harness.lucky_events("verify", folder, status=status)
    problems, notes = (
        {Path(each["path"]): each["reason"] for each in findings if each["event"] == kind}
        for kind in ("problem", "note")
    )
    assert (totals["event"], totals["problems"]) == ("verified", len(problems))
    return problems, notes, totals


class Archive:
    """A copy of a daemon's output, whose original stays intact."""

    def __init__(self, original, event, root):
        self.root = Path(shutil.copytree(original, root))
        self.good, self.other, self.bad = (
            root
            / Path(event["frames"][indices(event, verdict)[place]]["path"]).relative_to(original)
            for verdict, place in (("good", 0), ("good", 1), ("bad", 0))
        )
        (self.manifest,) = root.glob("manifests/*/*/one.json")

    def edit_manifest(self, change):
        manifest = json.loads(self.manifest.read_text())
        change(manifest)
        self.manifest.write_text(json.dumps(manifest))
        return self.manifest


@pytest.fixture(scope="module")
def original(daemon):
    daemon.sender("spectral_ratio").store(FRAMES, burst="two")
    return daemon.root, daemon.sender("gradient").store(FRAMES, burst="one")


@pytest.fixture
def archive(harness, original):
    return Archive(*original, harness.folder / "a [copy]")


def test_an_intact_archive_passes_unchanged_in_whole_or_in_part(harness, original, archive):
    before = snapshot(archive.root)
    for root in (original[0], archive.root):
        line = "ok: bursts 2, files 12, deleted 0, recovered 0, problems 0\n"
        assert harness.lucky("verify", root).stdout == line
    for folder, files in zip(archive.manifest.parents, (6, 6, 12), strict=False):
        assert verify(harness, folder)[2]["files"] == files
    assert snapshot(archive.root) == before


def test_every_pixel_type_and_odd_value_passes(harness):
    daemon = harness.daemon().start()
    sender = daemon.sender()
    rng = np.random.default_rng(1)
    for dtype in PIXEL_TYPES:
        frames = rng.integers(0, 256, (2, 45, 64 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
        if frames.dtype.kind == "f":
            frames[0, 0, :5] = [np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal]
        sender.store(frames, cards={"BLANK": 0, "BSCALE": 2, "DATE-OBS": "soon"})
    sender.store(np.ones((1, 1, 1), np.uint8), kind="dark")
    assert verify(harness, daemon.root)[2]["files"] == 2 * len(PIXEL_TYPES) + 1


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    return path


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def remove(path):
    path.unlink()
    return path


def change_pixel_and_checksums(path):
    with fits.open(path, memmap=False) as hdus:
        hdus[0].data[0, 0] ^= 1
        hdus.writeto(path, checksum=True, overwrite=True)
    return path


def in_manifest(change):
    return lambda archive: archive.edit_manifest(change)


FAULTS = {
    "lost file": (lambda a: remove(a.good), "No such file"),
    "lost bad file": (lambda a: remove(a.bad), "No such file"),
    "changed pixels": (lambda a: overwrite(a.good, 4000, b"rust"), "DATASUM is wrong"),
    "changed header": (lambda a: overwrite(a.bad, 70, b"rust"), "CHECKSUM is wrong"),
    "new checksums": (lambda a: change_pixel_and_checksums(a.good), "digest"),
    "another frame": (lambda a: shutil.copy(a.other, a.good), "digest"),
    "cut short": (lambda a: write(a.good, a.good.read_bytes()[:-1]), "truncated"),
    "emptied": (lambda a: write(a.good, b""), "empty"),
    "grown": (lambda a: write(a.good, a.good.read_bytes() + bytes(2880)), "too long"),
    "stray": (lambda a: write(a.good.with_name("line\nbreak.fits"), b""), "no manifest"),
    "stray burst": (lambda a: write(a.root / "bad/new/20260314/x/0000.fits", b""), "no manifest"),
    "shallow stray": (lambda a: write(a.root / "good/notes", b""), "no manifest"),
    "part": (lambda a: write(a.good.with_name("0009.fits.part"), b""), "never finished"),
    "manifest's part": (
        lambda a: write(a.manifest.with_name("x.json.part"), b""),
        "never finished",
    ),
    "duplicate manifest": (
        lambda a: shutil.copy(a.manifest, a.manifest.with_name("twin.json")),
        "same burst",
    ),
    "wrong count": (in_manifest(lambda m: m["counts"].update(good=5)), "do not add up"),
    "wrong verdict": (in_manifest(lambda m: m["frames"][0].update(verdict="fine")), "verdict"),
    "wrong order": (in_manifest(lambda m: m["frames"].reverse()), "not in its place"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_nothing_else(harness, archive, fault):
    damage, cause = FAULTS[fault]
    path = damage(archive)
    problems, _, _ = verify(harness, archive.root, status=1)
    assert list(problems) == [path]
    assert cause in problems[path]


def test_every_fault_is_one_line_of_text(harness, archive):
    paths = [FAULTS[fault][0](archive) for fault in ("lost file", "changed header", "stray")]
    *lines, summary = harness.lucky("verify", archive.root, status=1).stdout.splitlines()
    assert {line.split(": ")[0] for line in lines[:2]} == set(map(str, paths[:2]))
    assert len(lines) == 3
    assert summary.startswith("FAILED")


@pytest.mark.parametrize("text", [None, "", "{", "[]", '{"frames": 1}'])
def test_the_frames_of_a_lost_or_damaged_manifest_are_named(harness, archive, text):
    shutil.rmtree(archive.root / "manifests/spectral_ratio")
    archive.manifest.unlink()
    if text is not None:
        archive.manifest.write_text(text)
    assert set(verify(harness, archive.root, status=1)[0]) == set(snapshot(archive.root))


@pytest.mark.parametrize("lost", ["good", "good/gradient", "bad"])
def test_files_missing_from_a_copy_are_errors_though_the_original_has_them(harness, archive, lost):
    paths = set(snapshot(archive.root / lost))
    shutil.rmtree(archive.root / lost)
    assert set(verify(harness, archive.root, status=1)[0]) == paths


def test_a_moved_archive_passes_until_it_loses_a_folder(harness):
    daemon = harness.daemon().start()
    daemon.sender().store(FRAMES)
    daemon.stop()
    moved = daemon.root.rename(harness.folder / "moved")
    assert verify(harness, "moved")[2]["files"] == 6
    (folder,) = moved.glob("bad/*/*/*")
    paths = set(folder.iterdir())
    shutil.rmtree(folder)
    assert set(verify(harness, "moved", status=1)[0]) == paths


def test_frames_outside_the_root_are_checked_there(harness):
    output = {"root": harness.folder / "root", "bad": harness.folder / "slow disk"}
    harness.daemon(output=output).start().sender().store(FRAMES)
    _, notes, totals = verify(harness, "root")
    assert (list(notes), totals["files"]) == ([output["bad"] / "camera"], 6)
    removed = remove(next(output["bad"].rglob("*.fits")))
    stray = write(removed.with_name("stray"), b"")
    assert set(verify(harness, "root", status=1)[0]) == {removed, stray}


def test_the_highest_revision_counts(harness):
    daemon = harness.daemon(timeout_ms=300).start()
    sender = daemon.sender()
    sender.store(FRAMES, range(5), burst="slow")
    assert verify(harness, daemon.root)[2]["files"] == 5
    late = Path(sender.store(FRAMES, [5], burst="slow")["frames"][5]["path"])
    totals = verify(harness, daemon.root)[2]
    assert (totals["bursts"], totals["files"]) == (1, 6)
    late.unlink()
    assert list(verify(harness, daemon.root, status=1)[0]) == [late]


@pytest.mark.parametrize("how", [{"bad_frames": "discard"}, {"bad_max_age_hours": 0.0003}])
def test_a_recorded_deletion_is_no_fault(harness, how):
    daemon = harness.daemon(**how).start()
    events = daemon.subscriber()
    daemon.sender().store(FRAMES)
    if "bad_max_age_hours" in how:
        events.next("deleted")
    totals = verify(harness, daemon.root)[2]
    assert (totals["files"], totals["deleted"]) == (4, 2)


def test_a_deletion_under_way_and_recovered_frames_are_notes(harness, archive):
    deleting = archive.bad.parent.rename(f"{archive.bad.parent}~space")
    recovered = write(archive.root / "recovered/gradient/20260314/x/0000.fits", b"")
    _, notes, totals = verify(harness, archive.root)
    assert set(notes) == {recovered, *deleting.iterdir()}
    assert (totals["deleted"], totals["recovered"]) == (2, 1)


def test_a_good_frame_that_is_recorded_as_deleted_is_an_error(harness, archive):
    archive.edit_manifest(
        lambda manifest: manifest["frames"][int(archive.good.stem)].update(path=None, deleted="age")
    )
    assert set(verify(harness, archive.root, status=1)[0]) == {archive.manifest, archive.good}


def test_an_archive_in_use_passes(harness):
    daemon = harness.daemon(bad_max_age_hours=0.0001).start()
    args = ("--size", "32x32", "--frames", 4, "--bursts", 60, "--rate", 200)
    camera = harness.spawn(harness.lucky_command("simulate", daemon.channel()["endpoint"], *args))
    counts = set()
    while camera.poll() is None:
        result = harness.spawn(harness.lucky_command("verify", daemon.root)).communicate(
            timeout=TIMEOUT_S
        )
        summary = result[0].splitlines()[-1]
        assert summary.startswith("ok"), result[0]
        counts.add(summary)
    assert camera.returncode == 0
    assert len(counts) > 1


def test_a_path_that_is_not_an_archive_fails(harness):
    (harness.folder / "empty").mkdir()
    (harness.folder / "file").touch()
    for name, cause in [("absent", "No such"), ("empty", "no manifests"), ("file", "not a folder")]:
        assert cause in harness.lucky("verify", name, status=1).stderr


def test_a_manifest_is_read_a_few_times_however_many_products_it_has(harness):
    fits.writeto(harness.folder / "a.fits", make_burst(20, (20, 24)))
    harness.lucky("select", "a.fits", "--out", "out", "--set", "post=wavelet,stack")
    (manifest,) = harness.folder.glob("out/manifests/*/*/*.json")
    libc, opened, closed, event_bytes = ctypes.CDLL(None), 0x20, 0x10, 16
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        assert libc.inotify_add_watch(watch.fileno(), bytes(manifest), opened | closed) >= 0
        assert verify(harness, "out")[2]["products"] > 10
        assert 1 <= len(watch.read(1 << 16)) / (2 * event_bytes) <= 4
