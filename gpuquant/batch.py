"""Quantizes many tensors at once, each to its own range."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from gpuquant.arrays import locate
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, QUANTIZED, float32, resolve
from gpuquant.quantization import QuantizeV2, least_width, quantize_options, quantize_scheme
from gpuquant.ranges import min_max_scheme


def quantize_batch(
    tensors: Iterable[Any],
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    *,
    narrow_range: bool = False,
    ensure_minimum_range: float = 0,
) -> list[QuantizeV2]:
    """quantize for each tensor, over the range of its finite values, in three launches on a GPU.

    The outputs are views of one allocation. Tensors that are not contiguous, or whose types
    differ, are copied first.
    """
    tensors = list(tensors)
    width, *flags = quantize_options(mode, narrow_range, ensure_minimum_range)
    options = (max(width, least_width(resolve("T", T, QUANTIZED))), *flags)
    if not tensors:
        quantize_scheme(float32, T, mode, round_mode)
        return []
    located = [locate("tensors", tensor) for tensor in tensors]
    home = located[0][0]
    if strays := [n for n, (library, _) in enumerate(located) if library is not home]:
        raise TypeError(f"tensors[{strays[0]}] is in {located[strays[0]][0]}; expected {home}")
    is_uniform = len({array.dtype for _, array in located}) == 1
    call = Call("tensors[0]", tensors[0], FLOATS if is_uniform else (float32,))
    scheme, library = quantize_scheme(call.dtype, T, mode, round_mode), call.library
    inputs = [call.input, *call.adopt_all("tensors", [array for _, array in located[1:]])]

    shapes = [array.shape for array in inputs]
    sizes = [math.prod(shape) for shape in shapes]
    *offsets, total = accumulate((size + -size % 16 for size in sizes), initial=0)
    parts = [*zip(offsets, sizes, strict=True)]
    call.slices_shape = (len(inputs),)
    results = call.allocate(scheme, (total,), None)
    if library is not home:
        library.assign(results[0], 0)  # The gaps between outputs travel back too.
    call.backend.run_many(
        min_max_scheme(call.dtype, True), scheme, library, inputs, options, parts, results
    )
    output, lows, highs = call.export(results)
    if home.device is None and (is_faulty := np.isnan(np.asarray(lows))).any():
        raise ValueError(
            f"tensors[{is_faulty.argmax()}] has too wide a range; expected a float32 width"
        )
    outputs = home.carve(output, parts, shapes)
    return [*map(QuantizeV2, outputs, home.unstack(lows), home.unstack(highs))]
