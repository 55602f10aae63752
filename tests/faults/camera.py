"""A sender of seeded bursts that follows the protocol's rule for resending, and no more."""

import json
import time

import common  # noqa: F401
import numpy as np
import zmq
from support.harness import TIMEOUT_S, frame_parts, parse_event
from zmq.utils.monitor import recv_monitor_message

DAY, TIME = "20260314", "2026-03-14T02:15:00"
WINDOW = 4  # bursts sent and not yet answered
RESEND_S = 5


def make_frames(seed, number):
    """A small burst. No two have the same pixels, and their lengths, shapes and types vary."""
    rng = np.random.default_rng([seed, number])
    shape = (rng.choice([3, 4, 5, 6, 7, 8, 12]), rng.choice([32, 48]), 64)
    return rng.integers(0, 256, shape).astype(rng.choice(["uint8", "uint16", "float32"]))


class Camera:
    """Its bursts are numbered from 0. It works only while one of its methods runs."""

    def __init__(self, daemon, seed):
        self.daemon, self.seed = daemon, seed
        self.begun = self.resent = 0
        self.answers = {}  # by number, the `stored` that let the camera forget a burst
        self.spooled = 0
        self.unsaved = set()  # of the burst that is sent in parts, the indices to send again
        self._in_parts = None
        self._kept = {}  # by number, when to send a burst again
        self._socket = daemon.harness.socket(zmq.DEALER)
        self._socket.sndhwm = 0  # the window is the limit
        self._connections = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._socket.connect(daemon.channel()["endpoint"])
        if not self._connections.poll(TIMEOUT_S * 1000):
            raise TimeoutError(f"cannot connect; luckyd logged:\n{daemon.log}")
        recv_monitor_message(self._connections)

    def send(self, number):
        frames = make_frames(self.seed, number)
        fields = {"run": f"seed {self.seed}", "burst": number, "count": len(frames), "time": TIME}
        for index in sorted(self.unsaved) if number == self._in_parts else range(len(frames)):
            self._socket.send_multipart(frame_parts(frames[index], index=index, **fields))
        self._kept[number] = time.monotonic() + RESEND_S

    def begin_in_parts(self):
        """Returns the length of a new burst, of which it will forget each frame that is on disk."""
        self._in_parts, self.begun = self.begun, self.begun + 1
        return len(make_frames(self.seed, self._in_parts))

    def send_part(self, indices):
        self.unsaved = set(indices)
        self.send(self._in_parts)

    def _handle_partial_reply(self, event):
        """The last frame is kept until the whole burst is answered."""
        self.spooled += event["event"] == "spooled"
        listed = [entry["index"] for entry in event.get("frames", []) if entry["digest"]]
        last = len(make_frames(self.seed, self._in_parts)) - 1
        self.unsaved -= {*listed, *event.get("indices", [])} - {last}

    def _handle_reply(self, event):
        if event["event"] == "refused" and not event["retry"]:
            raise RuntimeError(f"a valid frame was refused: {json.dumps(event)}")
        number = int(event["burst"])
        if number not in self._kept:
            return
        if event["event"] == "stored" and event["counts"]["missing"] == 0:
            self.answers[number] = event
            del self._kept[number]
        elif number == self._in_parts:
            self._handle_partial_reply(event)
        else:
            self._kept[number] = min(self._kept[number], time.monotonic() + 0.1)

    def step(self, limit=float("inf"), wait_ms=1):
        """Reads the answers, resends what is due, and begins new bursts up to number `limit`."""
        while self._socket.poll(wait_ms):
            self._handle_reply(parse_event(self._socket.recv(), self.daemon.backend))
            wait_ms = 0
        while self._connections.poll(0):
            recv_monitor_message(self._connections)
            self._kept = dict.fromkeys(self._kept, 0)
        for number in [number for number, due in self._kept.items() if due <= time.monotonic()]:
            self.send(number)
            self.resent += 1
        if len(self._kept) < WINDOW and self.begun < limit:
            self.send(self.begun)
            self.begun += 1

    def run_until(self, condition, what, **options):
        """Gives up if the daemon ends, or answers nothing for long."""
        answered, deadline = None, None
        while not condition():
            if answered != len(self.answers):
                answered, deadline = len(self.answers), time.monotonic() + TIMEOUT_S
            if time.monotonic() > deadline or self.daemon.process.poll() is not None:
                raise TimeoutError(f"no {what}; luckyd logged:\n{self.daemon.log[-4000:]}")
            self.step(**options)

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() >= end, "end")

    def finish(self, bursts=0):
        """Runs until at least so many bursts were begun, and every one is answered."""
        self.run_until(lambda: self.begun >= bursts and not self._kept, "answer", limit=bursts)
