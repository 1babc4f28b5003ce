"""Runs a scheme's NumPy reference, which sees every geometry as (outer, channels, inner)."""

from collections.abc import Sequence

import numpy as np

from gpuquant.arrays import Array, Library
from gpuquant.backends.protocol import Backend, Parameter
from gpuquant.geometry import Blocks, Geometry, Histogram, Images, Layout, Pitched
from gpuquant.reference.arithmetic import Values, widen
from gpuquant.scheme import Scheme


class ReferenceBackend(Backend):
    def run(
        self,
        scheme: Scheme,
        geometry: Geometry,
        library: Library,
        inputs: Sequence[Array],
        parameters: Sequence[Parameter],
        results: Sequence[Array],
    ) -> None:
        arrays = [library.to_numpy(array) for array in inputs]
        given = [p if isinstance(p, float) else library.to_numpy(p) for p in parameters]
        targets = [library.to_numpy(result) for result in results]
        with np.errstate(all="ignore"):
            match geometry:
                case Pitched(rows, length, pitch, start):
                    targets[0] = targets[0].reshape(rows, pitch)[:, start : start + length]
                    values = _apply(scheme, (rows, 1, length), arrays, given)
                case Blocks():
                    values = _apply_to_blocks(scheme, geometry, arrays[0], given)
                case Histogram(size):
                    (bins,) = _apply(scheme, (1, 1, size), arrays, given)
                    values = [targets[0] + np.bincount(bins[bins >= 0], minlength=targets[0].size)]
                case Images(images, plane, channels, planar):
                    by_channel = list(np.array(given).reshape(channels, -1).T)
                    (pixels,) = _apply(scheme, (images * plane, channels, 1), arrays, by_channel)
                    pixels = pixels.reshape(images, plane, channels)
                    values = [pixels.swapaxes(1, 2) if planar else pixels]
                case _:
                    values = _apply(scheme, geometry, arrays, given)
            for target, value in zip(targets, values, strict=True):
                target[...] = value.reshape(target.shape)

    def run_many(
        self,
        reduce: Scheme,
        convert: Scheme,
        library: Library,
        inputs: Sequence[Array],
        options: Sequence[float],
        parts: Sequence[tuple[int, int]],
        results: Sequence[Array],
    ) -> None:
        output, *reports = results
        found = [library.empty((), dtype) for dtype in reduce.reports]
        for index, (array, (offset, size)) in enumerate(zip(inputs, parts, strict=True)):
            own = [output[offset : offset + size], *(r[index : index + 1] for r in reports)]
            self.run(reduce, (1, 1, size), library, [array], (), found)
            self.run(convert, (1, 1, size), library, [array], (*found, *options), own)


def _apply(
    scheme: Scheme, layout: Layout, inputs: Sequence[Values], parameters: Sequence[Parameter]
) -> Sequence[Values]:
    """A type that is a pair of elements adds a last axis of 2."""
    arguments = [array.reshape(layout + scheme.input.shape) for array in inputs]
    for parameter, dtype in zip(parameters, scheme.parameters, strict=True):
        shape = (layout[1], 1, *dtype.shape)
        values = (
            np.full(shape, parameter) if np.ndim(parameter) == 0 else np.reshape(parameter, shape)
        )
        arguments.append(values.astype(dtype.base))
    return scheme.reference(*map(widen, arguments))


def _apply_to_blocks(
    scheme: Scheme, blocks: Blocks, x: Values, parameters: Sequence[Parameter]
) -> Sequence[Values]:
    outer, length, inner, block_size = blocks
    size, count = min(block_size, length), blocks.count_along
    # A short last block is filled up with its last row, which leaves its range as it is.
    rows = np.minimum(np.arange(count * size), length - 1)
    filled = x.reshape(outer, length, inner, -1)[:, rows].reshape(outer * count, size, inner, -1)
    layout = (1, outer * count * inner, size)
    output, *reports = _apply(scheme, layout, [filled.swapaxes(1, 2)], parameters)
    output = output.reshape(outer * count, inner, size, -1).swapaxes(1, 2)
    return [output.reshape(outer, count * size, -1)[:, :length], *reports]
