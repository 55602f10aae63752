"""The page of `lucky report`, in headless Chromium."""

import re
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from support import browser
from support.harness import wait_until
from support.previews import picture
from support.reports import FRAMES, HOSTILE, store_day, write_bursts

pytestmark = pytest.mark.no_sanitizer


@pytest.fixture(scope="module")
def page(module_harness):
    with browser.launch(module_harness) as tab:
        yield tab


@pytest.fixture(scope="module")
def day(module_harness):
    return store_day(module_harness)


def show(harness, page, *args, width=1200, **options):
    path = harness.folder / f"report{len(list(harness.folder.glob('*.html')))}.html"
    harness.lucky("report", *args, "--html", path, **options)
    page.open(path.as_uri(), width)
    loaded = f"location.href.endsWith('{path.name}') && document.readyState == 'complete'"
    wait_until(lambda: page.value(loaded), "the page")
    assert page.errors() == []
    assert page.value("document.documentElement.scrollWidth") <= width
    return path


def dots(page, plot):
    """Returns the dots of the first such plot in screen pixels, as rows of x and y."""
    (path, *_) = page.each(f".{plot} .dots", "it.getAttribute('d')")
    matrix = "(m => [m.a, m.d, m.e, m.f])(it.getScreenCTM())"
    x_scale, y_scale, x, y = page.each(f".{plot} .dots", matrix)[0]
    return np.array(re.findall(r"M(\d+) (\d+)", path), float) * [x_scale, y_scale] + [x, y]


def labels(page, selector, axis):
    """Returns where the middle of each label is along x or y, by its text."""
    side = {"x": "width", "y": "height"}[axis]
    middle = f"(box => box.{axis} + box.{side} / 2)(it.getBoundingClientRect())"
    return dict(page.each(selector, f"[it.textContent, {middle}]"))


def test_the_page_needs_nothing_else_and_shows_text_as_text(harness, page, day):
    daemon, events = day
    path = show(harness, page, daemon.root, "--config", daemon.config, width=400)
    requests = [each["request"]["url"] for each in page.reported("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.value("document.title") == "Observing report 2026-03-14"
    assert page.texts("h2") == ["blue", "red"]
    assert page.texts("td, p").count(HOSTILE) == 2
    assert page.texts(".key") == ["1 science", "1 science", "1 dark", "1 flat"]
    assert page.each(".light .dots", "it.getAttribute('d').split('M').length - 1") == [1, 1]

    best = next(each["index"] for each in events["late"]["frames"] if each["rank"] == 1)
    assert page.each("img", "it.alt") == [f"frame {best}, rank 1", "stack"]
    assert page.each("img", "it.naturalWidth") == [FRAMES.shape[2]] * 2
    shown = picture({"best": {"png": page.each("img", "it.src")[0].split(",")[1]}}, "best")
    assert np.corrcoef(shown.ravel(), FRAMES[best].ravel())[0, 1] > 0.999


def test_dots_and_gaps_lie_where_the_axes_say(harness, page, day):
    minutes, r0_cm = [0, 1, 2, 10, 11], [5, 10, 7.5, 2.5, 5]
    bursts = [(60 * at, r0, {}) for at, r0 in zip(minutes, r0_cm, strict=True)]
    dark = {key: day[1]["dark"][key] for key in ("kind", "counts", "frames")}
    write_bursts(harness.folder, day[1]["late"], [*bursts, (300, 9, dark)])
    show(harness, page, ".")
    x, y = labels(page, ".seeing .times span", "x"), labels(page, ".seeing .level", "y")
    expected = [(x[f"02:{at:02}"], y[f"{r0:g}"]) for at, r0 in zip(minutes, r0_cm, strict=True)]
    np.testing.assert_allclose(dots(page, "seeing"), expected, atol=1.5)
    edges = page.each(".seeing .gaps", "(box => [box.left, box.right])(it.getBoundingClientRect())")
    np.testing.assert_allclose(edges, [[x["02:02"], x["02:10"]]], atol=1.5)
    assert page.texts("dd b")[:4] == ["5", "10", "5.0 cm", "8 min 00 s"]


def test_lost_frames_and_damaged_manifests_leave_a_page_that_says_so(harness, page, day):
    daemon, events = day
    root = shutil.copytree(daemon.root, harness.folder / "<copy>")
    for folder in ("good/red", "bad/red"):
        shutil.rmtree(root / folder)
    first, second = sorted(events["late"]["frames"], key=lambda each: each["rank"])[:2]
    (root / f"good/blue/20260314/late/{first['index']:04}.fits").unlink()
    (root / "manifests/red/20260314/dark.json").write_text("")
    show(harness, page, root, status=1)
    assert page.each("img", "it.alt") == [f"frame {second['index']}, rank 2"]
    assert page.texts(".absent") == ["Its frames cannot be read"]
    assert [note.split(" no longer")[0] for note in page.texts(".notes li")] == [
        "1 frame",
        "8 frames",
    ]
    assert page.texts(".problems li")[0].startswith(f"{root}/manifests/red/20260314/dark.json")


def test_bursts_without_times_and_several_days_are_plotted(harness, page, day):
    event, untimed = day[1]["late"], [(None, 5, {}), (None, 8, {})]
    write_bursts(harness.folder, event, untimed, day="20140102")
    show(harness, page, ".")
    assert (page.texts(".seeing .times span"), len(dots(page, "seeing"))) == (
        ["bursts in order"],
        2,
    )

    today = datetime.now(UTC)
    write_bursts(harness.folder, event, untimed, day=f"{today:%Y%m%d}")
    write_bursts(harness.folder, event, [(0, 5, {})], day="20200314")
    show(harness, page, ".")
    assert page.texts(".seeing .times span") == ["2020-03-14", f"{today:%F}"]
    assert len(dots(page, "seeing")) == 3
    assert page.texts(".notes li") == [
        "2 bursts without a time of day, shown when stored",
        "2 bursts without a time of day, not plotted",
    ]
