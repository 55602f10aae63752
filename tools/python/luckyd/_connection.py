"""A ZeroMQ socket to one daemon, with its CURVE keys and the state of its connection."""

import contextlib
import json
import logging
import math
import os
import struct
import time
from typing import Any, Self

import zmq
import zmq.utils.monitor
import zmq.utils.z85

Event = dict[str, Any]
log = logging.getLogger("luckyd")

RETRY_S = 1.0  # after a failed handshake, whose cause is unlikely to end sooner
HANG_UPS_FOR_REJECTION = 3  # in a row; a single one may be a daemon that started or died
MAX_QUEUED_EVENTS = 1000  # bounds the memory of a subscriber that does not read
SOCKET_OPTIONS: dict[int, int] = {
    zmq.LINGER: 0,
    zmq.SNDHWM: 0,  # Queued pixels are not copied, so a limit would save no memory.
    zmq.TCP_KEEPALIVE: 1,  # This detects a host that has lost power.
    zmq.TCP_KEEPALIVE_IDLE: 30,  # seconds before the first probe
    zmq.TCP_KEEPALIVE_INTVL: 10,  # seconds between probes
}
HANG_UP = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
HANDSHAKE_FAILURES: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "it does not admit this address or key",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "only one side uses CURVE, or it is not a luckyd",
    HANG_UP: "it hung up; check the CURVE keys and the kind of socket, and that luckyd is running",
}


def _checked_key(text: str, what: str) -> bytes:
    key = text.strip().encode()
    with contextlib.suppress(KeyError, struct.error):  # not in the alphabet, or out of range
        if len(key) == 40 and zmq.utils.z85.decode(key):  # type: ignore[no-untyped-call]
            return key
    raise ValueError(f"{what} must be a key of 40 Z85 characters")


class Curve:
    """The keys for a daemon that uses CURVE: its public key, and this client's secret key."""

    def __init__(self, server_key: str, secret_key: str) -> None:
        self._server = _checked_key(server_key, "server_key")
        self._secret = _checked_key(secret_key, "secret_key")
        self.public_key: str = zmq.curve_public(self._secret).decode()

    @classmethod
    def from_file(cls, server_key: str, key_file: str | os.PathLike[str]) -> Self:
        """Reads the secret key from the first line of a file."""
        with open(key_file, encoding="utf-8-sig", errors="replace") as file:
            secret = _checked_key(file.readline(256), f"the first line of {key_file}")
        return cls(server_key, secret.decode())

    def apply(self, socket: zmq.Socket[bytes]) -> None:
        """Sets the keys on a socket that is not connected yet."""
        socket.curve_serverkey = self._server
        socket.curve_secretkey = self._secret
        socket.curve_publickey = self.public_key.encode()


class Deadline:
    """A time that is `seconds` from now. With None or infinity it never passes."""

    def __init__(self, seconds: float | None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    def poll_timeout_s(self) -> float:
        """Returns the time that is left, but at most RETRY_S, so that no retry is missed."""
        return max(0.0, min(self._end - time.monotonic(), RETRY_S))


class Connection:
    """
    A socket and its monitor, for one thread at a time. The daemon need not be running yet. To wait,
    poll `sockets` and then call `update`.
    """

    def __init__(self, endpoint: str, socket_type: int, curve: Curve | None) -> None:
        self.endpoint = endpoint
        self._socket_type, self._curve = socket_type, curve
        self._failure: int | None = None  # the monitor's event, if the latest handshake failed
        self._probe: zmq.Socket[bytes] | None = None  # after a HANG_UP, it listens for a daemon
        self._hang_ups = 0  # those in a row for which `_probe` found a daemon
        self._open()

    def _open(self) -> None:
        self.connected = False
        self._retry = Deadline(None)
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(self._socket_type)
        self._monitor = self._open_monitor()
        options = SOCKET_OPTIONS | {
            zmq.IPV6: int("[" in self.endpoint),
            # Replies have no limit, since the daemon drops those that do not fit.
            zmq.RCVHWM: MAX_QUEUED_EVENTS if self._socket_type == zmq.SUB else 0,
        }
        for option, value in options.items():
            self.socket.set(option, value)
        if self._curve:
            self._curve.apply(self.socket)
        if self._socket_type == zmq.SUB:
            self.socket.subscribe(b"")
        try:
            self.socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise ValueError(
                f"cannot connect to {self.endpoint}: {zmq.strerror(error.errno or 0)} "
                "(an endpoint is tcp://HOST:PORT or ipc://PATH)"
            ) from None

    def _open_monitor(self) -> zmq.Socket[bytes]:
        address = f"inproc://luckyd-{os.urandom(8).hex()}"
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | sum(HANDSHAKE_FAILURES)
        self.socket.monitor(address, events)
        monitor: zmq.Socket[bytes] = self.socket.context.socket(zmq.PAIR)
        monitor.rcvhwm = 0  # A full queue would block the I/O thread that all sockets share.
        monitor.connect(address)
        return monitor

    def _close_probe(self) -> None:
        if self._probe:
            self._probe.close(linger=0)
        self._probe = None

    def close(self) -> None:
        self._close_probe()
        if not self.socket.closed:
            self.socket.disable_monitor()
            self._monitor.close(linger=0)
            self.socket.close()

    def reopen(self) -> None:
        """Replaces the socket, which drops the queued messages in both directions."""
        self.close()
        self._open()

    @property
    def sockets(self) -> list[zmq.Socket[bytes]]:
        return [self.socket, self._monitor]

    @property
    def state(self) -> str:
        """Describes the connection, for error messages."""
        if self.connected:
            return f"connected to {self.endpoint}"
        return f"no connection to {self.endpoint}: " + HANDSHAKE_FAILURES.get(
            self._failure or 0, "is luckyd running?"
        )

    @property
    def rejected(self) -> bool:
        """Whether the daemon rejects the handshake."""
        if self._failure == HANG_UP:
            return self._hang_ups >= HANG_UPS_FOR_REJECTION
        return self._failure is not None

    def raise_if_rejected(self) -> None:
        if self.rejected:
            raise ConnectionRefusedError(self.state)

    def update(self) -> bool:
        """Reads the monitor, and retries if that is due. Returns whether a connection broke."""
        lost = hung_up = False
        while self._monitor.poll(0):
            event = zmq.utils.monitor.recv_monitor_message(self._monitor)["event"]
            lost |= self.connected
            self.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            if self.connected:
                self._failure, self._hang_ups, self._retry = None, 0, Deadline(None)
                self._close_probe()
            elif event in HANDSHAKE_FAILURES:
                hung_up = event == HANG_UP
                self._record_failed_handshake(event)
        if hung_up and self._failure:
            self._count_hang_up()
        if self._retry.passed:
            self.reopen()
        return lost

    def _record_failed_handshake(self, event: int) -> None:
        first = self._failure is None
        self._failure = event
        self._retry = Deadline(RETRY_S)  # ZeroMQ stops reconnecting after some failures.
        if first:
            log.warning("%s", self.state)

    def _count_hang_up(self) -> None:
        """
        A daemon hangs up on a wrong server key, and so does a tunnel whose daemon is down: the
        monitor gives the same event for both. But only a daemon sends a greeting first, so a
        hang-up counts only if the probe has received one.
        """
        self._hang_ups = self._hang_ups + 1 if self._probe and self._probe.poll(0) else 0
        self._close_probe()
        self._probe = self.socket.context.socket(zmq.STREAM)
        self._probe.stream_notify = 0
        self._probe.reconnect_ivl = -1  # so that it does not linger on a daemon that starts later
        self._probe.ipv6 = self.socket.ipv6
        self._probe.connect(self.endpoint)

    def receive(self) -> Event | None:
        """Returns the next event, or None if none has arrived. Logs and skips other messages."""
        while self.socket.poll(0):
            text = self.socket.recv_multipart()[-1]
            try:
                event = json.loads(text)
            except ValueError:
                event = None
            if isinstance(event, dict) and "event" in event:
                return event
            log.warning("%s sent something that is not an event: %.60r", self.endpoint, text)
        return None


def wait_for_input(sockets: list[Any], seconds: float) -> None:
    """Waits until one of the ZeroMQ or plain `sockets` is readable, or for `seconds`."""
    poller = zmq.Poller()
    for socket in sockets:
        poller.register(socket, zmq.POLLIN)
    poller.poll(math.ceil(seconds * 1000))
