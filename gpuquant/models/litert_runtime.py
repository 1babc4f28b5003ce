"""What the stock LiteRT runtime knows and can run.

`python -m tests.support.litert_runtime` records litert_runtime.json from the real interpreter.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).with_suffix(".json")


class Runtime(NamedTuple):
    release: str
    tensor_types: dict[int, str]
    builtin_names: dict[int, str]
    builtin_versions: dict[str, list[int]]
    """The first and last version of each built-in operator, or nothing if it has no kernel."""
    custom_versions: dict[str, list[int]]
    """The same for operators that are custom in name, but come with the runtime."""


@cache
def stock_runtime() -> Runtime:
    table = json.loads(TABLE.read_text())
    return Runtime(
        table["release"],
        {number: name for name, number in table["tensor_types"].items()},
        {entry["code"]: name for name, entry in table["builtin"].items()},
        {name: entry["versions"] for name, entry in table["builtin"].items()},
        table["custom"],
    )
