"""The installed units under a real systemd: start, reload, restart, watchdog and hardening."""

import json
import re
import shutil

import luckyd
import numpy as np
import pytest
from astropy.io import fits
from support import container
from support.checks import column
from support.harness import REPOSITORY, TIMEOUT_S, alarm_codes, config_text, wait_until

pytestmark = pytest.mark.no_sanitizer

FRAMES = np.random.default_rng(0).integers(50, 120, (4, 64, 64)).astype("uint16")

# All that differs from a real host, where the journal would take the log.
DROP_IN = """[Service]
StandardOutput=append:/run/%n.log
# LeakSanitizer needs ptrace, which the unit forbids.
Environment=ASAN_OPTIONS=detect_leaks=0
# A core dump would go to the host.
WatchdogSignal=SIGKILL
"""
# NVIDIA's programs, as on a host whose driver is broken.
BROKEN_DRIVER = '#!/bin/sh\necho "${0##*/} ran as $(id -u)"\nexit 9\n'


@pytest.fixture(scope="module")
def system(module_harness, meson_build):
    files = module_harness.folder / "files"
    module_harness.run(["meson", "install", "-C", meson_build, "--no-rebuild", "--destdir", files])
    if not (files / "usr/local/bin/luckyd").exists():
        pytest.skip("the build's prefix is not /usr/local")
    for name in ("nvidia-modprobe", "nvidia-smi"):
        (files / "usr/local/bin" / name).write_text(BROKEN_DRIVER)
        (files / "usr/local/bin" / name).chmod(0o755)
    with container.boot(module_harness) as system:
        system.write("/etc/systemd/system/service.d/test.conf", DROP_IN)
        yield system


class Service:
    def __init__(self, system, instance):
        self.system = system
        self.port = 5560 + int(instance or 0)  # the container has a network of its own
        self.unit = f"luckyd@{instance}.service" if instance else "luckyd.service"
        self.name = f"luckyd-{instance}" if instance else "luckyd"
        self.system.path(f"/run/{self.unit}.log").unlink(missing_ok=True)
        self.control = luckyd.Control(self.endpoint("control"), timeout=TIMEOUT_S)

    def endpoint(self, socket):
        return f"ipc://{self.system.path(f'/run/{self.name}/{socket}')}"

    def configure(self, *lines, **settings):
        """Writes the settings file, and lines for a drop-in."""
        settings = {
            "backend": "cpu",
            "control": f"ipc:///run/{self.name}/control",
            "publish": f"tcp://127.0.0.1:{self.port}",  # binding TCP is what needs AF_NETLINK
            "output": {"root": f"/var/lib/{self.name}"},
            "memory_mib": 16,
            "screen": False,
            "channels": [{"name": "camera", "endpoint": f"ipc:///run/{self.name}/camera"}],
        } | settings
        self.system.write(f"/etc/luckyd/{self.name}.conf", config_text(settings))
        drop_in = "\n".join(["[Service]", *lines, ""])
        self.system.write(f"/etc/systemd/system/{self.unit}.d/more.conf", drop_in)
        self.system.systemctl("daemon-reload")
        return self

    def do(self, *verb, status=0):
        self.system.systemctl(*verb, self.unit, status=status)
        return self

    def signal(self, name):
        self.do("kill", "--kill-whom=main", f"--signal={name}")

    def show(self, name):
        return self.system.show(self.unit, name)

    def process_file(self, name):
        return self.system.path(f"/proc/{self.show('MainPID')}/{name}").read_text()

    @property
    def log(self):
        return self.system.path(f"/run/{self.unit}.log").read_text()

    def alarms(self):
        return alarm_codes(self.control.status())

    def outlive(self, seconds):
        """Requires one process to answer for this long."""
        pid, end_s = self.show("MainPID"), self.control.status()["uptime_s"] + seconds
        wait_until(
            lambda: self.show("MainPID") != pid or self.control.status()["uptime_s"] > end_s,
            "the time to pass",
        )
        assert (self.show("MainPID"), self.show("NRestarts")) == (pid, "0")

    def sender(self):
        return luckyd.Sender(self.endpoint("camera"), timeout=TIMEOUT_S)

    def check(self, event):
        stored = [fits.getdata(self.system.path(path)) for path in column(event, "path")]
        np.testing.assert_array_equal(stored, FRAMES)
        return event

    def store(self):
        with self.sender() as sender:
            return self.check(sender.send(FRAMES).wait())

    def wait_for_restart(self, old_pid):
        wait_until(lambda: self.show("MainPID") not in ("0", old_pid), "a new process")
        wait_until(lambda: self.show("SubState") == "running", "it to be ready")


@pytest.fixture
def service(system):
    """Makes a Service: the plain one, or an instance of the template."""
    made = []

    def make(instance=None):
        made.append(Service(system, instance))
        return made[-1]

    yield make
    for each in made:
        each.do("stop")
        system.systemctl("reset-failed")
        print(each.log)  # shown if the test failed


@pytest.mark.parametrize("unit", ["luckyd.service", "luckyd@.service", "luckyd-monitor.service"])
def test_systemd_rates_each_unit_as_hardened(harness, build, unit):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    path = shutil.copy(build / "systemd" / unit, harness.folder / unit.replace("@", "@0"))
    report = harness.run(["systemd-analyze", "security", "--offline=true", path]).stdout
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 3.0


def test_systemd_understands_every_line(system):
    units = ["luckyd.service", "luckyd@0.service", "luckyd-monitor.service"]
    report = system.run("systemd-analyze", "verify", *units)
    assert report.stdout + report.stderr == ""


def test_start_and_stop(system, service):
    daemon = service().configure().do("start")
    assert daemon.store()["frames"][0]["path"].startswith("/var/lib/luckyd/")
    status = dict(line.split(":\t", 1) for line in daemon.process_file("status").splitlines())
    assert f"luckyd:x:{status['Uid'].split()[0]}:" in system.path("/etc/passwd").read_text()
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapBnd"], 16)) == ("1", "2", 0)
    assert daemon.show("WatchdogUSec") == "1min"

    # What would hide a GPU.
    assert "nvidia-modprobe ran as 0\nnvidia-smi ran as 0\n" in daemon.log
    assert [daemon.show(name) for name in ("DevicePolicy", "DeviceAllow")] == ["auto", ""]
    assert [daemon.show(name) for name in ("PrivateDevices", "ProcSubset")] == ["no", "all"]

    daemon.do("stop")
    assert (daemon.show("Result"), daemon.show("ExecMainStatus")) == ("success", "0")


def test_the_example_settings_start(system, service):
    daemon = service().configure()
    system.write("/etc/luckyd/luckyd.conf", (REPOSITORY / "config/solar.conf").read_text())
    assert daemon.do("start").show("SubState") == "running"


def test_only_the_group_may_use_the_sockets(system, service):
    service().configure().do("start")
    for groups, status in (("--groups=luckyd", 0), ("--clear-groups", 1)):
        user = ["setpriv", "--reuid=4242", "--regid=4242", groups]
        for socket in ("camera", "control"):
            system.run(*user, "test", "-w", f"/run/luckyd/{socket}", status=status)


def test_reload(service):
    daemon = service().configure(keep=0.5).do("start")
    pid = daemon.show("MainPID")

    daemon.configure(keep=7).do("reload", status=1)
    wait_until(lambda: "settings" in daemon.alarms(), "the alarm")
    assert re.search(r"^/etc/luckyd/luckyd.conf:\d+: keep", daemon.log, re.MULTILINE)
    assert daemon.store()["counts"]["good"] == 2

    daemon.configure(keep=0.25).do("reload")
    wait_until(lambda: "settings" not in daemon.alarms(), "the alarm to end")
    assert daemon.store()["counts"]["good"] == 1

    daemon.configure(memory_mib=32).do("reload")
    wait_until(lambda: "restart" in daemon.alarms(), "the call for a restart")
    assert daemon.show("MainPID") == pid


def test_a_restart_waits_for_the_open_burst(service):
    daemon = service().configure(timeout_ms=60_000).do("start")
    pid = daemon.show("MainPID")
    with daemon.sender() as sender:
        burst = sender.begin(len(FRAMES))
        burst.add(FRAMES[0])
        wait_until(lambda: daemon.control.status()["channels"][0]["open_bursts"], "the frame")
        daemon.do("restart", "--no-block")
        wait_until(lambda: daemon.control.status()["stopping"], "the signal")
        for frame in FRAMES[1:]:
            burst.add(frame)
    daemon.check(burst.wait())
    daemon.wait_for_restart(pid)
    assert daemon.control.status()["channels"][0]["frames"] == 0  # the old process stored it
    daemon.store()


def test_restart_after_a_kill_in_the_middle_of_a_burst(service):
    daemon = service().configure("RestartSec=0", timeout_ms=60_000).do("start")
    with daemon.sender() as sender:
        burst = sender.begin(len(FRAMES))
        for frame in FRAMES:
            for _ in range(2):  # in all, more often than systemd's default limit allows
                pid = daemon.show("MainPID")
                daemon.signal("KILL")
                daemon.wait_for_restart(pid)
            burst.add(frame)
    daemon.check(burst.wait())


def test_bad_settings_fail_the_start_and_are_tried_again_slowly(service):
    daemon = service().configure(keep=7).do("start", status=1)
    assert re.search(r"/etc/luckyd/luckyd.conf:\d+: keep", daemon.log)
    assert (daemon.show("SubState"), daemon.show("RestartUSec")) == ("auto-restart", "5s")
    daemon.configure("RestartSec=100ms").wait_for_restart("0")
    daemon.store()


def test_the_watchdog_keeps_a_live_daemon_and_replaces_a_frozen_one(service):
    daemon = service().configure("WatchdogSec=3", "RestartSec=0").do("start")
    daemon.outlive(4)
    pid = daemon.show("MainPID")
    daemon.signal("STOP")
    daemon.wait_for_restart(pid)
    daemon.store()


def test_the_watchdog_keeps_a_daemon_that_waits_for_disk_space(system, service):
    system.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=1m", "small", "/small")
    lines = ["WatchdogSec=3", "ReadWritePaths=/small"]
    daemon = service().configure(*lines, output={"root": "/small/out"}).do("start")
    system.run("cp", "/dev/urandom", "/small/filler", status=1)
    with daemon.sender() as sender:
        burst = sender.send(FRAMES)
        wait_until(lambda: "store" in daemon.alarms(), "the alarm")
        daemon.outlive(4)
        assert not burst.done
        system.path("/small/filler").unlink()
    daemon.check(burst.wait())


def test_an_instance_for_each_gpu(service):
    daemons = {gpu: service(gpu).configure().do("start") for gpu in "01"}
    for gpu, daemon in daemons.items():
        assert f"CUDA_VISIBLE_DEVICES={gpu}" in daemon.process_file("environ").split("\0")
        assert daemon.store()["frames"][0]["path"].startswith(f"/var/lib/luckyd-{gpu}/")
    daemons["0"].do("stop")
    daemons["1"].do("reload").store()


def test_an_output_elsewhere_must_be_allowed(system, service):
    system.run("install", "-d", "-o", "luckyd", "-g", "luckyd", "/data/sun")
    daemon = service().configure(output={"root": "/data/sun"}).do("start", status=1)
    assert "Read-only file system" in daemon.log
    daemon.configure("ReadWritePaths=/data", output={"root": "/data/sun"}).do("restart")
    assert daemon.store()["frames"][0]["path"].startswith("/data/sun/")


def test_the_monitor_unit_receives_events_and_reads_the_manifests(system, service):
    unit, event = "luckyd-monitor.service", service().configure().do("start").store()
    system.systemctl("start", unit)

    def get(path):
        request = rf"printf 'GET {path} HTTP/1.0\r\n\r\n' >&3 && cat <&3"
        script = f"(exec 3<>/dev/tcp/127.0.0.1/5580 && {request}) || true"
        return system.run("bash", "-c", script).stdout.partition("\n\n")[2]

    wait_until(lambda: "\nluckyd_up 1\n" in get("/metrics"), "the monitor")
    wait_until(lambda: '"frames"' in get("/channel.json?name=camera"), "the manifests")
    assert json.loads(get("/channel.json?name=camera"))["burst"]["name"] == event["name"]
    user = system.path(f"/proc/{system.show(unit, 'MainPID')}").stat().st_uid
    assert f":x:{user}:" not in system.path("/etc/passwd").read_text()
    system.systemctl("stop", unit)
    assert (system.show(unit, "Result"), system.show(unit, "ExecMainStatus")) == ("success", "0")
