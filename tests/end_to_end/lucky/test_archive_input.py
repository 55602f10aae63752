"""An archive is an input: its bursts keep all that they had, and it is never changed."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, column, indices
from support.observed_day import DAY, FRAMES, everything, manifests, observe
from support.sensor import HOT, dark

RELEASED = Path(__file__).parents[1] / "released/archives.tar.xz"
FIRST = f"manifests/wide/{DAY}/b.json"


@pytest.fixture(scope="module")
def observed(module_harness):
    return observe(module_harness)


@pytest.fixture
def root(observed):
    before = everything(observed.root)
    yield observed.root
    assert everything(observed.root) == before


@pytest.fixture
def copy(harness, root):
    return shutil.copytree(root, harness.folder / "copy")


def essence(manifest):
    names = ("burst", "name", "run", "kind", "time", "metric", "follow", "settings", "calibration")
    columns = [column(manifest, name) for name in ("verdict", "score", "digest", "shift")]
    return [manifest[name] for name in names], columns


def test_shards_of_a_copy_give_the_same_archive_again(harness, root, copy):
    lines = [
        harness.lucky("select", copy, "--out", "out", "--shard", shard).stdout.splitlines()
        for shard in ("2/2", "1/2")
    ]
    old, new = manifests(root), manifests(harness.folder / "out")
    assert min(map(len, lines)) >= 3
    assert sum(map(len, lines)) == len(old) == 9
    assert {key: essence(new[key]) for key in new} == {key: essence(old[key]) for key in old}
    for path in root.glob("good/*/*/b~2/*.fits"):
        again = harness.folder / "out" / path.relative_to(root)
        assert fits.FITSDiff(path, again, ignore_keywords=["CHECKSUM", "DATASUM"]).identical
    assert "ok: bursts 9" in harness.lucky("verify", "out").stdout
    assert all(column({"frames": harness.lucky_events("select", copy, "--out=out")}, "repeat"))
    other = harness.lucky("select", copy, "--out=out", "--no-follow", status=1)
    assert 'follow = "wide", now ""' in other.stderr


def test_a_follower_takes_its_leaders_new_choice(harness, root):
    args = ("--day", DAY, "--keep", 0.34)
    leaders = harness.lucky_events("rank", root, "--channel=wide", *args)[2:4]
    followers = harness.lucky_events("select", root, "--channel=narrow", *args, "--out=out")
    alone = harness.lucky_events("rank", root / "good/narrow", *args, "--no-follow")
    assert [each["name"] for each in followers] == ["b", "b~2"]
    for leader, follower, own in zip(leaders, followers, alone, strict=True):
        assert len(indices(leader, "good")) == 2
        assert indices(follower, "good") == indices(leader, "good") != indices(own, "good")
    assert not (harness.folder / "out/good/wide").exists()


@pytest.mark.parametrize(
    "command", ["select --out=x", "export --what=frames --format=fits --calibrated --out=x"]
)
def test_one_cameras_dark_is_not_applied_to_another(harness, root, command):
    harness.write_fits("dark.fits", dark().astype("float32"))
    args = (*command.split(), root, "--day=20260315", "--set=dark=dark.fits")
    assert "is for one camera" in harness.lucky(*args, status=1).stderr
    assert not list(harness.folder.glob("x/**/*.fits"))
    harness.lucky(*args, "--channel=narrow")
    assert list(harness.folder.glob("x/**/*.fits"))


def test_options_override_the_config_and_that_the_manifest(harness, root):
    (harness.folder / "my.conf").write_text(
        'keep = 0.2; channels = ({ name = "wide"; keep_count = 4; });'
    )

    def rank(*args):
        (event,) = harness.lucky_events("rank", root / FIRST, *args)
        return event["metric"], event["counts"]["good"], event["calibration"]

    recorded = manifests(root)[f"wide/{DAY}/b"]["calibration"]
    assert rank("--config=my.conf") == ("gradient", 4, recorded)
    assert rank("--config=my.conf", "--keep=1", "--metric=mfgs") == ("mfgs", 6, recorded)
    assert rank("--set=dark=", "--set=flat=")[2] is None
    harness.write_fits("dark.fits", dark().astype("float32"))
    mixed = rank("--set=dark=dark.fits")[2]
    # The flat is built again with the new dark, from the same burst, which then names it.
    assert (Path(mixed["dark"]).name, mixed["flat"]) == (
        "dark.fits",
        f"{root}/good/wide/{DAY}/flats",
    )


def test_absent_frames_are_named_and_the_rest_is_done(harness, root, copy):
    harness.lucky("select", root, "--day", DAY, "--out=lean", "--set=bad_frames=discard")
    result = harness.lucky("rank", "lean", "--channel=narrow", "--keep=0.34", "--json")
    assert f"narrow/{DAY}/b: the archive has only 3 of its 6 frames (3 discarded" in result.stderr
    for event in harness.parse_lines(result.stdout):
        assert (event["counts"]["missing"], event["follow"]["followed"]) == (3, True)

    lost = next(copy.glob(f"good/wide/{DAY}/b/*.fits"))
    lost.unlink()
    (copy / f"manifests/wide/{DAY}/b~2.json").write_text("{")
    result = harness.lucky("rank", copy, "--channel=wide", "--json", status=1)
    assert f"{lost}: cannot read it" in result.stderr
    assert "b~2.json: unreadable manifest" in result.stderr
    assert [e["counts"]["missing"] for e in harness.parse_lines(result.stdout)] == [0, 0, 1, 0, 0]

    found = harness.lucky("verify", copy, "--channel=wide", "--day", DAY, status=1).stdout
    assert str(lost) in found
    assert found.count("b~2.json") == 1
    assert "problems 1" in harness.lucky("verify", copy / FIRST, status=1).stdout
    assert "ok: bursts 2, files 12" in harness.lucky("verify", copy, "--day=20260315").stdout


@pytest.mark.parametrize("layout", ["frames-none", "frames-lossless", "cube-none", "cube-lossless"])
def test_what_the_first_release_wrote_is_an_input(harness, layout):
    with tarfile.open(RELEASED) as tar:
        tar.extractall(harness.folder, [m for m in tar if m.name.startswith(f"./{layout}/")])
    old = manifests(harness.folder / layout)
    events = harness.lucky_events("select", layout, "--out=out", "--keep=0.5")
    assert [event["name"] for event in events] == ["done", "late", "owed", "in-0000"]
    for event in events:
        assert column(event, "digest") == column(old[f"camera/{DAY}/done"], "digest")
        assert event["counts"]["good"] == 2
    assert [event["metric"] for event in events] == ["gradient"] * 3 + ["clarity"]
    assert "files/20261231/in-0000" in manifests(harness.folder / "out")
    harness.lucky("export", layout, "--what=frames", "--format=fits", "--out=cubes")
    cube = harness.folder / f"cubes/camera/{DAY}/done.fits"
    assert fits.getdata(cube).shape == (3, 24, 32)
    check_fitsverify([cube])


def test_send_replays_one_channel(harness, root):
    daemon = harness.daemon(metric="gradient").start()
    endpoint = daemon.channel()["endpoint"]
    assert "choose one with --channel" in harness.lucky("send", endpoint, root, status=1).stderr
    events = harness.lucky_events("send", endpoint, root, "--channel=wide", "--day", DAY)
    old = [manifests(root)[f"wide/{DAY}/{event['name']}"] for event in events]
    assert [event["kind"] for event in events] == ["dark", "flat", "science", "science", "flat"]
    for event, before in zip(events, old, strict=True):
        assert (event["time"], column(event, "digest")) == (
            before["time"],
            column(before, "digest"),
        )


def test_reconstruct_and_denoise_make_a_file_for_each_burst(harness, root):
    args = (root, "--channel=wide", "--day", DAY)
    harness.lucky("reconstruct", *args, "images")
    harness.lucky("denoise", *args, "clean", "--method=wavelet")
    for folder, planes in (("images", ()), ("clean", (3,))):
        paths = sorted((harness.folder / folder).rglob("*.fits"))
        assert paths == [harness.folder / folder / f"wide/{DAY}/{n}.fits" for n in ("b", "b~2")]
        assert fits.getdata(paths[0]).shape == (*planes, *FRAMES["wide"].shape[1:])
    harness.lucky("reconstruct", root / FIRST, "one.fits")
    image = harness.folder / f"images/wide/{DAY}/b.fits"
    assert fits.getheader(image)["STKCALIB"]
    np.testing.assert_array_equal(fits.getdata(harness.folder / "one.fits"), fits.getdata(image))
    assert "several bursts" in harness.lucky("reconstruct", root, "two.fits", status=1).stderr
    assert "exists already" in harness.lucky("reconstruct", *args, "images", status=1).stderr


def test_calibrate_takes_the_darks_and_flats(harness, root):
    flats = root / f"manifests/wide/{DAY}/flats.json"
    harness.lucky("calibrate", "--dark", root, "--flat", flats, "--out=masters")
    found = fits.getdata(harness.folder / "masters/dark.fits")
    np.testing.assert_allclose(found[~HOT], dark()[~HOT], atol=5)


def test_select_shows_a_line_for_each_burst_and_a_bar(harness, root):
    out, terminal = harness.lucky_on_terminal("select", root / FIRST, "--out=out")
    assert len(out.splitlines()) == 1
    assert "frames ranked: 0 of 6 (0%) [   " in terminal
    table = harness.lucky("select", root / FIRST, "--out=out", "--per-frame").stdout
    assert len(table.splitlines()) == 2 + 6


def test_mistakes_are_named(harness, observed, root, copy):
    harness.write_fits("a.fits", FRAMES["wide"])
    (harness.folder / "link").symlink_to(root)
    for status, message, *args in [
        (2, "never changed", "select", root, "--out=link"),
        (2, "never changed", "select", root / FIRST, "--config", observed.config),
        (2, "never changed", "reconstruct", root, "link/new/../reconstructed/x"),
        (2, "YYYYMMDD", "rank", root, "--day=2026-03-14"),
        (2, "a.fits is not an archive", "rank", "a.fits", "--channel=wide"),
        (1, "its channels are:", "rank", root, "--channel=red"),
        (1, "from 20260314 to 20260315", "rank", root, "--day=20250101"),
    ]:
        assert message in harness.lucky(*args, status=status).stderr

    manifest = json.loads((copy / FIRST).read_text())
    manifest["settings"]["keep"] = 7
    (copy / FIRST).write_text(json.dumps(manifest))
    assert "manifest's settings" in harness.lucky("rank", copy / FIRST, status=1).stderr


@pytest.mark.parametrize("command", ["reconstruct", "denoise --method=wavelet"])
def test_an_empty_output_name_is_not_the_top_of_the_file_system(harness, root, command):
    refused = harness.lucky(*command.split(), root / FIRST, "", status=1)
    assert "name is empty" in refused.stderr
