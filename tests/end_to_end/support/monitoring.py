"""Runs `lucky monitor`, and stands in for a daemon, to publish events that a test chooses."""

import http.client
import itertools
import json
import os
import re
import time

import zmq

from support.harness import TIMEOUT_S, wait_until


def seeing(r0_cm, d_over_r0, lambda_over_r0_px):
    return {"r0_cm": r0_cm, "d_over_r0": d_over_r0, "lambda_over_r0_px": lambda_over_r0_px}


def write_manifest(folder, event, name, quality, age_s, day=None, ending=".json"):
    stored_s = int(time.time()) - age_s
    path = folder / "camera" / (day or time.strftime("%Y%m%d", time.gmtime(stored_s)))
    path.mkdir(parents=True, exist_ok=True)
    path /= name + ending
    manifest = event | {"name": name, "quality": quality}
    manifest["frames"] = manifest.pop("frames")  # The monitor reads only what precedes them.
    path.write_text(json.dumps(manifest))
    for each in (path, path.parent):
        os.utime(each, (stored_s, stored_s))
    return path


class Monitor:
    def __init__(self, harness, *args, listen="0"):
        self.process = harness.spawn(harness.lucky_command("monitor", *args, "--listen", listen))
        line = self.process.stdout.readline()
        assert line.startswith("The page is at "), self.process.stderr.read()
        self.url = line.split()[-1]
        self.address = self.url.split("/")[2]

    def request(self, path, method="GET", **options):
        """Returns the response, with its `text`."""
        connection = http.client.HTTPConnection(self.address, timeout=TIMEOUT_S)
        connection.request(method, path, **options)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def _once(self, path, condition):
        def fetch():
            response = self.request(path)
            found = response.status == 200 and json.loads(response.text)
            return found and condition(found) and found

        return wait_until(fetch, path)

    def overview(self, condition=lambda overview: overview["up"]):
        return self._once("/overview.json", condition)

    def channel(self, condition=lambda channel: channel["burst"], name="camera"):
        return self._once(f"/channel.json?name={name}", condition)

    def metrics(self):
        """Values, by their name and labels as printed."""
        samples = re.findall(r"^luckyd_(.*) (\S+)$", self.request("/metrics").text, re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def stop(self):
        """Returns the log."""
        self.process.terminate()
        log = self.process.communicate(timeout=TIMEOUT_S)[1]
        assert self.process.returncode == 0, log
        return log


class Publisher:
    """A publish socket, and a monitor that listens to it."""

    def __init__(self, harness, *args):
        self.socket, self.endpoint = harness.socket(zmq.XPUB), harness.endpoint()
        self.socket.sndhwm = 0
        self.socket.bind(self.endpoint)
        self.seq = itertools.count(1)
        self.monitor = Monitor(harness, self.endpoint, *args)
        while self.socket.recv() != b"\1":
            continue

    def publish(self, event, /, **changes):
        event = event | changes | {"seq": next(self.seq)}
        self.socket.send_multipart([event["event"].encode(), json.dumps(event).encode()])
        return event

    def sync_status(self, status, **changes):
        """Publishes a status, and returns the monitor's overview once it has come that far."""
        sent = self.publish(status, **changes)
        return self.monitor.overview(lambda overview: overview["status"] == sent)
