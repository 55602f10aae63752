"""With "latest", the daemon builds masters from its dark and flat bursts, and ranks with them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, column
from support.harness import next_alarm, wait_until
from support.reference import make_burst
from support.sensor import FLAT, HOT, LIGHT, SHAPE, dark, expose, flat_error

LATEST = {"dark": "latest", "flat": "latest", "metric": "gradient"}
SCENE = make_burst(6, SHAPE) // 4
DARKS, FLATS, FRAMES = expose(0, 9), expose(LIGHT, 9), expose(SCENE)


def masters(ranking):
    """The names of the dark and the flat that an event or one of its groups was ranked with."""
    record = ranking["calibration"] or {}
    return [record.get(kind) and Path(record[kind]).name for kind in ("dark", "flat")]


def applied(daemon, ranking):
    """The dark and the gain."""
    digest = ranking["calibration"]["digest"]
    return fits.getdata(daemon.root / f"calibration/camera/applied/{digest}.fits")


def check_calibrated(daemon, event, frames=FRAMES):
    found, gain = applied(daemon, event)
    np.testing.assert_array_equal(np.isnan(found), HOT)
    np.testing.assert_allclose(found[~HOT], dark()[~HOT], atol=5)
    assert flat_error(1 / gain) < 1.1 / np.sqrt(9 * LIGHT)
    check_ranking(event, (frames - found.astype(float)) * gain, "gradient")


@pytest.mark.parametrize("packing", [{}, {"layout": "cube", "compression": "lossless"}])
def test_a_morning_with_the_darks_after_the_flats_and_a_restart(harness, packing):
    daemon = harness.daemon(**LATEST)
    daemon.settings["output"] |= packing
    sender, events = daemon.start().sender(), daemon.subscriber()
    first = sender.store(FRAMES, burst="early")
    assert first["calibration"] is None
    check_ranking(first, FRAMES, "gradient")
    assert "no dark for 48 x 64 pixels; no flat" in next_alarm(events, "calibration")["reason"]

    daemon.ask("keep_all", minutes=1)
    sender.store(FLATS, kind="flat", burst="f")
    assert masters(sender.store(FRAMES)) == [None, "f.flat.fits"]
    sender.store(DARKS, kind="dark", burst="d")
    daemon.ask("keep_all", minutes=0)
    master = events.next("master", lambda event: event["kind"] == "dark")
    event = sender.store(FRAMES)
    assert (master["combined"], master["path"]) == (9, event["calibration"]["dark"])
    assert (
        events.next("ranked", lambda e: e["name"] == event["name"])["calibration"]
        == event["calibration"]
    )
    assert masters(event) == ["d.dark.fits", "f.flat.fits"]
    check_calibrated(daemon, event)
    harness.run(["fitsverify", "-q", *daemon.root.glob("calibration/camera/*/*.fits")])

    harness.lucky("verify", daemon.root)

    daemon.ask("reload")
    assert sender.store(FRAMES)["calibration"] == event["calibration"]
    daemon.kill()
    assert daemon.start().sender().store(FRAMES)["calibration"] == event["calibration"]
    assert "master" not in daemon.log


@pytest.mark.threads
def test_each_group_gets_the_masters_of_its_exposure_and_wavelength(harness):
    daemon = harness.daemon(post=["stack"], **LATEST).start()
    sender, events = daemon.sender(), daemon.subscriber()
    setups = [(1, 656.3, FLAT), (4, 393.4, FLAT[::-1])]

    def store(name, kind, light, count):
        planes = [expose(light, count, exposure, flat) for exposure, _, flat in setups]
        for index in range(2 * count):
            exposure, wavelength, _ = setups[index % 2]
            cards = {"EXPTIME": exposure, "WAVELNTH": wavelength}
            cards |= {} if index else {"FILTER": "H\u03b1"}  # It holds for the later frames.
            fields = {"burst": name, "kind": kind, "count": 2 * count, "cards": cards}
            sender.send_frame(planes[index % 2][index // 2], index=index, **fields)
        return sender.reply("stored")

    store("d", "dark", 0, 9)
    store("f", "flat", LIGHT, 9)
    groups = store("sun", "science", SCENE, 6)["groups"]
    stacks = events.next("processed")["paths"]
    for number, (exposure, _, flat) in enumerate(setups):
        assert masters(groups[number]) == [f"d+g{number}.dark.fits", f"f+g{number}.flat.fits"]
        found, gain = applied(daemon, groups[number])
        np.testing.assert_allclose(found[~HOT], dark(exposure)[~HOT], atol=5)
        assert flat_error(1 / gain, flat) < 1.1 / np.sqrt(9 * LIGHT)
        assert fits.getval(stacks[number], "STKFLAT") == groups[number]["calibration"]["flat"]

    for cards, expected in [
        ({"EXPTIME": 4.02, "WAVELNTH": 656.31}, ["d+g1.dark.fits", "f+g0.flat.fits"]),
        ({"EXPTIME": 2, "WAVELNTH": 656.3, "FILTER": "H\u03b1"}, [None, "f+g0.flat.fits"]),
        ({"EXPTIME": 4, "WAVELNTH": 656.3, "FILTER": "other"}, ["d+g1.dark.fits", None]),
        ({"EXPTIME": 4, "WAVELNTH": 854.2}, ["d+g1.dark.fits", None]),
    ]:
        assert masters(sender.store(expose(SCENE, exposure=4), cards=cards)) == expected
    other_shape = sender.store(FRAMES[:, :40])
    assert (other_shape["calibration"], other_shape["counts"]["good"]) == (None, 4)


def test_a_series_makes_one_master_and_a_bad_burst_replaces_none(harness):
    daemon = harness.daemon(**LATEST).start()
    sender, events = daemon.sender(), daemon.subscriber()

    def combined(frames, name):
        sender.store(frames, kind="dark", burst=name)
        return events.next("master", lambda event: event["name"] == name)["combined"]

    assert combined(DARKS + 50, "wrong-offset") == 9
    assert [combined(expose(0, 9, seed=n), f"d{n}") for n in range(3)] == [9, 18, 27]
    sender.store(FLATS, kind="flat", burst="f")
    for kind, frames, reason in [
        ("flat", expose(90000, 3), "saturated"),
        ("dark", expose(90000, 3), "saturated"),
        ("flat", DARKS[:3], "no light"),
        ("dark", FLATS[:3] // 2, "seems to be lit"),
    ]:
        sender.store(frames, kind=kind)
        assert reason in next_alarm(events, "calibration")["reason"]
    event = sender.store(FRAMES)
    assert masters(event) == ["d2.dark.fits", "f.flat.fits"]
    assert np.nanstd(applied(daemon, event)[0] - dark()) < 1.1 * 3 / np.sqrt(27)
    assert combined(DARKS, "evening") == 9


@pytest.mark.threads
def test_a_burst_takes_a_master_that_was_built_while_it_was_open(harness):
    daemon = harness.daemon(**LATEST).start()
    science, sender = daemon.sender(), daemon.sender()
    events = daemon.subscriber()
    science.send_burst(FRAMES, [2, 1], burst="sun")
    sender.store(DARKS, kind="dark")
    sender.store(FLATS, kind="flat")
    events.next("master", lambda event: event["kind"] == "flat")
    check_calibrated(daemon, science.store(FRAMES, [0, 3, 4, 5], burst="sun"))


@pytest.mark.threads
def test_a_reload_finds_the_mornings_bursts_and_files_may_take_part(harness):
    daemon = harness.daemon(metric="gradient").start()
    for kind, frames in {"dark": DARKS, "flat": FLATS}.items():
        harness.write_fits(f"{kind}s.fits", frames)
        args = [daemon.channel()["endpoint"], f"{kind}s.fits", "--kind", kind]
        (event,) = harness.lucky_events("send", *args)
        assert (event["kind"], set(column(event, "verdict"))) == (kind, {"unranked"})
    assert "--kind must be" in harness.lucky("send", *args[:-1], "bias", status=2).stderr

    def reload_and_store(**settings):
        daemon.settings |= settings
        daemon.write_config()
        daemon.ask("reload")
        return daemon.sender().store(FRAMES)

    event = reload_and_store(**LATEST)
    assert masters(event) == ["darks-0000.dark.fits", "flats-0000.flat.fits"]
    check_calibrated(daemon, event)

    mask = np.zeros(SHAPE, "uint8")
    mask[3:6, 9] = 1
    harness.write_fits("mask.fits", mask)
    harness.write_fits("latest", dark().astype("float32"))
    event = reload_and_store(dark="./latest", mask="mask.fits")
    assert [*masters(event), event["calibration"]["mask"]] == [
        "latest",
        "flats-0000.flat.fits",
        "mask.fits",
    ]
    found, gain = applied(daemon, event)
    np.testing.assert_array_equal(found, dark().astype("float32"))
    np.testing.assert_array_equal(np.isnan(gain), mask)
    assert reload_and_store(dark="", flat="", mask="")["calibration"] is None


def test_a_stack_gets_its_bursts_masters_after_newer_ones_and_a_restart(harness):
    """The stack is blocked until after the restart, by a file in the place of its folder."""
    daemon = harness.daemon(post=["stack"], **LATEST).start()
    sender, events = daemon.sender(), daemon.subscriber()
    sender.store(DARKS, kind="dark")
    sender.store(FLATS, kind="flat", burst="morning")
    sender.store(FRAMES)
    expected = fits.getdata(events.next("processed")["paths"][0])
    stacked = daemon.root / "stacked"
    shutil.rmtree(stacked)
    stacked.touch()
    name = sender.store(FRAMES)["name"]
    sender.store(expose(LIGHT, 9, flat=FLAT[::-1]), kind="flat", burst="noon")
    daemon.settings["bad_max_age_hours"] = 1e-7
    daemon.restart()
    wait_until(lambda: not list(daemon.root.glob("bad/*/*/*/*.fits")), "the deletion")
    events = daemon.subscriber()
    stacked.unlink()
    (path,) = events.next("processed", lambda event: event["name"] == name)["paths"]
    np.testing.assert_array_equal(fits.getdata(path), expected)
    assert fits.getval(path, "STKFLAT").endswith("morning.flat.fits")
    assert masters(daemon.sender().store(FRAMES))[1] == "noon.flat.fits"


def test_frames_that_the_latest_dark_does_not_fit_are_all_kept(harness):
    daemon = harness.daemon(**LATEST).start()
    sender = daemon.sender()
    sender.store(DARKS * 40, kind="dark")
    event = sender.store(FRAMES)
    assert (event["counts"]["unranked"], "dark does not fit" in event["reason"]) == (6, True)


def test_lucky_takes_darks_and_flats_from_an_archive(harness):
    daemon = harness.daemon([{}, {"name": "other"}], **LATEST).start()
    sender = daemon.sender()
    sender.store(FRAMES, burst="early")
    sender.store(DARKS, kind="dark")
    sender.store(FLATS, kind="flat")
    morning = sender.store(FRAMES, burst="morning")
    sender.store(expose(LIGHT, 9, flat=FLAT[::-1]), kind="flat")
    noon = sender.store(FRAMES, burst="noon")
    daemon.sender("other").store(DARKS + 50, kind="dark")
    daemon.sender("other").store(FRAMES)
    daemon.stop()

    def digests(*options):
        events = harness.lucky_events("rank", daemon.root, "--channel=camera", *options)
        ranked = {e["name"]: e["calibration"] for e in events if e["kind"] == "science"}
        return {name: record and record["digest"] for name, record in ranked.items()}

    expected = {event["name"]: event["calibration"]["digest"] for event in (morning, noon)}
    assert digests() == expected | {"early": None}
    shutil.rmtree(daemon.root / "calibration")
    assert digests("--set=flat=latest") == expected | {"early": expected["noon"]}
    lacking = harness.lucky("rank", daemon.root, "--channel=other", "--set=dark=latest", status=1)
    assert "have no flat for 48 x 64 pixels" in lacking.stderr
    harness.write_fits("sun.fits", FRAMES)
    refused = harness.lucky("rank", "sun.fits", "--set=dark=latest", status=2)
    assert "only an archive has a latest" in refused.stderr

    args = ["calibrate", "--dark", daemon.root, "--out=masters"]
    assert "choose one with --channel" in harness.lucky(*args, status=1).stderr
    no_flats = harness.lucky(*args, "--flat", daemon.root, "--channel=other", status=1)
    assert "--flat has no flat frames" in no_flats.stderr
    assert "dark.fits: 9 frames" in harness.lucky(*args, "--channel=camera").stdout
    found = fits.getdata(harness.folder / "masters/dark.fits")
    np.testing.assert_allclose(found, DARKS.mean(0), rtol=1e-6)


def test_bayer_frames_keep_their_colours_and_are_scored_on_evenly_lit_cells(harness):
    colours = np.tile([[1.8, 1], [1, 0.25]], (SHAPE[0] // 2, SHAPE[1] // 2))
    cards = {"BAYERPAT": "RGGB"}
    daemon = harness.daemon(**LATEST).start()
    sender = daemon.sender()
    sender.store(DARKS, kind="dark", cards=cards)
    sender.store(expose(LIGHT * colours, 9), kind="flat", cards=cards)
    event = sender.store(expose(SCENE * colours), cards=cards)
    assert flat_error(1 / applied(daemon, event)[1]) < 2 / np.sqrt(9 * LIGHT)
    (path,) = daemon.root.glob("calibration/camera/applied/*.cells.fits")
    cells = (FLAT * colours).reshape(SHAPE[0] // 2, 2, SHAPE[1] // 2, 2).mean((1, 3))
    gain = fits.getdata(path)[1]
    assert flat_error(1 / gain, cells, np.isfinite(gain)) < 0.6 / np.sqrt(9 * LIGHT)


def test_frames_of_any_size_and_number_make_masters(harness):
    daemon = harness.daemon(**LATEST).start()
    sender = daemon.sender()
    for count, rows, cols in [(1, 1, 1), (2, 1, 9), (1, 2, 2), (3, 35, 7), (2, 33, 63)]:
        part = np.s_[:count, :rows, :cols]
        sender.store(DARKS[part], kind="dark")
        sender.store(FLATS[part], kind="flat")
        event = sender.store(FRAMES[:, :rows, :cols])
        assert all(masters(event)) == (rows > 1), event["reason"]
    assert daemon.log.count(": master ") == 10
    harness.lucky("verify", daemon.root)


def test_masters_stay_within_half_of_memory_mib(harness):
    """At 14 bytes a pixel, half a MiB holds twelve masters besides the last dark and flat."""
    daemon = harness.daemon(memory_mib=1, **LATEST).start()
    sender, events = daemon.sender(), daemon.subscriber()

    def used(wavelength):
        return masters(sender.store(FRAMES, cards={"WAVELNTH": wavelength}))

    sender.store(DARKS, kind="dark", burst="d")
    for wavelength in range(500, 513):
        sender.store(FLATS[:3], kind="flat", burst=f"f{wavelength}", cards={"WAVELNTH": wavelength})
    assert used(500) == ["d.dark.fits", "f500.flat.fits"]
    sender.store(FLATS[:3], kind="flat", burst="f513", cards={"WAVELNTH": 513})
    assert "no room for 1 of the oldest masters" in next_alarm(events, "calibration")["reason"]
    assert [used(wavelength)[1] for wavelength in (500, 501)] == [None, "f501.flat.fits"]

    again = ("rank", daemon.root, "--set=flat=latest")
    assert "raise memory_mib" in harness.lucky(*again, "--set=memory_mib=1", status=1).stderr
    harness.lucky(*again)


@pytest.mark.many_pixels
def test_the_memory_that_the_daemon_asks_for_includes_its_masters(harness):
    """A burst of these needs 84 MiB and a further master 13, and the limit allows 64 + 28."""
    daemon = harness.daemon(memory_mib=28, **LATEST).start()
    sender, events = daemon.sender(), daemon.subscriber()
    frames = np.tile(DARKS, (1, 20, 16))
    for exposure in (1, 2):
        sender.store(frames[:2], kind="dark", cards={"EXPTIME": exposure})
        assert "memory_mib" not in daemon.log
        sender.store(frames, kind="other")
    assert "no room for the masters" in next_alarm(events, "memory")["reason"]


def test_a_restart_does_not_replace_a_master_by_an_older_bursts(harness):
    daemon = harness.daemon(**LATEST).start()
    sender = daemon.sender()
    sender.store(DARKS, kind="dark", burst="morning", time="2026-03-14T07:00:00")
    sender.store(DARKS + 50, kind="dark", burst="noon", time="2026-03-14T12:00:00")
    (daemon.root / ".luckyd/camera/masters/20260314/morning").unlink()  # as if its build had failed
    assert masters(daemon.restart().sender().store(FRAMES)) == ["noon.dark.fits", None]
