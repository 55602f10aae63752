"""Sends bursts to a `router` channel, and keeps each until it is stored."""

import atexit
import datetime
import uuid
from collections.abc import Callable, Iterable
from typing import Any, Self

import zmq
import zmq.utils.garbage  # now, so that at exit it outlives the senders, whose arrays it tracks
from numpy.typing import ArrayLike

from . import _wire
from ._cards import is_cards
from ._courier import Courier
from ._link import Curve, Event, Link
from ._parcel import Parcel

MOST_IDS = 100_000  # remembered in one run
FRAME_OVERHEAD_BYTES = 1024


class NotStored(Exception):
    """`frames` has a (burst id, index, pixels) for each frame of the bursts in question."""

    def __init__(self, parcels: list[Parcel]) -> None:
        super().__init__(
            "; ".join(f"burst {each.id} is not stored: {each.failure}" for each in parcels)
        )
        self.frames = [
            (parcel.id, message.index, message.pixels)
            for parcel in parcels
            for message in parcel.messages
        ]


class Burst:
    """From `Sender.send` or `Sender.begin`. Leaving a `with` block ends it."""

    def __init__(self, sender: "Sender", parcel: Parcel, count: int, kind: str) -> None:
        self.id, self.run, self.count = parcel.id, parcel.run, count
        self._sender, self._courier, self._parcel = sender, sender._courier, parcel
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
        """Sends a frame; by default the one after the last. The first may wait for room."""
        if self._parcel.ended:
            raise ValueError(f"burst {self.id} has ended, and takes no more frames")
        self._submit(*self._check(frame, self._next_index if index is None else index, time, cards))

    def _check(
        self, frame: ArrayLike, index: int, time: Any, cards: Any
    ) -> tuple[int, bytes, _wire.Pixels]:
        index = _wire.whole(index, "index", 0, self.count - 1)
        if index in self._indices:
            raise ValueError(f"burst {self.id} has a frame {index} already")
        pixels = _wire.checked_pixels(frame)
        format = _wire.describe(pixels)
        if self._format not in (None, format):
            raise ValueError(f"frame {index} is {format}, but its burst is {self._format}")
        place: dict[str, str | int] = {"run": self.run, "burst": self.id, "index": index}
        header = _wire.header(pixels, time, cards, **place, count=self.count, kind=self._kind)
        self._format = format
        return index, header, pixels

    def _submit(self, index: int, header: bytes, pixels: _wire.Pixels) -> None:
        if not self._indices:
            frame_bytes = pixels.nbytes + len(header) + FRAME_OVERHEAD_BYTES
            self._sender._admit(self._parcel, self.count * frame_bytes)
        message = _wire.message(index, header, pixels, self._sender._copy)
        with self._courier.lock:
            self._courier.check_running()
            if self._parcel.ended:  # by a flush in another thread
                raise ValueError(f"burst {self.id} has ended, and takes no more frames")
            self._indices.add(index)
            self._next_index = index + 1
            self._parcel.messages.append(message)
            self._parcel.ended = len(self._indices) == self.count
            self._courier.wake()

    def end(self) -> None:
        """Gives up on the frames not yet added. The daemon stores the rest after its time-out."""
        with self._courier.lock:
            self._parcel.ended = True

    @property
    def done(self) -> bool:
        """Whether `wait` has its answer, and the arrays are free for reuse."""
        return self._parcel.settled

    def wait(self, timeout: float | None = None) -> Event:
        """Ends the burst and returns its `stored` event. After a TimeoutError it is still kept."""
        parcel = self._parcel
        if not self._indices:
            raise ValueError(f"burst {self.id} has no frames to wait for")
        with self._courier.lock:
            self.end()
            self._sender._wait(lambda: parcel.settled, timeout, f"burst {self.id} to be stored")
            if parcel in self._courier.failed:
                self._courier.failed.remove(parcel)
        if parcel.failure is not None or parcel.event is None:
            raise NotStored([parcel])
        return parcel.event


class Sender:
    """
    A connection to one channel. Arrays must stay unchanged until their burst is done, unless
    `copy` is set. `timeout`, in seconds, is the default for every wait; None is for ever.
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
        self._courier = Courier(Link(endpoint, zmq.DEALER, curve), resend_s)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        self.close(0 if isinstance(error, KeyboardInterrupt) else None)

    @property
    def pending(self) -> int:
        """How many bursts are being kept."""
        return len(self._courier.parcels)

    def begin(self, count: int, burst: str | int | None = None, *, kind: str = "science") -> Burst:
        """Opens a burst, by default named after the time, for frames to be added one by one."""
        count = _wire.whole(count, "a burst's length", 1, _wire.MAX_FRAMES)
        if kind not in _wire.KINDS:
            raise ValueError(f"kind must be one of {', '.join(_wire.KINDS)}, not {kind!r}")
        if burst is None:
            burst = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        id = _wire.burst_id(burst)
        with self._courier.lock:
            self._courier.check_running()
            self._raise_failures()
            # Under a new run, neither the daemon nor its replies can mix a burst with a namesake.
            if id in self._ids or len(self._ids) >= MOST_IDS:
                self._run, self._ids = uuid.uuid4().hex, set()
            self._ids.add(id)
            return Burst(self, Parcel(self._run, id), count, kind)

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
        Sends a cube or a list of frames, or none of it if any breaks a limit. `times` has one time
        per frame, and `cards` is one header for all or one per frame.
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
        """Ends the open bursts and waits until all are stored."""
        with self._courier.lock:
            parcels = list(self._courier.parcels.values())
            for parcel in parcels:
                parcel.ended = True
            self._wait(lambda: all(each.settled for each in parcels), timeout, "`stored`")
            self._raise_failures()

    def close(self, timeout: float | None = None) -> None:
        """Flushes and disconnects. Raises NotStored for whatever that leaves."""
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self.close)
        try:
            self.flush(timeout)
        except (TimeoutError, ConnectionRefusedError, RuntimeError, KeyboardInterrupt) as error:
            with self._courier.lock:
                self._courier.give_up(str(error) or "interrupted")
                self._raise_failures()
            if not isinstance(error, TimeoutError):
                raise
        finally:
            self._courier.stop()

    def _wait(self, done: Callable[[], bool], timeout: float | None, what: str) -> None:
        self._courier.wait(done, self._timeout if timeout is None else timeout, what)

    def _raise_failures(self) -> None:
        failed, self._courier.failed = self._courier.failed, []
        if failed:
            raise NotStored(failed)

    def _admit(self, parcel: Parcel, size: int) -> None:
        """Takes room for all of a burst, since a pause within it would have it closed short."""
        kept = self._courier.parcels

        def fits(parcels: Iterable[Parcel]) -> bool:
            taken = sum(each.reserved_bytes for each in parcels)
            return taken == 0 or taken + size <= self._max_pending_bytes

        with self._courier.lock:
            if not fits(each for each in kept.values() if not each.ended):
                raise ValueError(
                    f"no room for burst {parcel.id}: unfinished bursts fill max_pending_mib; "
                    "end() them, or raise it"
                )
            self._wait(lambda: fits(kept.values()), None, "room within max_pending_mib")
            parcel.reserved_bytes = size
            kept[parcel.run, parcel.id] = parcel


def _per_frame(name: str, values: Any, count: int, shared: bool) -> list[Any]:
    if shared:
        return [values] * count
    each = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if len(each) != count:
        raise ValueError(f"{name} must have one entry for each of the {count} frames")
    return each
