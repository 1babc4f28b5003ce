"""How libraries choose a resized size. A rule takes the image's height and width, then its options.

The order of the operations is each library's own, since it decides a length that is nearly whole.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

Size = tuple[Any, Any]
"""Whole numbers, unless they are still to be rounded to multiples."""


def _shortest(height: int, width: int, edge: int) -> Size:
    return edge * height // min(height, width), edge * width // min(height, width)


def _shortest_rounded(height: int, width: int, edge: int) -> Size:
    scale = edge / min(height, width)
    return round(height * scale), round(width * scale)


def _to_crop(height: int, width: int, rows: int, columns: int, share: float) -> Size:
    """Resizes so that a crop of rows x columns keeps `share` of it. Only oblong crops stretch."""
    if rows == columns:
        return _shortest(height, width, int(rows / share))
    return int(rows / share), int(columns / share)


def _to_crop_if_small(height: int, width: int, edge: int, share: float) -> Size:
    return _to_crop(height, width, edge, edge, share) if edge < 384 else (edge, edge)


def _capped(height: int, width: int, shortest: int, longest: int, spares_tall: bool = True) -> Size:
    """The shorter side becomes `shortest`, unless the longer would then exceed `longest`."""
    short, long = sorted((height, width))
    exact = longest * short / long if long / short * shortest > longest else shortest
    if round(exact) == short and (spares_tall or height <= width):
        return height, width
    sides = round(exact), int(exact * long / short)
    return sides if height <= width else sides[::-1]


def _capped_yolos(height: int, width: int, shortest: int, longest: int) -> Size:
    rows, columns = _capped(height, width, shortest, longest, spares_tall=False)
    return rows - rows % 16, columns - columns % 16


def _capped_by_ratio(height: int, width: int, shortest: int) -> Size:
    """As `_capped`, with the cap at DETR's ratio of 1333 to 800, and with other roundings."""
    scale, longest = shortest / min(height, width), int(1333 / 800 * shortest)
    rows, columns = (shortest, width * scale) if height < width else (height * scale, shortest)
    less = min(longest / max(rows, columns), 1)
    return int(rows * less + 0.5), int(columns * less + 0.5)


def _longest(height: int, width: int, edge: int) -> Size:
    scale = edge / max(height, width)
    return int(height * scale + 0.5), int(width * scale + 0.5)


def _within(height: int, width: int, rows: int, columns: int) -> Size:
    scale = min(rows / height, columns / width)
    return int(height * scale), int(width * scale)


def _within_rounded(height: int, width: int, rows: int, columns: int, least: int = 1) -> Size:
    scale = min(rows / height, columns / width)
    return max(round(height * scale), least), max(round(width * scale), least)


def _shrunk_to(height: int, width: int, rows: int, columns: int = 0) -> Size:
    ratio = max(height / rows, width / (columns or rows), 1)
    return int(height / ratio), int(width / ratio)


def _by_ratio(height: int, width: int, rows: int, columns: int, fits_inside: bool) -> Size:
    ratio = (max if fits_inside else min)(height / rows, width / columns)
    return round(height / ratio), round(width / ratio)


def _least_change(height: int, width: int, rows: int, columns: int, keeps_aspect: bool) -> Size:
    down, across = rows / height, columns / width
    if keeps_aspect:
        down = across = across if abs(1 - across) < abs(1 - down) else down
    return down * height, across * width


def _area(height: int, width: int, least: int, most: int, unit: int, frames: int = 1) -> Size:
    """Multiples of the unit, with an area between two bounds."""
    rows, columns = round(height / unit) * unit, round(width / unit) * unit
    if frames * rows * columns > most:
        ratio = math.sqrt(frames * height * width / most)
        rows, columns = (max(math.floor(n / ratio / unit), 1) * unit for n in (height, width))
    elif frames * rows * columns < least:
        ratio = math.sqrt(least / (frames * height * width))
        rows, columns = (math.ceil(n * ratio / unit) * unit for n in (height, width))
    return rows, columns


# GLM, PaddleOCR and Ovis first enlarge a side that is shorter than the unit, each in its own way.


def _area_glm(height: int, width: int, least: int, most: int, unit: int, frames: int) -> Size:
    scale = max(unit / height, unit / width, 1)
    return _area(int(height * scale), int(width * scale), least, most, unit, frames)


def _area_paddle(height: int, width: int, least: int, most: int, unit: int) -> Size:
    if height < unit:
        height, width = unit, round(width * unit / height)
    if width < unit:
        height, width = round(height * unit / width), unit
    return _area(height, width, least, most, unit)


def _area_ovis(height: int, width: int, least: int, most: int, unit: int) -> Size:
    short, long = sorted((height, width))
    sides = (unit, round(unit / short * long)) if short < unit else (short, min(long, 200 * short))
    rows, columns = sides if height < width else sides[::-1]
    return _area(rows, columns, least, most, unit)


def _half_of_edges(height: int, width: int, least: int, most: int, unit: int) -> Size:
    """Half of a size whose sides lie between the roots of two areas."""
    shortest, longest = round(math.sqrt(least)), round(math.sqrt(most))
    scale = max(shortest / min(height, width), 1)
    if max(height, width) * scale > longest:
        scale = longest / max(height, width)
    rows, columns = (max(round(n // 2 * scale / unit), 1) * unit for n in (height, width))
    ratio = max(rows / longest, columns / longest, 1)
    return max(int(rows / ratio / unit), 1) * unit, max(int(columns / ratio / unit), 1) * unit


def _tokens(height: int, width: int, most: int, unit: int) -> Size:
    """At most `most` squares of the unit, in the grid that is nearest to the aspect ratio."""
    down, across = height / unit, width / unit
    if down * across > most:
        aspect = across / down
        down = (most / aspect) ** 0.5
        across = down * aspect
    # The order of the set decides a tie, as it does in transformers.
    grids = set(product(*([math.floor(n), math.ceil(n)] for n in (down, across))))
    rows, columns = min(
        (grid for grid in grids if 0 < math.prod(grid) <= most),
        key=lambda grid: abs(grid[0] / grid[1] - height / width),
        default=(max(round(down), 1), max(round(across), 1)),
    )
    return rows * unit, columns * unit


SIZE_RULES: dict[str, Callable[..., Size]] = {
    "unchanged": lambda height, width: (height, width),
    "stretched": lambda height, width, rows, columns: (rows, columns),
    "shortest": _shortest,
    "shortest, times": lambda height, width, edge, by: _shortest(height, width, int(by * edge)),
    "shortest, over": lambda height, width, edge, by: _shortest(height, width, int(edge / by)),
    "shortest, rounded": _shortest_rounded,
    "to crop": _to_crop,
    "to crop if small": _to_crop_if_small,
    "capped": _capped,
    "capped, as YOLOS": _capped_yolos,
    "capped by ratio": _capped_by_ratio,
    "longest": _longest,
    "within": _within,
    "within, rounded": _within_rounded,
    "shrunk to": _shrunk_to,
    "by ratio": _by_ratio,
    "least change": _least_change,
    "area": _area,
    "area, as GLM": _area_glm,
    "area, as PaddleOCR": _area_paddle,
    "area, as Ovis": _area_ovis,
    "half of edges": _half_of_edges,
    "tokens": _tokens,
}
TO_MULTIPLES: dict[str, Callable[[float], int]] = {
    "up": math.ceil,
    "down": math.floor,
    "nearest": round,
}
