"""Deleting bad frames by age or for space is opt-in and recorded, and spares every good frame."""

import os
from pathlib import Path

import pytest
from support.checks import check_latest, column, indices, latest_manifest, snapshot
from support.disks import MIB, daemon_on
from support.harness import QUICK_RANKING, next_alarm, wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(4, (500, 520))  # with half of them kept, 1 MiB is good and 1 MiB bad
KEEP_HALF = {"keep": 0.5, **QUICK_RANKING}
A_SECOND_IN_HOURS = 0.0003


def check_deleted(first, root, why, frames=FRAMES):
    """All that changed since the burst's first `stored` is that its bad frames went, for `why`."""
    manifest = check_latest(first, frames, root)
    expected = [
        entry | {"path": None, "deleted": why} if entry["verdict"] in ("bad", "invalid") else entry
        for entry in first["frames"]
    ]
    assert manifest["frames"] == expected
    assert manifest["revision"] == (1 if why == "discard" else 2)
    assert not list(root.glob(f"bad/{first['channel']}/*/{first['name']}*"))


def check_untouched(first, root):
    assert check_latest(first, FRAMES, root)["frames"] == first["frames"]


def test_discarded_frames_are_recorded(harness):
    daemon = harness.daemon(bad_frames="discard", **KEEP_HALF).start()
    frames = FRAMES.copy()
    frames[1] = 0
    event = daemon.sender().store(frames)
    assert (indices(event, "invalid"), event["counts"]["bad"]) == ([1], 1)
    check_deleted(event, daemon.root, "discard", frames)


def test_old_bad_frames_go_only_where_a_limit_asks_for_it(harness):
    limits = {"never": None, "later": 1.0, "soon": A_SECOND_IN_HOURS}
    channels = [{"name": name, "bad_max_age_hours": hours} for name, hours in limits.items()]
    daemon = harness.daemon(channels, **KEEP_HALF).start()
    events = daemon.subscriber()
    dark = daemon.sender("soon").store(FRAMES, kind="dark")
    stored = {name: daemon.sender(name).store(FRAMES) for name in limits}

    deleted = events.next("deleted")
    assert (deleted["channel"], deleted["name"]) == ("soon", stored["soon"]["name"])
    assert events.counters(lambda now: now["deleted_frames"], channel=2)["deleted_frames"] == 2
    check_deleted(stored["soon"], daemon.root, "age")
    for event in (dark, stored["never"], stored["later"]):
        check_untouched(event, daemon.root)


def test_a_resent_burst_whose_bad_frames_were_deleted_is_a_repeat(harness):
    daemon = harness.daemon(**KEEP_HALF, bad_max_age_hours=A_SECOND_IN_HOURS).start()
    events, sender = daemon.subscriber(), daemon.sender()
    first = sender.store(FRAMES)
    events.next("deleted")
    again = sender.store(FRAMES, burst=first["burst"])
    assert (again["repeat"], again["revision"]) == (True, 2)
    check_deleted(first, daemon.root, "age")


def test_a_late_frame_joins_a_burst_whose_bad_frames_were_deleted(harness):
    daemon = harness.daemon(
        **KEEP_HALF, timeout_ms=500, bad_max_age_hours=A_SECOND_IN_HOURS
    ).start()
    events, sender = daemon.subscriber(), daemon.sender()
    first = sender.store(FRAMES, [0, 1, 2])
    events.next("deleted")
    event = sender.store(FRAMES, [3], burst=first["burst"])
    assert (event["revision"], event["added"], event["counts"]["good"]) == (3, 1, 2)
    assert [entry.get("deleted") for entry in event["frames"]].count("age") == 1
    events.next("deleted")
    manifest = check_latest(event, FRAMES, daemon.root)
    assert [entry.get("deleted") for entry in manifest["frames"]].count("age") == 2


@pytest.mark.parametrize("why", ["age", "space"])
def test_a_deletion_that_a_crash_cut_short_is_finished_and_recorded(harness, why):
    daemon = harness.daemon(**KEEP_HALF).start()
    first = daemon.sender().store(FRAMES)
    daemon.kill()
    bad_file = Path(first["frames"][indices(first, "bad")[0]]["path"])
    bad_file.unlink()
    bad_file.parent.rename(f"{bad_file.parent}~{why}")
    daemon.settings["bad_max_age_hours"] = 1.0
    daemon.start()
    wait_until(lambda: not list(daemon.root.glob("bad/camera/*/*")), "the folder to go")
    wait_until(lambda: latest_manifest(first, daemon.root)["revision"] == 2, "the record")
    check_deleted(first, daemon.root, why)


def test_a_file_that_is_not_a_bad_frame_is_never_deleted(harness):
    daemon = harness.daemon(**KEEP_HALF).start()
    first = daemon.sender().store(FRAMES)
    daemon.stop()
    folder = Path(first["frames"][indices(first, "bad")[0]]["path"]).parent
    (folder / "notes.txt").write_text("an observer's")
    (folder.parent / "link").symlink_to(
        Path(first["frames"][indices(first, "good")[0]]["path"]).parent
    )
    good = snapshot(daemon.root / "good")
    daemon.settings["bad_max_age_hours"] = A_SECOND_IN_HOURS
    daemon.start()
    wait_until(lambda: latest_manifest(first, daemon.root)["revision"] == 2, "the record")
    daemon.subscriber().next("status")
    assert [path.read_text() for path in daemon.root.rglob("notes.txt")] == ["an observer's"]
    assert snapshot(daemon.root / "good") == good


def start_reclaiming(harness, disk, channels=({},), min_free_mib=4, **settings):
    output = {"min_free_mib": min_free_mib}
    settings = KEEP_HALF | {"reclaim_bad": True} | settings
    daemon = daemon_on(harness, disk, channels, output, **settings).start()
    return daemon, daemon.subscriber()


def test_the_oldest_bad_frames_of_any_channel_go_first_and_no_more_than_needed(harness, tmpfs):
    disk = tmpfs(mib=32)
    channels = [{"name": "kept", "reclaim_bad": False}, {"name": "red"}, {"name": "blue"}]
    daemon, events = start_reclaiming(harness, disk, channels)
    # Neither the channels nor the names are in the order of age.
    order = [("kept", "m"), ("blue", "z"), ("red", "y"), ("blue", "k"), ("red", "a"), ("blue", "b")]
    stored = []
    for channel, burst in order:
        stored.append(daemon.sender(channel).store(FRAMES, burst=burst))
        check_untouched(stored[-1], daemon.root)

    disk.fill(leave=3 * MIB // 2)
    deleted = [events.next("deleted") for _ in range(3)]
    assert [(event["channel"], event["name"]) for event in deleted] == order[1:4]
    for _ in range(2):
        events.next("status")
    assert disk.free_bytes >= 4 * MIB
    for event in stored[1:4]:
        check_deleted(event, daemon.root, "space")
    for event in (stored[0], *stored[4:]):
        check_untouched(event, daemon.root)


@pytest.mark.parametrize("inodes_too", [False, True], ids=["blocks", "blocks and inodes"])
def test_reclaiming_works_on_a_disk_with_nothing_free(harness, tmpfs, inodes_too):
    disk = tmpfs(inodes=200)
    daemon, events = start_reclaiming(harness, disk, min_free_mib=1)
    stored = [daemon.sender().store(FRAMES) for _ in range(2)]
    daemon.stop()
    disk.fill()
    if inodes_too:
        disk.use_up_inodes()
    daemon.start()
    wait_until(lambda: latest_manifest(stored[0], daemon.root)["revision"] == 2, "the record")
    events.counters(lambda now: now["deleted_frames"])
    check_deleted(stored[0], daemon.root, "space")


def test_old_bad_frames_are_deleted_to_store_a_held_burst(harness, tmpfs):
    disk = tmpfs()
    daemon, _ = start_reclaiming(harness, disk, min_free_mib=1)
    sender = daemon.sender()
    oldest, _, _ = (sender.store(FRAMES) for _ in range(3))
    disk.fill(leave=3 * MIB // 2)  # over min_free_mib, but too little for a burst
    event = sender.store(FRAMES)
    manifest = check_latest(event, FRAMES, daemon.root)
    assert all(column(manifest, "path")[index] for index in indices(event, "good"))
    check_deleted(oldest, daemon.root, "space")


def test_good_frames_stay_when_no_bad_ones_are_left(harness, tmpfs):
    disk = tmpfs()
    daemon, events = start_reclaiming(harness, disk)
    sender = daemon.sender()
    first = sender.store(FRAMES)
    disk.fill()
    events.next("deleted")
    sender.send_burst(FRAMES)
    for _ in range(3):
        next_alarm(events, "store")
    check_deleted(first, daemon.root, "space")
    disk.free_space()
    check_latest(sender.reply("stored"), FRAMES, daemon.root)


def test_bad_frames_stay_when_it_is_another_disk_that_is_full(harness, tmpfs):
    disk, elsewhere = tmpfs(), tmpfs()
    output = {"bad": elsewhere.path / "bad", "min_free_mib": 4}
    daemon = daemon_on(harness, disk, output=output, **KEEP_HALF, reclaim_bad=True).start()
    events, sender = daemon.subscriber(), daemon.sender()
    first = sender.store(FRAMES)
    disk.fill()
    sender.send_burst(FRAMES)
    for _ in range(3):
        next_alarm(events, "store")
    assert all(os.path.exists(path) for path in column(first, "path"))
    disk.free_space()
    for event in (first, sender.reply("stored")):
        manifest = check_latest(event, FRAMES, daemon.root, [daemon.root / "good", output["bad"]])
        assert manifest["revision"] == 1


def test_by_default_a_full_disk_deletes_nothing(harness, disk):
    daemon = daemon_on(harness, disk, **KEEP_HALF).start()
    events, sender = daemon.subscriber(), daemon.sender()
    first = sender.store(FRAMES)
    disk.fill(daemon)
    sender.send_burst(FRAMES)
    for _ in range(3):
        next_alarm(events, "store")
    check_untouched(first, daemon.root)
