"""The thread that delivers a Sender's bursts, whatever the program is doing meanwhile."""

import contextlib
import socket
import threading
from collections.abc import Callable

import zmq

from ._link import REDIAL_S, Deadline, Link, log, wait_for_input
from ._parcel import Parcel

POLL_S = 0.01  # ZeroMQ wakes nobody when it has finished sending
MOST_SILENT_HANG_UPS = 20  # a daemon that only crashes now and then answers in between


class Courier:
    """Hold `lock` to use anything here but `stop`."""

    def __init__(self, link: Link, resend_s: float) -> None:
        self.lock = threading.Condition()
        self.parcels: dict[tuple[str, str], Parcel] = {}  # the oldest first
        self.failed: list[Parcel] = []  # of which the program has not been told
        self._link, self._resend_s = link, resend_s
        self._silent_hang_ups = 0  # since the latest reply or settled burst
        self._dry_run = False  # the latest `stored` said so
        self._stopping = False
        self._crash: Exception | None = None
        self._bell, self._button = socket.socketpair()
        self._bell.setblocking(False)
        self._button.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="luckyd", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # it is ringing already
            self._button.send(b"!")

    def check_running(self) -> None:
        if self._stopping or self._crash:
            raise RuntimeError("the sender is closed") from self._crash

    def wait(self, done: Callable[[], bool], timeout: float | None, what: str) -> None:
        deadline = Deadline(timeout)
        while not done():
            self.check_running()
            self._link.check_admitted()
            if self._silent_hang_ups >= MOST_SILENT_HANG_UPS:
                raise ConnectionRefusedError(
                    f"{self._link.endpoint} keeps hanging up without an answer, "
                    "as a `control` socket does on frames"
                )
            if deadline.passed:
                raise TimeoutError(f"gave up waiting for {what}; {self._link.state}")
            self.lock.wait(deadline.step_s())

    def give_up(self, reason: str) -> None:
        for parcel in self.parcels.values():
            if not parcel.answered:
                parcel.failure = reason
            self._settle(parcel)
        self.parcels.clear()

    def stop(self) -> None:
        with self.lock:
            self._stopping = True
            self.wake()
        self._thread.join()
        self._bell.close()
        self._button.close()

    def _run(self) -> None:
        quiet_until = Deadline(5 * REDIAL_S)
        try:
            while not self._stopping:
                with self.lock:
                    self._deliver()
                    busy = bool(self.parcels)
                if not busy or self._link.connected:
                    quiet_until = Deadline(5 * REDIAL_S)
                elif quiet_until.passed:
                    log.warning("keeping bursts; %s", self._link.state)
                    quiet_until = Deadline(60)
                wait_for_input([*self._link.sockets, self._bell], POLL_S if busy else REDIAL_S)
                with contextlib.suppress(BlockingIOError):
                    self._bell.recv(4096)
        except Exception as error:  # the program's next call raises it
            self._crash = error
        finally:
            self._link.close()

    def _deliver(self) -> None:
        lost = self._link.update()
        self._read_replies()
        if lost:
            self._silent_hang_ups += bool(self.parcels)
            # A new socket drops the queue's torn remains, so that each burst starts again whole.
            self._link.reopen()
            for parcel in self.parcels.values():
                parcel.connection_lost()
        for key, parcel in list(self.parcels.items()):
            if self._link.connected:
                with contextlib.suppress(zmq.Again):  # the connection has just gone
                    parcel.send_what_is_due(self._link.socket, self._resend_s)
            if parcel.ended and parcel.answered and not parcel.queued:
                self._settle(self.parcels.pop(key))

    def _read_replies(self) -> None:
        while reply := self._link.receive():
            self._silent_hang_ups = 0
            if reply["event"] == "stored":
                self._notice_dry_run(bool(reply.get("dry_run")))
            parcel = self.parcels.get((reply.get("run", ""), reply.get("burst", "")))
            if parcel and reply["event"] in ("stored", "spooled", "refused"):
                parcel.read_reply(reply)
            elif "burst" not in reply:
                log.error("%s answered: %s", self._link.endpoint, reply.get("reason", reply))

    def _notice_dry_run(self, dry_run: bool) -> None:
        if dry_run and not self._dry_run:
            log.warning(
                "the channel at %s is set to dry_run: it throws every frame away",
                self._link.endpoint,
            )
        self._dry_run = dry_run

    def _settle(self, parcel: Parcel) -> None:
        parcel.settled = True
        self._silent_hang_ups = 0
        if parcel.failure is None:
            parcel.messages.clear()
        else:
            self.failed.append(parcel)
        self.lock.notify_all()
