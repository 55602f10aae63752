"""Reads what luckyd and `lucky select` have stored. It changes nothing."""

import datetime
import functools
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._connection import Event
from ._frames import plain_cards
from ._library import Answer, PathLike
from ._wire import Pixels

VERDICTS = ("good", "bad", "invalid", "unranked", "missing")
NO_GROUP = -1  # LK_NO_GROUP

Choice = str | Iterable[str] | None


class StoredBurst:
    """One burst of an Archive, at the revision that was the latest when it was listed."""

    def __init__(self, listed: dict[str, Any], config: Path | None) -> None:
        self._listed, self._config = listed, config
        self.channel: str = listed["channel"]
        self.day: str = listed["day"]
        self.name: str = listed["name"]
        self.time: str | None = listed["time"]
        self.kind: str | None = listed["kind"]
        self.path = Path(listed["path"])  # of the manifest

    def __repr__(self) -> str:
        return f"<StoredBurst {self.channel}/{self.day}/{self.name}>"

    @functools.cached_property
    def manifest(self) -> Event:
        """The manifest, with each frame's `path` where its file is now."""
        manifest: Event = _library.call("read_manifest", self._listed).result
        return manifest

    @property
    def verdicts(self) -> list[str]:
        """Each frame's verdict, by index."""
        return [frame["verdict"] for frame in self.manifest["frames"]]

    @property
    def scores(self) -> NDArray[np.float64]:
        """Each frame's score, by index. It is NaN for a frame without a rank."""
        return np.array([frame.get("score") for frame in self.manifest["frames"]], np.float64)

    def indices(self, verdict: Choice = None) -> list[int]:
        """Returns the indices of the frames that have a file, and this verdict or one of these."""
        given = VERDICTS if verdict is None else verdict
        wanted = [given] if isinstance(given, str) else list(given)
        if not set(wanted) <= set(VERDICTS):
            raise ValueError(f"a verdict is one of {', '.join(VERDICTS)}, not {verdict!r}")
        frames = self.manifest["frames"]
        return [each["index"] for each in frames if each.get("path") and each["verdict"] in wanted]

    def frames(self, verdict: Choice = None) -> Pixels:
        """Returns the frames of `indices(verdict)` as a cube, checked against their digests."""
        entries = [self._entry(index) for index in self.indices(verdict)]
        if not entries:
            return np.empty((0, *self._listed["shape"]), self._listed["type"])
        return self._read(entries, self._listed["type"]).pixels

    def frame(self, index: int) -> Pixels:
        """Returns one frame, checked against its digest."""
        frame: Pixels = self._read([self._entry(index)], self._listed["type"]).pixels[0]
        return frame

    def cards(self, index: int) -> dict[str, Any]:
        """Returns one frame's header, without the file's structure and what the manifest says."""
        answer = self._read([self._entry(index)], self._listed["type"], with_cards=True)
        return plain_cards(answer.result[0])

    @functools.cached_property
    def products(self) -> dict[str, dict[int | None, Path]]:
        """
        The products' files, by stage. A denoiser's are by the frame's index. Those of `stack` and
        `reconstruct` are by group, which is None if the burst has only one.
        """
        found: dict[str, dict[int | None, Path]] = {}
        for stage, number, path in _library.call(
            "find_products", self._listed, config=self._config
        ).result:
            found.setdefault(stage, {})[None if number == NO_GROUP else number] = Path(path)
        return found

    def product(self, stage: str, number: int | None = None) -> Pixels:
        """Returns the image in `products[stage][number]`, as in product("stack")."""
        if stage not in self.products:
            there = ", ".join(self.products) or "none"
            raise LookupError(f"{self!r} has no product of {stage!r}; it has {there}")
        if number not in self.products[stage]:
            numbers = list(self.products[stage])
            raise LookupError(f"{self!r} has {stage} products for {numbers}, not for {number}")
        entry = {"path": str(self.products[stage][number])}
        image: Pixels = self._read([entry], "float32").pixels[0]
        return image

    def _entry(self, index: int) -> Event:
        frames = self.manifest["frames"]
        if not -len(frames) <= operator.index(index) < len(frames):
            raise IndexError(f"{self!r} has {len(frames)} frames, and no frame {index}")
        entry: Event = frames[index]
        if not entry.get("path"):
            reason = (
                f"was deleted ({entry['deleted']})" if entry.get("deleted") else "never arrived"
            )
            raise LookupError(f"frame {index} of {self!r} {reason}")
        return entry

    def _read(self, entries: list[Event], pixel_type: str, with_cards: bool = False) -> Answer:
        like = {"shape": self._listed["shape"], "type": pixel_type}
        return _library.call("read_frames", {**like, "frames": entries, "with_cards": with_cards})


class Archive:
    """
    The bursts below `root`, which is an output root, one channel's or day's folder, or a manifest.
    `config` names the daemon's settings file, and is needed only if it puts the products elsewhere.
    """

    def __init__(self, root: PathLike, *, config: PathLike | None = None) -> None:
        self.root = Path(root).absolute()
        self.root.stat()  # raises if it is not there
        self._config = None if config is None else Path(config).absolute()

    def __repr__(self) -> str:
        return f"Archive({str(self.root)!r})"

    def __iter__(self) -> Iterator[StoredBurst]:
        return iter(self.bursts())

    def bursts(
        self, channel: str | None = None, day: str | int | datetime.date | None = None
    ) -> list[StoredBurst]:
        """Returns the bursts in time order. `day` is their folder's, as a date or YYYYMMDD."""
        if day is not None:
            day = f"{day:%Y%m%d}" if isinstance(day, datetime.date) else str(day)
        narrowed = {"channel": None if channel is None else str(channel), "day": day}
        listed = _library.call("list_bursts", narrowed, path=self.root).result
        return [StoredBurst(each, self._config) for each in listed]
