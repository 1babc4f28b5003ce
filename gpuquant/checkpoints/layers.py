"""Quantizes and restores the rows of linear layers, from their places in one file to another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import gpuquant as gq
from gpuquant.checkpoints import round_trip_error
from gpuquant.checkpoints.codec import saturate
from gpuquant.checkpoints.compressed_tensors import Layout
from gpuquant.checkpoints.round_trip_error import Error
from gpuquant.checkpoints.shards import Stored
from gpuquant.checkpoints.transfers import transfers
from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import ceil_div
from gpuquant.reference.block_formats import global_scale


class Layer(NamedTuple):
    name: str
    floats: Stored
    parts: dict[str, Stored]
    """The quantized tensors, by their suffixes."""


class Piece(NamedTuple):
    layer: Layer
    rows: range


def pieces_of(layer: Layer, layout: Layout, elements: int) -> list[Piece]:
    count, width = layer.floats.form.shape
    step = ceil_div(elements, width * layout.tile_rows) * layout.tile_rows
    return [Piece(layer, range(count)[start : start + step]) for start in range(0, count, step)]


def quantize(
    pieces: Sequence[Piece], layout: Layout, rule: str, scale_types: dict[str, DType], backend: str
) -> list[Error]:
    """Quantizes pieces into their places in the output, and returns the error of each.

    If the format has a global scale, all the pieces share one.
    """
    upload, download = transfers(backend)
    values: Any = (upload(layer.floats.read(rows)) for layer, rows in pieces)
    whole, errors = None, []
    if layout.preset.has_global_scale:
        values = [*values]
        ranges = [gq.min_max(x) for x in values]
        ends = np.array([end.item() for ends in ranges for end in ends], np.float32)
        whole = global_scale(ends[None, None])[0].item()
    for (layer, rows), x in zip(pieces, values, strict=True):
        options: dict[str, Any] = {
            "scale_rule": rule,
            "scale_dtype": scale_types[layer.name],
            "global_scale": whole,
        }
        q = gq.formats.quantize(x, layout.format, block=layout.block, **options)
        errors.append(round_trip_error.measure(x, gq.formats.dequantize(q, x.dtype)))
        tensors = layout.store(download(q.codes), download(q.scales))
        for suffix, array in tensors.items():
            layer.parts[suffix].write(array, _rows_of(suffix, rows, layout).start)
        if rows.start == 0:
            for suffix, array in layout.constants(layer.floats.form.shape, whole).items():
                layer.parts[suffix].write(array)
    return errors


def restore(pieces: Sequence[Piece], layout: Layout) -> None:
    for (_, floats, parts), rows in pieces:
        constants, dtype = layout.constants(floats.form.shape, 1), floats.form.dtype
        assert dtype is not None
        stored = {
            suffix: part.read(None if suffix in constants else _rows_of(suffix, rows, layout))
            for suffix, part in parts.items()
        }
        floats.write(saturate(layout.restore(stored), dtype), rows.start)


def _rows_of(suffix: str, rows: range, layout: Layout) -> range:
    share = layout.tile_rows if suffix == "_scale" else 1
    return range(rows.start // share, ceil_div(rows.stop, share))
