"""Gives libluckyd the interface of the Python package, so that one test can drive either client.

The adapter only translates calls and errors. It neither checks nor resends anything.
"""

import contextlib
import ctypes
import itertools
import json
import time
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_void_p

import luckyd
import numpy as np

from support.harness import TIMEOUT_S


def noise(seed=0, count=4, side=64, dtype="uint16"):
    return np.random.default_rng(seed).integers(50, 120, (count, side, side)).astype(dtype)


class PythonClient(contextlib.ExitStack):
    """Makes senders and watchers, and closes them on exit. `keys` is (server_key, secret_key)."""

    def sender(self, endpoint, keys=None, resend_s=3600):
        curve = keys and luckyd.Curve(*keys)
        sender = luckyd.Sender(endpoint, curve=curve, resend_s=resend_s, timeout=TIMEOUT_S)
        self.enter_context(contextlib.suppress(luckyd.NotStored))
        self.callback(sender.close, timeout=0)
        return sender

    def watcher(self, *endpoints, keys=None, timeout=TIMEOUT_S):
        curve = keys and luckyd.Curve(*keys)
        return self.enter_context(luckyd.Watcher(*endpoints, curve=curve, timeout=timeout))

    def poll(self):
        """Does nothing, since each sender has a thread that reads replies and resends."""


class CClient(contextlib.ExitStack):
    """Has the methods of PythonClient, for the libluckyd.so at `path`."""

    def __init__(self, path):
        super().__init__()
        self._senders = []
        self._library = ctypes.CDLL(path)
        for name, (result, *arguments) in PROTOTYPES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments

    def sender(self, endpoint, keys=None, resend_s=3600):
        options = Options(round(resend_s * 1000), *map(str.encode, keys or ()))
        handle = _call(self._library.luckyd_sender_open, endpoint.encode(), options)
        self.callback(self._library.luckyd_sender_close, handle)
        self._senders.append(CSender(self._library, handle))
        return self._senders[-1]

    def watcher(self, *endpoints, keys=None, timeout=TIMEOUT_S):
        options = Options(0, *map(str.encode, keys or ()))
        array = (c_char_p * len(endpoints))(*map(str.encode, endpoints))
        handle = _call(self._library.luckyd_watcher_open, array, len(endpoints), options)
        self.callback(self._library.luckyd_watcher_close, handle)
        return CWatcher(self._library, handle, endpoints, timeout)

    def poll(self):
        """Lets the senders read replies and resend, which libluckyd does only when it is called."""
        for sender in self._senders:
            sender.wait_for_result(0)


def _struct(**members):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(members.items())})


# These mirror luckyd.h.
Release = CFUNCTYPE(None, c_void_p)
Error = _struct(text=ctypes.c_char * 1024)
Options = _struct(resend_ms=c_int, server_key=c_char_p, secret_key=c_char_p)
Frame = _struct(
    burst=c_char_p,
    index=c_int,
    count=c_int,
    rows=c_int,
    columns=c_int,
    type=c_char_p,
    pixels=c_void_p,
    time=c_char_p,
    kind=c_char_p,
    cards=c_char_p,
    tag=c_void_p,
    release=Release,
    context=c_void_p,
)
Result = _struct(burst=c_char_p, tag=c_void_p, refusal=c_char_p, event=c_char_p)
Event = _struct(json=c_char_p, source=c_int)
PROTOTYPES = {  # the result's type, then the arguments'
    "luckyd_sender_open": (c_void_p, c_char_p, POINTER(Options), POINTER(Error)),
    "luckyd_sender_close": (None, c_void_p),
    "luckyd_send": (c_bool, c_void_p, POINTER(Frame), POINTER(Error)),
    "luckyd_wait": (c_int, c_void_p, c_int, POINTER(Result), POINTER(Error)),
    "luckyd_pending": (c_int, c_void_p),
    "luckyd_watcher_open": (c_void_p, POINTER(c_char_p), c_int, POINTER(Options), POINTER(Error)),
    "luckyd_watcher_close": (None, c_void_p),
    "luckyd_next_event": (c_int, c_void_p, c_int, POINTER(Event), POINTER(Error)),
}


def _call(function, *arguments):
    """Calls a function that returns NULL or false for a bad argument."""
    error = Error()
    if not (value := function(*arguments, error)):
        raise ValueError(error.text.decode())
    return value


def _wait(function, handle, timeout, output):
    """Calls luckyd_wait or luckyd_next_event, and returns whether it filled `output`."""
    error = Error()
    status = function(handle, max(round(timeout * 1000), 0), output, error)
    if status < 0:
        raise ConnectionRefusedError(error.text.decode())
    return status == 1


class CNotStored(luckyd.NotStored):
    """A result that has a `refusal`."""

    def __init__(self, refusal):
        Exception.__init__(self, refusal)


class CSender:
    def __init__(self, library, handle):
        self.library, self.handle = library, handle
        self._bursts = {}  # by tag
        self._tags = itertools.count(1)

    @property
    def pending(self):
        return self.library.luckyd_pending(self.handle)

    def begin(self, count, burst=None, kind=None):
        tag = next(self._tags)
        id = f"burst{time.monotonic_ns()}" if burst is None else burst
        self._bursts[tag] = CBurst(self, id, count, kind, tag)
        return self._bursts[tag]

    def send(self, frames, burst=None):
        opened = self.begin(len(frames), burst)
        for frame in frames:
            opened.add(frame)
        return opened

    def wait_for_result(self, timeout):
        result = Result()
        if not _wait(self.library.luckyd_wait, self.handle, timeout, result):
            return False
        burst = self._bursts[result.tag]
        assert result.burst.decode() == burst.id
        burst.event = result.event and json.loads(result.event)
        burst.refusal = burst.refusal or result.refusal
        return True


class CBurst:
    """A paused burst has several results. `event` is that of the last."""

    def __init__(self, sender, id, count, kind, tag):
        self.id, self.event, self.refusal = id, None, None
        self._sender, self._count, self._kind, self._tag = sender, count, kind, tag
        self._next_index = 0
        self._unreleased = {}  # the arrays that the library still points at, by index
        self._release = Release(lambda context: self._unreleased.pop(context or 0))

    def add(self, pixels, index=None, time=None, cards=None):
        assert pixels.flags.c_contiguous
        index = self._next_index if index is None else index
        frame = Frame(
            self.id.encode(),
            index,
            self._count,
            *pixels.shape,
            type=pixels.dtype.name.encode(),
            pixels=pixels.ctypes.data,
            time=time and time.encode(),
            kind=self._kind and self._kind.encode(),
            cards=cards and json.dumps(cards).encode(),
            tag=self._tag,
            release=self._release,
            context=index,
        )
        _call(self._sender.library.luckyd_send, self._sender.handle, frame)
        self._unreleased[index], self._next_index = pixels, index + 1

    @property
    def done(self):
        return not self._unreleased

    def wait(self, timeout=TIMEOUT_S):
        while not self.done:
            if not self._sender.wait_for_result(timeout):
                raise TimeoutError(f"no result for burst {self.id}")
        if self.refusal:
            raise CNotStored(self.refusal.decode())
        return self.event


class CWatcher:
    def __init__(self, library, handle, endpoints, timeout):
        self._library, self._handle = library, handle
        self._endpoints, self._timeout = endpoints, timeout

    def __iter__(self):
        return self

    def __next__(self):
        event = Event()
        if not _wait(self._library.luckyd_next_event, self._handle, self._timeout, event):
            raise TimeoutError("no event came")
        return json.loads(event.json) | {"endpoint": self._endpoints[event.source]}
