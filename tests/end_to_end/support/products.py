"""A test burst, a daemon with post-stages, and readers of the files that the stages write."""

import numpy as np
from astropy.io import fits

from support.harness import wait_until

DENOISERS = ("wavelet", "perona_malik", "ksvd")
STAGES = (*DENOISERS, "stack")
# The stages run at the lowest priority, so on a busy host even a little work takes long.
QUICK = {"ksvd": {"atoms": 64, "iterations": 1, "patches": 1024, "stride": 4}}
OFFSETS = np.array([(0, 0), (2, -1), (-1, 3), (1, 1), (-2, -2), (3, 0)])


def shaken_burst(seed=0):
    """Noisy frames of one scene, each moved by its offset and blurred in its own way."""
    rng = np.random.default_rng(seed)
    scene = np.fft.fft2(rng.normal(size=(64, 80)))
    squared = np.fft.fftfreq(64)[:, None] ** 2 + np.fft.fftfreq(80) ** 2
    frames = []
    for blur, offset in zip((1.6, 2.4, 1.2, 1.4, 2.8, 1.8), OFFSETS, strict=True):
        seen = np.fft.ifft2(scene * np.exp(-2 * np.pi**2 * blur**2 * squared)).real
        frames.append(rng.normal(5000 + 2000 * np.roll(seen, offset, (0, 1)), 15))
    return np.array(frames, "uint16")


FRAMES = shaken_burst()
GOOD = [2, 3, 0, 5]  # the best first


def post_daemon(harness, stages, channels=({},), output=None, **settings):
    """A Daemon, not started yet. How full the test host's disk is must not stop the stages."""
    daemon = harness.daemon(channels, post=list(stages), metric="gradient", **QUICK | settings)
    daemon.settings["output"] |= {"min_free_mib": 0, **(output or {})}
    return daemon


def reload(daemon, **settings):
    daemon.settings |= settings
    daemon.write_config()
    daemon.ask("reload")


def declare_space_low(daemon, low=True):
    """Pauses or resumes the post-stages, through `min_free_mib`, from the next start or reload."""
    daemon.settings["output"]["min_free_mib"] = 10**9 if low else 0


def stage_status(daemon, channel=0):
    return daemon.status()["channels"][channel]["post"]


def wait_until_done(daemon):
    wait_until(
        lambda: not any(channel["backlog"] for channel in daemon.status()["channels"]),
        "the backlog to clear",
    )


def products_in(root):
    """Every file of the post-stages, by its path from the day's folder on."""
    files = [*root.glob("denoised/**/*"), *root.glob("stacked/**/*")]
    return {"/".join(p.relative_to(root).parts[3:]) or p.name: p for p in files if p.is_file()}


def names_for(name, stages, good=GOOD):
    return {
        f"{name}.fits" if stage == "stack" else f"{name}/{index:04}.{stage}.fits"
        for stage in stages
        for index in good
    }


def pixels_in(root):
    return {name: fits.getdata(path).tobytes() for name, path in products_in(root).items()}


def identities(root):
    """Returns each product's inode and mtime, which show whether it was written again."""
    return {n: (p.stat().st_ino, p.stat().st_mtime_ns) for n, p in products_in(root).items()}
