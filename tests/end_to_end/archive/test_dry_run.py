"""A channel with `dry_run` writes nothing, and its events, alarms, log and senders all say so."""

import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column
from support.harness import alarm_codes, next_alarm
from support.reference import make_burst


def warning_about(daemon):
    endpoint = daemon.channel()["endpoint"]
    return f"the channel at {endpoint} is set to dry_run: it throws every frame away"


@pytest.mark.threads
def test_a_dry_run_writes_nothing_and_says_so_everywhere(harness):
    daemon = harness.daemon([{"dry_run": True}, {"name": "real"}], post=["wavelet"]).start()
    events, frames = daemon.subscriber(), make_burst()
    for _ in range(2):  # with nothing kept, nothing is a repeat
        event = daemon.sender().store(frames, burst="trial")
        check_ranking(events.next("ranked"), frames, "clarity")
        assert events.next("stored")["dry_run"] is event["dry_run"] is True
        assert column(event, "path") == [None] * len(frames)
        assert column(event, "deleted") == ["discard"] * len(frames)
        assert "no frame was written" in event["warnings"][0]
    assert not [path for path in daemon.root.rglob("*") if "trial" in path.name]
    assert next_alarm(events, "dry_run")["channel"] == "camera"
    assert "dry_run" in alarm_codes(daemon.status())
    assert "NOTHING WAS WRITTEN" in daemon.log

    real = daemon.sender("real").store(frames)
    assert "dry_run" not in real
    assert column(real, "digest") == column(event, "digest")

    daemon.channel()["dry_run"] = False
    check_stored(daemon.restart().sender().store(frames, burst="trial"), frames, daemon.root)


def test_lucky_send_warns_once_and_marks_every_burst(harness):
    daemon = harness.daemon([{"dry_run": True}, {"name": "real"}]).start()
    fits.writeto(harness.folder / "cube.fits", make_burst())
    dry, real = (
        harness.lucky("send", channel["endpoint"], "cube.fits", "--frames", 2)
        for channel in daemon.settings["channels"]
    )
    assert (dry.stderr, real.stderr) == (f"lucky: warning: {warning_about(daemon)}\n", "")
    assert [each.stdout.count("NOTHING WAS WRITTEN") for each in (dry, real)] == [3, 0]
