"""The Python package's watcher, control and keys, and its examples as it is installed."""

import json
import shutil
import sys

import luckyd
import numpy as np
import pytest
import zmq
from astropy.io import fits
from support.checks import check_stored, indices
from support.harness import REPOSITORY, TIMEOUT_S, free_tcp_endpoint, wait_until
from support.python_client import PACKAGE, connect, noise

pytestmark = pytest.mark.no_sanitizer


@pytest.mark.parametrize("make", [luckyd.Sender, luckyd.Watcher])
def test_a_bad_endpoint(make):
    with pytest.raises(ValueError, match=r"cannot connect to 127.0.0.1:5550.*tcp://HOST:PORT"):
        make("127.0.0.1:5550")


def test_watching_several_daemons(harness):
    daemons = {
        each.settings["publish"]: each.start() for each in (harness.daemon(), harness.daemon())
    }
    with luckyd.Watcher(*daemons, only=["status", "stored"], timeout=TIMEOUT_S) as events:
        for endpoint, daemon in daemons.items():
            next(event for event in events if event["endpoint"] == endpoint)
            with connect(daemon) as sender:
                reply = sender.send(noise()).wait()
            heard = next(event for event in events if event["event"] != "status")
            assert (heard["endpoint"], heard["frames"]) == (endpoint, reply["frames"])
        assert events.missed == 0


def test_a_watcher_counts_gaps_and_times_out(harness):
    endpoint, publisher = harness.endpoint(), harness.socket(zmq.XPUB)
    publisher.bind(endpoint)
    with luckyd.Watcher(endpoint, timeout=TIMEOUT_S) as events:
        publisher.recv()
        publisher.send(b"not JSON")
        for seq, missed in ((7, 0), (8, 0), (11, 2), (1, 2), (2, 2), (2, 3)):
            publisher.send_multipart([b"status", b'{"event": "status", "seq": %d}' % seq])
            assert (next(events)["seq"], events.missed) == (seq, missed)
    silent = luckyd.Watcher(harness.endpoint(), timeout=0.05)
    with silent, pytest.raises(TimeoutError, match="no connection"):
        next(silent)


def test_control(harness):
    daemon = harness.daemon(screen=False).start()
    control = luckyd.Control(daemon.settings["control"], timeout=TIMEOUT_S)
    with connect(daemon) as sender:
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


def test_curve(harness):
    server, client, stranger = ([key.decode() for key in zmq.curve_keypair()] for _ in range(3))
    for name, (public, secret) in {"server": server, "client": client}.items():
        (harness.folder / name).write_text(f"{secret}\n{public}\n")
        (harness.folder / name).chmod(0o600)
    curve = luckyd.Curve.from_file(server[0], harness.folder / "client")
    daemon = harness.daemon(
        [{"endpoint": free_tcp_endpoint()}],
        publish=free_tcp_endpoint(),
        control=free_tcp_endpoint(),
        curve={"key_file": harness.folder / "server", "clients": [curve.public_key]},
    ).start()
    publish, control = daemon.settings["publish"], daemon.settings["control"]

    with connect(daemon, curve=curve) as sender:
        check_stored(sender.send(noise()).wait(), noise(), daemon.root)
    with luckyd.Watcher(publish, curve={publish: curve}, timeout=TIMEOUT_S) as events:
        assert next(events)["endpoint"] == publish
    assert luckyd.Control(control, curve=curve).status()["event"] == "status"

    unlisted = luckyd.Curve(server[0], stranger[1])
    sender = connect(daemon, curve=unlisted)
    sender.send(noise())
    with pytest.raises(luckyd.NotStored, match="does not admit"):
        sender.close()
    with pytest.raises(ConnectionRefusedError, match="does not admit"):
        luckyd.Control(control, curve=unlisted).status()
    with pytest.raises((ConnectionRefusedError, TimeoutError), match="CURVE"):
        luckyd.Control(control, timeout=2).status()
    with pytest.raises(ValueError, match="server_key must be a key of 40"):
        luckyd.Curve("short", client[1])


@pytest.mark.skipif(sys.prefix != sys.base_prefix, reason="needs the system's own Python")
def test_the_examples_run_on_the_installed_package(harness):
    source = shutil.copytree(PACKAGE, harness.folder / "source")  # pip builds in place
    # Offline: pip, and the dependencies that it checks, are the system's.
    harness.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"])
    python = harness.folder / "venv/bin/python"
    harness.run([python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source])
    shutil.rmtree(source)
    (site,) = harness.folder.glob("venv/lib/*/site-packages")
    version = harness.luckyd("--version").stdout.split()[1]
    assert (site / f"luckyd-{version}.dist-info").is_dir()
    assert (site / "luckyd/py.typed").exists()

    daemon, cube = harness.daemon().start(), noise(dtype="float32")
    header = fits.Header([("OBJECT", "Sun", "the target"), ("HISTORY", "a"), ("HISTORY", "b")])
    fits.writeto(harness.folder / "cube.fits", cube, header, checksum=True)

    def example(name, *args):
        return [python, "-I", REPOSITORY / "examples" / name, *args]

    printed = harness.folder / "printed"
    with printed.open("w") as file:
        harness.spawn(example("watch.py", daemon.settings["publish"]), stdout=file)

    def send_and_look():  # again, if the watcher was not listening yet
        sent = harness.run(example("send.py", daemon.channel()["endpoint"], "cube.fits"))
        assert "'expected': 4" in sent.stdout
        return printed.read_text().endswith("\n")

    wait_until(send_and_look, "watch.py to print")
    name = printed.read_text().split()[1]
    (manifest,) = daemon.root.glob(f"manifests/*/*/{name}.json")
    event = json.loads(manifest.read_text())
    check_stored(event, cube, daemon.root)
    assert printed.read_text().startswith(f"camera {name} kept {indices(event, 'good')}\n")
    stored = fits.getheader(event["frames"][0]["path"])
    assert (stored.comments["OBJECT"], list(stored["HISTORY"])) == ("the target", ["a", "b"])
    assert event["warnings"] == []
