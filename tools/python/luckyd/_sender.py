"""Sends bursts to a `router` channel, and keeps each until it is stored."""

import atexit
import datetime
import uuid
from collections.abc import Callable, Iterable
from typing import Any, Self

import zmq

# This tracks the arrays that are being sent. Importing it now makes it outlive the senders at exit.
import zmq.utils.garbage
from numpy.typing import ArrayLike

from . import _wire
from ._cards import is_cards
from ._connection import Connection, Curve, Event
from ._delivery import DeliveryThread
from ._pending_burst import PendingBurst

MAX_IDS_PER_RUN = 100_000  # bounds the memory for the ids that a sender has used
FRAME_OVERHEAD_BYTES = 1024  # an allowance for a frame's Python objects, within `max_pending_mib`


class NotStored(Exception):
    """Some bursts failed. `frames` has a (burst id, index, pixels) for each of their frames."""

    def __init__(self, bursts: list[PendingBurst]) -> None:
        super().__init__(
            "; ".join(f"burst {each.id} is not stored: {each.failure}" for each in bursts)
        )
        self.frames = [
            (burst.id, message.index, message.pixels)
            for burst in bursts
            for message in burst.messages
        ]


class Burst:
    """
    A burst that is being sent, from `Sender.send` or `Sender.begin`. Only one thread may add frames
    to it. Leaving a `with` block calls `end`.
    """

    def __init__(self, sender: "Sender", pending: PendingBurst, count: int, kind: str) -> None:
        self.id, self.run, self.count = pending.id, pending.run, count
        self._sender, self._delivery, self._pending = sender, sender._delivery, pending
        self._kind = kind
        self._format: str | None = None
        self._indices: set[int] = set()
        self._next_index = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def add(
        self, frame: ArrayLike, *, index: int | None = None, time: Any = None, cards: Any = None
    ) -> None:
        """
        Sends a frame. `index` is by default one more than the previous frame's. The first frame
        waits until the whole burst fits within `max_pending_mib`.
        """
        if self._pending.ended:
            raise ValueError(f"burst {self.id} has ended, and takes no more frames")
        self._submit(*self._check(frame, self._next_index if index is None else index, time, cards))

    def _check(
        self, frame: ArrayLike, index: int, time: Any, cards: Any
    ) -> tuple[int, bytes, _wire.Pixels]:
        """Checks a frame without sending it, and returns the arguments for `_submit`."""
        index = _wire.checked_int(index, "index", 0, self.count - 1)
        if index in self._indices:
            raise ValueError(f"burst {self.id} has a frame {index} already")
        pixels = _wire.checked_pixels(frame)
        format = _wire.format_text(pixels)
        if self._format not in (None, format):
            raise ValueError(f"frame {index} is {format}, but its burst is {self._format}")
        fields: dict[str, str | int] = {"run": self.run, "burst": self.id, "index": index}
        header = _wire.make_header(pixels, time, cards, **fields, count=self.count, kind=self._kind)
        self._format = format
        return index, header, pixels

    def _submit(self, index: int, header: bytes, pixels: _wire.Pixels) -> None:
        if not self._indices:
            frame_bytes = pixels.nbytes + len(header) + FRAME_OVERHEAD_BYTES
            self._sender._reserve(self._pending, self.count * frame_bytes)
        message = _wire.make_message(index, header, pixels, self._sender._copy)
        with self._delivery.lock:
            self._delivery.check_running()
            if self._pending.ended:  # Another thread has called `flush`.
                raise ValueError(f"burst {self.id} has ended, and takes no more frames")
            self._indices.add(index)
            self._next_index = index + 1
            self._pending.messages.append(message)
            self._pending.ended = len(self._indices) == self.count
            self._delivery.wake()

    def end(self) -> None:
        """Declares that no more frames come. The daemon stores a short burst after its time-out."""
        with self._delivery.lock:
            self._pending.ended = True

    @property
    def done(self) -> bool:
        """Whether the burst is stored or has failed. Its arrays may then be reused."""
        return self._pending.done

    def wait(self, timeout: float | None = None) -> Event:
        """
        Ends the burst, and returns its `stored` event or raises NotStored. After a TimeoutError or
        a ConnectionRefusedError, the sender keeps the burst and goes on trying.
        """
        pending = self._pending
        if not self._indices:
            raise ValueError(f"burst {self.id} has no frames to wait for")
        with self._delivery.lock:
            self.end()
            self._sender._wait(lambda: pending.done, timeout, f"burst {self.id} to be stored")
            if pending in self._delivery.failed:
                self._delivery.failed.remove(pending)
        if pending.failure is not None or pending.event is None:
            raise NotStored([pending])
        return pending.event


class Sender:
    """
    Sends bursts to one channel. A background thread keeps each burst and resends it until it is
    stored. Several threads may share a sender.

    Arrays must stay unchanged until their burst is done, unless `copy` is set. `max_pending_mib`
    bounds the bursts that are kept. A burst is sent again after `resend_s` without a reply.
    `timeout` is the default limit of every wait, in seconds, and None means no limit.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        curve: Curve | None = None,
        copy: bool = False,
        max_pending_mib: float = 4096,
        resend_s: float = 30,
        timeout: float | None = None,
    ) -> None:
        for name, value in (("max_pending_mib", max_pending_mib), ("resend_s", resend_s)):
            if not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        self._copy, self._timeout = copy, timeout
        self._max_pending_bytes = max_pending_mib * 2**20
        self._run = uuid.uuid4().hex
        self._ids: set[str] = set()
        self._closed = False
        self._delivery = DeliveryThread(Connection(endpoint, zmq.DEALER, curve), resend_s)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        self.close(0 if isinstance(error, KeyboardInterrupt) else None)

    @property
    def pending(self) -> int:
        """The number of bursts that have frames and are not done."""
        return len(self._delivery.bursts)

    def begin(self, count: int, burst: str | int | None = None, *, kind: str = "science") -> Burst:
        """Opens a burst of `count` frames for `Burst.add`. Its id is by default the UTC time."""
        count = _wire.checked_int(count, "a burst's length", 1, _wire.MAX_FRAMES)
        if kind not in _wire.KINDS:
            raise ValueError(f"kind must be one of {', '.join(_wire.KINDS)}, not {kind!r}")
        if burst is None:
            burst = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        id = _wire.checked_burst_id(burst)
        with self._delivery.lock:
            self._delivery.check_running()
            self._raise_failures()
            # The daemon identifies a burst by `run` and id, so a reused id needs a new `run`.
            if id in self._ids or len(self._ids) >= MAX_IDS_PER_RUN:
                self._run, self._ids = uuid.uuid4().hex, set()
            self._ids.add(id)
            return Burst(self, PendingBurst(self._run, id), count, kind)

    def send(
        self,
        frames: Iterable[ArrayLike],
        burst: str | int | None = None,
        *,
        times: Iterable[Any] | None = None,
        cards: Any = None,
        kind: str = "science",
    ) -> Burst:
        """
        Sends a cube or a list of frames as one burst. If a frame breaks a limit, nothing is sent.
        `times` has one time per frame. `cards` is one header for all frames, or one per frame.
        """
        if getattr(frames, "ndim", 3) != 3:
            raise ValueError("a burst is a 3-D array or a list of frames; send one as [frame]")
        frames = list(frames)
        opened = self.begin(len(frames), burst, kind=kind)
        each_time = _per_frame("times", times, len(frames), shared=times is None)
        each_cards = _per_frame("cards", cards, len(frames), cards is None or is_cards(cards))
        checked = [
            opened._check(frame, index, each_time[index], each_cards[index])
            for index, frame in enumerate(frames)
        ]
        with opened:
            for parts in checked:
                opened._submit(*parts)
        return opened

    def flush(self, timeout: float | None = None) -> None:
        """Ends the open bursts and waits until all are done. Raises NotStored if any failed."""
        with self._delivery.lock:
            bursts = list(self._delivery.bursts.values())
            for pending in bursts:
                pending.ended = True
            self._wait(lambda: all(each.done for each in bursts), timeout, "`stored`")
            self._raise_failures()

    def close(self, timeout: float | None = None) -> None:
        """Flushes and disconnects. Raises NotStored for the bursts that are not stored by then."""
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self.close)
        try:
            self.flush(timeout)
        except (TimeoutError, ConnectionRefusedError, RuntimeError, KeyboardInterrupt) as error:
            with self._delivery.lock:
                self._delivery.abandon_all(str(error) or "interrupted")
                self._raise_failures()
            if not isinstance(error, TimeoutError):
                raise
        finally:
            self._delivery.stop()

    def _wait(self, condition: Callable[[], bool], timeout: float | None, what: str) -> None:
        self._delivery.wait(condition, self._timeout if timeout is None else timeout, what)

    def _raise_failures(self) -> None:
        failed, self._delivery.failed = self._delivery.failed, []
        if failed:
            raise NotStored(failed)

    def _reserve(self, pending: PendingBurst, size: int) -> None:
        """
        Waits until `size` bytes fit within `max_pending_mib`, and hands the burst to the thread.
        `size` covers the whole burst, since waiting between its frames could make it time out.
        """
        kept = self._delivery.bursts

        def fits(bursts: Iterable[PendingBurst]) -> bool:
            reserved = sum(each.reserved_bytes for each in bursts)
            return reserved == 0 or reserved + size <= self._max_pending_bytes

        with self._delivery.lock:
            if not fits(each for each in kept.values() if not each.ended):
                raise ValueError(
                    f"no room for burst {pending.id}: unfinished bursts fill max_pending_mib; "
                    "end() them, or raise it"
                )
            self._wait(lambda: fits(kept.values()), None, "room within max_pending_mib")
            pending.reserved_bytes = size
            kept[pending.run, pending.id] = pending


def _per_frame(name: str, values: Any, count: int, shared: bool) -> list[Any]:
    """Returns one value for each frame. If `shared`, `values` is the value for all of them."""
    if shared:
        return [values] * count
    each = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if len(each) != count:
        raise ValueError(f"{name} must have one entry for each of the {count} frames")
    return each
