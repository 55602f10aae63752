"""Requests to a daemon's `control` socket."""

import contextlib
import json
from typing import Any

import zmq

from ._cards import json_value
from ._connection import Connection, Curve, Deadline, Event, wait_for_input


class Refused(Exception):
    """The daemon did not carry out a request. The message is its reason."""


class Control:
    """
    Makes requests of a running daemon. Each method returns the answer, or raises Refused, or raises
    TimeoutError after `timeout` seconds. A request without `channel` applies to every channel.
    """

    def __init__(
        self, endpoint: str, *, curve: Curve | None = None, timeout: float | None = 10
    ) -> None:
        self._endpoint, self._curve, self._timeout = endpoint, curve, timeout

    def status(self) -> Event:
        """Returns the daemon's `status` event."""
        return self._request("status")

    def set(self, channel: str | None = None, **settings: Any) -> Event:
        """Changes settings from the next burst on: set("halpha", keep=0.5)."""
        return self._request("set", channel=channel, settings=settings)

    def keep_all(self, minutes: float, channel: str | None = None) -> Event:
        """Keeps every valid frame for the next `minutes`. With 0, selection resumes."""
        return self._request("keep_all", channel=channel, minutes=minutes)

    def reload(self) -> Event:
        """Makes the daemon read its settings file again."""
        return self._request("reload")

    def _request(self, command: str, **fields: Any) -> Event:
        request = {name: json_value(value) for name, value in fields.items() if value is not None}
        deadline = Deadline(self._timeout)
        # Each request has its own socket, so a late answer cannot be mistaken for the next one.
        with contextlib.closing(Connection(self._endpoint, zmq.DEALER, self._curve)) as connection:
            sent = False
            while not (answer := connection.receive()):
                connection.update()
                connection.raise_if_rejected()
                if connection.connected and not sent:
                    connection.socket.send_string(json.dumps({"command": command, **request}))
                    sent = True
                if deadline.passed:
                    raise TimeoutError(f"no answer to {command}; {connection.state}")
                wait_for_input(connection.sockets, deadline.poll_timeout_s())
        if answer["event"] == "refused":
            raise Refused(answer.get("reason"))
        return answer
