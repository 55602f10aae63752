"""Float pixels that are huge or tiny give the ordinary product times their scale, or a refusal."""

import numpy as np
import pytest
from astropy.io import fits
from support.simulated import simulate

pytestmark = pytest.mark.numerical

COMMANDS = {
    "stack": "select in.fits --out {0} --frames 0 --set post=stack",
    "reconstruct": "reconstruct in.fits {0}.fits",
    "denoise": "denoise in.fits {0}.fits --method wavelet",
}


@pytest.fixture(scope="module")
def frames(module_harness):
    """Of about 1, with a sensor pattern and cloud, whose correction squares the pixels."""
    line = "--size 64 --frames 16 --seeing 3 --granule 8 --pattern 0.02 --cloud 0.3"
    return simulate(module_harness, line)[0] / 2**14


def run(harness, command, name, pixels, **options):
    """Returns the command's result, and the files of its products."""
    harness.write_fits("in.fits", pixels)
    result = harness.lucky(*COMMANDS[command].format(name).split(), **options)
    folder = harness.folder
    return result, [*folder.glob(f"{name}.fits"), *folder.glob(f"{name}/stacked/**/*.fits")]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_product_scales_with_its_frames(harness, frames, command):
    images = []
    for exponent in 14, 123, -116:
        _, (path,) = run(harness, command, f"e{exponent}", np.ldexp(frames, exponent).astype("f4"))
        images.append(np.ldexp(fits.getdata(path).astype(float), -exponent))
        assert not fits.getheader(path).get("STKCALIB")
    for image in images[1:]:
        np.testing.assert_allclose(image, images[0], rtol=1e-4)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("scale", [1e60, 1e-60])
def test_frames_that_a_product_cannot_hold_are_refused(harness, frames, command, scale):
    result, products = run(harness, command, "out", frames * scale, status=1)
    assert ("products are 32-bit floats" in result.stderr, products) == (True, [])
    if command == "stack":
        assert len(list(harness.folder.glob("out/*/files/**/*.fits"))) == len(frames)
