"""Runs the commands of the first-hour guide, and checks what the page says they print and make."""

import contextlib
import json
import os
import re
import signal

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from support.harness import NO_GPU, REPOSITORY, TIMEOUT_S, free_tcp_endpoint, wait_until

pytestmark = pytest.mark.no_sanitizer

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = r"(\d+\.\d+)"
TOLERANCE = 0.05  # of a decimal number, whose last digits depend on the processor
CAMERAS = ("wide", "narrow")
BURSTS = ("sun-0000", "sun-0030", "sun-0060")


def has_line(output, shown):
    """Whether the output has a line like the one shown, where `...` stands for any text."""
    parts = re.split(DECIMAL, " ".join(shown.split()))
    pattern = DECIMAL.join(".*".join(map(re.escape, text.split("..."))) for text in parts[::2])
    numbers = pytest.approx([float(number) for number in parts[1::2]], rel=TOLERANCE)
    matches = (re.fullmatch(pattern, " ".join(line.split())) for line in output.splitlines())
    return any(match and list(map(float, match.groups())) == numbers for match in matches)


@pytest.fixture(scope="module")
def day(module_harness, build):
    """Feeds each `sh` block to one shell, and waits for the lines of each `text` block.

    Returns the folder that the guide works in.
    """
    guide = (REPOSITORY / "docs/first-hour.md").read_text()
    ports = {port: free_tcp_endpoint().split(":")[-1] for port in re.findall(r"\b55\d\d\b", guide)}
    guide = re.sub("|".join(ports), lambda port: ports[port[0]], guide)
    folder = module_harness.folder
    (folder / "build").symlink_to(build)
    script, log = folder / "script", folder / "log"
    os.mkfifo(script)
    with log.open("w") as output:
        shell = module_harness.spawn(
            ["bash", "-e", script], NO_GPU, stdout=output, stderr=output, start_new_session=True
        )

    def expect(line, start):
        def is_printed():
            return has_line(log.read_text()[start:], line)

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: is_printed() or shell.poll() is not None, line)
        assert is_printed(), f"{line!r} is not in:\n{log.read_text()[start:]}"

    try:
        with script.open("w", buffering=1) as commands:
            for language, block in CODE_BLOCK.findall(guide):
                if language == "sh":
                    start = len(log.read_text())
                    commands.write(block)
                else:
                    for line in block.splitlines():
                        expect(line, start)
        assert shell.wait(TIMEOUT_S) == 0, log.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the guide's background jobs, after a failure
    assert not re.search("error|ranked for itself", log.read_text()), log.read_text()
    return folder / "first-hour"


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def good_frames(archive, camera, burst):
    return {path.name for path in archive.glob(f"good/{camera}/*/{burst}/*.fits")}


def calibration(archive, camera, burst):
    manifest = only(archive, f"manifests/{camera}/*/{burst}.json")
    return json.loads(manifest.read_text())["calibration"]


def roughness(image):
    """The median step between neighbouring pixels, which a sensor's pattern raises."""
    return np.median(np.abs(np.diff(image))) / np.median(image)


def test_the_guide_makes_what_it_promises(day):
    archive, strict = day / "archive", day / "strict"
    for burst in BURSTS:
        kept, kept_again = (good_frames(each, "wide", burst) for each in (archive, strict))
        assert (len(kept), len(kept_again)) == (9, 3)
        assert kept_again < kept
        assert good_frames(archive, "narrow", burst) == kept
        assert good_frames(strict, "narrow", burst) == kept_again
        for camera in CAMERAS:
            used = calibration(archive, camera, burst)
            assert all(f"/calibration/{camera}/" in used[master] for master in ("dark", "flat"))
            assert calibration(strict, camera, burst)["digest"] == used["digest"]

    sent = fits.getdata(day / "wide/sun.fits").astype(float)
    raw = min(archive.glob("good/wide/*/sun-0030/*.fits"))
    assert np.array_equal(fits.getdata(raw), sent[30 + int(raw.stem)])
    cube = fits.getdata(only(day, "cubes/wide/*/*.fits"))
    assert cube.shape == (9, 192, 192)
    assert roughness(cube[0]) < 0.8 * roughness(sent[30 + int(raw.stem)])

    assert len(list(day.glob("pictures/*/*/*.png"))) == len(CAMERAS) * len(BURSTS)
    picture = np.asarray(Image.open(only(day, "pictures/wide/*/sun-0030.png")))
    image = fits.getdata(only(archive, "reconstructed/wide/*/sun-0030.fits"))
    assert np.corrcoef(picture.ravel(), image.ravel())[0, 1] > 0.999
    page = (day / "day.html").read_text()
    assert page.count("data:image/") >= len(CAMERAS) * len(BURSTS)
    assert "<svg" in page
