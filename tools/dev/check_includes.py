#!/usr/bin/python3
"""Checks that includes run one way: downward through the layers, and in no circle of modules.

A module is the files that differ only in their extension, such as arena.c and arena.h,
together with any NAME_internal.h.
"""

import argparse
import graphlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# From the lowest up. A file may include from its own layer and from those before it.
LAYERS = [
    "kernels/base",
    "kernels",
    "daemon/util",
    "daemon/device",
    "daemon/pipeline",
    "daemon/formats",
    "daemon/config",
    "daemon/protocol",
    "daemon/archive",
    "daemon/post",
    "daemon/service",
    "daemon/main.c",
    "tools",
    "tests",
]
EXTENSIONS = {".c", ".h", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


class Include(NamedTuple):
    """One #include line. Both paths are relative to the root of the tree."""

    source: Path
    line: int
    header: Path

    def __str__(self) -> str:
        return f"{self.source}:{self.line} includes {self.header}"


def find_sources(root: Path) -> list[Path]:
    folders = {Path(layer).parts[0] for layer in LAYERS}
    paths = (path for folder in folders for path in (root / folder).rglob("*"))
    return sorted(path.relative_to(root) for path in paths if path.suffix in EXTENSIONS)


def read_includes(root: Path, source: Path) -> Iterator[Include]:
    """Yields the includes of the tree's own files, found beside `source` or from the root."""
    for number, line in enumerate((root / source).read_text("utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            for folder in (root / source.parent, root):
                header = (folder / match[1]).resolve()
                if header.is_relative_to(root) and header.is_file():
                    yield Include(source, number, header.relative_to(root))
                    break


def layer_of(path: Path) -> int | None:
    """Returns the index in LAYERS, or None for a folder that is not listed there."""
    return next((index for index, layer in enumerate(LAYERS) if path.is_relative_to(layer)), None)


def upward_includes(includes: list[Include]) -> Iterator[str]:
    for include in includes:
        own, other = layer_of(include.source), layer_of(include.header)
        if own is not None and other is not None and other > own:
            yield f"{include}, but {LAYERS[own]} is below {LAYERS[other]}"


def module_of(path: Path) -> Path:
    return path.with_name(path.stem.removesuffix("_internal"))


def circles(includes: list[Include]) -> Iterator[str]:
    graph: dict[Path, dict[Path, Include]] = defaultdict(dict)
    for include in includes:
        module, used = module_of(include.source), module_of(include.header)
        if used != module:
            graph[module].setdefault(used, include)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            modules = error.args[1][::-1]  # each includes the next, and the last is the first
        steps = [graph[module][used] for module, used in itertools.pairwise(modules)]
        yield "a circle of modules: " + "; ".join(map(str, steps))
        del graph[modules[0]][modules[1]]  # so that the search goes on to other circles


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[2])
    root = parser.parse_args().root.resolve()
    sources = find_sources(root)
    if not sources:
        parser.error(f"{root} has no C sources in the folders that are checked")
    includes = [include for source in sources for include in read_includes(root, source)]

    errors = [f"{path} is in none of LAYERS" for path in sources if layer_of(path) is None]
    errors += [*upward_includes(includes), *circles(includes)]
    for error in errors:
        print(error, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
