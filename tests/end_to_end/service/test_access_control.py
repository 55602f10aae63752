"""Only the listed addresses and keys get in, on every kind of socket. All is on loopback."""

import pytest
import zmq
from support.checks import check_stored
from support.harness import frame_parts, free_tcp_endpoint, wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(1)
FRIEND, STRANGER = "127.0.0.5", "127.0.1.5"
KINDS = {"frames": zmq.DEALER, "events": zmq.SUB, "control": zmq.DEALER}


def start(rig, channel=(), **settings):
    channel = {"endpoint": free_tcp_endpoint(), **dict(channel)}
    endpoints = {"publish": free_tcp_endpoint(), "control": free_tcp_endpoint()}
    return rig.daemon([channel], **endpoints, **settings).start()


def knock(daemon, door, source=FRIEND, keys=None):
    """Connects and says something that earns an answer. `keys` are the daemon's and our pair."""
    socket = daemon.rig.socket(KINDS[door])
    if keys:
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = keys
    endpoint = {
        "frames": daemon.channel()["endpoint"],
        "events": daemon.settings["publish"],
        "control": daemon.settings["control"],
    }[door]
    socket.connect(endpoint.replace("//", f"//{source}:0;") if "tcp" in endpoint else endpoint)
    if door == "events":
        socket.subscribe(b"status")
    elif door == "control":
        socket.send_json({"command": "status"})
    else:
        socket.send_multipart(frame_parts(FRAMES[0], burst=source, index=0, count=1))
    return socket


def check_only_one_gets_in(daemon, door, refused, **admitted):
    friend = knock(daemon, door, **admitted)
    if door == "frames":
        check_stored(friend.recv_json(), FRAMES, daemon.root)
        assert len(list(daemon.root.glob("manifests/*/*/*"))) == 1
    else:
        assert b'"status"' in friend.recv_multipart()[-1]
    assert not any(socket.poll(100) for socket in refused)


@pytest.fixture
def curve(rig):
    """The settings, and the keys of a listed client and of another."""
    (server, secret), listed, other = (zmq.curve_keypair() for _ in range(3))
    path = rig.folder / "daemon.key"
    path.write_bytes(secret + b"\n")
    settings = {"key_file": path, "clients": [listed[0].decode()]}
    return settings, (server, *listed), (server, *other)


@pytest.mark.parametrize("door", KINDS)
def test_allow_admits_only_the_listed_addresses(rig, door):
    daemon = start(rig, allow=["10.0.0.1", "127.0.0.0/24"])
    stranger = knock(daemon, door, STRANGER)
    daemon.wait_for_log(f"turned away {STRANGER} at")
    check_only_one_gets_in(daemon, door, [stranger])


@pytest.mark.parametrize("door", KINDS)
def test_curve_admits_only_the_listed_keys(rig, curve, door):
    settings, listed, other = curve
    daemon = start(rig, curve=settings)
    refused = [knock(daemon, door, STRANGER), knock(daemon, door, STRANGER, other)]
    daemon.wait_for_log(f"its key ({other[1].decode()}) is not in curve.clients")
    check_only_one_gets_in(daemon, door, refused, keys=listed)


def test_with_both_a_peer_needs_the_address_and_the_key(rig, curve):
    settings, listed, _ = curve
    daemon = start(rig, curve=settings, allow=FRIEND)
    stranger = knock(daemon, "frames", STRANGER, listed)
    daemon.wait_for_log("its address is not in allow")
    check_only_one_gets_in(daemon, "frames", [stranger], keys=listed)


def test_a_channel_may_have_a_list_of_its_own(rig):
    daemon = start(rig, {"allow": [FRIEND]}, allow=[STRANGER])
    stranger = knock(daemon, "frames", STRANGER)
    daemon.wait_for_log("turned away")
    check_only_one_gets_in(daemon, "frames", [stranger])


@pytest.mark.parametrize("kind", ["router", "sub"])
def test_allow_is_not_about_ipc_or_a_peer_that_the_daemon_connects_to(rig, kind):
    channel = {"socket": "sub", "endpoint": free_tcp_endpoint()} if kind == "sub" else {}
    daemon = rig.daemon([channel], allow=["10.0.0.1"]).start()
    events, sender = daemon.subscriber(), daemon.sender()
    sender.send_burst(FRAMES)
    check_stored(events.next("stored"), FRAMES, daemon.root)


def test_peers_that_are_turned_away_cannot_fill_the_log(rig):
    daemon = start(rig, allow=[FRIEND])
    strangers = [knock(daemon, "frames", STRANGER) for _ in range(40)]
    wait_until(lambda: daemon.log.count("turned away") == 10, "the limit")
    check_only_one_gets_in(daemon, "frames", strangers[:1])
    assert daemon.stop() == 0
    assert (daemon.log.count("turned away"), "were not logged" in daemon.log) == (10, True)
