"""The products and events of the post-stages, in the daemon and in `lucky select`."""

import re
import shutil
import threading

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, check_stored, digest, header_strings
from support.harness import TIMEOUT_S, alarms_besides_disk, config_text, wait_until
from support.products import (
    DENOISERS,
    FRAMES,
    GOOD,
    OFFSETS,
    QUICK,
    STAGES,
    identities,
    names_for,
    pixels_in,
    post_daemon,
    products_in,
    reload,
    shaken_burst,
    stage_status,
    wait_until_done,
)

INNER = np.s_[8:-8, 8:-8]


@pytest.fixture(scope="module")
def processed_burst(module_harness):
    """A daemon with every stage on, the `stored` event of its one burst, and those that follow."""
    daemon = post_daemon(module_harness, STAGES).start()
    events = daemon.subscriber()
    stored = daemon.sender().store(
        FRAMES, burst="b", run="r", time="2026-03-14T02:15:00", cards={"OBJECT": "Sun"}
    )
    processed = {event["stage"]: event for event in (events.next("processed") for _ in STAGES)}
    assert ("processed.camera", processed["stack"]) in events.seen
    return daemon, stored, processed


def test_each_stage_announces_whole_products_and_the_raw_frames_stay(processed_burst):
    daemon, stored, processed = processed_burst
    for stage in STAGES:
        event = processed[stage]
        assert [event[key] for key in ("channel", "burst", "name", "run")] == ["camera", *"bbr"]
        assert (event["skipped"], event["warnings"], event["failover"]) == ([], [], None)
        folder = daemon.root / ("stacked" if stage == "stack" else "denoised") / "camera/20260314"
        assert event["paths"] == [str(folder / name) for name in sorted(names_for("b", [stage]))]
    assert products_in(daemon.root).keys() == names_for("b", STAGES)
    check_fitsverify(list(products_in(daemon.root).values()))
    check_stored(stored, FRAMES, daemon.root)


@pytest.mark.parametrize("stage", DENOISERS)
def test_denoised_frames_are_those_of_lucky_denoise_with_the_best_first(
    harness, processed_burst, stage
):
    daemon, stored, _ = processed_burst
    fits.writeto(harness.folder / "good.fits", FRAMES[GOOD])
    harness.lucky(
        "denoise", "good.fits", "clean.fits", "--method", stage, "--config", daemon.config
    )
    for index, expected in zip(GOOD, fits.getdata(harness.folder / "clean.fits"), strict=True):
        path = products_in(daemon.root)[f"b/{index:04}.{stage}.fits"]
        pixels, header = fits.getdata(path, header=True)
        assert pixels.dtype.name == "float32"
        assert (pixels != FRAMES[index]).any()
        np.testing.assert_array_equal(pixels, expected)
        cards = {
            "OBJECT": "Sun",
            "POSTMETH": stage,
            "BURST": "b",
            "FRAMEIDX": index,
            "SELRANK": GOOD.index(index) + 1,
            "SELSCORE": pytest.approx(stored["frames"][index]["score"]),
            "SELVERD": "good",
            "RAWHASH": digest(FRAMES[index]),
        }
        assert {name: header[name] for name in cards} == cards


def test_each_product_of_a_long_burst_has_its_own_frame(harness):
    """There are more than the stage writes at once, so it reuses its buffers."""
    frames = np.concatenate([shaken_burst(0)] * 4) + 100 * np.arange(24, dtype="u2")[:, None, None]
    daemon = post_daemon(harness, ["wavelet"], keep=1.0, screen=False).start()
    events = daemon.subscriber()
    daemon.sender().store(frames)
    means = [fits.getdata(path).mean(dtype=float) for path in events.next("processed")["paths"]]
    np.testing.assert_allclose(means, frames.mean(axis=(1, 2)), atol=1)
    assert not list(daemon.root.rglob("*.part"))


def aligned_mean(frames, good=GOOD):
    moved = [np.roll(frames[i], OFFSETS[good[0]] - OFFSETS[i], (0, 1)) for i in good]
    return np.mean(moved, axis=0)


def test_the_stack_is_the_mean_of_the_good_frames_moved_to_the_best(processed_burst):
    event = processed_burst[2]["stack"]
    assert event["reference"] == GOOD[0]
    assert [shift["index"] for shift in event["shifts"]] == sorted(GOOD)
    found = [(shift["rows"], shift["cols"]) for shift in event["shifts"]]
    np.testing.assert_allclose(found, OFFSETS[sorted(GOOD)] - OFFSETS[GOOD[0]], atol=0.2)
    pixels, header = fits.getdata(event["paths"][0], header=True)
    assert np.std((pixels - aligned_mean(FRAMES))[INNER]) < 0.05 * np.std(pixels[INNER])
    cards = {"BURST": "b", "NCOMBINE": 4, "STKREF": GOOD[0], "STKCALIB": False, "OBJECT": "Sun"}
    assert {name: header[name] for name in cards} == cards


def test_status_counts_what_was_done(harness, processed_burst):
    daemon = processed_burst[0]
    wait_until(lambda: all(s["bursts"] for s in stage_status(daemon).values()), "the counters")
    wait_until_done(daemon)
    for stage in stage_status(daemon).values():
        assert (stage["state"], stage["backlog"], stage["bursts"], stage["frames"]) == (
            "idle", 0, 1, 4,
        )  # fmt: skip
    lines = [
        line.split()
        for line in harness.lucky("status", "--config", daemon.config).stdout.split("\n")
    ]
    assert ["camera", "perona_malik", daemon.backend, "idle", "0", "1"] in lines


def test_verify_compares_products_with_their_bursts(harness, processed_burst):
    copy = shutil.copytree(
        processed_burst[0].root, harness.folder / "copy", ignore=lambda *_: [".luckyd"]
    )
    assert harness.lucky("verify", copy).stdout.endswith("problems 0, products 13\n")
    paths = products_in(copy)
    with paths["b.fits"].open("r+b") as stack:
        stack.seek(9000)
        stack.write(b"oops")
    shutil.copy(paths["b/0002.ksvd.fits"], paths["b/0003.ksvd.fits"])
    orphan = shutil.copy(paths["b.fits"], paths["b.fits"].with_name("c.fits"))
    part = shutil.copy(paths["b.fits"], copy / "stacked/camera/stack.fits.part")
    *findings, _ = harness.lucky_events("verify", copy, status=1)
    assert {each["path"]: (each["event"], each["reason"]) for each in findings} == {
        str(paths["b.fits"]): ("problem", "its DATASUM is wrong"),
        str(paths["b/0003.ksvd.fits"]): (
            "problem",
            "it was not made from this burst's good frames",
        ),
        str(orphan): ("problem", "its burst has no manifest that can be read"),
        str(part): ("note", "it is being written, or goes at the next start"),
    }


def test_only_the_stack_is_calibrated(harness):
    rng = np.random.default_rng(1)
    dark, flat = rng.uniform(100, 900, FRAMES.shape[1:]), rng.uniform(0.8, 1.2, FRAMES.shape[1:])
    mask = np.zeros(FRAMES.shape[1:], "uint8")
    mask[30, 30] = 1
    files = {name: harness.folder / f"my {name}'s.fits" for name in ("dark", "flat", "mask")}
    for path, pixels in zip(files.values(), (dark, flat, mask), strict=True):
        fits.writeto(path, pixels)
    raw = (FRAMES * flat / flat.mean() + dark).astype("float32")
    raw[:, 30, 30] = 60000
    daemon = post_daemon(harness, ["wavelet", "stack"], **files).start()
    daemon.sender().store(raw, burst="b")
    wait_until_done(daemon)
    paths = products_in(daemon.root)
    pixels, header = fits.getdata(paths["b.fits"], header=True)
    assert np.abs(pixels - aligned_mean(FRAMES))[INNER].max() < np.std(FRAMES)
    assert np.std((pixels - aligned_mean(FRAMES))[INNER]) < 0.05 * np.std(FRAMES)
    assert header["STKCALIB"] is True
    assert header_strings(paths["b.fits"])["STKFLAT"] == str(files["flat"])
    check_fitsverify([paths["b.fits"]])
    assert fits.getdata(paths["b/0002.wavelet.fits"]).mean() == pytest.approx(raw[2].mean(), 1e-3)


def test_which_bursts_are_processed_and_where_they_go(harness):
    """The follower's own sharpest frames are others, and the third channel has no stages."""
    channels = [{}, {"name": "white", "follow": "camera"}, {"name": "plain", "post": []}]
    output = {name: harness.folder / "elsewhere" / name for name in ("denoised", "stacked")}
    stages = ["wavelet", "stack"]
    daemon = post_daemon(harness, stages, channels, output, timeout_ms=300).start()
    watch = harness.spawn(harness.lucky_command("watch", daemon.settings["publish"]))
    assert "listening" in watch.stderr.readline()
    camera = daemon.sender()
    camera.store(FRAMES, burst="b")
    daemon.sender("white").store(FRAMES[::-1], burst="b")
    daemon.sender("plain").store(FRAMES, burst="plain")
    assert camera.store(FRAMES, burst="b")["repeat"]
    camera.store(shaken_burst(1), burst="b")
    camera.store(FRAMES, burst="dark", kind="dark")
    camera.store(FRAMES, [0, 2, 3, 4, 5], burst="late")
    wait_until_done(daemon)  # so that the late frame makes both its stages run again
    assert camera.store(FRAMES, [1], burst="late")["revision"] == 2
    wait_until_done(daemon)
    assert daemon.stop() == 0

    def made(channel):
        files = (harness.folder / "elsewhere").glob(f"*/{channel}/*/**/*.fits")
        return {"/".join(path.relative_to(harness.folder).parts[4:]) for path in files}

    assert made("camera") == {n for name in ("b", "b~2", "late") for n in names_for(name, stages)}
    assert (made("white"), made("plain")) == (names_for("b", stages), set())
    assert (daemon.log.count("processed burst"), products_in(daemon.root)) == (10, {})
    line = f"processed camera b~2 (wavelet, {daemon.backend}): 4 files\n"
    deadline = threading.Timer(TIMEOUT_S, watch.kill)  # or a missing line is waited for for ever
    deadline.start()
    assert line in iter(watch.stdout.readline, "")
    deadline.cancel()


def test_a_reload_changes_the_stages_and_their_settings(harness):
    daemon = post_daemon(harness, []).start()
    sender = daemon.sender()
    sender.store(FRAMES, burst="before")
    assert stage_status(daemon) == {}
    for name, levels in ("one", 1), ("two", 2):
        reload(daemon, post=["wavelet"], wavelet={"levels": levels})
        sender.store(FRAMES, burst=name)
        wait_until_done(daemon)
        header = fits.getheader(products_in(daemon.root)[f"{name}/0002.wavelet.fits"])
        assert f"levels={levels}" in header["POSTPARS"]
    pixels = pixels_in(daemon.root)
    assert pixels.keys() == names_for("one", ["wavelet"]) | names_for("two", ["wavelet"])
    assert pixels["one/0002.wavelet.fits"] != pixels["two/0002.wavelet.fits"]
    assert alarms_besides_disk(daemon.status()) == {}


@pytest.fixture
def select(harness):
    """The arguments of `lucky select` for one cube, with every stage on."""
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    (harness.folder / "post.conf").write_text(config_text({"post": list(STAGES), **QUICK}))
    return "select", "cube.fits", "--out", "out", "--metric", "gradient", "--config", "post.conf"


def test_select_makes_what_is_missing_and_what_the_daemon_would(harness, processed_burst, select):
    out = harness.folder / "out"
    (stored,) = harness.lucky_events(*select, "--set", "post=[]")
    name = stored["name"]
    assert products_in(out) == {}
    (again,) = harness.lucky_events(*select)
    assert (again["event"], again["repeat"]) == ("stored", True)
    expected = {
        name + key[1:]: pixels for key, pixels in pixels_in(processed_burst[0].root).items()
    }
    assert pixels_in(out) == expected

    products_in(out)[f"{name}/0005.ksvd.fits"].unlink()  # whose dictionary is frame 2's
    before = identities(out)
    harness.lucky(*select)
    assert pixels_in(out) == expected
    assert before.items() < identities(out).items()


def test_select_fails_for_a_stage_that_does_and_runs_the_others(harness, select):
    (harness.folder / "out").mkdir()
    (harness.folder / "out/denoised").touch()
    result = harness.lucky(*select, "--json", status=1)
    (stored,) = harness.parse_lines(result.stdout)
    assert "wavelet: cannot write to" in result.stderr
    assert products_in(harness.folder / "out").keys() == {f"{stored['name']}.fits"}


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ({"sigma": 5, "gain": 2}, "set noise.sigma or noise.gain, not both"),
        ({"bias": 100}, "noise.bias needs noise.gain"),
        ({"sigma": 5, "read": 2}, "noise.read needs noise.gain"),
    ],
)
def test_noise_settings_that_contradict_each_other_are_refused(harness, select, noise, message):
    for daemon in harness.daemon(noise=noise), harness.daemon([{"noise": noise}]):
        line = 1 + daemon.config.read_text().split("noise = ")[0].count("\n")
        stderr = harness.luckyd("--config", daemon.config, "--check", status=2).stderr
        assert stderr.startswith(f"{daemon.config}:{line}: {message}")
    options = [word for name in noise for word in ("--set", f"noise.{name}={noise[name]}")]
    assert message in harness.lucky(*select, *options, status=2).stderr


@pytest.mark.parametrize("names", ["stack", "wavelet,stack", "[wavelet, stack]"])
def test_stages_may_be_named_without_quotes(harness, select, names):
    log = harness.lucky(*select, "--set", f"post={names}").stderr
    assert {stage for stage in STAGES if f": {stage}, " in log} == set(re.findall(r"\w+", names))


def test_the_error_for_a_wrong_stage_name_lists_the_right_ones(harness, select):
    message = harness.lucky(*select, "--set", "post=wavelet,stak", status=2).stderr
    assert "wavelet, perona_malik, ksvd, stack or reconstruct" in message


def test_a_channel_or_an_option_may_change_the_choice_of_noise(harness, select):
    def noise_of(path):
        return fits.getheader(path)["NOISEPAR"].removesuffix(", safeguard=true, stabilise=true")

    channels = [{"noise": {"sigma": 7}}, {"name": "other", "noise": {"read": 3}}]
    daemon = post_daemon(harness, ["wavelet"], channels, noise={"gain": 2, "bias": 100}).start()
    for channel in "camera", "other":
        daemon.sender(channel).store(FRAMES, burst=channel)
    wait_until_done(daemon)
    paths = products_in(daemon.root)
    assert noise_of(paths["camera/0002.wavelet.fits"]) == "sigma=7, gain=0, bias=0, read=0"
    assert noise_of(paths["other/0002.wavelet.fits"]) == "sigma=0, gain=2, bias=100, read=3"

    (harness.folder / "post.conf").write_text('post = ["wavelet"]; noise = { sigma = 7; };')
    harness.lucky(*select, "--set", "noise.bias=5", "--set", "noise.gain=2")
    path = min(products_in(harness.folder / "out").values())
    assert noise_of(path) == "sigma=0, gain=2, bias=5, read=0"


def test_products_need_a_folder_of_their_own(harness):
    daemon = harness.daemon(output={"root": "out", "denoised": "out/good"})
    stderr = harness.luckyd("--config", daemon.config, "--check", status=2).stderr
    assert "output.good and output.denoised must be different folders" in stderr
