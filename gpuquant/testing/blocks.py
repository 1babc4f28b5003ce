"""How a format's blocks cut a matrix, where their scales lie, and the shapes that are hard."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.geometry import ceil_div
from gpuquant.formats import presets
from gpuquant.formats.presets import cut, format_of
from gpuquant.reference.block_formats import swizzled_places, swizzled_shape
from gpuquant.testing.codebook import Codebook
from gpuquant.testing.engine import Check, Draw, Fields, NotTried, Part
from gpuquant.testing.subject import NoResult, Results, Subject, type_and_shape
from gpuquant.testing.views import Shape

BY_ROWS, TRANSPOSED, SWIZZLED = "by rows", "transposed", presets.SWIZZLED
_WHOLE = 2**40
"""The side of a block that spans its axis."""
_LARGEST_BLOCK = 2**20


class Grid(NamedTuple):
    """The sides of a block."""

    rows: int
    columns: int

    @property
    def is_whole_tensor(self) -> bool:
        return self.rows == _WHOLE

    def sides(self, shape: Shape) -> Shape:
        return min(self.rows, max(shape[0], 1)), min(self.columns, max(shape[1], 1))

    def counts(self, shape: Shape) -> Shape:
        down, across = ceil_div(shape[0], self.rows), ceil_div(shape[1], self.columns)
        return (1, 1) if self.is_whole_tensor else (down, across)

    def split(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Rearranges a matrix of whole blocks so that each block is one row."""
        (down, across), (rows, columns) = self.counts(matrix.shape), self.sides(matrix.shape)
        return matrix.reshape(down, rows, across, columns).swapaxes(1, 2).reshape(down * across, -1)

    def join(self, blocks: NDArray[Any], shape: Shape) -> NDArray[Any]:
        (down, across), (rows, columns) = self.counts(shape), self.sides(shape)
        return blocks.reshape(down, across, rows, columns).swapaxes(1, 2).reshape(shape)

    def spread(self, each: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Repeats each block's value for every element of that block."""
        rows, columns = self.sides(shape)
        return each.repeat(rows, 0)[: shape[0]].repeat(columns, 1)[:, : shape[1]]


def read_scales(scales: NDArray[Any], counts: Shape, layout: str) -> tuple[Any, Any]:
    """The scales by rows of blocks, and any padding among them."""
    shape = swizzled_shape(*counts) if layout == SWIZZLED else counts
    if scales.size != math.prod(shape) or (layout == TRANSPOSED and scales.shape != counts[::-1]):
        raise NoResult("wrong type or size", type_and_shape(scales), f"{list(shape)} scales")
    if layout != SWIZZLED:
        return scales.T if layout == TRANSPOSED else scales.reshape(counts), scales.ravel()[:0]
    places = swizzled_places(*counts)
    return scales.ravel()[places].reshape(counts), np.delete(scales.ravel(), places)


def without_padding(scales: NDArray[Any], counts: Shape, layout: str) -> NDArray[Any]:
    """Drops the padding of scales for a matrix product: rows up to 128s, and columns up to 4s."""
    if layout == SWIZZLED or scales.ndim != 2:
        return scales
    turn = np.transpose if layout == TRANSPOSED else np.asarray
    sides = zip(counts, turn(scales).shape, (128, 4), strict=True)
    if all(count <= side <= count + -count % unit for count, side, unit in sides):
        return turn(turn(scales)[: counts[0], : counts[1]])
    return scales


def lay_out_scales(scales: NDArray[Any], layout: str) -> NDArray[Any]:
    if layout != SWIZZLED:
        return scales
    padded = np.zeros(swizzled_shape(*scales.shape), f"u{scales.itemsize}").view(scales.dtype)
    padded.ravel()[swizzled_places(*scales.shape)] = scales.ravel()
    return padded


class BlockCheck(Check):
    """What the checks of a format's quantizer and of its dequantizer share."""

    def __init__(
        self, subject: Subject, role: str, format: str, block: Any, ignore: Any, large: bool
    ) -> None:
        super().__init__(subject, role, format, ignore, large)
        self.format = format_of(format)
        self.book = Codebook(self.format.code, self.format.is_packed)
        self.grid = grid = _grid(format, self.format.default_block if block is None else block)
        # Most kernels accept the base shape. Its sides differ, so that a swap of them shows.
        self._units = tuple(1 if side == _WHOLE else side for side in grid)
        rows = 16 if grid.is_whole_tensor else 256 if grid.rows == 1 else 2 * grid.rows
        unit = self._units[1]
        self.base: Shape = rows, unit * max(ceil_div(512, unit), 4)
        if math.prod(grid.sides(self.base)) > _LARGEST_BLOCK or self.base[1] > 2**16:
            raise ValueError(f"block is {block!r}; a check takes up to 16,384 columns, or 'row'")
        self.layout, self._crosses_rows = BY_ROWS, False

    @abstractmethod
    def draw_blocks(self, shape: Shape) -> Draw:
        """As `draw`, for a matrix whose every row starts a new block."""

    @abstractmethod
    def read_blocks(self, results: Results, shape: Shape) -> Fields:
        """As `read`, for a matrix whose every row starts a new block."""

    def padding(self, counts: Shape) -> int:
        return math.prod(swizzled_shape(*counts)) - math.prod(counts)

    def _as_cut(self, shape: Shape) -> Shape:
        return (1, math.prod(shape)) if self._crosses_rows else shape

    def draw(self, shape: Shape) -> Draw:
        (first, *others), expected = self.draw_blocks(self._as_cut(shape))
        if self._crosses_rows:
            first = first.reshape(shape[0], -1)
        return Draw((first, *others), expected)

    def read(self, results: Any, shape: Shape) -> Fields:
        return self.read_blocks(results, self._as_cut(shape))

    def was_right_by_chance(self) -> bool:
        """Whether a faulty function also fails on values that it got right, once they are shuffled.

        Every shape and view would then get the blame for the same fault.
        """
        with suppress(NotTried, NoResult):
            return bool(self.has("wrong") and self.try_shape("wrong", self.base))
        return False

    def plain_shape(self, rows: int, columns: int) -> Shape:
        down, across = self._units[0], math.lcm(self._units[1], 128)
        if self.failed_in("odd shapes"):
            down, across = math.lcm(down, 128 if self.base[0] > 16 else 16), self.base[1]
        elif rows > 4096 and self._units[1] > 1:  # A tall matrix is one block wide, to save time.
            across = self._units[1]
        return ceil_div(rows, down) * down, ceil_div(columns, across) * across

    def shape_parts(self) -> Iterable[Part]:
        parts: list[Part] = [("odd shapes", self._try_odd_shapes)]
        if max(self._units) > 1 + self.format.is_packed:
            parts.append(("short blocks", self._try_short_blocks))
        return [*parts, ("empty input", self._try_empty_input)]

    def _even(self, widths: Iterable[int]) -> list[int]:
        return sorted({width + width % 2 * self.format.is_packed for width in widths})

    def _try_odd_shapes(self) -> None:
        (down, across), (rows, columns) = self._units, self.base
        counts = (1, 2, 3, 5, 9) if across > 1 else (*range(1, 10), 31, 33, 100, 127, 129, 250, 511)
        heights = (1, 2, 3, 5, 17, 127, 129, 200) if down == 1 else (1, 3)
        shapes = [(n * down, columns) for n in heights]
        shapes += [(n, w) for w in self._even(n * across for n in counts) for n in (3 * down, rows)]
        self.try_shapes("wrong in odd shapes", sorted(shapes, key=math.prod))

    def _try_short_blocks(self) -> None:
        (down, across), kind = self._units, "wrong short last block"
        rows = self.plain_shape(4, 1)[0]
        widths = (
            1,
            across // 2,
            across - 2,
            across + 1,
            across + 8,
            2 * across - 1,
            5 * across + 16,
        )
        shapes = [(rows, w) for w in self._even(widths) if w % across and w > 0]
        shapes += [(n, self.base[1]) for n in (1, down - 1, down + 1) if down > 1]
        before = len(self.faults)
        self.try_shapes(kind, shapes)
        if len(self.faults) > before and down == 1 and self.subject.device_works():
            self._try_blocks_across_rows(before, lambda: self.try_shapes(kind, shapes))

    def _try_blocks_across_rows(self, before: int, attempt: Callable[[], None]) -> None:
        """Retries with blocks that run across rows, as bitsandbytes cuts the flattened tensor."""
        by_rows, self.faults, self._crosses_rows = self.faults, self.faults[:before], True
        try:
            attempt()
        finally:
            self._crosses_rows = False
        if any(fault.index is None or fault.result != "codes" for fault in self.faults[before:]):
            self.faults = by_rows
        else:
            self.convention["blocks"] = "run on across the ends of rows"

    def _try_empty_input(self) -> None:
        """Only checks that the function accepts an empty input, since no code can then be wrong."""
        first, *others = self.draw(self.base).arguments
        empty = [array[:0] if array.ndim == 2 else array for array in (first, *others)]
        self.subject(tuple(empty))


def _grid(format: str, block: Any) -> Grid:
    # Other libraries scale integers by tile or by tensor too, which gq.formats does only for FP8.
    is_loose = format_of(format).has_any_block and (block == "tensor" or isinstance(block, tuple))
    slicing = cut("fp8" if is_loose else format, (2, 2), block).slicing
    if slicing.axis is None:
        return Grid(_WHOLE, _WHOLE)
    if format_of(format).is_packed and (slicing.block_size or 0) % 2:
        raise ValueError(f"block is {block!r}; expected an even width, since {format} packs pairs")
    return Grid(slicing.block_rows or 1, min(slicing.block_size or _WHOLE, _WHOLE))


def require(condition: Any) -> None:
    if not condition:
        raise NotTried
