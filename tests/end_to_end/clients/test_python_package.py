"""The Python package's own watcher options, Control and Curve, and its installed examples."""

import json
import shutil
import socket
import sys

import luckyd
import numpy as np
import pytest
import zmq
from astropy.io import fits
from support.checks import check_stored, indices
from support.clients import noise
from support.harness import REPOSITORY, TIMEOUT_S, free_tcp_endpoint, wait_until

pytestmark = pytest.mark.no_sanitizer


def test_a_watcher_filters_events_and_counts_gaps(harness):
    endpoint, publisher = harness.endpoint(), harness.socket(zmq.XPUB)
    publisher.bind(endpoint)
    with luckyd.Watcher(endpoint, only=["status", "alarm"], timeout=TIMEOUT_S) as events:
        publisher.recv()
        publisher.send(b"not JSON")
        for seq, missed in ((7, 0), (8, 0), (11, 2), (1, 2), (2, 2), (2, 3)):
            publisher.send_multipart([b"status", b'{"event": "status", "seq": %d}' % seq])
            assert (next(events)["seq"], events.missed) == (seq, missed)
        for seq, kind in enumerate(["stored", "alarm"], 3):
            publisher.send_multipart(
                [kind.encode(), json.dumps({"event": kind, "seq": seq}).encode()]
            )
        assert (next(events)["event"], events.missed) == ("alarm", 3)


def test_a_watcher_that_is_not_read_does_not_block_zeromq(monkeypatch):
    monkeypatch.setitem(zmq.Context.instance().sockopts, zmq.RECONNECT_IVL, 1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT_S)
        with luckyd.Watcher(f"tcp://127.0.0.1:{server.getsockname()[1]}", timeout=0) as events:
            # Each hang-up queues two monitor events, of which ZeroMQ holds 2,000 by default. If its
            # thread blocks on that queue, it stops reconnecting, and `accept` times out.
            for _ in range(1100):
                server.accept()[0].close()
            with pytest.raises(TimeoutError, match="hung up"):
                next(events)


def test_control(harness):
    daemon = harness.daemon(screen=False).start()
    control = luckyd.Control(daemon.settings["control"], timeout=TIMEOUT_S)
    with luckyd.Sender(daemon.channel()["endpoint"], timeout=TIMEOUT_S) as sender:
        control.set("camera", keep=np.float32(0.25), metric="gradient", region=(0, 0, 32, 32))
        event = sender.send(noise()).wait()
        assert (event["metric"], event["counts"]["good"]) == ("gradient", 1)
        control.keep_all(10)
        assert sender.send(noise()).wait()["counts"]["bad"] == 0
    assert 0 < control.status()["channels"][0]["keep_all_s"] <= 600
    assert control.reload()["event"] == "done"
    with pytest.raises(luckyd.Refused, match="keep"):
        control.set(keep=7)
    with pytest.raises(TimeoutError, match="no answer to status; no connection"):
        luckyd.Control(harness.endpoint(), timeout=0.05).status()


def test_keys_from_a_file_by_endpoint_and_for_control(harness):
    server, client, other = ([key.decode() for key in zmq.curve_keypair()] for _ in range(3))
    for name, (public, secret) in {"server": server, "client": client}.items():
        (harness.folder / name).write_text(f"{secret}\n{public}\n")
        (harness.folder / name).chmod(0o600)
    curve = luckyd.Curve.from_file(server[0], harness.folder / "client")
    daemon = harness.daemon(
        publish=free_tcp_endpoint(),
        control=free_tcp_endpoint(),
        curve={"key_file": harness.folder / "server", "clients": [curve.public_key]},
    ).start()
    publish, control = daemon.settings["publish"], daemon.settings["control"]

    with luckyd.Watcher(publish, curve={publish: curve}, timeout=TIMEOUT_S) as events:
        assert next(events)["endpoint"] == publish
    assert luckyd.Control(control, curve=curve).status()["event"] == "status"

    unlisted = luckyd.Curve(server[0], other[1])
    with pytest.raises(ConnectionRefusedError, match="does not admit"):
        luckyd.Control(control, curve=unlisted).status()
    with pytest.raises(ConnectionRefusedError, match="CURVE"):
        luckyd.Control(control, timeout=TIMEOUT_S).status()


@pytest.mark.skipif(sys.prefix != sys.base_prefix, reason="needs the system's own Python")
def test_the_examples_run_on_the_installed_package(harness):
    source = shutil.copytree(
        REPOSITORY / "tools/python", harness.folder / "source"
    )  # pip builds in place
    # Offline: pip, and the dependencies that it checks, are the system's.
    harness.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"])
    python = harness.folder / "venv/bin/python"
    harness.run([python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source])
    shutil.rmtree(source)
    (site,) = harness.folder.glob("venv/lib/*/site-packages")
    version = harness.luckyd("--version").stdout.split()[1]
    assert (site / f"luckyd-{version}.dist-info").is_dir()
    assert (site / "luckyd/py.typed").exists()
    script = "import luckyd; luckyd.rank([[1, 2], [3, 4]])"
    refusal = harness.run([python, "-I", "-c", script], status=1, env={"LUCKYD_LIBRARY": ""})
    assert "ImportError: arrays and archives need luckyd's C library" in refusal.stderr

    daemon, cube = harness.daemon().start(), noise(dtype="float32")
    header = fits.Header([("OBJECT", "Sun", "the target"), ("HISTORY", "a"), ("HISTORY", "b")])
    fits.writeto(harness.folder / "cube.fits", cube, header, checksum=True)

    def example(name, *args):
        return [python, "-I", REPOSITORY / "examples" / name, *args]

    printed = harness.folder / "printed"
    with printed.open("w") as file:
        harness.spawn(example("watch.py", daemon.settings["publish"]), stdout=file)

    def send_and_check_output():  # This repeats if watch.py had not subscribed yet.
        sent = harness.run(example("send.py", daemon.channel()["endpoint"], "cube.fits"))
        assert "'expected': 4" in sent.stdout
        return printed.read_text().endswith("\n")

    wait_until(send_and_check_output, "watch.py to print")
    name = printed.read_text().split()[1]
    (manifest,) = daemon.root.glob(f"manifests/*/*/{name}.json")
    event = json.loads(manifest.read_text())
    check_stored(event, cube, daemon.root)
    assert printed.read_text().startswith(f"camera {name} kept {indices(event, 'good')}\n")
    stored = fits.getheader(event["frames"][0]["path"])
    assert (stored.comments["OBJECT"], list(stored["HISTORY"])) == ("the target", ["a", "b"])
    assert event["warnings"] == []
