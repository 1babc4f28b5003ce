"""Cases that check the planners, by the plain meaning of `axis`, `block_size`, packing and layout.

In the other cases the reference runs the same plan as the backend, so a wrong plan would go unseen.
Here each slice is cut out by indexing, and goes through the operation by itself, as a flat tensor.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant import affine
from gpuquant.core.dtypes import float32
from gpuquant.verify.case import Defined, Rng, View, cases, noise

_SLICINGS = (
    ((7,), None, None),
    ((5, 3), 0, None),
    ((3, 6), 1, None),
    ((3, 5), -1, None),
    ((2, 3, 4), 1, None),
    ((4, 1, 3), 1, None),
    ((3, 64), 1, 32),
    ((2, 70), -1, 32),
    ((3, 10), 1, 4),
    ((3, 9), 1, 3),
    ((3, 5), 1, 99),
    ((130, 3), 0, 130),
    ((2, 130, 2), 1, 130),
    ((7, 4), 0, 3),
    ((2, 5, 3), 1, 2),
)
"""Shape, axis and block size: one for each way in which a planner rewrites them."""


def _slices(shape: tuple[int, ...], axis: int | None, size: int | None) -> NDArray[Any]:
    """For each scale, the index of the elements that share it."""
    if axis is None:
        return np.array(..., object)
    axis %= len(shape)
    if size is None:
        indices = np.empty(shape[axis], object)
        for n in range(shape[axis]):
            indices[n] = (*[slice(None)] * axis, slice(n, n + 1))
        return indices
    indices = np.empty(
        (*shape[:axis], len(range(0, shape[axis], size)), *shape[axis + 1 :]), object
    )
    for at in np.ndindex(indices.shape):
        indices[at] = (*at[:axis], slice(at[axis] * size, (at[axis] + 1) * size), *at[axis + 1 :])
    return indices


def _slice_by_slice(
    function: Callable[..., Any], slices: NDArray[Any], x: NDArray[Any], *parameters: NDArray[Any]
) -> tuple[NDArray[Any], ...]:
    """`function` returns a value for each element, and then any for the whole slice."""
    parts = {
        at: function(x[slices[at]].flatten(), *(values[at] for values in parameters))
        for at in np.ndindex(slices.shape)
    }
    first, *others = next(iter(parts.values()))
    output = np.empty(x.shape, first.dtype)
    reports = [np.empty(slices.shape, other.dtype) for other in others]
    for at, (values, *reported) in parts.items():
        output[slices[at]] = values.reshape(x[slices[at]].shape)
        for report, value in zip(reports, reported, strict=True):
            report[at] = value
    return output, *reports


def _packed(codes: NDArray[Any], *reports: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    nibbles = np.append(codes.ravel(), [0] * (codes.size % 2)).astype(np.uint8) & 15
    return nibbles[0::2] | nibbles[1::2] << 4, *reports


def _int4(x: NDArray[Any], scale: Any) -> tuple[NDArray[Any]]:
    return (affine.quantize(x, scale, 0, "int8").clip(-8, 7),)


def _dynamic_int4(x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    scale = np.abs(x).max() / np.float32(7)
    return *_int4(x, scale), scale


def _codes_and_scale(*arguments: Any, **options: Any) -> tuple[Any, ...]:
    return affine.quantize_dynamic(*arguments, **options)[:2]


@cases()
def definition_of_affine_slices(rng: Rng) -> Iterator[Defined]:
    for shape, axis, size in _SLICINGS:
        slices, x = _slices(shape, axis, size), noise(rng, shape, float32)
        scale = np.asarray(rng.uniform(0.2, 2, slices.shape), float32)
        options: dict[str, Any] = {"axis": axis, "block_size": size}
        (codes,) = _slice_by_slice(_int4, slices, x, scale)
        yield Defined(partial(affine.quantize, x, scale, 0, "int4", **options), _packed(codes))
        values = _slice_by_slice(lambda q, s: (q * s,), slices, codes, scale)
        yield Defined(partial(affine.dequantize, codes, scale, 0, **options), values)
        yield Defined(partial(affine.fake_quantize, x, scale, 0, "int4", **options), values)
        dequantize = partial(affine.dequantize, code_type="int4", shape=shape, **options)
        yield Defined(partial(dequantize, *_packed(codes), scale, 0), values)
        dynamic = _packed(*_slice_by_slice(_dynamic_int4, slices, x))
        yield Defined(partial(_codes_and_scale, x, "int4", **options), dynamic)


@cases()
def definition_of_axes_and_layouts(rng: Rng) -> Iterator[Defined]:
    quantize = partial(gq.quantize, T=gq.qint8)
    for shape, axis in [(shape, axis) for shape, axis, size in _SLICINGS if size is None]:
        for turn in range(len(shape)):
            view = View(noise(rng, shape, float32), partial(_turned, turn))
            x = view.view(view.base)
            for along in {axis, None}:
                slices = _slices(x.shape, along, None)
                high = np.asarray(rng.uniform(1, 5, slices.shape), float32)
                low = np.asarray(-high)
                expected = _slice_by_slice(quantize, slices, x, low, high)
                yield Defined(partial(quantize, view, low, high, axis=along), expected)
                found = _slice_by_slice(lambda v: (gq.quantize_and_dequantize(v, 0, 0),), slices, x)
                yield Defined(partial(gq.quantize_and_dequantize, view, 0, 0, axis=along), found)
        # The two inputs of a gradient need not have the same layout.
        upstream = noise(rng, x.shape, float32)
        masked = np.where(abs(x) <= 2, upstream, upstream * 0)
        gradient = partial(gq.raw_ops.QuantizeAndDequantizeV4Grad, input_min=-2, input_max=2)
        yield Defined(
            partial(gradient, gradients=upstream, input=view), (masked, *np.zeros(2, float32))
        )


def _turned(turn: int, array: Any) -> Any:
    return array.transpose(tuple(np.roll(range(array.ndim), turn).tolist()))


@cases()
def definition_of_concat(rng: Rng) -> Iterator[Defined]:
    shape = (3, 2, 5)
    for axis, lengths in ((0, (2, 3)), (1, (1, 0, 4)), (2, (16, 32))):
        values = [noise(rng, (*shape[:axis], n, *shape[axis + 1 :]), gq.quint8) for n in lengths]
        lows, highs = [-1.0] * len(values), rng.uniform(1, 3, len(values)).tolist()
        flat, *bounds = gq.quantized_concat(0, [v.ravel() for v in values], lows, highs)
        parts = np.split(flat, np.cumsum([v.size for v in values])[:-1])
        joined = np.concatenate(
            [p.reshape(v.shape) for p, v in zip(parts, values, strict=True)], axis
        )
        yield Defined(partial(gq.quantized_concat, axis, values, lows, highs), (joined, *bounds))
