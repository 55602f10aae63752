"""Archives that release 0.1.0 wrote open whole: where they were written, moved, or copied."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column, snapshot
from support.harness import wait_until
from support.monitoring import Monitor
from support.products import post_daemon, products_in, wait_until_done

RELEASED = Path(__file__).parents[1] / "released/archives.tar.xz"  # see make.py beside it
LAYOUTS = ["frames-none", "frames-lossless", "cube-none", "cube-lossless"]
DAY, TIME = "camera/20260314", "2026-03-14T02:15:00"


def unpack(harness, layout, in_place):
    """Returns the root and its frames. In place, its paths are as if it had been written there."""
    with tarfile.open(RELEASED) as tar:
        wanted = [each for each in tar if each.name.startswith((f"./{layout}/", "./in.fits"))]
        tar.extractall(harness.folder, wanted)
    root = harness.folder / layout
    for path in [*root.rglob("*.json"), *root.glob(".luckyd/*/journal/*")] if in_place else []:
        path.write_text(path.read_text().replace("/srv/luckyd", str(harness.folder)))
    return root, fits.getdata(harness.folder / "in.fits", memmap=False)


def packing(layout):
    return dict(zip(("layout", "compression"), layout.split("-"), strict=True))


def check_paths(event, frames, *folders):
    for entry, pixels in zip(event["frames"], frames, strict=True):
        assert any(Path(entry["path"]).is_relative_to(folder) for folder in folders)
        stored = fits.getdata(entry["path"], memmap=False)
        np.testing.assert_array_equal(stored[entry.get("plane", ...)], pixels)


@pytest.mark.parametrize(
    ("layout", "location"),
    [
        *((layout, location) for layout in LAYOUTS for location in ("in place", "moved")),
        (LAYOUTS[0], "copied"),
        (LAYOUTS[-1], "copied"),
    ],
)
def test_a_released_archive_opens_whole(harness, layout, location):
    first, frames = unpack(harness, layout, in_place=location != "moved")
    root = Path(shutil.copytree(first, harness.folder / "copy")) if location == "copied" else first
    original, crashed = snapshot(first), len(list(root.glob(f"*/{DAY}/crashed/*")))
    assert harness.lucky_events("verify", root)[-1]["bursts"] == 4

    daemon = post_daemon(harness, ["wavelet", "stack"], output={"root": root, **packing(layout)})
    sender = daemon.start().sender()
    assert len(list(root.glob(f"recovered/{DAY}/crashed/*.fits"))) == crashed > 0
    for burst in ("done", "late", "owed", "crashed"):
        event = sender.store(frames, burst=burst, time=TIME)
        assert (event["name"], event.get("repeat", False)) == (burst, burst != "crashed")
        check_paths(event, frames, root)
    wait_until_done(daemon)
    assert {"owed.fits", "owed/0000.wavelet.fits"} <= set(products_in(root))

    sets = [f"--set=output.{name}={value}" for name, value in packing(layout).items()]
    (event,) = harness.lucky_events("select", "in.fits", "--out", root, *sets)
    assert (event["name"], event["repeat"]) == ("in-0000", True)
    check_paths(event, frames, root)
    totals = harness.lucky_events("verify", root)[-1]
    assert (totals["bursts"], totals["recovered"]) == (5, crashed)
    assert location != "copied" or snapshot(first) == original


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("layout", "damage"),
    [
        ("frames-none", lambda path: shutil.rmtree(path.parents[3])),
        ("frames-none", lambda path: cut(path, -2880)),
        ("frames-lossless", lambda path: cut(path, -2880)),
        ("cube-none", lambda path: cut(path, -2880)),
        ("cube-lossless", lambda path: cut(path, 4096)),
    ],
)
def test_a_burst_that_is_damaged_in_a_copy_is_stored_again(harness, layout, damage):
    first, frames = unpack(harness, layout, in_place=True)
    root = Path(shutil.copytree(first, harness.folder / "copy"))
    damage(min(root.glob(f"good/{DAY}/done/*")))
    event = (
        harness.daemon(output={"root": root})
        .start()
        .sender()
        .store(frames, burst="done", time=TIME)
    )
    assert (event["name"], event.get("repeat")) == ("done~2", None)
    check_paths(event, frames, root)


def test_a_copy_gets_no_products_from_frames_that_it_lacks(harness):
    first, _ = unpack(harness, "frames-none", in_place=True)
    root = Path(shutil.copytree(first, harness.folder / "copy"))
    shutil.rmtree(root / f"good/{DAY}/owed")
    shutil.rmtree(first / "manifests")
    daemon = post_daemon(harness, ["wavelet", "stack"], output={"root": root}).start()
    wait_until_done(daemon)
    assert not [name for name in products_in(root) if "owed" in name]
    assert "owed/0000.fits: cannot read it" in harness.lucky("verify", root, status=1).stdout


def test_deleting_in_a_copy_keeps_the_original_and_records_the_new_paths(harness):
    first, _ = unpack(harness, "frames-none", in_place=True)
    root, original = Path(shutil.copytree(first, harness.folder / "copy")), snapshot(first)
    harness.daemon(output={"root": root}, bad_max_age_hours=0.0001).start()
    revision = root / f"manifests/{DAY}/done.r2.json"
    wait_until(revision.exists, "the deletion")
    paths = [path for path in column(json.loads(revision.read_text()), "path") if path]
    assert sorted(map(Path, paths)) == sorted(root.glob(f"*/{DAY}/done/????.fits"))
    assert snapshot(first) == original


@pytest.mark.parametrize("moves", [True, False], ids=["with its frames", "without them"])
def test_a_folder_may_be_given_a_new_place(harness, moves):
    root, frames = unpack(harness, "frames-none", in_place=True)
    if moves:
        (root / "bad").rename(harness.folder / "slow")
    daemon = harness.daemon(output={"root": root, "bad": harness.folder / "slow"}).start()
    assert len(list(root.glob(f"recovered/{DAY}/crashed/*.fits"))) == len(frames)
    event = daemon.sender().store(frames, burst="done", time=TIME)
    assert event["repeat"]
    check_paths(event, frames, root / "good", harness.folder / "slow" if moves else root / "bad")


def test_an_archive_that_takes_the_roots_place_is_recovered_and_processed(harness):
    other, frames = unpack(harness, "frames-none", in_place=False)
    daemon = post_daemon(harness, ["stack"]).start()
    daemon.root.rename(harness.folder / "earlier")
    other.rename(daemon.root)
    wait_until(lambda: "burst crashed was never committed" in daemon.log, "the recovery")
    wait_until(lambda: "owed.fits" in products_in(daemon.root), "the stack")
    daemon.sender().store(frames, burst="new")
    wait_until(lambda: "new.fits" in products_in(daemon.root), "the next stack")


def test_the_monitor_shows_a_moved_archive(harness):
    root, _ = unpack(harness, "cube-none", in_place=False)
    daemon = harness.daemon(output={"root": root}).start()
    (root / f"manifests/{DAY}/owed.json").touch()  # the history is of the last day
    assert Monitor(harness, "--config", daemon.config).channel()["burst"]["name"] == "owed"
