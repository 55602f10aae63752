"""A small archive of two synchronised cameras, for the commands that read an archive."""

import json

import numpy as np

from support.reference import make_burst
from support.sensor import LIGHT, SHAPE, expose

DAY = "20260314"
LATEST = {"dark": "latest", "flat": "latest"}
SCENE = make_burst(6, SHAPE) // 4
# The follower's sharpest frames are others than the leader's.
FRAMES = {"wide": expose(SCENE), "narrow": expose(SCENE[::-1], seed=1)}


def store(sender, frames, burst, start, cards=None, **fields):
    for index, pixels in enumerate(frames):
        own = {"OBJECT": "spot", "TEMP": index, **(cards or {})}
        time = f"{start}.{index}25"
        sender.send_frame(
            pixels, burst=burst, index=index, count=len(frames), time=time, cards=own, **fields
        )
    return sender.reply("stored")


def observe(harness):
    """Returns the stopped daemon. Its bursts of 14 March are darks, flats, b, b~2 and noon-flats.

    `wide` calibrates itself and keeps half. `narrow` follows it, and has a metric of its own.
    """
    channels = [
        {"name": "wide", "keep": 0.5, "metric": "gradient", **LATEST},
        {"name": "narrow", "follow": "wide", "metric": "mfgs"},
    ]
    daemon = harness.daemon(channels).start()
    wide, narrow = daemon.sender("wide"), daemon.sender("narrow")
    store(wide, expose(0, 9), "darks", "2026-03-14T07:00:00", kind="dark")
    store(wide, expose(LIGHT, 9), "flats", "2026-03-14T07:01:00", kind="flat")
    for turn, start in enumerate(("14T08:00:00", "14T08:01:00", "15T08:00:00")):
        for sender, frames in zip((wide, narrow), FRAMES.values(), strict=True):
            store(sender, np.roll(frames, turn, 0), "b", f"2026-03-{start}", run="night 1")
    other = expose(LIGHT, 9, flat=np.linspace(1.2, 0.8, SHAPE[1]))
    store(wide, other, "noon-flats", "2026-03-14T12:00:00", kind="flat")
    assert daemon.stop() == 0
    return daemon


def manifests(root):
    """Maps CHANNEL/DAY/NAME to each manifest."""
    folder = root / "manifests"
    paths = sorted(folder.rglob("*.json"))
    return {str(p.relative_to(folder).with_suffix("")): json.loads(p.read_text()) for p in paths}


def everything(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
