"""Archives for the tests of `lucky report`."""

import json
from datetime import datetime, timedelta

from support.monitoring import seeing
from support.products import wait_until_done
from support.reference import make_burst

FRAMES = make_burst(4)
START = datetime(2026, 3, 14, 2)
HOSTILE = '=1+1,"<img src=x onerror=alert(1)>\n</table>\x1b[2J &amp; 太阳'


def time_at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def store_day(harness):
    """Stores a short day of two cameras. Returns the root and each burst's latest event by name."""
    channels = [{"name": "red", "post": ["stack"]}, {"name": "blue", "timeout_ms": 100}]
    daemon = harness.daemon(channels, keep=0.5)
    daemon.settings["output"] |= {"min_free_mib": 0, "stacked": harness.folder / "stacks"}
    red, blue = daemon.start().sender("red"), daemon.sender("blue")
    cards = {"OBJECT": HOSTILE, "WAVELNTH": [656.3, "[nm]"], "EXPTIME": 0.01}
    blue.store(FRAMES, range(3), burst="late", time=time_at(20))
    events = [
        red.store(FRAMES, burst="dark", time=time_at(0), kind="dark"),
        red.store(FRAMES, burst="flat", time=time_at(5), kind="flat"),
        red.store(FRAMES, burst="sun", time=time_at(10), run="@run", cards=cards),
        blue.store(FRAMES, [3], burst="late", time=time_at(20)),
    ]
    wait_until_done(daemon)
    daemon.stop()
    return daemon, {event["name"]: event for event in events}


def write_bursts(root, event, bursts, day="20260314"):
    """Writes a manifest like `event` for each (seconds, r0_cm, other members) of `bursts`."""
    folder = root / "manifests" / event["channel"] / day
    folder.mkdir(parents=True, exist_ok=True)
    for number, (seconds, r0_cm, members) in enumerate(bursts):
        name = f"b{number}"
        time = None if seconds is None else time_at(seconds)
        own = {"burst": name, "name": name, "time": time, "seeing": seeing(r0_cm, 5, 10)}
        (folder / f"{name}.json").write_text(json.dumps(event | own | members) + "\n")
    return folder
