"""The README and the manual match the code: their links, the alarms and their commands."""

import contextlib
import os
import re
import signal

import pytest
from support.harness import NO_GPU, REPOSITORY, TIMEOUT_S, free_tcp_endpoint, wait_until

MANUAL = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [*sorted(REPOSITORY.glob("*.md")), REPOSITORY / "tools/python/README.md", *MANUAL]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page).lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def relative_links(page):
    """Returns the file and the anchor, which may be empty, of each link within the repository."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    index = REPOSITORY / "docs/README.md"
    assert set(MANUAL) - {target for target, _ in relative_links(index)} == {index}


def test_every_alarm_has_a_row_that_says_what_to_do():
    code = "".join(path.read_text() for path in REPOSITORY.glob("daemon/service/*.c"))
    lasting = re.findall(r'\[LK_ALARM_\w+\] = "(\w+)"', code)
    passing = re.findall(r'_once\([^;"]*"(\w+)"', code)
    manual = (REPOSITORY / "docs/how-to/operate.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| [^|]+ \|$", manual, re.MULTILINE)
    assert set(rows) - {"code"} == {*lasting, *passing}


def test_the_settings_that_the_readme_starts_with_need_nothing_prepared(harness):
    name = re.search(r"luckyd --config (\S+)", (REPOSITORY / "README.md").read_text())[1]
    text, frames = (REPOSITORY / name).read_text(), free_tcp_endpoint()
    assert not re.search(r'"(ipc://)?/', text), "a path outside the working folder"
    text = text.replace("tcp://127.0.0.1:5550", frames)
    text = text.replace("tcp://127.0.0.1:5551", harness.endpoint())
    (harness.folder / "my.conf").write_text(f'{text}backend = "cpu"; memory_mib = 16;')
    daemon = harness.spawn([harness.luckyd_path, "--config", "my.conf"])
    harness.lucky("simulate", frames, "--size", "64", "--frames", "5")
    assert "camera" in harness.lucky("status", "--config", "my.conf").stdout
    daemon.terminate()
    assert daemon.wait() == 0
    assert "ok: bursts 1, files 5" in harness.lucky("verify", "selected").stdout


def normalized(output):
    """Drops spacing and decimal numbers, whose last digits depend on the processor."""
    return " ".join(re.sub(r"\d+\.\d+", "N", output).split())


def test_the_first_hour_guide_prints_what_it_shows(harness, build):
    """Feeds each `sh` block to one shell, and waits for the output in each `text` block."""
    guide = (REPOSITORY / "docs/first-hour.md").read_text()
    free_ports = {port: free_tcp_endpoint().split(":")[-1] for port in ("5550", "5551", "5580")}
    guide = re.sub("|".join(free_ports), lambda port: free_ports[port[0]], guide)
    (harness.folder / "build").symlink_to(build)
    script, log = harness.folder / "script", harness.folder / "log"
    os.mkfifo(script)
    with log.open("w") as output:
        shell = harness.spawn(
            ["bash", "-e", script], NO_GPU, stdout=output, stderr=output, start_new_session=True
        )

    def expect(line):
        def is_printed():
            return normalized(line) in normalized(log.read_text())

        wait_until(lambda: is_printed() or shell.poll() is not None, repr(line))
        assert is_printed(), log.read_text()

    try:
        with script.open("w", buffering=1) as commands:
            for language, block in CODE_BLOCK.findall(guide):
                if language == "sh":
                    commands.write(block)
                else:
                    for line in block.splitlines():
                        expect(line)
        assert shell.wait(TIMEOUT_S) == 0, log.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the guide's background jobs, after a failure
    assert len(list(harness.folder.glob("first-hour/*/good/*/*/*/*.fits"))) == 2 * 6
