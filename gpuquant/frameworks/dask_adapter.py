"""Dask arrays: the same call on each chunk, cut and joined as its plan says."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from gpuquant import arrays, frameworks
from gpuquant.core.geometry import Slicing, ceil_div
from gpuquant.core.operation import Operation
from gpuquant.core.plan import Buffer, Plan, Summary
from gpuquant.core.spec import Array

_Index = tuple[int, ...]
_Chunks = tuple[tuple[int, ...], ...]


class _Cut(NamedTuple):
    """How an array is chunked to line up with the grid of the work."""

    chunks: _Chunks
    axes: tuple[int | None, ...]
    """For each of its axes, the axis of the grid that it follows, or None if it is whole."""

    def chunk_at(self, in_grid: _Index) -> _Index:
        return tuple(0 if axis is None else in_grid[axis] for axis in self.axes)


class _Grid:
    """The chunks of the tensor that a plan works on."""

    def __init__(self, plan: Plan, slicing: Slicing, x: da.Array) -> None:
        self._slicing, shape, is_packed = slicing, slicing.shape, slicing.is_packed
        cut_axes = min(len(shape), 1) if is_packed else len(shape) - plan.whole_axes
        chunks = x.chunks if x.shape == shape else None
        self._is_by_rows = cut_axes < len(shape) or is_packed
        self.chunks: list[tuple[int, ...]] = []
        for n, length in enumerate(shape):
            # Chunks split no block, and no byte of packed codes.
            unit = slicing.block_shape[n] * (2 if is_packed else 1)
            if n >= cut_axes or not length:
                self.chunks.append((length,))
            elif chunks and unit == 1 and not self._is_by_rows:
                self.chunks.append(tuple(filter(None, chunks[n])))
            else:
                row = max(math.prod(shape[1:]), 1)
                size = math.prod(x.chunksize) // row if self._is_by_rows else x.chunksize[n]
                self.chunks.append(_in_parts(length, max(size // unit, 1) * unit))

    def indices(self) -> list[_Index]:
        return list(product(*(range(len(sizes)) for sizes in self.chunks)))

    def for_elements(self, shape: tuple[int, ...], is_packed: bool) -> _Cut:
        if not self._is_by_rows:
            return _Cut(tuple(self.chunks), tuple(range(len(shape))))
        if not self.chunks or len(self.chunks[0]) == 1:
            return _whole(shape)
        rows, row = self.chunks[0], math.prod(self._slicing.shape[1:])
        first = tuple(ceil_div(count * row, 2) for count in rows) if is_packed else rows
        return _Cut((first, *_whole(shape[1:]).chunks), (0, *[None] * len(shape[1:])))

    def for_slices(self, shape: tuple[int, ...]) -> _Cut:
        _, axis, block_size, *_ = self._slicing
        if axis is None or shape != self._slicing.slices:
            return _whole(shape)
        if block_size is None:
            return _Cut((self.chunks[axis],), (axis,))
        sides = zip(self.chunks, self._slicing.block_shape, strict=True)
        chunks = [tuple(ceil_div(size, side) for size in sizes) for sizes, side in sides]
        return _Cut(tuple(chunks), tuple(range(len(shape))))


def run(
    operation: Operation[Any], operands: Sequence[Any], options: tuple[Any, ...], out: Array
) -> Any:
    x = operands[0]
    if not isinstance(x, da.Array):
        return frameworks.run_borrowed("dask", operation, operands, options, out)
    if out is not None:
        as_out(out)
    operands = [_frozen(operation.operand_name(n), value) for n, value in enumerate(operands)]
    plan = operation.plan([*map(_signature, operands)], options)
    if plan.slicing is None:
        return frameworks.run_borrowed("dask", operation, operands, options, out)
    grid, name = _Grid(plan, plan.slicing, x), f"{operation.name}-{tokenize(operands, options)}"
    inputs = _line_up(operands, plan, grid)
    graph: dict[Any, Any] = {}
    sample = _summarize(graph, name, plan, grid, *inputs[0]) if plan.summary and x.size else None
    for index in grid.indices():
        shape = tuple(sizes[n] for sizes, n in zip(grid.chunks, index, strict=True))
        keys = [
            value if cut is None else (value.name, *cut.chunk_at(index)) for value, cut in inputs
        ]
        call = partial(_run_on_chunk, operation, operation.with_shape(options, shape))
        graph[name, *index] = (call, *keys, *([sample(index)] if sample else []))

    lazy = [value for value, cut in inputs if cut is not None]
    shared = HighLevelGraph.from_collections(name, graph, lazy)
    cuts = [
        grid.for_elements(b.shape, plan.slicing.is_packed and bool(b.label)) for b in plan.outputs
    ]
    cuts += [grid.for_slices(buffer.shape) for buffer in plan.reports]
    results = []
    for field, (buffer, cut) in enumerate(zip((*plan.outputs, *plan.reports), cuts, strict=True)):
        result = f"{name}-{field}"
        layer: dict[Any, Any] = {}
        parts: dict[_Index, list[Any]] = {}
        for index in grid.indices():
            layer[f"{result}-part", *index] = (partial(_take, field, buffer), (name, *index))
            parts.setdefault(cut.chunk_at(index), []).append((f"{result}-part", *index))
        for index, keys in parts.items():
            is_sum = plan.sums and field >= len(plan.outputs)
            layer[result, *index] = (_total, keys) if is_sum else keys[0]
        layers, needs = {**shared.layers, result: layer}, {**shared.dependencies, result: {name}}
        meta = _meta(x, buffer)
        results.append(da.Array(HighLevelGraph(layers, needs), result, cut.chunks, meta=meta))
    return operation.pack(results)


def borrow(array: da.Array) -> Array:
    raise TypeError("a Dask array, which is not accepted here; compute it first")


def as_out(array: Any) -> Array:
    raise TypeError("out is given, but a Dask array cannot be written to")


def fold(
    x: da.Array, whole_axis: int | None, start: Callable[..., Any], merge: Callable[..., Any]
) -> Any:
    """Computes start(chunk) for every chunk, and merge(*results) until one is left."""
    x = x if whole_axis is None else x.rechunk({whole_axis: -1})
    parts = [dask.delayed(start)(chunk) for chunk in x.to_delayed().flat]
    while len(parts) > 1:
        parts = [dask.delayed(merge)(*parts[n : n + 8]) for n in range(0, len(parts), 8)]
    return parts[0].compute()


def _frozen(argument: str, value: Any) -> Any:
    """A copy of a value in memory, because the caller may change it before the chunks run."""
    if not isinstance(value, da.Array):
        return copy.deepcopy(frameworks.borrow(argument, value))
    if math.isnan(value.size):
        raise ValueError(f"{argument} has chunks of unknown size; call compute_chunk_sizes() first")
    return value


def _signature(value: Any) -> Any:
    if not isinstance(value, da.Array):
        return arrays.signature(value)
    meta = frameworks.locate("a chunk", value._meta)[1]
    return *arrays.signature(meta)[:2], value.shape, None


def _line_up(operands: Sequence[Any], plan: Plan, grid: _Grid) -> list[tuple[Any, _Cut | None]]:
    """Each operand as a Dask array with its cut, or else as a scalar."""
    assert plan.slicing is not None
    elementwise = {0, *plan.elementwise_operands}  # A plan for no elements may have no steps.
    lined_up: list[tuple[Any, _Cut | None]] = []
    for position, value in enumerate(operands):
        if type(_signature(value)) is not tuple:
            lined_up.append((value, None))
            continue
        if not isinstance(value, da.Array):
            library = arrays.signature(value)[0]
            value = library.to_numpy(value) if library.device is None else value
            value = da.from_array(value, -1, asarray=False)
        if position not in elementwise:
            cut = grid.for_slices(value.shape)
        elif plan.slicing.is_packed and not plan.outputs[0].label:
            cut = grid.for_elements((value := value.ravel()).shape, True)
        else:
            cut = grid.for_elements(value.shape, False)
        lined_up.append((_rechunked(value, cut.chunks), cut))
    return lined_up


def _summarize(
    graph: dict[Any, Any], name: str, plan: Plan, grid: _Grid, x: da.Array, cut: Any
) -> Callable[[_Index], Any]:
    """Adds the tasks that summarize whole slices. Returns the key of the summary for a chunk."""
    assert plan.slicing is not None and plan.summary is not None
    axis = plan.slicing.axis

    def key(index: _Index) -> Any:
        return f"{name}-summary", 0 if axis is None else index[axis]

    parts: dict[Any, list[Any]] = {}
    for index in grid.indices():
        graph[f"{name}-part", *index] = (
            partial(_sample, plan.summary, axis),
            (x.name, *cut.chunk_at(index)),
        )
        parts.setdefault(key(index), []).append((f"{name}-part", *index))
    for summary, keys in parts.items():
        graph[summary] = (partial(_sample, plan.summary, 1), (np.concatenate, keys))
    return key


def _sample(summary: Summary, axis: int | None, chunk: Array) -> Array:
    """The summary of a chunk: a row for each of its statistics, and a column for each slice."""
    return np.stack([values.reshape(-1) for values in summary(chunk, axis)])


def _run_on_chunk(operation: Operation[Any], options: tuple[Any, ...], *operands: Any) -> Any:
    return tuple(operation.unpack(operation.run(operands, options)))


def _take(field: int, buffer: Buffer, results: Sequence[Array]) -> Array:
    return _for_transport(
        results[field].astype(buffer.dtype) if buffer.returned_as else results[field], buffer
    )


def _for_transport(chunk: Array, buffer: Buffer) -> Array:
    """Views labelled codes as records, which Dask can send between processes.

    It would drop a label on the way, and it hangs on float8_e5m2.
    """
    is_fragile = buffer.label not in (None, "float8_e4m3fn") and isinstance(chunk, np.ndarray)
    return chunk.view([(buffer.label, np.uint8)]) if is_fragile else chunk


def _total(parts: Sequence[Array]) -> Array:
    stacked = np.stack(parts)
    return stacked.sum(axis=0, dtype=np.float64, keepdims=True).astype(stacked.dtype)[0, ...]


def _meta(x: da.Array, buffer: Buffer) -> Array:
    library = _signature(x)[0]
    empty = library.empty((0,) * len(buffer.shape), buffer.dtype)
    return _for_transport(library.labelled(empty, buffer.label), buffer) if buffer.label else empty


def _rechunked(x: da.Array, chunks: _Chunks) -> da.Array:
    if x.size or x.chunks == chunks:
        return x.rechunk(chunks)
    return da.zeros_like(x, chunks=chunks)  # rechunk leaves an empty array as it is.


def _whole(shape: tuple[int, ...]) -> _Cut:
    return _Cut(tuple((length,) for length in shape), (None,) * len(shape))


def _in_parts(length: int, size: int) -> tuple[int, ...]:
    return tuple(min(size, length - start) for start in range(0, length, size))
