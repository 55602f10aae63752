"""Every socket type takes frames, and each channel keeps its own settings and endpoint."""

import pytest
from support.checks import check_ranking, check_stored, read_manifest
from support.harness import free_tcp_endpoint
from support.reference import make_burst

pytestmark = pytest.mark.threads


def test_every_socket_type_takes_frames_whether_it_binds_or_connects(harness):
    channels = [
        {"name": f"{kind}-{bind}", "socket": kind, "bind": bind}
        for kind in ("router", "pull", "sub")
        for bind in (None, True, False)
    ]
    daemon = harness.daemon(channels, memory_mib=1).start()
    events = daemon.subscriber()
    for seed, channel in enumerate(channels):
        frames = make_burst(3, seed=seed)
        daemon.sender(channel["name"]).send_burst(frames)
        event = events.next("stored")
        assert event["channel"] == channel["name"]
        check_ranking(event, frames, "clarity")
        check_stored(event, frames, daemon.root)


def test_more_bursts_than_fit_in_memory_arrive_whole_over_tcp(harness):
    daemon = harness.daemon([{"endpoint": free_tcp_endpoint()}], memory_mib=1).start()
    sender = daemon.sender()
    bursts = [make_burst(5, (200, 200), seed=seed) for seed in range(6)]
    names = [sender.send_burst(frames) for frames in bursts]
    for name, frames in zip(names, bursts, strict=True):
        event = sender.reply("stored")
        assert event["burst"] == name
        check_ranking(event, frames, "clarity")
        check_stored(event, frames, daemon.root)


def test_channels_inherit_and_override_settings(harness):
    channels = [
        {"name": "plain"},
        {"name": "share", "keep": 0.5},
        {"name": "wide", "metric": "spectral_ratio", "spectral_ratio": {"ring": [0.2, 1.2]}},
    ]
    expected = {
        "plain": {"metric": "gradient", "keep_count": 1},
        "share": {"metric": "gradient", "keep": 0.5},
        "wide": {"metric": "spectral_ratio", "keep_count": 1, "ring": (0.2, 1.2)},
    }
    daemon = harness.daemon(channels, metric="gradient", keep_count=1, frames=6).start()
    senders = {name: daemon.sender(name) for name in expected}
    bursts = {name: make_burst(seed=seed) for seed, name in enumerate(expected)}
    for index in range(6):
        for name, sender in senders.items():
            sender.send_frame(bursts[name][index], burst="same", index=index)
    for name, sender in senders.items():
        event = sender.reply("stored")
        assert (event["channel"], event["name"]) == (name, "same")
        check_ranking(event, bursts[name], **expected[name])
        check_stored(event, bursts[name], daemon.root)
        assert read_manifest(event, daemon.root)[1]["settings"]["metric"] == event["metric"]


def test_every_sender_of_a_burst_is_answered(daemon):
    frames = make_burst()
    first, second = daemon.sender(), daemon.sender()
    burst = first.send_burst(frames, [0, 2, 4])
    event = second.store(frames, [1, 3, 5], burst=burst)
    assert first.reply("stored") == event
    check_ranking(event, frames, "gradient")


@pytest.mark.parametrize("transport", ["ipc", "tcp"])
def test_a_second_daemon_cannot_take_over_an_endpoint(harness, transport):
    endpoint = harness.endpoint() if transport == "ipc" else free_tcp_endpoint()
    first = harness.daemon([{"endpoint": endpoint}]).start()
    second = harness.daemon([{"endpoint": endpoint}]).launch()
    assert second.wait() == 1
    assert endpoint in second.log
    frames = make_burst(2)
    check_stored(first.sender().store(frames), frames, first.root)


def test_binding_does_not_delete_a_file_in_the_way(harness):
    path = harness.socket_path()
    path.write_text("precious")
    daemon = harness.daemon([{"endpoint": f"ipc://{path}"}]).launch()
    assert daemon.wait() == 1
    assert "not a socket" in daemon.log
    assert path.read_text() == "precious"
