"""Short runs of the programs in tests/faults, and proof that their archive check can fail."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import REPOSITORY

pytestmark = pytest.mark.no_sanitizer

FAULTS = REPOSITORY / "tests/faults"
sys.path.insert(0, str(FAULTS))

from camera import DAY, Camera, make_frames  # noqa: E402
from check_archive import check_archive  # noqa: E402


@pytest.fixture
def run(build, backend):
    def run(line):
        program, *args = line.split()
        command = [sys.executable, FAULTS / program, "--build", build, "--backend", backend, *args]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize(("kind", "compression"), [("tmpfs", "none"), ("limit", "lossless")])
def test_a_short_campaign(run, tmpfs, kind, compression):
    if kind == "tmpfs":
        tmpfs()  # or skip
    faults = "--kills 6 --full-disks 1 --renames 1 --moves 1 --pauses 2"
    report = run(f"campaign.py --disk {kind} --compression {compression} --bursts 70 {faults}")
    assert (" 0 compressed files\n" in report) == (compression == "none")
    assert " 6 kills\n" in report
    assert " 1 full disks that made a write fail\n" in report
    assert " 1 renames of the root\n" in report
    assert " 1 moves of the archive\n" in report
    assert " 2 bursts with pauses\n" in report


def test_a_short_soak(run):
    assert run("soak.py --bursts 300").count("ratio") == 2


def test_a_flood_of_malformed_messages(run):
    assert "100000 of 100000 malformed messages" in run("flood.py")


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def rewrite(path, to=None, **changes):
    (to or path).write_text(json.dumps(json.loads(path.read_text()) | changes))


def recover_wrongly(frame, manifest):
    folder = manifest.parents[3] / "recovered/camera" / DAY / "1"
    folder.mkdir(parents=True)
    shutil.copy(frame, folder / "0000.fits")


def change_entries(manifest, **changes):
    entries = json.loads(manifest.read_text())["frames"]
    rewrite(manifest, frames=[entry | changes for entry in entries])


# Each takes a frame's file and its burst's manifest.
DAMAGE = {
    "is lost": lambda _, manifest: manifest.unlink(),
    "cannot be read": lambda frame, _: frame.unlink(),
    "other pixels": lambda frame, _: flip_bit(frame, 2880 + 101),
    "fails its checksum": lambda frame, _: flip_bit(frame, 60),
    "in no manifest": lambda frame, _: shutil.copy(frame, frame.with_name("0099.fits")),
    "stored twice": lambda _, path: rewrite(path, path.with_name("0~2.json"), name="0~2"),
    "never sent": lambda _, path: rewrite(path, path.with_name("9.json"), burst="9"),
    "do not add up": lambda _, path: rewrite(path, counts={}),
    "not as it was answered": lambda _, path: rewrite(path, frames=[]),
    "not selected": lambda _, path: change_entries(path, score=None, rank=None),
    "of another ranking": lambda _, path: change_entries(path, rank=99),
    "recovered/": recover_wrongly,
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_the_archive_check_finds_damage(harness, fault):
    daemon = harness.daemon().start()
    camera = Camera(daemon, seed=1)
    camera.finish(2)
    find_errors = functools.partial(
        check_archive, daemon.root, camera.answers, lambda n: make_frames(1, n)
    )
    assert list(find_errors()) == []
    frame = Path(camera.answers[0]["frames"][0]["path"])
    DAMAGE[fault](frame, daemon.root / "manifests/camera" / DAY / "0.json")
    assert any(fault in each for each in find_errors())
