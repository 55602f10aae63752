"""What is kept of a burst until it is stored, and when it is sent again."""

import time

import zmq

from ._link import Event, log
from ._wire import Message, digest_of

FIRST_RETRY_S = 0.05  # doubles with each refusal of a burst, up to 32 times this
ALWAYS_READ_BYTES = 256 << 20  # at a larger frame a daemon may hang up without a word
MOST_HANG_UPS = 5
LONGEST_PAUSE_S = 1800  # for which a daemon may wait for the rest of a burst that it has spooled


class Parcel:
    """No two have the same `run` and `id`. The courier's lock guards it."""

    def __init__(self, run: str, id: str) -> None:
        self.run, self.id = run, id
        self.messages: list[Message] = []
        self.reserved_bytes = 0
        self.ended = False  # no message will be added
        self.settled = False  # stored or failed, and ZeroMQ has let go of the pixels
        self.event: Event | None = None
        self.failure: str | None = None
        self._confirmed = 0  # how many of the messages `event` lists
        self._sent = 0
        self._sent_ever = 0
        self._tracker: zmq.MessageTracker | None = None
        self._active_s = time.monotonic()
        self._retries = 0
        self._wanted_again = False
        self._spooled = False
        self._hang_ups = 0

    @property
    def queued(self) -> bool:
        return self._tracker is not None and not self._tracker.done

    @property
    def answered(self) -> bool:
        return self.failure is not None or self._confirmed == len(self.messages)

    def _fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = reason
            log.error("burst %s is not stored: %s", self.id, reason)

    def _check_unchanged(self, messages: list[Message]) -> None:
        for message in messages:
            if digest_of(message.pixels) != message.digest:
                self._fail(
                    f"the array of frame {message.index} was changed before it was stored; "
                    "a program that reuses its buffers needs Sender(copy=True)"
                )
                return

    def read_reply(self, reply: Event) -> None:
        if reply["event"] == "stored":
            self._read_stored(reply)
        elif reply["event"] == "spooled":
            self._spooled = True
        elif reply.get("retry"):
            self._want_again()
        else:
            self._fail(f"refused: {reply.get('reason')}")

    def _read_stored(self, event: Event) -> None:
        if self.answered:
            return
        digests = {frame["index"]: frame.get("digest") for frame in event["frames"]}
        unlisted = [each for each in self.messages if digests.get(each.index) != each.digest]
        if unlisted:
            self._check_unchanged(unlisted)
            self._want_again()
        else:
            self.event, self._confirmed = event, len(self.messages)
            self._wanted_again = False

    def _want_again(self) -> None:
        self._retries += not self._wanted_again
        self._wanted_again = True

    def connection_lost(self) -> None:
        if self._sent and self.messages[0].pixels.nbytes > ALWAYS_READ_BYTES:
            self._hang_ups += 1
        if self._hang_ups >= MOST_HANG_UPS and not self.answered:
            self._fail("the daemon keeps hanging up, as it does at a frame larger than memory_mib")
        self._sent = 0

    def send_what_is_due(self, socket: zmq.Socket[bytes], resend_s: float) -> None:
        if self.answered:
            return
        patience_s = FIRST_RETRY_S * 2 ** min(self._retries - 1, 5)
        if self._spooled:
            resend_s += LONGEST_PAUSE_S
        if self.queued:  # its time runs only from when the last of it has left
            self._active_s = time.monotonic()
        elif time.monotonic() - self._active_s >= (patience_s if self._wanted_again else resend_s):
            self._sent = 0
        if self._sent == 0:
            self._wanted_again = self._spooled = False
            self._check_unchanged(self.messages[: self._sent_ever])
        while self._sent < len(self.messages) and self.failure is None:
            self._send(socket, self.messages[self._sent])
            self._sent += 1
            self._sent_ever = max(self._sent_ever, self._sent)

    def _send(self, socket: zmq.Socket[bytes], message: Message) -> None:
        pixels = zmq.Frame(message.pixels.data, track=True, copy=False)
        socket.send_multipart([message.header, pixels], zmq.DONTWAIT, copy=False)
        self._tracker = pixels.tracker
        self._active_s = time.monotonic()
