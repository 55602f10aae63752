"""Headless Chromium, driven over a pair of pipes by its DevTools protocol."""

import contextlib
import itertools
import json
import os
import select
import shutil

import pytest

from support.harness import TIMEOUT_S, wait_until

# It can reach loopback and nothing else. Its sandbox cannot start as root, which CI is.
OPTIONS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    """One tab. `events` holds what Chromium has reported since the page was opened."""

    def __init__(self, commands, answers):
        self._commands, self._answers = commands, answers
        self._unread, self._ids, self._session = b"", itertools.count(1), {}
        self.events = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Log", "Network", "Runtime"):
            self.call(f"{domain}.enable")

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._answers], [], [], TIMEOUT_S)[0], "Chromium is silent"
            more = self._answers.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._commands.write(json.dumps(request).encode() + b"\0")
        while (message := self._read()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)

    def open(self, url, width=1400, height=900):
        self.call("Page.navigate", url="about:blank")
        self.resize(width, height)
        self.events.clear()
        self.call("Page.navigate", url=url)
        return self

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for every element that matches, which it knows as `it`."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map((it) => {expression})")

    def texts(self, selector):
        """Returns the text of each visible element that matches."""
        texts = self.each(selector, "it.getClientRects().length ? it.textContent : null")
        return [text for text in texts if text is not None]

    def wait_for(self, selector, text):
        wait_until(lambda: any(text in each for each in self.texts(selector)), repr(text))

    def reported(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def errors(self):
        """Exceptions, failed loads and breaches of the content-security policy."""
        return self.reported("Runtime.exceptionThrown") + self.reported("Log.entryAdded")


@contextlib.contextmanager
def launch(harness):
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    (their_input, commands), (answers, their_output) = os.pipe(), os.pipe()
    as_3_and_4 = ["bash", "-c", f'exec "$@" 3<&{their_input} 4>&{their_output}', "-"]
    command = [*as_3_and_4, program, *OPTIONS, f"--user-data-dir={harness.folder}/chromium"]
    with (harness.folder / "chromium.log").open("w") as log:
        process = harness.spawn(
            command, pass_fds=[their_input, their_output], stdout=log, stderr=log
        )
    os.close(their_input)
    os.close(their_output)
    try:
        with open(commands, "wb", buffering=0) as to, open(answers, "rb", buffering=0) as back:
            yield Browser(to, back)
    finally:
        process.wait(TIMEOUT_S)  # it ends when its pipes close
