"""The man pages as man shows them, and completion as real shells do it."""

import os
import pty
import re
import select
import shutil

import pytest
from support.harness import TIMEOUT_S

pytestmark = pytest.mark.no_sanitizer

# How each shell starts, and what loads the completion from a folder.
START = {
    "bash": (["bash", "--norc", "-i"], "source {}/lucky"),
    "zsh": (["zsh", "-fi"], "bindkey -e; fpath+=({}); autoload compinit; compinit -uD"),
}


@pytest.fixture(scope="module")
def manual(build):
    if not (build / "share/lucky.1").exists():
        pytest.skip("this build has no man pages")
    return build / "share"


def squeeze(text):
    return " ".join(text.replace("`", "").split())


def show(harness, page):
    if not shutil.which("man") or not shutil.which("groff"):  # Minimal images have a stub of man.
        pytest.skip("man is not installed")
    shown = harness.run(
        ["man", "--warnings", "-l", page], env={"MANWIDTH": "999", "LC_ALL": "C.UTF-8"}
    )
    assert shown.stderr == ""
    return squeeze(shown.stdout)


def test_the_man_pages_have_all_the_help_and_every_setting(harness, manual):
    commands = re.findall(r"^  (\w+)", harness.lucky("--help").stdout, re.MULTILINE)
    assert {"rank", "select", "bench"} <= set(commands)
    helps = [harness.run([harness.lucky_path, command, "--help"]).stdout for command in commands]
    assert squeeze(" ".join(helps).replace("usage: ", "")) in show(harness, manual / "lucky.1")

    page = show(harness, manual / "luckyd.8")
    for line in harness.luckyd("--help").stdout.removeprefix("usage: ").splitlines():
        assert squeeze(line) in page

    page = show(harness, manual / "luckyd.conf.5")
    assert "keep = 0.7 The share of a burst's expected length to keep. Allowed:" in page
    rows = re.findall(r"^\| `.*", harness.luckyd("--settings").stdout, re.MULTILINE)
    assert page.count(" Allowed: ") == len(rows)
    for cell in "".join(rows).split("|"):
        assert squeeze(cell) in page


@pytest.fixture(scope="module", params=START)
def complete(request, module_harness, manual):
    """Types a line and a tab into an interactive shell, and returns what the line has become."""
    command, setup = START[request.param]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (module_harness.folder / "sun folder").mkdir(exist_ok=True)
    (module_harness.folder / "sun.fits").touch()
    ours, theirs = pty.openpty()
    on_terminal = ["setsid", "sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs)]
    home = {"HOME": str(module_harness.folder), "INPUTRC": "/dev/null", "TERM": "vt100"}
    module_harness.spawn([*on_terminal, *command], env=home)

    def enter(keys):
        os.write(ours, keys.encode() + b"\n")
        shown = b""
        while not (found := re.search(rb"<=(.*)=>\r\n", shown)):
            assert select.select([ours], [], [], TIMEOUT_S)[0], shown
            shown += os.read(ours, 4096)
        return found[1].decode()

    enter(setup.format(manual) + "; show() { printf '<%s>\\n' \"=$*=\"; }; show")
    yield lambda typed: enter(f"{typed}\t\x01show ")  # Ctrl-A goes to the start
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("lucky sel", "lucky select"),
        ("lucky --v", "lucky --version"),
        ("lucky select --js", "lucky select --json"),
        ("lucky keygen --js", "lucky keygen --js"),
        ("lucky rank --json sun.", "lucky rank --json sun.fits"),
        ("lucky rank --metric mf", "lucky rank --metric mfgs"),
        ("lucky rank --metric=mf", "lucky rank --metric=mfgs"),
        ("lucky control --metric cl", "lucky control --metric clarity"),
        ("lucky denoise --method pe", "lucky denoise --method perona_malik"),
        ("lucky rank --keep sun.", "lucky rank --keep sun."),
        ("lucky rank --set wavelet.le", "lucky rank --set wavelet.levels="),
        ("lucky control --set wavelet.le", "lucky control --set wavelet.le"),
        ("lucky rank --set bad_frames=d", "lucky rank --set bad_frames=discard"),
        ("lucky rank --set dark=sun.", "lucky rank --set dark=sun.fits"),
        ("lucky rank --set keep=1 sun.", "lucky rank --set keep=1 sun.fits"),
        ("lucky select --out su", "lucky select --out sun folder"),
        ("luckyd --ch", "luckyd --check"),
        ("luckyd --config sun.", "luckyd --config sun.fits"),
    ],
)
def test_completion(complete, typed, completed):
    assert complete(typed).removesuffix("/") == completed
