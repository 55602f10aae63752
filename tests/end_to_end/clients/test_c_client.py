"""The C client library: as it is installed, and behind lucky send and lucky watch."""

import json
import signal

import pytest
from astropy.io import fits
from support.checks import check_latest, check_stored
from support.harness import REPOSITORY, TIMEOUT_S, free_tcp_endpoint, wait_until
from support.reference import make_burst

FRAMES = make_burst()


def write_cube(harness, name, frames):
    (harness.folder / name).parent.mkdir(exist_ok=True)
    fits.writeto(harness.folder / name, frames)
    return name


@pytest.fixture(scope="module")
def installed(module_harness, meson_build):
    """Builds the examples against an installed copy, and returns the environment to run them in."""
    harness, stage = module_harness, module_harness.folder / "stage"
    harness.run(["meson", "install", "-C", meson_build, "--no-rebuild", "--destdir", stage])
    (description,) = stage.rglob("luckyd.pc")
    (library,) = stage.rglob("libluckyd.so")
    search = {"PKG_CONFIG_LIBDIR": str(description.parent), "PKG_CONFIG_SYSROOT_DIR": str(stage)}
    flags = harness.run(["pkg-config", "--cflags", "--libs", "luckyd"], env=search).stdout.split()
    options = json.loads((meson_build / "meson-info/intro-buildoptions.json").read_text())
    (sanitizers,) = (option["value"] for option in options if option["name"] == "b_sanitize")
    if sanitizers != "none":
        flags.append(f"-fsanitize={sanitizers}")
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    for name in ("send", "watch"):
        source = REPOSITORY / f"examples/{name}.c"
        harness.run(["cc", "-std=c99", *strict, source, "-o", name, *flags])
    (harness.folder / "use.cc").write_text(
        "#include <luckyd.h>\nint main() { luckyd_sender_close(0); }"
    )
    harness.run(["c++", *strict, "use.cc", "-o", "use", *flags])
    return {"LD_LIBRARY_PATH": str(library.parent)}


def test_the_library_exports_only_its_own_names_and_needs_little(module_harness, installed):
    library = installed["LD_LIBRARY_PATH"] + "/libluckyd.so"
    names = module_harness.run(["nm", "-D", "--defined-only", "-j", library]).stdout.split()
    assert {name.split("_")[0] for name in names} == {"luckyd"}
    needs = module_harness.run(["readelf", "-d", library]).stdout
    assert [name for name in ("zmq", "cfitsio", "fftw", "config") if f"[lib{name}" in needs] == [
        "zmq"
    ]


def test_the_sending_example_stores_its_burst(module_harness, daemon, installed):
    frames = make_burst(10)
    frames.tofile(module_harness.folder / "pixels")
    command = ["sh", "-c", 'exec ./send "$0" < pixels', daemon.channel()["endpoint"]]
    (event,) = module_harness.parse_lines(module_harness.run(command, env=installed).stdout)
    check_stored(event, frames, daemon.root)


def test_a_program_that_reads_only_the_refusal_is_warned_of_a_dry_run(
    harness, module_harness, installed
):
    endpoint = harness.daemon([{"dry_run": True}]).start().channel()["endpoint"]
    command = ["sh", "-c", 'exec ./send "$0" < /dev/zero', endpoint]
    (line,) = module_harness.run(command, env=installed).stderr.splitlines()
    assert line.startswith(f"send: warning: the channel at {endpoint} is set to dry_run")


def test_the_watching_example_hears_several_daemons(harness, module_harness, installed):
    daemons = [harness.daemon().start() for _ in range(2)]
    endpoints = [daemon.settings["publish"] for daemon in daemons]
    log = harness.folder / "heard"
    with log.open("w") as output:
        harness.spawn([module_harness.folder / "watch", *endpoints], env=installed, stdout=output)

    def heard(kind):
        lines = [line.split(" ", 1) for line in log.read_text().split("\n")[:-1]]
        events = [(endpoint, json.loads(text)) for endpoint, text in lines]
        latest = {endpoint: event for endpoint, event in events if event["event"] == kind}
        return latest if len(latest) == 2 else None

    wait_until(lambda: heard("status"), "both daemons")
    sent = {each.settings["publish"]: each.sender().store(FRAMES) for each in daemons}
    assert wait_until(lambda: heard("stored"), "both bursts") == sent


@pytest.mark.parametrize("transport", ["ipc", "tcp", "curve"])
def test_send_loses_nothing_and_stores_nothing_twice_through_kills(harness, transport):
    endpoint = harness.endpoint() if transport == "ipc" else free_tcp_endpoint()
    daemon = harness.daemon([{"endpoint": endpoint}])
    frames = make_burst(200)
    args = (
        "send",
        endpoint,
        write_cube(harness, "cube.fits", frames),
        "--frames",
        10,
        "--rate",
        200,
    )
    if transport == "curve":
        keys = [harness.lucky("keygen", name).stdout.strip() for name in ("daemon", "camera")]
        daemon.settings["curve"] = {"key_file": harness.folder / "daemon.key", "clients": keys[1:]}
        args += ("--server-key", "daemon.pub", "--key", "camera.key")
    with (harness.folder / "events").open("w") as output:
        send = harness.spawn(harness.lucky_command(*args, "--json"), stdout=output)
    daemon.start()
    for goal in (15, 65, 115):
        wait_until(lambda goal=goal: len(list(daemon.root.rglob("*.fits*"))) >= goal, "frames")
        daemon.restart(signal.SIGKILL)
    assert send.wait(TIMEOUT_S) == 0, send.stderr.read()

    events = harness.parse_lines((harness.folder / "events").read_text())
    names = [f"cube-{plane:04}" for plane in range(0, 200, 10)]
    assert sorted(event["name"] for event in events) == names
    assert sorted(path.stem for path in daemon.root.glob("manifests/*/*/*")) == names
    for event in events:
        first = int(event["name"][-4:])
        check_latest(event, frames[first : first + 10], daemon.root)
    harness.lucky("verify", daemon.root)


def test_send_resends_what_a_killed_daemon_had_taken(harness):
    daemon = harness.daemon().start()
    events = daemon.subscriber()
    daemon.root.joinpath("manifests/camera").write_text("in the way, so the burst is held")
    args = (
        "send",
        daemon.channel()["endpoint"],
        write_cube(harness, "cube.fits", FRAMES),
        "--json",
    )
    send = harness.spawn(harness.lucky_command(*args))
    events.next("ranked")
    daemon.kill()
    daemon.root.joinpath("manifests/camera").unlink()
    assert send.poll() is None
    daemon.start()
    (event,) = harness.parse_lines(send.communicate(timeout=TIMEOUT_S)[0])
    assert send.returncode == 0
    check_latest(event, FRAMES, daemon.root)


@pytest.mark.parametrize("pace", [(), ("--rate", 100)], ids=["at once", "one after another"])
def test_files_of_one_name_in_different_folders_are_different_bursts(harness, pace):
    daemon = harness.daemon().start()
    cubes = [FRAMES, make_burst(seed=1), make_burst(4, (32, 32)), FRAMES]
    names = [write_cube(harness, f"night{i}/sun.fits", cube) for i, cube in enumerate(cubes)]
    events = harness.lucky_events("send", daemon.channel()["endpoint"], *names, *pace)
    assert [event["name"] for event in events] == ["sun-0000", *(f"sun-0000~{n}" for n in "234")]
    for event, cube in zip(events, cubes, strict=True):
        check_stored(event, cube, daemon.root)


def test_a_refusal_does_not_cost_a_later_burst_of_the_same_name(harness):
    daemon = harness.daemon(memory_mib=1).start()
    big = make_burst(6, (400, 400))
    names = [
        write_cube(harness, f"{i}/sun.fits", cube) for i, cube in enumerate([big, FRAMES, big])
    ]
    result = harness.lucky(
        "send", daemon.channel()["endpoint"], *names, "--rate", 50, "--json", status=1
    )
    (event,) = harness.parse_lines(result.stdout)
    check_stored(event, FRAMES, daemon.root)
    errors = result.stderr.splitlines()
    assert [name in line for name, line in zip(names[::2], errors, strict=True)] == [True, True]
    assert all("memory_mib" in line for line in errors)


def test_a_frame_that_the_daemon_will_not_even_read_is_reported(harness):
    daemon = harness.daemon().start()
    cards = {"SIMPLE": True, "BITPIX": 16, "NAXIS": 2, "NAXIS1": 16384, "NAXIS2": 8235}
    with (harness.folder / "a.fits").open("wb") as file:
        file.write(fits.Header(cards).tostring().encode())
        file.truncate(2880 + 2 * 16384 * 8235)
    write_cube(harness, "b.fits", FRAMES)
    result = harness.lucky(
        "send", daemon.channel()["endpoint"], "a.fits", "b.fits", "--json", status=1
    )
    assert "a.fits" in result.stderr
    assert "memory_mib" in result.stderr
    (event,) = harness.parse_lines(result.stdout)
    check_stored(event, FRAMES, daemon.root)


@pytest.mark.parametrize(
    ("wrong", "side", "cause"),
    [
        ("pull", 64, "a router channel"),
        ("control", 64, "not a channel"),
        ("control", 256, "keeps hanging up"),  # on frames larger than any request
    ],
)
def test_send_to_another_kind_of_socket_fails(harness, wrong, side, cause):
    daemon = harness.daemon([{"socket": "pull"}]).start()
    endpoint = daemon.settings.get(wrong, daemon.channel()["endpoint"])
    cube = write_cube(harness, "cube.fits", make_burst(2, (side, side)))
    args = ("send", endpoint, cube, "--timeout", 1)
    assert cause in harness.lucky(*args, status=1).stderr
    assert not list(daemon.root.rglob("*.fits"))
