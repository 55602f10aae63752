#!/usr/bin/python3
"""Shows that nothing in the daemon grows with the number of bursts that it has stored.

It fails if memory, open files or threads grow, with previews and any post-stages at work. Times
depend on the host, so they are only shown.
"""

import random
import socket
import statistics
import sys
import time

import common
import zmq
from camera import Camera
from support.harness import TIMEOUT_S, wait_until

SAMPLES, SMALL_ARCHIVE, STARTS, RESENDS = 10, 20, 15, 200
RSS_SLACK_KIB = 2048


def idle_usage(daemon):
    """Takes the sample with the fewest open files, since a report opens one for a moment."""
    usages = []
    for _ in range(3):
        time.sleep(0.02)
        usages.append(common.usage(daemon))
    return min(usages, key=lambda usage: usage["files"])


def wait_for_post_stages(daemon):
    """Waits for an empty backlog, and times out only if the backlog stops shrinking."""

    def backlog():
        return daemon.status()["channels"][0]["backlog"]

    while pending := backlog():
        wait_until(lambda pending=pending: backlog() < pending, "the post-stages")


def count_previews(viewer):
    """Counts the previews that have come since the last call."""
    count = 0
    while viewer.poll(0):
        viewer.recv_multipart()
        count += 1
    return count


def fill(camera, bursts):
    """Yields what grew between the first sample and the last."""
    daemon, samples, previews = camera.daemon, [], 0
    viewer = daemon.harness.socket(zmq.SUB)
    viewer.subscribe(b"preview")
    viewer.connect(daemon.settings["publish"])
    print(" bursts  RSS/KiB  files  threads")
    for sample in range(1, SAMPLES + 1):
        camera.finish(bursts * sample // SAMPLES)
        wait_for_post_stages(daemon)
        previews += count_previews(viewer)
        samples.append(now := idle_usage(daemon))
        print(
            f"{camera.begun:7} {now['rss_kib']:8} {now['files']:6} {now['threads']:8}", flush=True
        )
    viewer.close()
    stages = daemon.status()["channels"][0]["post"]
    print(
        f"{previews} previews", *(f"{n}: {s['bursts']} bursts" for n, s in stages.items()), sep="; "
    )
    if not previews:
        yield "no preview came"
    for name, slack in {"rss_kib": RSS_SLACK_KIB, "files": 0, "threads": 0}.items():
        if samples[-1][name] > samples[0][name] + slack:
            yield f"{name} grew from {samples[0][name]} to {samples[-1][name]}"


def time_start(camera):
    """Returns the seconds from the launch until the daemon says that it is ready."""
    daemon, path = camera.daemon, camera.daemon.harness.socket_path()
    daemon.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(path))
        systemd.settimeout(TIMEOUT_S)
        start = time.perf_counter()
        daemon.launch(env={"NOTIFY_SOCKET": str(path)})
        while b"READY=1" not in systemd.recv(4096):
            continue
        return time.perf_counter() - start


def time_resend(camera):
    number = random.randrange(camera.begun)
    start = time.perf_counter()
    camera.send(number)
    camera.finish()
    elapsed = time.perf_counter() - start
    if not camera.answers[number].get("repeat"):
        raise RuntimeError(f"burst {number} was stored twice")
    return elapsed


def compare(what, measure, rounds, small, full):
    """Takes turns, so that the host's load weighs on both alike."""
    times = [(measure(small), measure(full)) for _ in range(rounds)]
    few, many = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"{what}: {few:.2f} ms with {small.begun} bursts, {many:.2f} ms with {full.begun}; "
        f"ratio {many / few:.2f} (medians of {rounds})"
    )


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--bursts", type=int, default=10_000, help="in the full archive")
    parser.add_argument("--post", nargs="+", metavar="STAGE", help="post-stages to run")
    options = parser.parse_args()
    random.seed(options.seed)
    with common.scratch_harness(options) as harness:
        daemons = [harness.daemon(memory_mib=1, post=options.post) for _ in range(2)]
        small, full = (Camera(d.start(env=common.NO_QUARANTINE), options.seed) for d in daemons)
        small.finish(SMALL_ARCHIVE)
        errors = list(fill(full, options.bursts))
        compare("answering a resend", time_resend, RESENDS, small, full)
        compare("starting", time_start, STARTS, small, full)
    return common.report_errors(errors)


if __name__ == "__main__":
    sys.exit(main())
