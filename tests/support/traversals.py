"""The CUDA traversals, read from the kernels, for tests that must leave none out."""

import re

from tests.support.paths import ROOT

# A struct that names its tile, or another name for one.
_TRAVERSAL = re.compile(r"struct (\w+) {\n  using Tile|class Tile> using (\w+) =")


def every_traversal():
    sources = (ROOT / "kernels" / "cuda").glob("*.cu")
    return {
        match[1] or match[2] for path in sources for match in _TRAVERSAL.finditer(path.read_text())
    }


def traversal_of(launch):
    return launch.name.partition("_")[0]
