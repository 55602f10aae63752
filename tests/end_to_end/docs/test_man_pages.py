"""The man pages as man shows them, and completion as real shells do it."""

import os
import pty
import re
import select
import shutil

import pytest
from support.harness import PATIENCE_S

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


def show(rig, page):
    if not shutil.which("man"):
        pytest.skip("man is not installed")
    shown = rig.run(["man", "--warnings", "-l", page], env={"MANWIDTH": "999", "LC_ALL": "C.UTF-8"})
    assert shown.stderr == ""
    return squeeze(shown.stdout)


def test_the_pages_say_all_that_the_programs_do(rig, manual):
    commands = re.findall(r"^  (\w+)", rig.lucky("--help").stdout, re.MULTILINE)
    assert {"rank", "select", "bench"} <= set(commands)
    helps = [rig.run([rig.lucky_path, command, "--help"]).stdout for command in commands]
    assert squeeze(" ".join(helps).replace("usage: ", "")) in show(rig, manual / "lucky.1")

    page = show(rig, manual / "luckyd.8")
    for line in rig.luckyd("--help").stdout.removeprefix("usage: ").splitlines():
        assert squeeze(line) in page

    page = show(rig, manual / "luckyd.conf.5")
    assert "keep = 0.7 The share of a burst's expected length to keep. Allowed:" in page
    rows = re.findall(r"^\| `.*", rig.luckyd("--settings").stdout, re.MULTILINE)
    assert page.count(" Allowed: ") == len(rows)
    for cell in "".join(rows).split("|"):
        assert squeeze(cell) in page


@pytest.fixture(scope="module", params=START)
def complete(request, module_rig, manual):
    """Types a line and a tab into an interactive shell, and returns what the line has become."""
    command, setup = START[request.param]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (module_rig.folder / "sun folder").mkdir(exist_ok=True)
    (module_rig.folder / "sun.fits").touch()
    ours, theirs = pty.openpty()
    on_terminal = ["setsid", "sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs)]
    home = {"HOME": str(module_rig.folder), "INPUTRC": "/dev/null", "TERM": "vt100"}
    module_rig.spawn([*on_terminal, *command], env=home)

    def enter(keys):
        os.write(ours, keys.encode() + b"\n")
        shown = b""
        while not (found := re.search(rb"<=(.*)=>\r\n", shown)):
            assert select.select([ours], [], [], PATIENCE_S)[0], shown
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
