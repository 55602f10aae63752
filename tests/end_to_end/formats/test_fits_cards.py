"""A sender's FITS cards reach the header or get a warning, and the frame is always stored."""

import json
import random
import string
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
from astropy.io import fits
from astropy.wcs import WCS
from support.checks import check_stored, header_strings
from support.harness import frame_parts, new_burst_id
from support.reference import make_burst

FRAMES = make_burst(1, (8, 8))


@pytest.fixture
def store(daemon, sender):
    """Stores a frame with these cards, checks its file, and returns its header and warnings."""

    def store(cards, **fields):
        event = sender.store(FRAMES, cards=cards, **fields)
        check_stored(event, FRAMES, daemon.root)
        path = event["frames"][0]["path"]
        header = fits.getheader(path)
        # astropy ends a string at a quote that a slash follows, and in version 5 at one that a
        # space follows in a long string. So strings with quotes are parsed by our own reader.
        for name, text in header_strings(path).items():
            if "'" in text:
                header[name] = text
        return header, "\n".join(event["warnings"])

    return store


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WAVELNTH", 6562.8),
        ("XPOSURE", 0.1 + 0.2),
        ("TINY", -2.2250738585072014e-308),
        ("ROUND", 1e22),
        ("COUNTER", 2**63 - 1),
        ("LOCKED", False),
        ("EMPTY", ""),
        ("OBSERVER", "O'Brien / night crew"),
        ("lower", 3),
        pytest.param("NOTE", "it's R&D's 'best' && " * 12 + "run", id="long"),
        pytest.param("NOTE", "'" * 100, id="quotes"),
        pytest.param("NOTE", "x" * 66 + "'" + "y" * 70, id="quote at the fold"),
        pytest.param("NOTE", "x" * 66 + "&&&" + "y" * 70, id="ampersands at the fold"),
        pytest.param("NOTE", "x" * 100 + "&", id="long, ending in an ampersand"),
        ("NOTE", "short&"),
        ("SensorTemperature", -20.5),
        ("HIERARCH ESO DET CHIP", "a name"),
        pytest.param("ESO OBS LONG DESCRIPTION", "it's long " * 15 + "too", id="long HIERARCH"),
        pytest.param(
            "K" * 40,
            "b'b ''&  a' &&' b bbb &'&&b 'b''bbb'' a''&bb'&'b &' 'a'&' 'bb'a  ''&baa",
            id="HIERARCH, quotes",
        ),
    ],
)
def test_a_usable_card_is_kept_exactly(store, name, value):
    header, warnings = store({name: value})
    assert (header[name], type(header[name]), warnings) == (value, type(value), "")


@pytest.mark.parametrize(
    "name",
    [
        "SIMPLE",
        "BITPIX",
        "NAXIS",
        "NAXIS1",
        "BZERO",
        "bscale",
        "BLANK",
        "END",
        "HIERARCH BZERO",
        "CHECKSUM",
        "CONTINUE",
        "SELRANK",
    ],
)
def test_a_structural_card_is_left_out_with_a_warning(store, name):
    header, warnings = store({name: 8, "KEPT": 1})
    assert name in warnings
    assert header["KEPT"] == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TEMP", float("nan")),
        ("TEMP", float("-inf")),
        ("HUGE", 10**30),
        ("NESTED", {"a": 1}),
        ("OBJECT", 5),
        ("EQUINOX", "soon"),
        ("DATE-OBS", "14/03/2026"),
        ("RADESYS", "J2000"),
        ("SPECSYS", "topocentric"),
        ("CDELT1", 0),
        ("A=B", 1),
        ("TEMPÉ", 1),
    ],
)
def test_an_unusable_card_costs_only_itself(store, name, value):
    header, warnings = store({name: value, "KEPT": 1})
    assert name in warnings
    assert name not in list(header)
    assert header["KEPT"] == 1


def test_cards_that_are_not_an_object_do_not_cost_the_frame(store):
    assert "not a JSON object" in store([1, 2])[1]


def test_text_outside_ascii_can_be_recovered(store):
    header, warnings = store({"FILTER": "Hé 6563 Å\n"})
    assert unquote(header["FILTER"]) == "Hé 6563 Å\n"
    assert "FILTER" in warnings


@pytest.mark.parametrize(
    ("raw", "meant"),
    [(b"20 \xb0C", "20 °C"), (b"a\tb\nc", "a\tb\nc"), (rb"C:\data\new", r"C:\data\new")],
    ids=["Latin-1", "raw controls", "backslashes"],
)
def test_a_string_that_was_never_escaped_is_stored(daemon, sender, raw, meant):
    header, pixels = frame_parts(
        FRAMES[0], burst=new_burst_id(), index=0, count=1, cards={"A": "?"}
    )
    sender.send_parts([header.replace(b"?", raw), pixels])
    event = sender.reply("stored")
    check_stored(event, FRAMES, daemon.root)
    assert unquote(fits.getval(event["frames"][0]["path"], "A")) == meant


@pytest.mark.parametrize("cards", [None, {"DATE-OBS": "2020-05-06"}, [1]], ids=str)
@pytest.mark.parametrize("time", ["", "2026-02-30T00:00:00", 1773454500])
def test_a_frame_with_an_unusable_time_is_filed_under_its_arrival(daemon, sender, time, cards):
    before = datetime.now(UTC)
    event = sender.store(FRAMES, time=time, cards=cards)
    check_stored(event, FRAMES, daemon.root)
    path = event["frames"][0]["path"]
    assert any(f"/{now:%Y%m%d}/" in path for now in (before, datetime.now(UTC)))
    assert event["time"] is None
    assert "time was left out" in event["warnings"][0]
    assert len(event["warnings"]) == 1 + isinstance(cards, list)
    assert f"time was given as {json.dumps(time)}" in fits.getheader(path)["COMMENT"]


def test_comments_history_and_the_time_are_written(store):
    cards = {"GAIN": [2.5, "electrons a count"], "HISTORY": ["one", "two"]}
    header, _ = store(cards, time="2026-03-14T02:15:00.012")
    assert (header["GAIN"], header.comments["GAIN"]) == (2.5, "electrons a count")
    assert list(header["HISTORY"]) == ["one", "two"]
    assert header["DATE-OBS"] == "2026-03-14T02:15:00.012"


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize(
    "cards",
    [
        {"CDELT1": 0.05, "CDELT2": 0.04},
        {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CUNIT1": "arcsec", "CUNIT2": "arcsec"}
        | {"CRPIX1": 4.5, "CRPIX2": 4, "CRVAL1": 300, "PC1_2": 0.1, "WCSAXES": 2},
    ],
    ids=["partial", "solar"],
)
def test_world_coordinates_keep_their_meaning(store, cards):
    header, warnings = store(cards)
    assert warnings == ""
    assert WCS(header).wcs_pix2world([[2, 7]], 0) == pytest.approx(
        WCS(fits.Header(cards)).wcs_pix2world([[2, 7]], 0)
    )


def random_card(rng):
    def text(alphabet, longest):
        return "".join(rng.choices(alphabet, k=rng.randint(0, longest)))

    name = "K" + text(string.ascii_uppercase + string.digits + "_-", rng.choice([7, 7, 45]))
    value = rng.choice(
        [
            rng.randint(-(2**64), 2**64) >> rng.randrange(64),
            rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300),
            rng.choice([True, False, None, float("nan"), []]),
            text(string.ascii_letters + string.digits + " ,.", 200),
            text("ab'& ", 200),
            text('ab=/"\té', 40),
        ]
    )
    return name, value.rstrip(" ") if isinstance(value, str) else value  # FITS drops those


@pytest.mark.parametrize("seed", range(12))
def test_random_cards_round_trip_or_are_warned_about(store, seed):
    rng = random.Random(seed)
    cards = dict(random_card(rng) for _ in range(20))
    header, warnings = store(cards)
    unwarned = {name: value for name, value in cards.items() if f"card {name}" not in warnings}
    assert len(unwarned) >= 5
    assert {name: header.get(name) for name in unwarned} == unwarned
