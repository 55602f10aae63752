"""The monitor's page, in headless Chromium."""

import signal

import pytest
from support import browser
from support.checks import column
from support.harness import wait_until
from support.monitoring import Monitor, Publisher, seeing, write_manifest
from support.reference import make_burst

pytestmark = pytest.mark.no_sanitizer

FRAMES = make_burst(10)
FRAMES[2] = 0
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; 太阳'


@pytest.fixture(scope="module")
def page(module_harness):
    with browser.launch(module_harness) as tab:
        yield tab


@pytest.fixture(scope="module")
def daemon_events(module_harness):
    """A real daemon's `stored` and `status`, for tests to vary."""
    daemon = module_harness.daemon().start()
    return daemon.sender().store(FRAMES), daemon.status() | {"alarms": []}


def figures(page):
    return dict(zip(page.texts("dt"), page.texts("dd"), strict=True))


def test_a_burst_is_shown_with_its_cut_its_reasons_and_its_pictures(harness, page):
    daemon = harness.daemon([{}, {"name": "idle"}], keep=0.4, timeout_ms=300).start()
    monitor = Monitor(harness, "--config", daemon.config)
    monitor.overview()
    page.open(monitor.url).wait_for("h2", "idle")
    event = daemon.sender().store(FRAMES, range(9), burst="first")
    page.wait_for(".burst", "first")

    ranked = sorted((each for each in event["frames"] if each["rank"]), key=lambda it: it["rank"])
    cut = f"cut at {ranked[3]['score']:.4g}"
    assert page.texts(".key") == ["4 good", "4 bad", "1 invalid", "1 missing", cut]
    assert page.texts(".reasons .invalid") == [f"{column(event, 'reason')[2]} #2"]
    assert page.texts(".reasons .missing") == ["missing #9"]
    (level,) = page.each("svg .cut", "it.getBBox().y")
    assert page.each("svg .good", "it.getBBox().y + it.getBBox().height") == [pytest.approx(level)]
    assert page.each("svg .bad", "it.getBBox().y") == [pytest.approx(level)]
    assert page.each("svg .good, svg .bad", "it.getAttribute('d').split('V').length - 1") == [4, 4]
    assert page.texts(".quality") == [f"{event['quality']:.3f}"]
    assert page.texts(".backend") == [harness.backend] * 2
    assert page.texts("[data-name=idle] .scores .empty") == ["No burst yet"]

    shown = "it.hidden ? 0 : it.naturalWidth"
    wait_until(
        lambda: page.each(".previews img", shown) == [event["region"][3]] * 2 + [0, 0], "pictures"
    )
    assert page.texts(".best span")[0].startswith(f"#{ranked[0]['index']} ")
    assert page.texts(".worst span")[0].startswith(f"#{ranked[-1]['index']} ")
    assert page.texts(".comparison") == []

    for width in (320, 700, 1100):
        page.resize(width, 700)
        assert page.value("document.documentElement.scrollWidth") == width
    asked = {each["request"]["url"] for each in page.reported("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith((monitor.url, "data:image/png"))} == set()
    assert page.errors() == []


def test_seeing_is_plotted_from_the_manifests_with_gaps_and_in_the_unit_that_is_known(
    harness, page, daemon_events
):
    event, status = daemon_events
    released = {name: value for name, value in event.items() if name != "seeing"}
    r0_cm = [released, 8, 16, None, 12, 4, released, 10.04]
    for number, each in enumerate(r0_cm):
        manifest = each if each is released else event | {"seeing": each and seeing(each, 6.84, 17)}
        write_manifest(harness.folder, manifest, f"b{number}", 0.3, 10 * (len(r0_cm) - number))
    publisher = Publisher(harness, "--manifests", harness.folder)
    publisher.sync_status(status)
    page.open(publisher.monitor.url).wait_for(".seeing strong", "r₀ 10 cm")
    assert page.texts(".seeing span") == ["at 500 nm, higher is better · D/r₀ 6.8"]
    (zero,) = page.each(".seeing .axis:first-child", "it.getBBox().y")
    lines = page.each(".seeing .mean", "it.getAttribute('d').slice(1, -2).split('L')")
    heights = [[zero - float(point.split()[1]) for point in line] for line in lines]
    assert [[round(8 * each / heights[0][0]) for each in line] for line in heights] == [
        [8, 16],
        [12, 4],
        [10],
    ]
    assert len(page.texts(".history .mean")) == len(page.texts(".seeing .latest")) == 1

    publisher.publish(event, seeing=None)
    page.wait_for(".seeing span", "r₀ in cm, unknown for the latest burst")
    assert page.texts(".seeing strong, .seeing .latest") == []
    publisher.publish(event, seeing=seeing(None, None, 21.46))
    page.wait_for(".seeing strong", "λ/r₀ 21.5 px")
    assert page.texts(".seeing span") == ["lower is better"]
    assert page.errors() == []


def test_a_reconstruction_is_shown_unbinned_beside_the_best_frame_of_its_own_burst(harness, page):
    daemon = harness.daemon(post=["reconstruct"]).start()
    monitor = Monitor(harness, "--config", daemon.config)
    monitor.overview()
    page.open(monitor.url, width=1280).wait_for(".comparison p", "with the next reconstruction")
    event = daemon.sender().store(FRAMES, burst="first")
    page.wait_for(".comparison p", "Burst first: ")
    daemon.sender().store(FRAMES, burst="second", kind="dark")
    page.wait_for(".comparison p", "The earlier burst first: ")

    pair = monitor.channel()["reconstruction"]
    pictures = [f"data:image/png;base64,{pair[each]['png']}" for each in ("best", "reconstruction")]
    assert page.each(".raw img, .reconstructed img", "it.src") == pictures
    assert page.texts(".raw span")[0].startswith(f"#{column(event, 'rank').index(1)} ")
    assert page.texts(".reconstructed span") == ["from 9 frames"]
    for width in (320, 700, 1280):
        page.resize(width, 700)
        assert page.value("document.documentElement.scrollWidth") == width
        assert min(page.each(".comparison img", "it.clientWidth")) >= 256
    assert page.errors() == []


def test_rates_losses_disks_backlog_and_alarms(harness, page, daemon_events):
    status, publisher = daemon_events[1], Publisher(harness)
    stages = {"stack": {"state": "idle", "backlog": 0}, "ksvd": {"state": "working", "backlog": 5}}
    before = status["channels"][0] | {"frames": 0, "missing": 4, "post": stages}
    publisher.sync_status(status, channels=[before])
    page.open(publisher.monitor.url).wait_for("#state", "Running")
    publisher.monitor.overview(lambda now: now["silent_s"] > 0.6)

    stages = stages | {"ksvd": {"state": "working", "backlog": 12}}
    after = before | {"frames": 500, "missing": 7, "skipped_bursts": 2, "post": stages}
    disk = {"path": "/d", "free_bytes": 3 << 30, "total_bytes": 9 << 30, "seconds_to_full": 1500}
    alarm = {"event": "alarm", "channel": "camera", "code": "gpu", "reason": "it fell off"}
    publisher.publish(alarm)
    publisher.publish(alarm, code="skipped", reason="two bursts")
    span_s = publisher.sync_status(status, channels=[after], disks=[disk], alarms=[alarm])["span_s"]
    page.wait_for("#state", "1 alarm")

    shown = figures(page)
    assert float(shown["Frames/s"]) == pytest.approx(500 / span_s, rel=0.01)
    assert (shown["Missing frames"], shown["Skipped bursts"]) == ("7 (+3)", "2 (+2)")
    assert (shown["Backlog of stack"], shown["Backlog of ksvd"]) == (
        "0 bursts",
        "12 bursts, growing",
    )
    assert page.texts("#disks li > :not(.gauge)") == ["Disk", "full in 25 min", "3 GiB free"]
    assert page.texts("#alarms .lasting") == ["camera: gpu it fell off"]
    assert page.texts("#alarms .past strong") == ["camera: skipped"]
    assert page.errors() == []


def test_markup_in_events_is_shown_as_text(harness, page, daemon_events):
    (event, status), publisher = daemon_events, Publisher(harness, "--manifests", MARKUP)
    frames = [each | {"reason": f"{MARKUP}!"} for each in event["frames"]]
    publisher.publish(event, name=MARKUP, reason=MARKUP, frames=frames)
    disks = [status["disks"][0] | {"path": MARKUP}] * 2
    publisher.sync_status(status, disks=disks, alarms=[{"code": MARKUP, "reason": MARKUP}])
    page.open(publisher.monitor.url, width=320)
    for place in (".burst", ".remark", ".reasons strong", "#alarms strong", "#disks", "#notices"):
        page.wait_for(place, MARKUP)
    assert page.each("body script, body img[src]", "it.outerHTML") == []
    assert page.value("[document.title, document.documentElement.scrollWidth]") == [
        "1 alarm · luckyd",
        320,
    ]
    assert page.errors() == []


def test_odd_bursts_are_drawn(harness, page, daemon_events):
    (event, status), publisher = daemon_events, Publisher(harness)
    alike = {"verdict": "good", "score": 0, "rank": 1, "reason": None}
    dark = {"verdict": "unranked", "score": None, "rank": None, "reason": "dark"}
    bursts = {"one": [alike], "long": [alike | {"score": i * 1e-30} for i in range(10_000)]}
    bursts |= {"dark": [dark] * 3, "equal": [alike | {"score": 5e12}, alike | {"score": 5e12}]}
    for name, frames in bursts.items():
        frames = [frame | {"index": index} for index, frame in enumerate(frames)]
        kind = "dark" if name == "dark" else "science"
        publisher.publish(event, channel=name, kind=kind, quality=None, frames=frames)
    publisher.sync_status(
        status, channels=[status["channels"][0] | {"name": name} for name in bursts]
    )
    page.open(publisher.monitor.url).wait_for("#state", "Running")
    assert page.each("svg .bars", "it.getBBox().height > 0") == [True] * len(bursts)
    assert page.texts(".reasons li") == ["Stored whole, as its kind is dark"]
    assert page.errors() == []


def test_the_page_says_whether_the_daemon_or_the_monitor_is_down_and_recovers(harness, page):
    daemon = harness.daemon()
    monitor = Monitor(harness, "--config", daemon.config)
    page.open(monitor.url).wait_for("#headline", "Nothing heard from the daemon")
    daemon.start().sender().store(FRAMES, burst="early")
    wait_until(lambda: not page.texts("#headline"), "the banner to go")
    page.wait_for(".burst", "early")

    daemon.process.send_signal(signal.SIGSTOP)
    page.wait_for("#headline", "The daemon has been quiet for")
    assert page.value("document.title") == "Quiet · luckyd"
    assert page.each("main", "getComputedStyle(it).filter") == ["grayscale(1)"]
    assert (monitor.metrics()["up"], "uptime_seconds" in monitor.metrics()) == (0, False)

    monitor.stop()
    page.wait_for("#headline", "No answer from the monitor")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.sender().store(FRAMES, burst="unseen")
    Monitor(harness, daemon.settings["publish"], listen=monitor.address)
    page.wait_for(".burst", "unseen")
    wait_until(lambda: not page.texts("#headline"), "the banner to go")
    assert page.reported("Runtime.exceptionThrown") == []
