"""A connection to one daemon that knows whether it is up, and why not."""

import json
import logging
import math
import os
import time
from typing import Any, Self

import zmq
import zmq.utils.monitor
import zmq.utils.z85

Event = dict[str, Any]
log = logging.getLogger("luckyd")

REDIAL_S = 1.0
OPTIONS: dict[int, int] = {
    zmq.LINGER: 0,
    zmq.SNDHWM: 0,  # what is queued is not copied, so a limit would save nothing
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 30,
    zmq.TCP_KEEPALIVE_INTVL: 10,
}
HANDSHAKE_FAULTS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "it does not admit this address or key",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "only one side uses CURVE, or it is not a luckyd",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "it hung up; check the CURVE keys and the kind of socket",
}


def _key(text: str, what: str) -> bytes:
    key = text.strip().encode()
    if len(key) != 40 or not set(key) <= set(zmq.utils.z85.Z85CHARS):
        raise ValueError(f"{what} must be a key of 40 Z85 characters")
    return key


class Curve:
    """The daemon's public key and this client's secret one."""

    def __init__(self, server_key: str, secret_key: str) -> None:
        self._server = _key(server_key, "server_key")
        self._secret = _key(secret_key, "secret_key")
        self.public_key: str = zmq.curve_public(self._secret).decode()

    @classmethod
    def from_file(cls, server_key: str, key_file: str | os.PathLike[str]) -> Self:
        """Takes the secret key from the first line of a file."""
        with open(key_file, encoding="utf-8-sig", errors="replace") as file:
            secret = _key(file.readline(256), f"the first line of {key_file}")
        return cls(server_key, secret.decode())

    def apply(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_serverkey = self._server
        socket.curve_secretkey = self._secret
        socket.curve_publickey = self.public_key.encode()


class Deadline:
    """None, or infinity, is never."""

    def __init__(self, seconds: float | None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    def step_s(self) -> float:
        """How long to sleep before looking again."""
        return max(0.0, min(self._end - time.monotonic(), REDIAL_S))


class Link:
    """For one thread at a time. Poll its `sockets`, then call `update`."""

    def __init__(self, endpoint: str, kind: int, curve: Curve | None) -> None:
        self.endpoint = endpoint
        self._kind, self._curve = kind, curve
        self._fault: int | None = None
        self._open()

    def _open(self) -> None:
        self.connected = False
        self._redial = Deadline(None)
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(self._kind)
        self._monitor: zmq.Socket[bytes] = self.socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | sum(HANDSHAKE_FAULTS),
            f"inproc://luckyd-{os.urandom(8).hex()}",
        )
        for option, value in (OPTIONS | {zmq.IPV6: int("[" in self.endpoint)}).items():
            self.socket.set(option, value)
        if self._curve:
            self._curve.apply(self.socket)
        if self._kind == zmq.SUB:
            self.socket.subscribe(b"")
        try:
            self.socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise ValueError(
                f"cannot connect to {self.endpoint}: {zmq.strerror(error.errno or 0)} "
                "(an endpoint is tcp://HOST:PORT or ipc://PATH)"
            ) from None

    def close(self) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self._monitor.close(linger=0)
            self.socket.close()

    def reopen(self) -> None:
        """Drops whatever is queued, in both directions."""
        self.close()
        self._open()

    @property
    def sockets(self) -> list[zmq.Socket[bytes]]:
        return [self.socket, self._monitor]

    @property
    def state(self) -> str:
        if self.connected:
            return f"connected to {self.endpoint}"
        return f"no connection to {self.endpoint}: " + HANDSHAKE_FAULTS.get(
            self._fault or 0, "is luckyd running?"
        )

    def check_admitted(self) -> None:
        # A bare hang-up proves nothing: a dying daemon or a tunnel to a dead one does that too.
        if self._fault not in (None, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL):
            raise ConnectionRefusedError(self.state)

    def update(self) -> bool:
        """Returns whether a connection that had been made was lost."""
        lost = False
        while self._monitor.poll(0):
            event = zmq.utils.monitor.recv_monitor_message(self._monitor)["event"]
            lost |= self.connected
            self.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            if self.connected:
                self._fault, self._redial = None, Deadline(None)
            elif event in HANDSHAKE_FAULTS:
                self._note_fault(event)
        if self._redial.passed:
            self.reopen()
        return lost

    def _note_fault(self, fault: int) -> None:
        news = self._fault is None
        self._fault = fault
        self._redial = Deadline(REDIAL_S)  # ZeroMQ gives up for good after some of these
        if news:
            log.warning("%s", self.state)

    def receive(self) -> Event | None:
        """The next event that has arrived, if any."""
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
    poller = zmq.Poller()
    for socket in sockets:
        poller.register(socket, zmq.POLLIN)
    poller.poll(math.ceil(seconds * 1000))
