"""Checks of the arguments that are fixed in a plan."""

from collections.abc import Collection
from typing import Any

import numpy as np

LARGE = 1e30
"""Magnitudes below this are far from any float32 overflow."""


def check_choice(argument: str, value: Any, accepted: Collection[str]) -> None:
    if value not in accepted:
        raise ValueError(f"{argument} is {value!r}; expected one of {', '.join(accepted)}")


def check_flag(argument: str, value: Any) -> bool:
    if isinstance(value, (int, np.generic)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{argument} is {value!r}; expected True or False")


def check_count(argument: str, value: Any, least: int, most: int) -> int:
    if not _is_integer(value):
        raise TypeError(f"{argument} is {value!r}; expected an integer")
    if not least <= value <= most:
        raise ValueError(f"{argument} is {value}; expected {least} to {most}")
    return int(value)


def check_number(argument: str, value: Any) -> float:
    if not (isinstance(value, (float, np.floating)) or _is_integer(value)):
        raise TypeError(f"{argument} is {value!r}; expected a number")
    if not -LARGE < float(value) < LARGE:
        raise ValueError(f"{argument} is {value!r}; expected a magnitude below {LARGE}")
    return float(value)


def check_axis(axis: Any, rank: int) -> int | None:
    """The axis, counted from the front."""
    if axis is None:
        return None
    if not _is_integer(axis):
        raise TypeError(f"axis is {axis!r}; expected an integer or None")
    if not -rank <= axis < rank:
        accepted = f"{-rank} to {rank - 1}" if rank else "an input of rank 1 or more"
        raise ValueError(f"axis is {axis} for an input of rank {rank}; expected {accepted}")
    return int(axis) % rank


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)
