"""`lucky report` as tables, CSV and JSON. test_report_page.py has the page."""

import csv
import io
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from support.checks import column, snapshot
from support.reports import FRAMES, HOSTILE, store_day, write_bursts

RELEASED = Path(__file__).parents[1] / "released/archives.tar.xz"


@pytest.fixture(scope="module")
def day(module_harness):
    return store_day(module_harness)


def rows_by_name(harness, *args, **options):
    rows = harness.lucky_events("report", *args, **options)
    by_name = {row["name"]: row for row in rows}
    assert len(by_name) == len(rows)
    return by_name


def tables(text):
    """Returns each table's rows of cells by its title, without the headings. The first has none."""
    blocks = [block.splitlines() for block in ("days\n" + text).split("\n\n")]
    return {title: [re.split(r"  +", row) for row in rows] for title, _, *rows in blocks}


def bytes_in(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern))


def test_each_burst_has_one_row_from_its_latest_manifest_and_its_files(harness, day):
    daemon, events = day
    before = snapshot(daemon.root)
    rows = rows_by_name(harness, daemon.root, "--config", daemon.config)
    assert list(rows) == ["dark", "flat", "sun", "late"]
    for name, event in events.items():
        expected = event | event["counts"] | event["seeing"]
        expected |= {
            f"{part}_bytes": bytes_in(daemon.root, f"{part}/*/*/{name}/*")
            for part in ("good", "bad")
        }
        shared = expected.keys() & rows[name].keys()
        assert len(shared) == 25
        assert {key: rows[name][key] for key in shared} == {key: expected[key] for key in shared}
    assert (rows["late"]["revision"], rows["late"]["missing"]) == (2, 0)
    assert rows["sun"]["product_bytes"] == bytes_in(daemon.root.parents[1], "stacks/*/*/*") > 0
    assert list(rows_by_name(harness, daemon.root, "--channel=blue", "--day=20260314")) == ["late"]
    assert snapshot(daemon.root) == before


def test_the_tables_count_darks_and_flats_but_do_not_rate_them(harness, day):
    daemon, events = day
    text = harness.lucky("report", daemon.root).stdout
    found = tables(text)
    blue, red, total = found["days"]
    assert blue[:9] == ["blue", "20260314", "02:00:20", "02:00:20", "1", "0", "0", "2", "2"]
    assert red[2:12] == ["02:00:00", "02:00:10", "3", "1", "1", "2", "2", "0", "0", "8"]
    assert red[13] == f"{events['sun']['quality']:.3f}"
    assert total[:5] == ["total", "4", "1", "1", "4"]
    assert [row[2] for row in found["red: targets"]] == ["dark", "flat", "science"]
    assert found["red: targets"][2][4:6] == ["656.3 nm", "10 ms"]
    escaped = HOSTILE.replace("\n", r"\x0a").replace("\x1b", r"\x1b")
    assert [row[-2:] for row in found["red: best bursts"]] == [["sun", escaped]]


def test_csv_has_the_same_rows_and_no_formula(harness, day):
    daemon, _ = day
    with (harness.folder / "day.csv").open("wb") as file:
        harness.lucky("report", daemon.root, "--csv", stdout=file)
    text = (harness.folder / "day.csv").read_bytes().decode()
    assert text[0] == "\ufeff"
    rows = list(csv.DictReader(io.StringIO(text[1:], newline="")))
    expected = rows_by_name(harness, daemon.root)
    expected["sun"] |= {"object": "'" + HOSTILE, "run": "'@run"}
    for row, wanted in zip(rows, expected.values(), strict=True):
        assert list(row) == list(wanted)
        assert {
            key: type(wanted[key])(cell) if cell else None for key, cell in row.items()
        } == wanted
    assert harness.lucky("report", daemon.root, "--csv", "--channel=blue").stdout.startswith("day,")


def test_gaps_medians_and_the_best_bursts(harness, day):
    seconds = [0, 20, 40, 80, 100, 700, 720, 740]
    r0_cm = [5, 9, None, 7, 30, 6, 8, 4]
    bursts = [(at, r0, {}) for at, r0 in zip(seconds, r0_cm, strict=True)]
    bursts.append((400, 50, {"kind": "flat"}))
    write_bursts(harness.folder, day[1]["late"] | {"revision": 1}, bursts)
    write_bursts(harness.folder, day[1]["late"], [(86400, 3, {})], day="20260315")
    found = tables(harness.lucky("report", ".", "--day=20260314").stdout)
    assert [found["days"][0][at] for at in (4, 12, 14)] == ["9", "7.0 cm", "1"]
    assert found["blue: gaps"] == [["02:01:40", "02:11:40", "10 min 00 s"]]
    assert [row[-2] for row in found["blue: best bursts"]] == ["b4", "b1", "b6", "b3"]
    gaps = [row["gap_s"] for row in harness.lucky_events("report", ".")]
    assert gaps == [None] * 6 + [600] + [None] * 3  # A night is no gap.


def test_files_that_are_gone_are_counted_and_damage_is_named(harness, day):
    daemon, events = day
    root = shutil.copytree(daemon.root, harness.folder / "copy")
    shutil.rmtree(root / "bad/red/20260314/sun")
    (root / "manifests/red/20260314/dark.json").write_text('{"name": "dark", "qual')
    flat = root / "manifests/red/20260314/flat.json"
    flat.write_text(flat.read_text().replace('"index": 1', '"index": 7'))
    result = harness.lucky("report", root, "--json", status=1)
    rows = {row["name"]: row for row in harness.parse_lines(result.stdout)}
    assert [rows["sun"][key] for key in ("bad", "absent", "bad_bytes")] == [2, 2, 0]
    assert (rows["flat"]["unranked"], rows["flat"]["good_bytes"]) == (4, None)
    assert re.findall(r"(\w+)\.json: ", result.stderr) == ["dark", "flat"]
    assert all(Path(path).exists() for path in column(events["sun"], "path"))


def test_discarded_frames_and_cubes_take_the_room_that_they_have(harness):
    harness.write_fits("in.fits", FRAMES)
    sets = ["--set=output.layout=cube", "--set=bad_frames=discard", "--keep=0.75"]
    harness.lucky("select", "in.fits", "--out", "out", *sets)
    (row,) = harness.lucky_events("report", "out")
    cube_bytes = bytes_in(harness.folder, "out/good/*/*/*/cube.fits")
    assert [row[key] for key in ("good", "deleted", "absent", "good_bytes")] == [
        3,
        1,
        0,
        cube_bytes,
    ]


def test_the_first_releases_archives_are_reported(harness):
    with tarfile.open(RELEASED) as tar:
        tar.extractall(harness.folder, [each for each in tar if "/cube-lossless/" in each.name])
    rows = rows_by_name(harness, "cube-lossless", "--channel=camera")
    assert {name: row["revision"] for name, row in rows.items()} == {
        "done": 1,
        "late": 2,
        "owed": 1,
    }
    assert [rows["done"][key] for key in ("light_level", "object", "r0_cm")] == [None] * 3
    products = [f"{folder}/camera/*/done*" for folder in ("stacked", "denoised")]
    products[1] += "/*"
    root = harness.folder / "cube-lossless"
    assert rows["done"]["product_bytes"] == sum(bytes_in(root, each) for each in products) > 0
    assert harness.lucky("report", root, "--html", "-").stdout.count("<img") == 4


def test_wrong_usage_is_explained_and_no_file_is_replaced(harness, day):
    root = day[0].root
    (harness.folder / "old.html").write_text("mine")
    for args, status, cause in [
        ((root, "--csv", "--json"), 2, "only one of"),
        ((root, "--day", "2026-03-14"), 2, "YYYYMMDD"),
        ((root, "--day", "20260315"), 1, "no burst of day 20260315"),
        ((root, "--channel", "green"), 1, "its channels are"),
        ((root, "--html", "old.html"), 1, "old.html exists already"),
        ((root, "--html", "old.html/new.html"), 1, "old.html"),
        (("nowhere",), 1, "nowhere: No such file"),
    ]:
        result = harness.lucky("report", *args, status=status)
        assert (cause in result.stderr, result.stdout) == (True, ""), result.stderr
    assert (harness.folder / "old.html").read_text() == "mine"
