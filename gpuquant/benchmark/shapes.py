"""A workload's size, which is a number of elements or a shape, and the forms that it can take."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

Size: TypeAlias = int | tuple[int, ...]

BLOCK_SIZES = {"blocks": 32, "blocks down": 32, "blocks of 128": 128, "huge blocks": 3_000_000}
IMAGE_FORMS = ("NHWC", "NCHW", "photographs")
LAYOUTS: dict[str, Callable[[Callable[..., Any], tuple[int, ...]], Any]] = {
    "transposed": lambda empty, shape: empty(shape[::-1]).T,
    "column slice": lambda empty, shape: empty((shape[0], 3 * shape[1]))[:, : shape[1]],
    "channels last": lambda empty, s: empty((s[0], *s[2:], s[1])).swapaxes(1, 3).swapaxes(2, 3),
}
"""Each makes a view of a given shape, from a function that allocates contiguous arrays."""
_UNITS = ("", "K", "M", "G")


def parse_size(text: str) -> Size:
    """Parses a size such as 32M, 1000 or 8192x4096."""
    if match := re.fullmatch(r"([1-9]\d*)([KMG])", text.upper()):
        return int(match[1]) << 10 * _UNITS.index(match[2])
    if not re.fullmatch(r"[1-9]\d*(X[1-9]\d*)*", text.upper()):
        raise ValueError(f"the shape is {text!r}; expected one like 8192x4096, 1000 or 32M")
    return tuple(map(int, text.upper().split("X")))


def size_name(size: Size) -> str:
    if isinstance(size, tuple):
        return "x".join(map(str, size))
    power = min((size.bit_length() - 1) // 10, 3)
    while size % (1 << 10 * power):
        power -= 1
    return f"{size >> 10 * power}{_UNITS[power]}"


def elements(size: Size) -> int:
    return math.prod(size) if isinstance(size, tuple) else size


def shape_of(form: str, size: Size) -> tuple[int, ...]:
    """The size itself if it is a shape, or else a shape of that form and about that size."""
    if isinstance(size, tuple):
        return size
    row, side = (32, 16) if size < 1 << 20 else (4096, 224)
    if form in ("first axis", "last axis", *BLOCK_SIZES):
        return size // row, row
    return {
        "odd": (size + 13,),
        "middle axis": (max(size // (64 * 49), 1), min(64, size // 49), 49),
        "3 channels": (size // 3, 3),
        "100000 channels": (size // 100_000, 100_000),
        "NHWC": (size // (3 * side**2), side, side, 3),
        "NCHW": (size // (3 * side**2), side, side, 3),
        "photographs": (max(size // (3 * 400 * 500), 1), 400, 500, 3),
    }.get(form, (size,))


def axis_of(form: str, rank: int) -> int | None:
    if form in ("first axis", "blocks down"):
        return 0
    if form == "middle axis":
        return 1
    return rank - 1 if form.endswith(("last axis", "channels")) or form in BLOCK_SIZES else None


def suits(form: str, shape: tuple[int, ...]) -> bool:
    """Whether a shape that a user gave can be cut in that form."""
    if form in IMAGE_FORMS:
        return len(shape) == 4 and shape[-1] == 3
    if form == "odd" or form.endswith("channels"):  # These choose their own shapes.
        return False
    if (axis := axis_of(form, len(shape))) is None:
        return True
    return len(shape) > 1 + (form == "middle axis") and shape[axis] % BLOCK_SIZES.get(form, 1) == 0
