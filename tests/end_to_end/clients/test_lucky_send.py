"""`lucky send`, which replays files through the C library."""

import signal

import pytest
from astropy.io import fits
from support.checks import check_latest, check_stored
from support.harness import TIMEOUT_S, free_tcp_endpoint, wait_until
from support.reference import make_burst

FRAMES = make_burst()


def write_cube(harness, name, frames):
    (harness.folder / name).parent.mkdir(exist_ok=True)
    fits.writeto(harness.folder / name, frames)
    return name


def test_send_loses_nothing_and_stores_nothing_twice_through_kills(harness):
    endpoint = free_tcp_endpoint()
    daemon = harness.daemon([{"endpoint": endpoint}])
    frames = make_burst(200)
    keys = [harness.lucky("keygen", name).stdout.strip() for name in ("daemon", "camera")]
    daemon.settings["curve"] = {"key_file": harness.folder / "daemon.key", "clients": keys[1:]}
    args = ("send", endpoint, write_cube(harness, "cube.fits", frames), "--frames", 10)
    args += ("--rate", 200, "--server-key", "daemon.pub", "--key", "camera.key")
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


@pytest.mark.parametrize(
    ("wrong", "cause"), [("pull", "a router channel"), ("control", "not a channel")]
)
def test_send_to_another_kind_of_socket_fails(harness, wrong, cause):
    daemon = harness.daemon([{"socket": "pull"}]).start()
    endpoint = daemon.settings.get(wrong, daemon.channel()["endpoint"])
    cube = write_cube(harness, "cube.fits", FRAMES)
    args = ("send", endpoint, cube, "--timeout", 1)
    assert cause in harness.lucky(*args, status=1).stderr
    assert not list(daemon.root.rglob("*.fits"))
