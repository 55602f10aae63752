"""A burst that a Sender keeps until it is stored, and the rules for sending it again."""

import time

import zmq

from ._connection import Event, log
from ._wire import Message, digest_of

# A retry soon follows a brief refusal, and a daemon that stays full is not flooded.
FIRST_BACKOFF_S = 0.05  # before the first retry of a burst; it doubles with each further one
MAX_DOUBLINGS = 5
MAX_PAUSE_S = 1800  # The daemon may wait this long for the rest of a spooled burst.


class PendingBurst:
    """`run` and `id` together identify it. Hold the delivery thread's lock to change it."""

    def __init__(self, run: str, id: str) -> None:
        self.run, self.id = run, id
        self.messages: list[Message] = []  # in the order in which the program added them
        self.reserved_bytes = 0  # its share of `max_pending_mib`
        self.ended = False  # No more messages will be added.
        self.done = False  # It is stored or has failed, and ZeroMQ no longer uses its pixels.
        self.event: Event | None = None  # the latest `stored` that listed every message
        self.failure: str | None = None  # why it will never be stored
        self.hang_ups = 0  # lost connections that were put down to the size of its frames
        self._stored_count = 0  # how many of the messages `event` lists
        self._sent_count = 0  # how many messages the current attempt has sent
        self._max_sent_count = 0  # the highest `_sent_count` of any attempt
        self._tracker: zmq.MessageTracker | None = None  # of the latest message sent
        self._last_sent_s = time.monotonic()  # when a message was last seen in ZeroMQ's queue
        self._retry_requested = False  # A reply to the current attempt calls for another.
        self._retries = 0  # how often `_retry_requested` was set, which lengthens the backoff
        self._spooled = False  # The daemon has the frames in its spool, and waits for the rest.

    @property
    def queued(self) -> bool:
        """Whether ZeroMQ has yet to transmit some of the messages."""
        return self._tracker is not None and not self._tracker.done

    @property
    def answered(self) -> bool:
        """Whether the burst has failed, or every message added so far is stored."""
        return self.failure is not None or self._stored_count == len(self.messages)

    def fail(self, reason: str) -> None:
        """Logs `reason` and stops sending. Only the first failure counts."""
        if self.failure is None:
            self.failure = reason
            log.error("burst %s is not stored: %s", self.id, reason)

    def read_reply(self, reply: Event) -> None:
        """Updates the burst from a `stored`, `spooled` or `refused` reply about it."""
        if self.answered:  # The reply is to a duplicate of what is already stored or refused.
            return
        if reply["event"] == "stored":
            self._read_stored(reply)
        elif reply["event"] == "spooled":
            self._spooled = True
        elif reply.get("retry"):
            self._request_retry()
        else:
            self.fail(f"refused: {reply.get('reason')}")

    def rewind(self) -> None:
        """Makes `send_due` start again from the first message."""
        self._sent_count = 0

    def send_due(self, socket: zmq.Socket[bytes], resend_s: float) -> None:
        """Sends the new messages, or all of them if a retry is due or no reply has come in time."""
        if self.answered:
            return
        if self.queued or self._sent_count < len(self.messages):
            self._last_sent_s = time.monotonic()  # The delay runs from the last transmission.
        elif time.monotonic() - self._last_sent_s >= self._resend_delay_s(resend_s):
            self.rewind()
        if self._sent_count == 0:
            self._retry_requested = self._spooled = False
            self._fail_if_changed(self.messages[: self._max_sent_count])
        while self._sent_count < len(self.messages) and self.failure is None:
            self._send(socket, self.messages[self._sent_count])
            self._sent_count += 1
            self._max_sent_count = max(self._max_sent_count, self._sent_count)

    def _read_stored(self, event: Event) -> None:
        digests = {frame["index"]: frame.get("digest") for frame in event["frames"]}
        unlisted = [each for each in self.messages if digests.get(each.index) != each.digest]
        if unlisted:
            self._fail_if_changed(unlisted)
            self._request_retry()
        else:
            self.event, self._stored_count = event, len(self.messages)
            self._retry_requested = self._spooled = False

    def _fail_if_changed(self, messages: list[Message]) -> None:
        for message in messages:
            if digest_of(message.pixels) != message.digest:
                self.fail(
                    f"the array of frame {message.index} was changed before it was stored; "
                    "a program that reuses its buffers needs Sender(copy=True)"
                )
                return

    def _request_retry(self) -> None:
        self._retries += not self._retry_requested
        self._retry_requested = True

    def _resend_delay_s(self, resend_s: float) -> float:
        if self._retry_requested:
            return FIRST_BACKOFF_S * (1 << min(self._retries - 1, MAX_DOUBLINGS))
        return resend_s + (MAX_PAUSE_S if self._spooled else 0)

    def _send(self, socket: zmq.Socket[bytes], message: Message) -> None:
        pixels = zmq.Frame(message.pixels.data, track=True, copy=False)
        socket.send_multipart([message.header, pixels], zmq.DONTWAIT, copy=False)
        self._tracker = pixels.tracker
        self._last_sent_s = time.monotonic()
