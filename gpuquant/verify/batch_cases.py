"""Cases for images and for batches of tensors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant import testing
from gpuquant.core.dtypes import DType, float16, float32
from gpuquant.verify.case import Rng, Trial, View, cases, misaligned, noise


@cases(layout=("NHWC", "NCHW"), dtype=(gq.quint8, float32), channels=(3,), code=(gq.qint8,))
@cases(layout=("NHWC", "NCHW"), dtype=(gq.quint8,), channels=(1, 2, 4), code=(gq.quint8,))
@cases(layout=("NCHW",), dtype=(gq.quint8, float16), channels=(3,), code=(gq.qint16, float32))
def preprocessor(
    rng: Rng, layout: str, dtype: DType, channels: int, code: DType
) -> Iterator[Trial]:
    scale, zero_point = (None, None) if code == float32 else (2 / 255, 1)
    make = partial(gq.Preprocessor, scale, zero_point, code, layout=layout)
    # This normalisation puts every pixel on or beside a tie.
    on_ties = make(
        divisor=127.5, mean=1, rounding="reciprocal_even" if channels == 4 else "divide_even"
    )
    yield partial(
        on_ties,
        np.arange(256 * channels).reshape(channels, 16, 16).T.astype(np.uint8).astype(dtype),
    )
    mean, std = rng.uniform(0.3, 0.7, (2, channels))
    by_channel = make(divisor=255 if dtype == gq.quint8 else 9, mean=mean, std=std)
    for shape in ((1, 1), (3, 7, 5), (2, 300, 160), (0, 4, 4)):
        yield partial(by_channel, noise(rng, (*shape, channels), dtype))
    if channels == 3 and code == gq.qint8:
        yield partial(by_channel, View(noise(rng, (193,), dtype), misaligned((8, 8, 3))))


def _flat_batch(*arguments: Any, **options: Any) -> tuple[Any, ...]:
    return tuple(part for result in gq.quantize_batch(*arguments, **options) for part in result)


@cases(mode=("MIN_COMBINED", "MIN_FIRST", "SCALED"), dtype=(float32,))
@cases(mode=("SCALED",), dtype=(float16,))
def quantize_batch(rng: Rng, mode: str, dtype: DType) -> Iterator[Trial]:
    shapes = [(size,) for size in testing.BOUNDARY_SIZES] + [(), (3, 5, 7), (0, 2)]
    tensors: list[Any] = [noise(rng, shape, dtype) for shape in shapes]
    yield partial(_flat_batch, tensors, gq.qint8, mode, narrow_range=True)
    if mode == "SCALED":
        views = [
            View(noise(rng, (67, 131), dtype), view) for view in testing.AWKWARD_VIEWS.values()
        ]
        yield partial(_flat_batch, [*views, noise(rng, (1_100_000,), dtype)], gq.qint8, mode)
