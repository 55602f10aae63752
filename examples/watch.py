"""Prints what one or several daemons store: watch.py tcp://127.0.0.1:5551 ..."""

import sys

import luckyd

with luckyd.Watcher(*sys.argv[1:], only="stored") as events:
    for event in events:
        kept = [frame["index"] for frame in event["frames"] if frame["verdict"] == "good"]
        print(event["channel"], event["name"], "kept", kept, flush=True)
