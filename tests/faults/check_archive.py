"""Compares an archive with what was sent, with astropy and none of the daemon's code."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from astropy.io import fits

VERDICTS = ("good", "bad", "invalid", "missing", "unranked")
KEEP = 0.7


def _from_root(entry):
    """The archive may have been moved since a path was listed."""
    return entry | {"path": entry["path"] and Path(*Path(entry["path"]).parts[-5:])}


def _latest_manifests(root):
    """By burst id, the highest revision of each name under which it was stored."""
    manifests = [json.loads(path.read_text()) for path in root.glob("manifests/*/*/*.json")]
    bursts = defaultdict(dict)
    for manifest in sorted(manifests, key=lambda each: each["revision"]):
        manifest["frames"] = [_from_root(entry) for entry in manifest["frames"]]
        bursts[manifest["burst"]][manifest["name"]] = manifest
    return bursts


def _check_file(path, pixels, entry=None):
    try:
        with fits.open(path, disable_image_compression=True) as hdus:
            whole = {(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus} == {(1, 1)}
        with fits.open(path, memmap=False) as hdus:
            hdu = hdus[-1]  # which follows an empty primary HDU if it is compressed
            if hdu.data.dtype.name != pixels.dtype.name or not np.array_equal(hdu.data, pixels):
                yield f"{path} has other pixels than were sent"
            elif not whole:
                yield f"{path} fails its checksum"
            elif entry and hdu.header.get("SELRANK") != entry["rank"]:
                yield f"{path} is of another ranking"
    except (OSError, TypeError, ValueError) as error:
        yield f"{path} cannot be read: {error}"


def _is_selected(entries):
    """Whether good/ holds the share of the best scores, and nothing else."""
    scores = sorted((entry["score"] for entry in entries if entry["rank"]), reverse=True)
    kept = [entry["score"] for entry in entries if entry["path"].parts[0] == "good"]
    return (
        None not in kept and sorted(kept, reverse=True) == scores[: int(KEEP * len(entries) + 0.5)]
    )


def _check_burst(root, manifest, frames, answer):
    name, entries = manifest["name"], manifest["frames"]
    found = Counter(entry["verdict"] for entry in entries)
    counts = {"expected": len(frames)} | {verdict: found[verdict] for verdict in VERDICTS}
    if manifest["counts"] != counts or [each["index"] for each in entries] != [*range(len(frames))]:
        yield f"the counts of burst {name} do not add up"
    if entries != [_from_root(entry) for entry in answer["frames"]]:
        yield f"burst {name} is not as it was answered"
    if all(entry["path"] for entry in entries) and not _is_selected(entries):
        yield f"burst {name} is not selected"
    for entry, pixels in zip(entries, frames, strict=False):
        if entry["path"]:
            yield from _check_file(root / entry["path"], pixels, entry)
        else:
            yield f"frame {entry['index']} of burst {name} is lost"


def _check_unlisted_files(root, bursts):
    listed = {
        root / entry["path"]
        for names in bursts.values()
        for manifest in names.values()
        for entry in manifest["frames"]
        if entry["path"]
    }
    for path in (*root.glob("good/**/*"), *root.glob("bad/**/*")):
        if path.is_file() and path not in listed:
            yield f"{path} is in no manifest"


def check_archive(root, answers, frames_of):
    """Yields a message for each error. `answers` has each burst's `stored` by its number."""
    bursts = _latest_manifests(root)
    yield from _check_unlisted_files(root, bursts)
    for number, answer in answers.items():
        names = bursts.pop(str(number), {})
        if not names:
            yield f"burst {number} is lost"
        if len(names) > 1:
            yield f"burst {number} is stored twice: {sorted(names)}"
        for manifest in names.values():
            yield from _check_burst(root, manifest, frames_of(number), answer)
    for burst in bursts:
        yield f"burst {burst} was never sent"
    # A name that ends in .fits is a whole file, even among those that a crash left.
    for path in root.glob("recovered/*/*/*/*.fits"):
        number = int(path.parent.name.partition("~")[0])
        yield from _check_file(path, frames_of(number)[int(path.stem)])
