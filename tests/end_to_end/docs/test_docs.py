"""The README and the manual match the code: their links, the alarms and the first example."""

import re

import pytest
from support.harness import REPOSITORY, free_tcp_endpoint

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_alarm_has_a_row_that_says_what_to_do():
    code = "".join(path.read_text() for path in REPOSITORY.glob("daemon/service/*.c"))
    lasting = re.findall(r'\[LK_ALARM_\w+\] = "(\w+)"', code)
    passing = re.findall(r'alert\([^;"]*"(\w+)"', code)
    manual = (REPOSITORY / "docs/operating.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| [^|]+ \|$", manual, re.MULTILINE)
    assert set(rows) - {"code"} == {*lasting, *passing}


def test_the_settings_that_the_readme_starts_with_need_nothing_prepared(harness):
    name = re.search(r"luckyd --config (\S+)", PAGES[0].read_text())[1]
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
