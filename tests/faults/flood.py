#!/usr/bin/python3
"""Floods a daemon with malformed messages. It must count them all, and go on serving."""

import json
import random
import sys

import common
import zmq
from camera import Camera, make_frames
from check_archive import check_archive

MAX_LOG_BYTES, MAX_GROWTH_KIB = 32 << 10, 16 << 10
VALID = {"shape": [4, 4], "type": "uint16", "burst": "flood", "index": 0, "count": 2}
PIXELS = bytes(32)
WRONG = {
    "shape": [None, [], [16], [4, 4, 1], [0, 4], [-4, -4], [2**31, 2**31], ["4", "4"], {}],
    "type": [None, "", "int64", 16, "uint16\n", "%s%n"],
    "burst": [None, "", "..", "../up", "a\nb", "é", "x" * 65, 1.5, [], True],
    "index": [None, -1, 2, 0.5, "0", 2**63, 1e300],
    "count": [0, -1, 10_001, "2", []],
    "run": [7, []],
    "kind": ["bias", 0],
}


def malformed(rng):
    """A message that is wrong in one of many ways. Few are alike, which a cache would feel."""
    fields = VALID | {"burst": f"b{rng.getrandbits(32)}", "run": rng.randbytes(8).hex()}
    header = json.dumps(fields).encode()
    name = rng.choice(list(WRONG))
    ways = {
        lambda: [json.dumps(fields | {name: rng.choice(WRONG[name])}).encode(), PIXELS]: 400,
        lambda: [header[: rng.randrange(len(header))], PIXELS]: 100,
        lambda: [header.replace(b'"', b'"\xff', rng.randint(1, 9)), PIXELS]: 100,
        lambda: [rng.randbytes(rng.randrange(300)), PIXELS]: 100,
        lambda: [header, bytes(rng.choice([0, 1, 31, 33, 4096]))]: 100,
        lambda: [header] + [PIXELS] * rng.choice([0, 2, 3, 10]): 100,
        lambda: [PIXELS, header]: 50,
        lambda: [rng.choice([b"[", b'{"a":']) * rng.randrange(5000), PIXELS]: 10,
        lambda: [header + b" " * 65536, PIXELS]: 1,
    }
    (way,) = rng.choices(list(ways), list(ways.values()))
    return way()


def flood(daemon, messages, seed):
    """Yields every error. A camera sends valid bursts on the same channel all the while."""
    rng, camera = random.Random(seed), Camera(daemon, seed)
    camera.finish(20)
    before = common.usage(daemon)
    socket = daemon.harness.socket(zmq.DEALER)  # which never reads its refusals
    socket.connect(daemon.channel()["endpoint"])
    for sent in range(messages):
        socket.send_multipart(malformed(rng))
        if sent % 5000 == 0:
            camera.step()
    events = daemon.subscriber()
    counters = events.counters(lambda now: now["refused"] >= messages)
    camera.finish(camera.begun + 1)
    after, log_bytes = common.usage(daemon), daemon.log_path.stat().st_size

    print(f"{counters['refused']} of {messages} malformed messages refused and counted")
    print(f"{camera.begun} valid bursts stored before, among and after them")
    print(f"log: {log_bytes} bytes in {len(daemon.log.splitlines())} lines")
    print(f"peak memory: {before['peak_kib']} KiB before, {after['peak_kib']} KiB after")
    if counters["refused"] != messages:
        yield "more messages were refused than were malformed"
    if log_bytes > MAX_LOG_BYTES:
        yield f"the log passed {MAX_LOG_BYTES} bytes"
    if after["peak_kib"] > before["peak_kib"] + MAX_GROWTH_KIB:
        yield f"memory grew by more than {MAX_GROWTH_KIB} KiB"
    if status := daemon.stop():
        yield f"luckyd exited with {status}"
    yield from check_archive(daemon.root, camera.answers, lambda number: make_frames(seed, number))


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--messages", type=int, default=100_000, help="malformed ones")
    options = parser.parse_args()
    with common.scratch_harness(options) as harness:
        daemon = harness.daemon().start(env=common.NO_QUARANTINE)
        return common.report_errors(list(flood(daemon, options.messages, options.seed)))


if __name__ == "__main__":
    sys.exit(main())
