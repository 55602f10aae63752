"""Only the listed addresses and keys get in, on every kind of socket. All is on loopback."""

import pytest
import zmq
from support.checks import check_stored
from support.harness import frame_parts, free_tcp_endpoint, wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(1)
ALLOWED, UNLISTED = "127.0.0.5", "127.0.1.5"
KINDS = {"frames": zmq.DEALER, "events": zmq.SUB, "control": zmq.DEALER}


def start(harness, channel=(), **settings):
    channel = {"endpoint": free_tcp_endpoint(), **dict(channel)}
    endpoints = {"publish": free_tcp_endpoint(), "control": free_tcp_endpoint()}
    return harness.daemon([channel], **endpoints, **settings).start()


def connect_client(daemon, socket_name, source=ALLOWED, keys=None):
    """Connects and sends a message that needs an answer. `keys` are the daemon's and our pair."""
    socket = daemon.harness.socket(KINDS[socket_name])
    if keys:
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = keys
    endpoint = {
        "frames": daemon.channel()["endpoint"],
        "events": daemon.settings["publish"],
        "control": daemon.settings["control"],
    }[socket_name]
    socket.connect(endpoint.replace("//", f"//{source}:0;") if "tcp" in endpoint else endpoint)
    if socket_name == "events":
        socket.subscribe(b"status")
    elif socket_name == "control":
        socket.send_json({"command": "status"})
    else:
        socket.send_multipart(frame_parts(FRAMES[0], burst=source, index=0, count=1))
    return socket


def check_only_one_gets_in(daemon, socket_name, refused, **admitted):
    allowed = connect_client(daemon, socket_name, **admitted)
    if socket_name == "frames":
        check_stored(allowed.recv_json(), FRAMES, daemon.root)
        assert len(list(daemon.root.glob("manifests/*/*/*"))) == 1
    else:
        assert b'"status"' in allowed.recv_multipart()[-1]
    assert not any(socket.poll(100) for socket in refused)


@pytest.fixture
def curve(harness):
    """The settings, and the keys of a listed client and of another."""
    (server, secret), listed, other = (zmq.curve_keypair() for _ in range(3))
    path = harness.folder / "daemon.key"
    path.write_bytes(secret + b"\n")
    settings = {"key_file": path, "clients": [listed[0].decode()]}
    return settings, (server, *listed), (server, *other)


@pytest.mark.parametrize("socket_name", KINDS)
def test_allow_admits_only_the_listed_addresses(harness, socket_name):
    daemon = start(harness, allow=["10.0.0.1", "127.0.0.0/24"])
    unlisted = connect_client(daemon, socket_name, UNLISTED)
    daemon.wait_for_log(f"turned away {UNLISTED} at")
    check_only_one_gets_in(daemon, socket_name, [unlisted])


@pytest.mark.parametrize("socket_name", KINDS)
def test_curve_admits_only_the_listed_keys(harness, curve, socket_name):
    settings, listed, other = curve
    daemon = start(harness, curve=settings)
    refused = [
        connect_client(daemon, socket_name, UNLISTED),
        connect_client(daemon, socket_name, UNLISTED, other),
    ]
    daemon.wait_for_log(f"its key ({other[1].decode()}) is not in curve.clients")
    check_only_one_gets_in(daemon, socket_name, refused, keys=listed)


def test_with_both_a_peer_needs_the_address_and_the_key(harness, curve):
    settings, listed, _ = curve
    daemon = start(harness, curve=settings, allow=ALLOWED)
    unlisted = connect_client(daemon, "frames", UNLISTED, listed)
    daemon.wait_for_log("its address is not in allow")
    check_only_one_gets_in(daemon, "frames", [unlisted], keys=listed)


def test_a_channel_may_have_a_list_of_its_own(harness):
    daemon = start(harness, {"allow": [ALLOWED]}, allow=[UNLISTED])
    unlisted = connect_client(daemon, "frames", UNLISTED)
    daemon.wait_for_log("turned away")
    check_only_one_gets_in(daemon, "frames", [unlisted])


@pytest.mark.parametrize("kind", ["router", "sub"])
def test_allow_is_not_about_ipc_or_a_peer_that_the_daemon_connects_to(harness, kind):
    channel = {"socket": "sub", "endpoint": free_tcp_endpoint()} if kind == "sub" else {}
    daemon = harness.daemon([channel], allow=["10.0.0.1"]).start()
    events, sender = daemon.subscriber(), daemon.sender()
    sender.send_burst(FRAMES)
    check_stored(events.next("stored"), FRAMES, daemon.root)


def test_peers_that_are_turned_away_cannot_fill_the_log(harness):
    daemon = start(harness, allow=[ALLOWED])
    unlisted_clients = [connect_client(daemon, "frames", UNLISTED) for _ in range(40)]
    wait_until(lambda: daemon.log.count("turned away") == 10, "the limit")
    check_only_one_gets_in(daemon, "frames", unlisted_clients[:1])
    assert daemon.stop() == 0
    assert (daemon.log.count("turned away"), "were not logged" in daemon.log) == (10, True)
