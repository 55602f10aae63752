"""Runs luckyd and lucky, and talks to them. A Harness owns a test's processes and sockets."""

import contextlib
import itertools
import json
import os
import pty
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import zmq
from astropy.io import fits

REPOSITORY = Path(__file__).resolve().parents[3]
TIMEOUT_S = 60  # only a failing test waits this long
MIN_POLL_S, MAX_POLL_S = 0.005, 0.1
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# For frames that are large only to fill a disk or memory. Under a sanitizer, scoring the whole of
# them would take most of the test's time.
QUICK_RANKING = {"region": [0, 0, 48, 48]}
SENDER_TYPES = {"router": zmq.DEALER, "pull": zmq.PUSH, "sub": zmq.XPUB}

_burst_numbers = itertools.count()


def wait_until(condition, what):
    """Polls for something that no event announces, and returns the condition's true value.

    The pauses grow with the wait, so that polling takes little time from what it waits for.
    """
    start = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - start
        if waited_s > TIMEOUT_S:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(min(max(waited_s / 10, MIN_POLL_S), MAX_POLL_S))
    return value


def free_tcp_endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _config_value(value):
    if isinstance(value, dict):
        return "{ " + config_text(value).replace("\n", " ") + "}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return "(" + ", ".join(map(_config_value, value)) + ")"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def config_text(settings):
    """A dict in libconfig's syntax, one setting a line. None leaves a setting out."""
    return "".join(
        f"{name} = {_config_value(value)};\n"
        for name, value in settings.items()
        if value is not None
    )


def new_burst_id():
    return f"burst{next(_burst_numbers)}"


def frame_parts(pixels, **fields):
    """The two parts of a frame's message."""
    header = {"shape": pixels.shape, "type": pixels.dtype.name, **fields}
    return [json.dumps(header).encode(), pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()]


class Harness:
    """A scratch folder, a build and a back end. On exit it ends all that it started."""

    def __init__(self, build, backend, folder):
        self.luckyd_path = build / "daemon/luckyd"
        self.lucky_path = build / "tools/lucky"
        self.backend = backend
        self.folder = folder
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()
        # A socket's path ends at 107 bytes, which pytest's folders and TMPDIR can exceed.
        self._sockets = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self._context = zmq.Context()
        self._cleanup.callback(self._context.destroy, linger=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def write_fits(self, name, pixels, **cards):
        fits.writeto(self.folder / name, np.asarray(pixels), fits.Header(cards), overwrite=True)

    def socket_path(self):
        return self._sockets / str(next(self._numbers))

    def endpoint(self):
        return f"ipc://{self.socket_path()}"

    def socket(self, kind):
        made = self._context.socket(kind)
        made.linger = 0
        made.reconnect_ivl = 10
        made.rcvtimeo = made.sndtimeo = TIMEOUT_S * 1000
        self._cleanup.callback(made.close)
        return made

    def daemon(self, channels=({},), **settings):
        """Returns a Daemon that is not started yet."""
        return Daemon(self, self.folder / f"daemon{next(self._numbers)}", channels, settings)

    def spawn(self, command, env=None, **options):
        inherited = {name: text for name, text in os.environ.items() if name != "NOTIFY_SOCKET"}
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=inherited | (env or {}),
            stdin=subprocess.DEVNULL,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def run(self, command, status=0, timeout_s=TIMEOUT_S, **options):
        """Runs a command to its end, and requires this exit status."""
        process = self.spawn(command, **options)
        out, err = process.communicate(timeout=timeout_s)
        assert process.returncode == status, f"exit status {process.returncode}:\n{err}"
        return subprocess.CompletedProcess(command, status, out, err)

    def luckyd(self, *args, **options):
        return self.run([self.luckyd_path, *args], **options)

    def lucky_command(self, *args):
        """The command line, with the back end under test unless `args` choose one."""
        computing = ("rank", "select", "denoise", "reconstruct", "bench")
        if args and args[0] in computing and "--backend" not in args:
            args = (args[0], "--backend", self.backend, *args[1:])
        return [self.lucky_path, *args]

    def lucky(self, *args, **options):
        return self.run(self.lucky_command(*args), **options)

    def lucky_events(self, *args, **options):
        """Runs lucky with --json, and returns what it printed."""
        return self.parse_lines(self.lucky(*args, "--json", **options).stdout)

    def lucky_on_terminal(self, *args):
        """Runs lucky with a terminal as its standard error, and returns (output, terminal)."""
        ours, theirs = pty.openpty()
        with open(ours, "rb", buffering=0) as terminal:
            with open(theirs, "wb") as stderr:
                result = self.lucky(*args, stderr=stderr)
            shown = b""
            with contextlib.suppress(OSError):  # how a terminal says that its other end closed
                while more := terminal.read(4096):
                    shown += more
        return result.stdout, shown.decode()

    def parse_lines(self, text):
        return [parse_event(line, self.backend) for line in text.splitlines()]


def parse_event(text, backend):
    """Every event passes here, so that no test can pass on the wrong back end."""
    event = json.loads(text)
    if event.get("repeat"):  # it names the back end of an earlier run
        return event
    if event.get("event") in ("ranked", "stored") or "backend" in event:
        assert event["backend"] == backend, f"ran on {event['backend']}, not {backend}"
    return event


class Daemon:
    """One luckyd, with its settings, log and output. It may be started again after it ends."""

    def __init__(self, harness, folder, channels, settings):
        folder.mkdir()
        self.harness = harness
        self.root = folder / "out"
        self.config = folder / "luckyd.conf"
        self.log_path = folder / "log"
        self.process = None
        self.settings = {
            "backend": harness.backend,
            "publish": harness.endpoint(),
            "control": harness.endpoint(),
            "output": {"root": self.root},
            "memory_mib": 16,
            "threads": 2,
            **settings,
            "channels": [
                {"name": "camera", "endpoint": harness.endpoint(), **channel}
                for channel in channels
            ],
        }
        self.write_config()

    @property
    def backend(self):
        """The back end that events must name. Tests use `auto` only with the GPU hidden."""
        return "cuda" if self.settings["backend"] == "cuda" else "cpu"

    @property
    def log(self):
        """What the latest process has logged."""
        return self.log_path.read_text()

    @property
    def tail(self):
        return self.log[-4000:]

    def write_config(self):
        self.config.write_text(config_text(self.settings))

    def channel(self, name=None):
        """A channel's settings; by default the first's."""
        return next(each for each in self.settings["channels"] if name in (None, each["name"]))

    def launch(self, **options):
        """Starts the process without waiting for it to be ready."""
        self.write_config()
        with self.log_path.open("w") as log:
            command = [self.harness.luckyd_path, "--config", self.config]
            self.process = self.harness.spawn(command, stdout=log, stderr=log, **options)
        return self

    def start(self, **options):
        self.launch(**options).wait_for_log("luckyd: ready\n")
        return self

    def wait_for_log(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.log, repr(text))
        assert text in self.log, f"luckyd ended with {self.process.returncode}:\n{self.log}"

    def wait(self):
        """Returns the exit status."""
        return self.process.wait(TIMEOUT_S)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        return self.start()

    def sender(self, channel=None):
        return Sender(self, self.channel(channel))

    def subscriber(self, *topics):
        return Subscriber(self, topics)

    def ask(self, command, expect="done", **fields):
        """Makes a request on the control socket, and returns the answer."""
        with self.harness.socket(zmq.REQ) as control:
            control.connect(self.settings["control"])
            control.send_json({"command": command, **fields})
            answer = control.recv_json()
        assert answer["event"] == expect, answer
        return answer

    def status(self):
        return self.ask("status", "status")


class Sender:
    """The counterpart of a channel's socket: a DEALER, a PUSH or a publisher."""

    def __init__(self, daemon, channel):
        kind = channel.get("socket", "router")
        self.daemon = daemon
        self.socket = daemon.harness.socket(SENDER_TYPES[kind])
        daemon_binds = kind != "sub" if channel.get("bind") is None else channel["bind"]
        (self.socket.connect if daemon_binds else self.socket.bind)(channel["endpoint"])
        if kind == "sub":
            self.socket.recv()  # the subscription, before which a publisher drops everything

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send_parts(self, parts):
        self.socket.send_multipart(parts)

    def send_frame(self, pixels, **fields):
        self.send_parts(frame_parts(pixels, **fields))

    def send_burst(self, frames, indices=None, **fields):
        """Sends all frames, or those of `indices` in that order. Returns the burst's id."""
        fields = {"burst": new_burst_id(), "count": len(frames), **fields}
        for index in range(len(frames)) if indices is None else indices:
            self.send_frame(frames[index], index=int(index), **fields)
        return fields["burst"]

    def reply(self, kind):
        """The next answer, which must be of this kind."""
        if not self.socket.poll(TIMEOUT_S * 1000):
            raise TimeoutError(f"no answer came; luckyd logged:\n{self.daemon.tail}")
        (text,) = self.socket.recv_multipart()
        event = parse_event(text, self.daemon.backend)
        assert event["event"] == kind, f"expected {kind}, got {event}"
        return event

    def store(self, frames, indices=None, **fields):
        """Sends a burst and returns its `stored` event."""
        self.send_burst(frames, indices, **fields)
        return self.reply("stored")


class Subscriber:
    """Receives every event from its creation on. `seen` holds the (topic, event) pairs read."""

    def __init__(self, daemon, topics):
        self.daemon = daemon
        self.seen = []
        self.socket = daemon.harness.socket(zmq.SUB)
        for topic in (*topics, b""):
            self.socket.subscribe(topic)
        self.socket.connect(daemon.settings["publish"])
        self.next("status")

    def next(self, kind, condition=lambda _: True):
        """Reads on to the next event of this kind that meets the condition."""
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline and self.socket.poll(TIMEOUT_S * 1000):
            topic, text = self.socket.recv_multipart()
            event = parse_event(text, self.daemon.backend)
            self.seen.append((topic.decode(), event))
            if event["event"] == kind and condition(event):
                return event
        raise TimeoutError(f"no such {kind} event came; luckyd logged:\n{self.daemon.tail}")

    def counters(self, condition, channel=0):
        """A channel's counters, from the next status in which they meet the condition."""
        status = self.next("status", lambda event: condition(event["channels"][channel]))
        return status["channels"][channel]


def alarm_codes(status):
    return {alarm["code"] for alarm in status["alarms"]}


def alarms_besides_disk(status):
    """Returns the alarms' reasons by code, without `disk`, which depends on the test's host."""
    return {each["code"]: each["reason"] for each in status["alarms"] if each["code"] != "disk"}


def next_alarm(events, code):
    return events.next("alarm", lambda alarm: alarm["code"] == code)


def wait_until_read(sender):
    """Returns once a router has read all that was sent: it has refused a later, bad message."""
    sender.send_parts([b"marker"])
    assert "two parts" in sender.reply("refused")["reason"]
