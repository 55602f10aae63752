"""The README and the manual match the code: their links, the alarms and their commands."""

import re

import pytest
from support.harness import REPOSITORY, free_tcp_endpoint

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
