"""Receives the events that one or several daemons publish."""

import collections
from collections.abc import Iterable, Mapping
from typing import Self

import zmq

from ._connection import Connection, Curve, Deadline, Event, log, wait_for_input


class Watcher:
    """
    Iterates over the events of the daemons at `endpoints`, and adds to each the `endpoint` that it
    came from. Only one thread at a time may use a watcher.

    `only` names the kinds of event to return, by default all. `curve` is one Curve for every
    daemon, or a mapping by endpoint. After `timeout` seconds without a wanted event, iterating
    raises TimeoutError. `missed` counts the events that were lost, from the gaps in `seq`.
    """

    def __init__(
        self,
        *endpoints: str,
        only: str | Iterable[str] = (),
        curve: Curve | Mapping[str, Curve] | None = None,
        timeout: float | None = None,
    ) -> None:
        if not endpoints:
            raise ValueError("a watcher needs at least one endpoint")
        self.missed = 0
        self._only = {only} if isinstance(only, str) else set(only)
        self._timeout = timeout
        self._latest_seq: dict[str, int] = {}
        # Each daemon has its own socket, since an event does not name its daemon.
        self._connections: collections.deque[Connection] = collections.deque()
        try:
            for endpoint in dict.fromkeys(endpoints):
                keys = curve.get(endpoint) if isinstance(curve, Mapping) else curve
                self._connections.append(Connection(endpoint, zmq.SUB, keys))
        except ValueError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        deadline = Deadline(self._timeout)
        while self._connections:
            event = self._receive()
            if event and (not self._only or event["event"] in self._only):
                return event
            if event:
                continue
            for connection in self._connections:
                connection.raise_if_rejected()
            if deadline.passed:
                states = "; ".join(each.state for each in self._connections)
                raise TimeoutError(f"no event came; {states}")
            sockets = [socket for each in self._connections for socket in each.sockets]
            wait_for_input(sockets, deadline.poll_timeout_s())
        raise StopIteration

    def _receive(self) -> Event | None:
        for _ in range(len(self._connections)):
            connection = self._connections[0]
            self._connections.rotate(-1)  # Taking turns stops a busy daemon starving another.
            connection.update()
            if event := connection.receive():
                self._count_gap(connection.endpoint, event.get("seq", 0))
                return event | {"endpoint": connection.endpoint}
        return None

    def _count_gap(self, endpoint: str, seq: int) -> None:
        latest = self._latest_seq.get(endpoint, seq - 1)
        self._latest_seq[endpoint] = seq
        gap = seq - 1 - (latest if seq > latest else 0)  # A restarted daemon counts from 1.
        if gap > 0:
            self.missed += gap
            log.warning("missed %d events of %s", gap, endpoint)
