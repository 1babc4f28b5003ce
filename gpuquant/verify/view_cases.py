"""Cases for inputs that kernels read where they lie, and for ranges found in the same launch.

A view must give what the reference gives for its contiguous copy.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant import affine, testing
from gpuquant.core.dtypes import DType, bfloat16, float16, float32, qint32
from gpuquant.reference.block_formats import NF4_LEVELS
from gpuquant.testing.compare import as_arrays
from gpuquant.verify.case import Defined, Rng, Trial, View, cases, noise
from gpuquant.verify.format_cases import both_ways


def _like_its_copy(
    function: Callable[..., Any],
    base: NDArray[Any],
    view: Callable[[Any], Any],
    *more: Any,
    **options: Any,
) -> Defined:
    expected = as_arrays(function(np.array(view(base), order="C"), *more, **options))
    return Defined(partial(function, View(base, view), *more, **options), tuple(expected))


def _with_specials(rng: Rng, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    x, specials = noise(rng, shape, dtype), np.array([np.nan, np.inf, -np.inf, -0.0, 1e-39], dtype)
    return np.where(rng.random(shape) < 0.01, rng.choice(specials, shape), x)


def _scales(rng: Rng, *shape: int) -> NDArray[Any]:
    return rng.uniform(0.02, 0.1, shape).astype(float32)


def _calibrated(x: Any) -> Any:
    return tuple(map(np.asarray, gq.calibrate.Percentile(99).update(x).range()))


@cases(columns=(256, 250), dtype=(bfloat16,))
def view_of_columns(rng: Rng, columns: int, dtype: DType) -> Iterator[Defined]:
    """Slices columns, as the query of a fused projection does. 250 leaves a partial pack."""
    base, start = _with_specials(rng, (3, 44, 640), dtype), 128 if columns == 256 else 6
    like = partial(_like_its_copy, base=base, view=lambda x: x[..., start : start + columns])
    yield like(partial(affine.quantize, scale=0.05, zero_point=3, dtype="int8"))
    yield like(partial(affine.quantize, scale=_scales(rng, 44), zero_point=0, dtype="int4", axis=1))
    yield like(
        partial(affine.quantize, scale=_scales(rng, columns), zero_point=0, dtype="int8", axis=2)
    )
    yield like(partial(affine.quantize_dynamic, dtype="int8", axis=1, block_size=16))
    yield like(partial(gq.quantize_and_dequantize, input_min=0, input_max=0))
    yield like(partial(gq.min_max, axis=2))
    yield like(partial(gq.min_max, axis=0))
    yield like(lambda x: gq.fake_quant_with_min_max_args_gradient(x, x, -1, 1))
    yield like(_calibrated)
    for format, block in (("fp8", "row"), ("mxfp4", None), ("nvfp4", None), ("fp8", (32, 64))):
        yield like(partial(both_ways, format=format, block=block))


@cases(dtype=(float32,))
def view_of_codes(rng: Rng, dtype: DType) -> Iterator[Defined]:
    codes = noise(rng, (37, 200), gq.quint8)
    for view in (lambda x: x[:, 16:80], lambda x: x[::-2, 3:50]):
        yield _like_its_copy(gq.dequantize, codes, view, -1.0, 2.0, dtype=dtype)
        yield _like_its_copy(lambda x: gq.quantized_concat(1, [x, x], [0, -1], [1, 2]), codes, view)


@cases(dtype=(bfloat16, float32))
def view_transposed(rng: Rng, dtype: DType) -> Iterator[Defined]:
    base = _with_specials(rng, (384, 88), dtype)
    like = partial(_like_its_copy, base=base, view=lambda x: x[:, :72].T)
    yield like(partial(both_ways, format="fp8", block=128))
    yield like(partial(both_ways, format="mxfp4", swizzle=True))
    yield like(partial(affine.quantize, scale=_scales(rng, 72), zero_point=0, dtype="int4", axis=0))
    if dtype == float32:
        return
    like = partial(_like_its_copy, base=base, view=lambda x: x.T)
    for format, block in (("fp8", "row"), ("fp8", "tensor"), ("fp8", (128, 128)), ("uint4", "row")):
        yield like(partial(both_ways, format=format, block=block))
    yield like(partial(both_ways, format="nvfp4"))
    yield like(partial(both_ways, format="int4", block=6))
    yield like(partial(gq.formats.fake_quantize, format="nf4"))
    batch = _with_specials(rng, (3, 160, 40), dtype)
    yield _like_its_copy(both_ways, batch, lambda x: x.transpose((0, 2, 1)), "mxfp8")


@cases()
def view_permuted(rng: Rng) -> Iterator[Defined]:
    """Views like torch's channels_last, whose results keep that layout."""
    base = noise(rng, (3, 6, 5, 16), float32)
    like = partial(_like_its_copy, base=base, view=lambda x: x.transpose((0, 3, 1, 2)))
    for axis, length in enumerate((3, 16, 6, 5)):
        yield like(
            partial(
                affine.quantize, scale=_scales(rng, length), zero_point=0, dtype="int8", axis=axis
            )
        )
        yield like(partial(affine.quantize_dynamic, dtype="int8", axis=axis))
        yield like(partial(affine.quantize_dynamic, dtype="int8", axis=axis, block_size=4))
    scales = _scales(rng, 3, 4, 6, 5)
    yield like(lambda x: affine.fake_quantize(x, scales, 1, "int4", axis=1, block_size=4))
    for view in (lambda x: x.transpose((0, 1, 3, 2)), lambda x: x.transpose((1, 0, 2, 3))):
        yield _like_its_copy(affine.quantize_dynamic, base, view, "int8", block_size=(2, 4))


@cases(dtype=(float16,))
def found_range_sizes(rng: Rng, dtype: DType) -> Iterator[Trial]:
    """Sizes around what one thread block holds, with the maximum as the last element."""
    for size in (1, 4096, 8192, 8193, 32777, 400_003):
        x = _with_specials(rng, (size,), dtype)
        x[-1], x[size // 2] = 50, -40
        yield partial(affine.quantize_dynamic, x, "uint8", symmetric=False)
        yield partial(
            gq.quantize_down_and_shrink_range, noise(rng, (size,), qint32) >> 3, -2, 2, gq.qint8
        )
    yield partial(both_ways, _with_specials(rng, (650, 320), dtype), "nvfp4", swizzle=True)


@cases(format=("mxfp4", "nf4", "int4", "uint4"), dtype=(bfloat16,))
@cases(format=("mxfp8",), dtype=(float16,))
def block_format_on_every_value(rng: Rng, format: str, dtype: DType) -> Iterator[Trial]:
    """Tries the values in order, so that a block's are alike, and shuffled, so that they differ."""
    values = testing.every_value(dtype)
    for x in (values, rng.permutation(values)):
        yield partial(both_ways, x.reshape(-1, 128), format)


@cases()
def nf4_midpoints(rng: Rng) -> Iterator[Trial]:
    """Tries the midpoints of NF4's levels and multiples of 1/16, which a peak of 1 leaves as is."""
    edges = np.r_[(NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2, np.arange(-15, 16) / 16].astype(float32)
    x = np.ones((len(edges), 8), float32)
    x[:, 1:] = testing.neighbours(edges, 3).reshape(-1, 7)
    yield partial(both_ways, x, "nf4", block=8)
