"""The background thread that sends a Sender's bursts, reads the replies, and resends."""

import contextlib
import socket
import threading
from collections.abc import Callable

import zmq

from ._connection import RETRY_S, Connection, Deadline, log, wait_for_input
from ._pending_burst import PendingBurst

POLL_S = 0.01  # ZeroMQ signals nothing when it has transmitted a frame.
# The daemon always reads a frame up to this size. On a larger one it may hang up instead.
ALWAYS_READ_BYTES = 256 << 20
MAX_LARGE_FRAME_HANG_UPS = 5  # before the burst fails; a single one may be a restart
MAX_SILENT_HANG_UPS = 20  # before an error; a daemon that only crashes replies in between
FIRST_WARNING_S = 5  # without a connection, which is longer than a daemon's restart
WARNING_INTERVAL_S = 60  # between further warnings, so that they do not flood the log


class DeliveryThread:
    """Owns the connection. Other threads must hold `lock` to use anything here but `stop`."""

    def __init__(self, connection: Connection, resend_s: float) -> None:
        self.lock = threading.Condition()  # notified when a burst is done, and on errors
        self.bursts: dict[tuple[str, str], PendingBurst] = {}  # by (run, id), the oldest first
        self.failed: list[PendingBurst] = []  # for which NotStored has yet to be raised
        self._connection, self._resend_s = connection, resend_s
        self._silent_hang_ups = 0  # lost connections since the latest reply or finished burst
        self._peer_error: str | None = None  # set while the peer is not a channel
        self._dry_run = False  # The latest `stored` event had `dry_run`.
        self._stopping = False
        self._crash: Exception | None = None
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="luckyd", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Interrupts the thread's poll, so that it sends new messages at once."""
        with contextlib.suppress(BlockingIOError):  # A full buffer wakes the thread too.
            self._wake_writer.send(b"!")

    def check_running(self) -> None:
        if self._stopping or self._crash:
            raise RuntimeError("the sender is closed") from self._crash

    def wait(self, condition: Callable[[], bool], timeout: float | None, what: str) -> None:
        """Waits until `condition` holds. `what` describes it for the TimeoutError."""
        deadline = Deadline(timeout)
        while not condition():
            self.check_running()
            self._connection.raise_if_rejected()
            if self._peer_error:
                raise ConnectionRefusedError(f"{self._connection.endpoint} {self._peer_error}")
            if deadline.passed:
                raise TimeoutError(f"gave up waiting for {what}; {self._connection.state}")
            self.lock.wait(deadline.poll_timeout_s())

    def abandon_all(self, reason: str) -> None:
        """Finishes every burst at once. Those that are not stored fail with `reason`."""
        for burst in self.bursts.values():
            if not burst.answered:
                burst.failure = reason
            self._finish(burst)
        self.bursts.clear()

    def stop(self) -> None:
        """Ends the thread, which closes the connection. The caller must not hold `lock`."""
        with self.lock:
            self._stopping = True
            self.wake()
        self._thread.join()
        self._wake_reader.close()
        self._wake_writer.close()

    def _run(self) -> None:
        next_warning = Deadline(FIRST_WARNING_S)
        try:
            while not self._stopping:
                with self.lock:
                    self._deliver()
                    busy = bool(self.bursts)
                if not busy or self._connection.connected:
                    next_warning = Deadline(FIRST_WARNING_S)
                elif next_warning.passed:
                    log.warning("keeping bursts; %s", self._connection.state)
                    next_warning = Deadline(WARNING_INTERVAL_S)
                sockets = [*self._connection.sockets, self._wake_reader]
                wait_for_input(sockets, POLL_S if busy else RETRY_S)
                with contextlib.suppress(BlockingIOError):
                    self._wake_reader.recv(4096)
        except Exception as error:  # `check_running` raises it in the program's next call.
            self._crash = error
        finally:
            self._connection.close()

    def _deliver(self) -> None:
        lost = self._connection.update()
        self._read_replies()
        if lost:
            self._count_hang_up()
            # A new socket drops the partly sent bursts in the old queue.
            self._connection.reopen()
            for burst in self.bursts.values():
                burst.rewind()
        for key, burst in list(self.bursts.items()):
            if self._connection.connected:
                with contextlib.suppress(zmq.Again):  # The connection has just been lost.
                    burst.send_due(self._connection.socket, self._resend_s)
            if burst.ended and burst.answered and not burst.queued:
                self._finish(self.bursts.pop(key))
        if self._peer_error or self._connection.rejected:
            self.lock.notify_all()

    def _count_hang_up(self) -> None:
        self._silent_hang_ups += bool(self.bursts)
        if self._silent_hang_ups >= MAX_SILENT_HANG_UPS:
            self._peer_error = (
                "keeps hanging up without an answer, as a `control` socket does on frames"
            )
        # The oldest burst whose frames may be too large for the daemon fails after a few hang-ups.
        # Resending it for ever would block every burst behind it.
        for burst in self.bursts.values():
            if not burst.answered and burst.messages[0].pixels.nbytes > ALWAYS_READ_BYTES:
                burst.hang_ups += 1
                if burst.hang_ups >= MAX_LARGE_FRAME_HANG_UPS:
                    burst.fail(
                        f"the daemon hung up {burst.hang_ups} times, "
                        "as it does at a frame larger than memory_mib"
                    )
                return

    def _read_replies(self) -> None:
        while reply := self._connection.receive():
            self._silent_hang_ups, self._peer_error = 0, None
            if reply["event"] == "stored":
                self._warn_of_dry_run(bool(reply.get("dry_run")))
            burst = self.bursts.get((reply.get("run", ""), reply.get("burst", "")))
            if burst and reply["event"] in ("stored", "spooled", "refused"):
                burst.read_reply(reply)
            elif reply["event"] == "refused" and "burst" not in reply:
                # A channel can parse every header that a Sender makes, so it would name the burst.
                reason = reply.get("reason")
                log.error("%s answered: %s", self._connection.endpoint, reason)
                self._peer_error = f'is not a channel that takes frames: it answers "{reason}"'

    def _warn_of_dry_run(self, dry_run: bool) -> None:
        if dry_run and not self._dry_run:
            log.warning(
                "the channel at %s is set to dry_run: it throws every frame away",
                self._connection.endpoint,
            )
        self._dry_run = dry_run

    def _finish(self, burst: PendingBurst) -> None:
        burst.done = True
        self._silent_hang_ups, self._peer_error = 0, None
        if burst.failure is None:
            burst.messages.clear()  # This releases the program's arrays.
        else:
            self.failed.append(burst)
        self.lock.notify_all()
