"""Assertions that compare events with the reference scores and with the files on disk."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from astropy.io import fits

from support import reference

VERDICTS = ("good", "bad", "invalid", "missing", "unranked")


def column(event, field):
    """Returns one member of each of the event's frames."""
    return [frame[field] for frame in event["frames"]]


def indices(event, verdict):
    """Returns the indices of the frames that have this verdict."""
    return [frame["index"] for frame in event["frames"] if frame["verdict"] == verdict]


def snapshot(folder):
    """The contents of every FITS file and manifest under a folder."""
    paths = [*folder.rglob("*.fits"), *folder.glob("manifests/**/*.json")]
    return {path: path.read_bytes() for path in paths}


def digest(pixels):
    return xxhash.xxh3_128_hexdigest(pixels.astype(pixels.dtype.newbyteorder("<")).tobytes())


def header_strings(path):
    """The string cards of a file, read by the letter of the FITS standard."""
    quoted = r" *'((?:[^']|'')*)' *(?:/.*)?"
    strings, name = {}, None
    with open(path, "rb") as file:
        while (card := file.read(80).decode("ascii")).rstrip() not in ("END", ""):
            if card.startswith("CONTINUE"):
                more = re.fullmatch("CONTINUE  " + quoted, card)
                assert more, f"malformed card: {card}"
                assert strings[name].endswith("&"), f"nothing to continue: {card}"
                strings[name] = strings[name][:-1] + more[1].replace("''", "'")
            elif first := re.fullmatch("(?:HIERARCH )?([^=]+?) *=" + quoted, card):
                name = first[1]
                strings[name] = first[2].replace("''", "'")
    return {name: text.rstrip(" ") for name, text in strings.items()}


def check_fitsverify(paths):
    """Requires fitsverify to report no errors and no warnings."""
    result = subprocess.run(["fitsverify", *paths], capture_output=True, text=True, check=False)
    errors = [
        line for line in (result.stdout + result.stderr).splitlines() if line.startswith("*** ")
    ]
    assert (result.returncode, errors) == (0, [])


def check_counts(event):
    counts = {verdict: len(indices(event, verdict)) for verdict in VERDICTS}
    assert event["schema"] == 1
    assert event["counts"] == {"expected": sum(counts.values()), **counts}
    assert column(event, "index") == list(range(event["counts"]["expected"]))


def check_ranking(event, frames, metric, keep=0.7, keep_count=None, without=(), **options):
    """Checks scores, ranks and verdicts. `without` lists the missing or screened frames."""
    check_counts(event)
    assert event["metric"] == metric
    got = np.array(column(event, "score"), np.float64)
    if metric == "clarity":  # the conformance test compares it with a float64 reference
        # Where frames differ in blur alone, any correct metric gives the true order.
        truth = reference.scores(frames, "gradient", without, **options)
        assert reference.best_first(got) == reference.best_first(truth)
        np.testing.assert_allclose(np.nanmean(got), 1)
    else:
        expected = reference.scores(frames, metric, without, **options)
        np.testing.assert_allclose(got, expected, rtol=reference.TOLERANCES[metric])

    # From the event's own scores, since two that are within the tolerance may swap places.
    order = reference.best_first(got)
    kept = keep_count or reference.keep_count(keep, len(frames))
    ranks = {index: place + 1 for place, index in enumerate(order)}
    assert column(event, "rank") == [ranks.get(index) for index in range(len(frames))]
    assert indices(event, "good") == sorted(order[:kept])
    assert indices(event, "bad") == sorted(order[kept:])


def read_manifest(event, root):
    """Returns the day under which the burst is filed, and its manifest."""
    (path,) = (root / "manifests" / event["channel"]).glob(f"*/{event['name']}.json")
    return path.parent.name, json.loads(path.read_text())


def check_file(event, entry, pixels):
    with fits.open(entry["path"], memmap=False) as hdus:
        (hdu,) = hdus
        assert (hdu.verify_checksum(), hdu.verify_datasum()) == (1, 1)
        expected = {
            "BURST": event["burst"],
            "FRAMEIDX": entry["index"],
            "SELMETR": event["metric"],
            # Events give 15 digits, and the card all of them.
            "SELSCORE": entry["score"] and pytest.approx(entry["score"], rel=1e-13),
            "SELRANK": entry["rank"],
            "SELVERD": entry["verdict"],
        }
        assert {name: hdu.header.get(name) for name in expected} == expected
        assert (hdu.data.dtype.name, hdu.data.shape) == (event["type"], pixels.shape)
        np.testing.assert_array_equal(hdu.data, pixels)


def check_stored(event, frames, root, discard=False):
    """The event, its manifest and its files agree with each other and with `frames`."""
    check_counts(event)
    assert event["event"] == "stored"
    assert len(event["frames"]) == len(frames)
    day, manifest = read_manifest(event, root)
    assert "settings" in manifest
    shared = event.keys() - {"seq", "repeat"}
    assert {name: manifest.get(name) for name in shared} == {name: event[name] for name in shared}

    tail = Path(event["channel"], day, event["name"])
    paths = []
    for entry, pixels in zip(event["frames"], frames, strict=True):
        missing = entry["verdict"] == "missing"
        good = entry["verdict"] in ("good", "unranked")
        assert entry["digest"] == (None if missing else digest(pixels.astype(event["type"])))
        if missing or (discard and not good):
            assert entry["path"] is None
            continue
        paths.append(root / ("good" if good else "bad") / tail / f"{entry['index']:04}.fits")
        assert entry["path"] == str(paths[-1])
        check_file(event, entry, pixels)
    assert {*(root / "good" / tail).glob("*"), *(root / "bad" / tail).glob("*")} == set(paths)
    check_fitsverify(paths)


def latest_manifest(event, root):
    """The highest revision of a burst's manifest."""
    paths = (root / "manifests" / event["channel"]).glob(f"*/{event['name']}.*json")
    return max((json.loads(path.read_text()) for path in paths), key=lambda each: each["revision"])


def check_latest(event, frames, root, folders=None):
    """Compares a burst's highest revision with `frames` and the files, and returns it.

    `folders` are good/ and bad/, if they are not in the root.
    """
    manifest = latest_manifest(event, root)
    check_counts(manifest)
    for entry, pixels in zip(manifest["frames"], frames, strict=True):
        missing = entry["verdict"] == "missing"
        assert entry["digest"] == (None if missing else digest(pixels))
        assert (entry["path"] is None) == (missing or bool(entry.get("deleted")))
        if entry["path"]:
            check_file(manifest, entry, pixels)
    on_disk = {
        str(path)
        for folder in folders or (root / "good", root / "bad")
        for path in folder.glob(f"{event['channel']}/*/{event['name']}/*")
    }
    assert on_disk == set(column(manifest, "path")) - {None}
    return manifest
