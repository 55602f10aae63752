"""`output.day_starts` chooses a new burst's folder, and never loses track of a stored one."""

from datetime import UTC, datetime, timedelta

import pytest
from support.checks import check_latest, read_manifest
from support.reference import make_burst

FRAMES = make_burst(4, (24, 32))


def start(harness, day_starts, **settings):
    daemon = harness.daemon(**settings)
    daemon.settings["output"]["day_starts"] = day_starts
    return daemon.start()


@pytest.mark.parametrize(
    ("day_starts", "days"),
    [
        (
            "20:00",
            {
                "2026-03-13T19:59:59.999": "20260313",
                "2026-03-13T20:00": "20260314",
                "2026-03-14T09:00:00+08:00": "20260314",
                "2016-12-31T23:59:60": "20170101",
                "2026-03-14": "20260314",
                "9999-12-31T23:00": "99991231",
            },
        ),
        ("12:00", {"2026-03-01T03:00": "20260228", "2026-03-01": "20260301"}),
        (None, {"2016-12-31T23:59:60": "20161231", "0001-01-01T00:00": "00010101"}),
    ],
)
def test_a_day_has_the_date_on_which_most_of_it_lies(harness, day_starts, days):
    daemon = start(harness, day_starts)
    sender = daemon.sender()
    found = {time: read_manifest(sender.store(FRAMES, time=time), daemon.root)[0] for time in days}
    assert found == days


def test_a_burst_without_a_time_goes_by_its_arrival(harness):
    began = datetime.now(UTC) + timedelta(hours=1) - timedelta(days=1)
    daemon = start(harness, f"{began:%H:%M}")
    day, _ = read_manifest(daemon.sender().store(FRAMES), daemon.root)
    assert day == f"{began + timedelta(hours=12, seconds=-60):%Y%m%d}"


def test_a_stored_burst_keeps_its_day_when_the_setting_changes(harness):
    daemon, time = start(harness, None, timeout_ms=100), "2026-03-13T23:00:00"
    daemon.sender().store(FRAMES, burst="whole", time=time)
    daemon.sender().store(FRAMES, range(3), burst="paused", time=time)
    daemon.settings["output"]["day_starts"] = "20:00"
    sender = daemon.restart().sender()
    assert sender.store(FRAMES, burst="whole", time=time)["repeat"]
    late = sender.store(FRAMES, [3], burst="paused", time=time)
    assert check_latest(late, FRAMES, daemon.root)["counts"]["missing"] == 0
    sender.store(FRAMES, burst="new", time=time)
    stored = {
        path.relative_to(daemon.root / "good/camera") for path in daemon.root.glob("good/*/*/*")
    }
    assert set(map(str, stored)) == {"20260313/whole", "20260313/paused", "20260314/new"}


def test_select_takes_it_from_the_settings_file_and_refuses_other_text(harness):
    harness.write_fits("in.fits", FRAMES, **{"DATE-OBS": "2026-03-13T23:00:00"})
    (harness.folder / "my.conf").write_text('output = { root = "x"; day_starts = "20:00"; };')
    harness.lucky("select", "in.fits", "--config", "my.conf", "--out", "out")
    assert [path.name for path in harness.folder.glob("out/good/*/*")] == ["20260314"]
    for text in ("24:00", "20", "8:00 pm", "20:00+08"):
        refused = harness.lucky("rank", "in.fits", f"--set=output.day_starts={text}", status=2)
        assert "day_starts must be a time in UTC" in refused.stderr
