"""The C library as it is installed, and the examples that are built against it."""

import json
import re

import pytest
from support.checks import check_stored
from support.harness import REPOSITORY, wait_until
from support.reference import make_burst

FRAMES = make_burst()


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


def test_the_library_exports_only_its_own_names_and_links_few_libraries(module_harness, installed):
    library = installed["LD_LIBRARY_PATH"] + "/libluckyd.so"
    names = module_harness.run(["nm", "-D", "--defined-only", "-j", library]).stdout.split()
    assert {name.split("_")[0] for name in names} == {"luckyd"}
    dynamic = module_harness.run(["readelf", "-d", library]).stdout
    needed = set(re.findall(r"NEEDED.*\[lib(\w+)\.so", dynamic)) - {"asan", "ubsan", "tsan"}
    assert {"zmq", "jansson"} <= needed <= {"zmq", "jansson", "xxhash", "m", "c"}


def test_the_sending_example_stores_its_burst(module_harness, daemon, installed):
    frames = make_burst(10)
    frames.tofile(module_harness.folder / "pixels")
    command = ["sh", "-c", 'exec ./send "$0" < pixels', daemon.channel()["endpoint"]]
    (event,) = module_harness.parse_lines(module_harness.run(command, env=installed).stdout)
    check_stored(event, frames, daemon.root)


def test_the_watching_example_prints_the_events_of_several_daemons(
    harness, module_harness, installed
):
    daemons = [harness.daemon().start() for _ in range(2)]
    endpoints = [daemon.settings["publish"] for daemon in daemons]
    log = harness.folder / "printed"
    with log.open("w") as output:
        harness.spawn([module_harness.folder / "watch", *endpoints], env=installed, stdout=output)

    def latest_from_both(kind):
        lines = [line.split(" ", 1) for line in log.read_text().split("\n")[:-1]]
        events = [(endpoint, json.loads(text)) for endpoint, text in lines]
        latest = {endpoint: event for endpoint, event in events if event["event"] == kind}
        return latest if len(latest) == 2 else None

    wait_until(lambda: latest_from_both("status"), "both daemons")
    sent = {each.settings["publish"]: each.sender().store(FRAMES) for each in daemons}
    assert wait_until(lambda: latest_from_both("stored"), "both bursts") == sent
