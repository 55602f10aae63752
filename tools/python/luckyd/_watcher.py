"""The events of one or several daemons."""

import collections
from collections.abc import Iterable, Mapping
from typing import Self

import zmq

from ._link import Curve, Deadline, Event, Link, log, wait_for_input


class Watcher:
    """
    Iterates over events, adding to each the `endpoint` that it came from. `only` names the kinds
    wanted. `curve` is for every daemon, or by endpoint. `missed` counts the gaps in `seq`.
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
        # A socket per daemon, since an event does not say whose it is.
        self._links: collections.deque[Link] = collections.deque()
        try:
            for endpoint in dict.fromkeys(endpoints):
                keys = curve.get(endpoint) if isinstance(curve, Mapping) else curve
                self._links.append(Link(endpoint, zmq.SUB, keys))
        except ValueError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._links:
            self._links.pop().close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        deadline = Deadline(self._timeout)
        while self._links:
            event = self._receive()
            if event and (not self._only or event["event"] in self._only):
                return event
            if event:
                continue
            for link in self._links:
                link.check_admitted()
            if deadline.passed:
                raise TimeoutError("no event came; " + "; ".join(x.state for x in self._links))
            wait_for_input([each for x in self._links for each in x.sockets], deadline.step_s())
        raise StopIteration

    def _receive(self) -> Event | None:
        for _ in range(len(self._links)):
            link = self._links[0]
            self._links.rotate(-1)  # in turn, so that a busy daemon cannot drown out another
            link.update()
            if event := link.receive():
                self._count_gap(link.endpoint, event.get("seq", 0))
                return event | {"endpoint": link.endpoint}
        return None

    def _count_gap(self, endpoint: str, seq: int) -> None:
        latest = self._latest_seq.get(endpoint, seq - 1)
        self._latest_seq[endpoint] = seq
        gap = seq - 1 - (latest if seq > latest else 0)  # a new process counts from 1
        if gap > 0:
            self.missed += gap
            log.warning("missed %d events of %s", gap, endpoint)
