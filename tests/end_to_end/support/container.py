"""A real systemd as process 1, with mounts, processes, a network and a cgroup of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import TIMEOUT_S, wait_until

UNSHARE = ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--kill-child"]
BOOT = Path(__file__).with_name("boot_systemd.sh")


def _skip_unless_possible(folder):
    if not (Path("/lib/systemd/systemd").exists() and shutil.which("systemctl")):
        pytest.skip("systemd is not installed")
    if os.geteuid() != 0:
        pytest.skip("only root can boot systemd in namespaces")
    probe = 'mount -t tmpfs probe "$0" && mknod "$0/null" c 1 3 && mount -t sysfs -o ro sysfs "$0"'
    command = [*UNSHARE, "--mount-proc", "sh", "-c", probe, folder]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        pytest.skip(f"namespaces are not allowed here: {result.stderr.strip()}")


@contextlib.contextmanager
def _new_cgroup():
    """Yields a new cgroup below the tests' own, so that the same limits apply to it."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    tops = [fields[1] for fields in mounts if fields[2] == "cgroup2"]
    if not tops:
        pytest.skip("cgroup2 is not mounted")
    ours = Path("/proc/self/cgroup").read_text().split("0::")[-1].strip()
    try:
        cgroup = Path(tempfile.mkdtemp(prefix="luckyd-test-", dir=tops[0] + ours))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        yield cgroup
    finally:
        wait_until(
            lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the cgroup to empty"
        )
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


class Container:
    def __init__(self, harness, pid):
        self.harness, self.pid = harness, pid

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(0o644)

    def run(self, *args, status=0):
        return self.harness.run(["nsenter", "--target", self.pid, "--all", *args], status=status)

    def systemctl(self, *args, status=0):
        return self.run("systemctl", *args, status=status).stdout.strip()

    def show(self, unit, name):
        return self.systemctl("show", "--value", "--property", name, unit)


@contextlib.contextmanager
def boot(harness):
    """Boots on what the harness's folder has in files/etc and files/usr/local."""
    (harness.folder / "root").mkdir()
    _skip_unless_possible(harness.folder / "root")
    units = harness.folder / "files/etc/systemd/system"
    units.mkdir(parents=True)
    for target in ("sysinit", "basic"):
        (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")

    with _new_cgroup() as cgroup:
        join = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup]
        end_with_us = ["setpriv", "--pdeathsig", "KILL"]
        command = [*join, *end_with_us, *UNSHARE, BOOT, harness.folder]
        process = harness.spawn(command, start_new_session=True)

        def booted():
            assert process.poll() is None, process.stderr.read()
            for pid in (cgroup / "init.scope").glob("cgroup.procs"):
                for each in set(pid.read_text().split()) - {str(process.pid)}:
                    if Path(f"/proc/{each}/root/run/systemd/private").exists():
                        return int(each)
            return None

        try:
            yield Container(harness, wait_until(booted, "systemd to boot"))
        finally:
            process.kill()  # and with process 1 go all the others
            process.wait(TIMEOUT_S)
