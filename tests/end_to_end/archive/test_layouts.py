"""The cube layout and compression keep the pixels, cards and guarantees of plain frame files."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, column, digest, indices, latest_manifest, snapshot
from support.disks import daemon_on
from support.harness import next_alarm, wait_until
from support.reference import make_burst

FRAMES = make_burst(6)
DAY, BURST = "20260314", {"burst": "b", "time": "2026-03-14T02:15:00"}
PACKINGS = {
    "cube": {"layout": "cube"},
    "compressed": {"compression": "lossless"},
    "compressed cube": {"layout": "cube", "compression": "lossless", "threads": 3},
}
CUBES = ["cube", "compressed cube"]
# cfitsio's number for each type.
TYPES = {
    "uint8": 11,
    "uint16": 20,
    "int16": 21,
    "uint32": 30,
    "int32": 31,
    "float32": 42,
    "float64": 82,
}


def daemon_with(harness, packing, **settings):
    daemon = harness.daemon(metric="gradient", **settings)
    daemon.settings["output"] |= PACKINGS[packing]
    return daemon.start()


def options(packing):
    return [f"--set=output.{name}={value}" for name, value in PACKINGS.get(packing, {}).items()]


@pytest.fixture(scope="module")
def daemons(module_harness):
    return {packing: daemon_with(module_harness, packing, screen=False) for packing in PACKINGS}


@pytest.fixture(scope="module")
def cfitsio(build):
    """The cfitsio that the daemon links, which need not be the system's."""
    linked = subprocess.check_output(["ldd", build / "daemon/luckyd"], text=True)
    return ctypes.CDLL(re.search(r"libcfitsio\S* => (\S+)", linked)[1])


def read_by_cfitsio(cfitsio, path, like):
    file, status, pixels = ctypes.c_void_p(), ctypes.c_int(0), np.empty(like.shape, like.dtype.name)
    cfitsio.ffiopn(ctypes.byref(file), str(path).encode(), 0, ctypes.byref(status))
    cfitsio.ffgpv(
        file,
        TYPES[like.dtype.name],
        ctypes.c_longlong(1),
        ctypes.c_longlong(like.size),
        None,
        ctypes.c_void_p(pixels.ctypes.data),
        ctypes.byref(ctypes.c_int()),
        ctypes.byref(status),
    )
    cfitsio.ffclos(file, ctypes.byref(status))
    assert status.value == 0
    return pixels


def check_files(cfitsio, event, frames):
    """Both libraries find each frame's bits where its entry says."""
    paths = set(column(event, "path")) - {None}
    for path in paths:
        with fits.open(path, disable_image_compression=True) as hdus:
            assert {(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus} == {(1, 1)}
            assert len({hdu.header["EXTNAME"] for hdu in hdus}) == len(hdus)
        data = fits.getdata(path, memmap=False)
        assert data.dtype.name == frames.dtype.name
        assert digest(read_by_cfitsio(cfitsio, path, data)) == digest(data)
        entries = [entry for entry in event["frames"] if entry["path"] == path]
        assert data.size == len(entries) * frames[0].size
        for entry in entries:
            pixels = data[entry["plane"]] if "plane" in entry else data
            assert digest(pixels) == digest(frames[entry["index"]]) == entry["digest"]
    check_fitsverify(paths)


def hard_frames(dtype, shape):
    """Frames of any bits, of the extremes by turns, and of one value."""
    count, dtype = shape[0] * shape[1], np.dtype(dtype)
    noise = np.frombuffer(np.random.default_rng(1).bytes(count * dtype.itemsize), dtype)
    if dtype.kind == "f":
        extremes = [np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, np.iinfo(dtype).max // 2 + 1]
    frames = [noise, np.resize(np.array(extremes, dtype), count), np.full(count, 7, dtype)]
    return np.array(frames, dtype).reshape(3, *shape)


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_bit_of_every_type_comes_back(cfitsio, daemons, packing):
    daemon = daemons[packing]
    with daemon.sender() as sender:
        for dtype, shape in [*((name, (35, 1001)) for name in TYPES), ("uint8", (3, 3))]:
            frames = hard_frames(dtype, shape)
            event = sender.store(frames, kind="dark")
            assert len(set(column(event, "path"))) == (1 if packing in CUBES else 3)
            check_files(cfitsio, event, frames)
            if packing != "cube":
                table = fits.getheader(
                    event["frames"][0]["path"], 1, disable_image_compression=True
                )
                assert table["ZCMPTYPE"] == ("GZIP_2" if "float" in dtype else "RICE_1")
    daemon.harness.lucky("verify", daemon.root)  # which reads them as the post-stages do


@pytest.mark.threads
def test_compression_saves_space_whatever_the_number_of_threads(cfitsio, harness):
    frames = np.random.default_rng(0).poisson(400, (1, 1100, 2001)).astype("uint16")  # many tiles
    fits.writeto(harness.folder / "in.fits", frames)
    stored = set()
    for threads in (1, 3):
        (event,) = harness.lucky_events(
            "select",
            "in.fits",
            "--out",
            f"out{threads}",
            "--metric=gradient",
            *options("compressed"),
            f"--set=output.threads={threads}",
        )
        stored.add(Path(event["frames"][0]["path"]).read_bytes())
    check_files(cfitsio, event, frames)
    (only,) = stored
    assert len(only) < frames.nbytes / 2


def cards_of(index):
    return {
        "OBSERVER": "Ångström " * 12 + "crew",
        "XPOSURE": [0.001 * (index + 1), "it varies"],
        "DATAMAX": 1000 + index,
        "DATE-END": f"2026-03-14T02:15:{9 - index:02}.5",
        "SensorTemperature": -20 - index,
        "NOTE": f"frame {index} " * 20 + "太阳",
        "HISTORY": ["read out", f"as number {index}"],
        **{f"{name}{axis}": index + 0.5 for name in ("CRPIX", "CRVAL", "CDELT") for axis in (1, 2)},
        **({"ODD": True} if index % 2 else {}),
    }


def store_backwards(daemon, **more):
    """A burst whose times fall as its indices rise, and whose frames differ in their cards."""
    with daemon.sender() as sender:
        for index, pixels in enumerate(FRAMES):
            sender.send_frame(
                pixels,
                burst="b",
                index=index,
                count=6,
                cards=cards_of(index) | more,
                time=f"2026-03-14T02:15:{9 - index:02}",
            )
        return sender.reply("stored")


def plane_header(hdus, plane):
    """Rebuilds the header of one plane of a cube, as the manual says to."""
    rows = hdus["CARDS"].data
    own = fits.Header.fromstring("\n".join(rows["CARD"][rows["PLANE"] == plane]), sep="\n")
    return {**hdus["OBSERVATION"].header, **own}


@pytest.mark.parametrize("packing", CUBES)
def test_a_cube_is_in_time_order_and_its_tables_describe_each_frame(cfitsio, daemons, packing):
    event = store_backwards(daemons[packing])
    check_files(cfitsio, event, FRAMES)
    good = [event["frames"][index] for index in reversed(indices(event, "good"))]
    assert [entry["plane"] for entry in good] == list(range(len(good)))
    path = daemons[packing].root / "good/camera" / DAY / "b/cube.fits"
    assert {entry["path"] for entry in good} == {str(path)}
    assert "percent-encoded" in event["warnings"][0]
    for index in indices(event, "bad"):
        assert event["frames"][index]["path"].endswith(f"/bad/camera/{DAY}/b/{index:04}.fits")

    with fits.open(path) as hdus:
        header, table = hdus["OBSERVATION"].header, hdus["FRAMES"].data
        assert list(table["INDEX"]) == [entry["index"] for entry in good]
        assert list(table["TIME"]) == [f"2026-03-14T02:15:{9 - i:02}" for i in table["INDEX"]]
        assert list(table["RANK"]) == [entry["rank"] for entry in good]
        assert list(table["SCORE"]) == pytest.approx([entry["score"] for entry in good], rel=1e-13)
        assert header["DATE-BEG"] == table["TIME"][0]
        assert header["DATE-END"] == table["TIME"][-1] + ".5"
        assert (header["SOLARNET"], header["PRSTEP1"]) == (0.5, "FRAME-SELECTION")
        assert header["OBSERVER"] == "%C3%85ngstr%C3%B6m " * 12 + "crew"
        assert not {"ODD", "DATAMAX", "FRAMEIDX"} & set(header)
        for plane, index in enumerate(table["INDEX"]):
            own = plane_header(hdus, plane)
            assert own["NOTE"] == f"frame {index} " * 20 + "%E5%A4%AA%E9%98%B3"
            assert (own["XPOSURE"], own["DATAMAX"]) == (0.001 * (index + 1), 1000 + index)
            assert ("ODD" in own, own["SENSORTEMPERATURE"]) == (index % 2 == 1, -20 - index)


@pytest.mark.threads
@pytest.mark.parametrize("packing", CUBES)
def test_many_small_frames_give_the_same_files_and_warnings_on_any_number_of_threads(
    harness, packing
):
    """Enough frames that threads share their cards, in several turns, and their files."""
    frames = np.random.default_rng(0).poisson(400, (330, 32, 32)).astype("uint16")
    found = []
    for threads in (1, 3):
        daemon = harness.daemon(metric="gradient", screen=False, keep=0.65)
        daemon.settings["output"] |= PACKINGS[packing] | {"threads": threads}
        with daemon.start().sender() as sender:
            for index, pixels in enumerate(frames):
                cards = {"NUMBER": index, "HISTORY": f"{index:3}" * 30, f"BAD{index // 30}": None}
                sender.send_frame(pixels, **BURST, index=index, count=len(frames), cards=cards)
            event = sender.reply("stored")
        found.append(
            ([Path(p).read_bytes() for p in column(event, "path")[::7]], event["warnings"])
        )
    assert found[0] == found[1]
    assert len(event["warnings"]) == 11
    good = [entry for entry in event["frames"] if entry["verdict"] == "good"]
    with fits.open(good[0]["path"]) as hdus:
        np.testing.assert_array_equal(hdus["OBSERVATION"].data, frames[indices(event, "good")])
        for entry in good[::30]:
            own = plane_header(hdus, entry["plane"])
            assert own["NUMBER"] == entry["index"]
            assert "".join(own["HISTORY"]).split() == (f"{entry['index']:3}" * 30).split()


def test_cards_that_look_like_the_files_own_are_set_aside(cfitsio, daemons):
    frames = FRAMES.astype("float32")
    with daemons["compressed cube"].sender() as sender:
        for name in ("PRIMARY", "FRAMES"):
            cards = {"ZSCALE": 2.0, "ZZERO": 5.0, "EXTNAME": name, "BUNIT": "DN", "DATAMIN": 0}
            event = sender.store(frames, cards=cards)
            check_files(cfitsio, event, frames)
            assert "ZSCALE" in event["warnings"][0]


def contents(path):
    with fits.open(path, memmap=False) as (hdu,):
        cards = sorted(str(card) for card in hdu.header.cards if card.keyword != "CHECKSUM")
        return digest(hdu.data), cards


def test_the_post_stages_make_the_same_products_in_every_layout(harness):
    (harness.folder / "in").mkdir()
    for index, pixels in enumerate(FRAMES):
        header = fits.Header({"DATE-OBS": f"2026-03-14T02:15:{9 - index:02}", "EXPTIME": index + 1})
        header["NOTE"], header["HISTORY"] = f"frame {index} " * 20, f"number {index}"
        fits.writeto(harness.folder / f"in/{index}.fits", pixels, header)
    made = {}
    for packing in ("plain", *PACKINGS):
        out = harness.folder / packing
        settings = ('--set=post=["wavelet", "stack"]', "--set=group_by=[]")
        harness.lucky("select", "in", "--out", out, *settings, *options(packing))
        products = [*out.glob("denoised/**/*.fits"), *out.glob("stacked/**/*.fits")]
        made[packing] = {path.name: contents(path) for path in products}
        assert made[packing] == made["plain"]
        harness.lucky("verify", out)
    assert len(made["plain"]) == 4 + 1


@pytest.mark.parametrize("packing", PACKINGS)
def test_our_own_output_can_be_ranked_again(daemons, packing):
    daemon = daemons[packing]
    with daemon.sender() as sender:
        event = sender.store(FRAMES)
    good = [entry for entry in event["frames"] if entry["verdict"] == "good"]
    folder = Path(good[0]["path"]).parent
    (again,) = daemon.harness.lucky_events(
        "rank", folder, "--metric=gradient", "--set=screen=false"
    )
    assert column(again, "score") == pytest.approx([entry["score"] for entry in good])


def test_late_frames_repeats_and_reused_ids_survive_a_change_of_layout(cfitsio, harness):
    daemon = harness.daemon(timeout_ms=300).start()
    plain = daemon.sender().store(FRAMES, burst="plain")
    daemon.settings["output"] |= PACKINGS["compressed cube"]
    sender = daemon.restart().sender()
    again = sender.store(FRAMES, burst="plain")
    assert (again["repeat"], again["frames"]) == (True, plain["frames"])

    sender.store(FRAMES, [0, 1, 2, 4, 5], **BURST)
    late = sender.store(FRAMES, **BURST)
    before = snapshot(daemon.root)
    assert (late["revision"], column(late, "verdict")) == (2, column(plain, "verdict"))
    check_files(cfitsio, late, FRAMES)
    assert sender.store(FRAMES, **BURST)["repeat"]

    reused = sender.store(FRAMES[::-1], **BURST)
    assert reused["name"] == "b~2"
    check_files(cfitsio, reused, FRAMES[::-1])
    assert before.items() <= snapshot(daemon.root).items()
    harness.lucky("verify", daemon.root)


def test_bad_frames_are_deleted_beside_a_cube_and_keep_all_fills_it(cfitsio, harness):
    daemon = daemon_with(harness, "compressed cube", bad_max_age_hours=0.0001)
    events, sender = daemon.subscriber(), daemon.sender()
    event = sender.store(FRAMES)
    assert events.next("deleted")["indices"] == indices(event, "bad")
    check_files(cfitsio, latest_manifest(event, daemon.root), FRAMES)
    assert not list(daemon.root.glob("bad/**/*.fits"))

    harness.lucky("control", daemon.settings["control"], "--keep-all", "60")
    event = sender.store(FRAMES)
    assert column(event, "plane") == list(range(6))
    check_files(cfitsio, event, FRAMES)
    harness.lucky("verify", daemon.root)


def test_a_cube_without_its_manifest_is_recovered(cfitsio, harness):
    daemon = daemon_with(harness, "compressed cube", keep=1.0)
    fifo = daemon.root / "manifests/camera" / DAY / "b.json.part"  # it waits at this FIFO
    fifo.parent.mkdir(parents=True)
    os.mkfifo(fifo)
    with daemon.sender() as sender:
        sender.send_burst(FRAMES, **BURST)
        wait_until((daemon.root / "good/camera" / DAY / "b/cube.fits").exists, "the cube")
    daemon.kill()
    fifo.unlink()
    event = daemon.start().sender().store(FRAMES, **BURST)
    recovered = daemon.root / "recovered/camera" / DAY / "b/cube.fits"
    np.testing.assert_array_equal(fits.getdata(recovered, memmap=False), FRAMES)
    assert (event["name"], event["revision"]) == ("b", 1)
    check_files(cfitsio, event, FRAMES)


def test_a_disk_that_fills_in_the_last_block_leaves_no_short_cube(cfitsio, harness, disk):
    daemon = daemon_on(harness, disk, output=PACKINGS["compressed cube"], keep=1.0).start()
    events, sender = daemon.subscriber(), daemon.sender()
    first = sender.store(FRAMES, burst="a")
    disk.fill(daemon, leave=Path(first["frames"][0]["path"]).stat().st_size - 1)
    sender.send_burst(FRAMES, burst="b")
    next_alarm(events, "store")
    assert not list(daemon.root.glob("good/*/*/b/*.fits"))
    disk.free_space(daemon)
    check_files(cfitsio, sender.reply("stored"), FRAMES)


@pytest.mark.parametrize("packing", CUBES)
def test_verify_reports_a_damaged_cube_once(harness, packing):
    fits.writeto(harness.folder / "in.fits", FRAMES)
    (event,) = harness.lucky_events(
        "select", "in.fits", "--out", "out", "--keep=1", *options(packing)
    )
    assert harness.lucky_events("verify", "out")[-1]["files"] == 1
    path = Path(event["frames"][0]["path"])
    whole = path.read_bytes()
    table = whole.rindex(b"XTENSION")

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    fits.writeto(harness.folder / "in.fits", FRAMES[::-1], overwrite=True)
    (other,) = harness.lucky_events(
        "select", "in.fits", "--out", "other", "--keep=1", *options(packing)
    )
    for damaged, reason in [
        (flipped(len(whole) // 2), "DATASUM"),
        (flipped(table - 2880), "DATASUM"),
        (whole[:table], "tables"),
        (whole[: len(whole) // 2], "truncated"),
        (Path(other["frames"][0]["path"]).read_bytes(), "plane 0: its pixels"),
    ]:
        path.write_bytes(damaged)
        problem, _ = harness.lucky_events("verify", "out", status=1)
        assert problem["path"] == str(path)
        assert reason in problem["reason"]
