"""Disks that fail on demand. Both kinds have `path`, `fill`, `free_space` and `error_text`."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

MIB = 1 << 20


class NoNamespaceError(Exception):
    """This host does not let us mount anything."""


class Tmpfs:
    """A small real file system, which ends with the harness.

    It is mounted in a namespace that a sleeping process holds. Everybody else reaches it through
    that process's /proc/PID/root, so the daemon and the test see the same paths.
    """

    error_text = os.strerror(errno.ENOSPC)

    def __init__(self, harness, mib=16, inodes=1000):
        folder = Path(tempfile.mkdtemp(prefix="disk", dir=harness.folder))
        self._device, self._mount_point = folder / "device", folder / "mount"
        self._device.mkdir()
        self._mount_point.mkdir()
        script = f'mount -t tmpfs -o size={mib}m,nr_inodes={inodes} x "$0" && echo && exec sleep 1d'
        holder = harness.spawn(["unshare", "-Urm", "sh", "-c", script, self._device])
        if not holder.stdout.readline():
            raise NoNamespaceError(f"cannot mount a tmpfs: {holder.stderr.read().strip()}")
        self._pid = holder.pid
        self.path = Path(f"/proc/{holder.pid}/root{self._mount_point}")
        self._filler = self.path / "filler"
        self.mount()

    def _run(self, *args):
        enter = ["nsenter", f"--target={self._pid}", "--user", "--mount", "--preserve-credentials"]
        subprocess.run([*enter, *args], check=True)

    def mount(self, options="rw"):
        """Mounts it over whatever is there; a remount would fail while a file is open."""
        self._run("mount", "--bind", "-o", options, self._device, self._mount_point)

    def unmount(self):
        self._run("umount", "--lazy", self._mount_point)

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, _daemon=None, leave=0):
        """Takes all but `leave` bytes, rounded down to whole blocks."""
        self._filler.mkdir(exist_ok=True)
        with (self._filler / "blocks").open("ab") as file:
            while (spare := self.free_bytes - leave) > 0:
                with self._until_full():  # the daemon may be writing too
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, spare)
                    return  # or it would also take what the daemon frees in answer

    def use_up_inodes(self):
        """Stops new folders too, as a full ext4 or XFS does and a full tmpfs does not."""
        self._filler.mkdir(exist_ok=True)
        with self._until_full():
            for number in itertools.count():
                (self._filler / str(number)).touch()

    def free_space(self, _daemon=None):
        shutil.rmtree(self._filler)

    @staticmethod
    @contextlib.contextmanager
    def _until_full():
        try:
            yield
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


class SizeLimit:
    """Stands in for a full disk on any host: no file of the running daemon may pass a size."""

    error_text = os.strerror(errno.EFBIG)

    def __init__(self, harness):
        self.path = Path(tempfile.mkdtemp(prefix="disk", dir=harness.folder))

    def fill(self, daemon, leave=4096):
        """The limit holds for the log too, and by default leaves the log some space."""
        _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (leave, hard_limit))

    def free_space(self, daemon):
        own_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, own_limits)


def daemon_on(harness, disk, channels=({},), output=None, **settings):
    """A Daemon, not started yet, whose root is on this disk."""
    root = disk.path / "out"
    daemon = harness.daemon(channels, output={"root": root, **(output or {})}, **settings)
    daemon.root = root
    return daemon
