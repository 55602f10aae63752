"""Requests to a daemon's `control` socket."""

import contextlib
import json
from typing import Any

import zmq

from ._cards import plain
from ._link import Curve, Deadline, Event, Link, wait_for_input


class Refused(Exception):
    """The daemon's reason for not carrying out a request."""


class Control:
    """A request without `channel` applies to every channel."""

    def __init__(
        self, endpoint: str, *, curve: Curve | None = None, timeout: float | None = 10
    ) -> None:
        self._endpoint, self._curve, self._timeout = endpoint, curve, timeout

    def status(self) -> Event:
        return self._request("status")

    def set(self, channel: str | None = None, **settings: Any) -> Event:
        """Changes settings from the next burst on: set("halpha", keep=0.5)."""
        return self._request("set", channel=channel, settings=settings)

    def keep_all(self, minutes: float, channel: str | None = None) -> Event:
        """Keeps every frame for this long; 0 ends it."""
        return self._request("keep_all", channel=channel, minutes=minutes)

    def reload(self) -> Event:
        return self._request("reload")

    def _request(self, command: str, **fields: Any) -> Event:
        request = {name: plain(value) for name, value in fields.items() if value is not None}
        deadline = Deadline(self._timeout)
        # A socket of its own, so that a late answer is never taken for the next request's.
        with contextlib.closing(Link(self._endpoint, zmq.DEALER, self._curve)) as link:
            sent = False
            while not (answer := link.receive()):
                link.update()
                link.check_admitted()
                if link.connected and not sent:
                    link.socket.send_string(json.dumps({"command": command, **request}))
                    sent = True
                if deadline.passed:
                    raise TimeoutError(f"no answer to {command}; {link.state}")
                wait_for_input(link.sockets, deadline.step_s())
        if answer["event"] == "refused":
            raise Refused(answer.get("reason"))
        return answer
