"""Cases for images and for batches of tensors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant import testing
from gpuquant.core.dtypes import DType, float16, float32
from gpuquant.core.pictures import SAMPLERS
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
        # Odd planes that end just before and just after the tile of a GPU's thread block.
        for width in (3965, 3971):
            yield partial(by_channel, noise(rng, (3, 1, width, 3), dtype))


_SAMPLERS = tuple(f"{like} {filter}" for like, filters in SAMPLERS.items() for filter in filters)
_SIZES = ((1, 1), (2, 90), (150, 3), (37, 45), (74, 90), (300, 31), (70, 411), (201, 190), (37, 20))
"""Sizes that a result of 37 x 45 enlarges, shrinks, does both to, keeps and halves."""


def _resizing(sampler: str, **options: Any) -> gq.Resize:
    like, filter = sampler.split()
    return gq.Resize(options.pop("size", (37, 45)), like=like, filter=filter, **options)


@cases(sampler=_SAMPLERS)
def resize(rng: Rng, sampler: str) -> Iterator[Trial]:
    # Black and white make a bicubic filter overshoot.
    images = [noise(rng, (*size, 3), gq.quint8) for size in _SIZES]
    images += [image // 128 * 255 for image in images[2::3]]
    # TensorFlow's pixels are floats, and codes would hide their last bits.
    is_float = sampler.startswith("tensorflow")
    quantization = (None, None, float32) if is_float else (1, -128, gq.qint8)
    make = partial(gq.Preprocessor, *quantization, mean=(0, -1, 1), layout="NCHW")
    for options in ({}, {"shortest_edge": 40}, {"shortest_edge": 30}, {"letterbox": 114}):
        yield partial(make(resize=_resizing(sampler, **options)), images)
    yield partial(make(resize=_resizing(sampler, size=(1, 2))), images)
    yield partial(make(resize=_resizing(sampler, size=(100, 70), letterbox=0)), images[1:3])
    yield partial(make(resize=_resizing(sampler)), noise(rng, (3, 50, 64, 3), gq.quint8))


@cases(sampler=("pillow bilinear", "opencv bilinear", "opencv area"))
def resize_sources(rng: Rng, sampler: str) -> Iterator[Trial]:
    def images(*shape: int) -> list[Any]:
        """Dense, cropped, upside down, and with every other column."""
        views = (lambda x: x, lambda x: x[2:-4, 6:], lambda x: x[::-1], lambda x: x[:, ::2])
        return [View(noise(rng, (90, 76, *shape), gq.quint8), view) for view in views]

    planes = [View(x.base.transpose(2, 0, 1).copy(), lambda x: x[:, 1:]) for x in images(3)]
    for options, given in (
        ({"source": "BGR"}, images(3)),
        ({"source": "RGBA"}, images(4)),
        ({"source": "BGRA"}, images(4)),
        ({"source": "GRAY"}, images()),
        ({"source": "GRAY", "mean": (0, 1, 2)}, images(1)),
        ({"source": "NV12"}, images()),
        (
            {"source": "I420", "yuv": "bt709", "channel_order": "BGR"},
            [noise(rng, (90, n), gq.quint8) for n in (76, 38)],
        ),
        ({"source": "BGR", "source_layout": "NCHW"}, planes),
    ):
        make = partial(gq.Preprocessor, 1, 0, gq.quint8, **options)
        yield partial(make(resize=_resizing(sampler, shortest_edge=47)), given)
        if sampler == "opencv bilinear":
            yield partial(make(), given[1])


@cases(like=("torchvision", "tensorflow"), channels=(2, 4))
def resize_channels(rng: Rng, like: str, channels: int) -> Iterator[Trial]:
    pixels = noise(rng, (60, 300, 4), gq.quint8)
    views = (lambda x: x[..., :channels], lambda x: x[..., channels - 1 :: -1])
    resize = _resizing(f"{like} bilinear", letterbox=9)
    yield partial(
        gq.Preprocessor(None, None, float32, resize=resize), [View(pixels, v) for v in views]
    )


_AREAS = {"size": {"shortest_edge": 900, "longest_edge": 5000}}
_CAPPED = {"size": {"shortest_edge": 36, "longest_edge": 70}}
_CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "padded": ("Detr", _CAPPED),
    "ragged": ("Detr", _CAPPED | {"do_pad": False, "resample": 0}),
    "coloured": ("Janus", {"size": 44}),
    "patches": ("Qwen2VL", _AREAS | {"patch_size": 6}),
    "nearest patches": ("Cosmos3Edge", _AREAS | {"patch_size": 5, "resample": 0}),
    "odd patches": ("MuseGlimmer", {"max_image_tokens": 30, "patch_size": 7}),
}


@cases(result=tuple(_CONFIGS))
def resize_results(rng: Rng, result: str) -> Iterator[Trial]:
    family, options = _CONFIGS[result]
    config = options | {"image_processor_type": f"{family}ImageProcessor"}
    prepare = gq.Preprocessor.from_config(config, 0.02, 3, gq.qint8)

    def in_one_tuple(images: Any) -> Any:
        values = prepare(images)
        return tuple(values) if isinstance(values, list) else values

    yield partial(in_one_tuple, [noise(rng, (*size, 3), gq.quint8) for size in _SIZES[3:]])
    yield partial(prepare, noise(rng, (2, 50, 64, 3), gq.quint8))


@cases(code_type=("float8_e4m3fn", "float16", "bfloat16"), rescale=("multiply",))
def preprocessor_channels(rng: Rng, code_type: str, rescale: str) -> Iterator[Trial]:
    scale = 0.01 if code_type.startswith("float8") else None
    make = partial(gq.Preprocessor, scale, None, code_type, divisor=255, rescale=rescale)
    yield partial(make(mean=(0.4, 0.5, 0.6)), noise(rng, (2, 9, 31, 3), gq.quint16))
    if code_type == "float16":
        wide = partial(make, mean=rng.uniform(0, 1, 80), layout="NCHW")
        yield partial(wide(source_layout="NCHW"), noise(rng, (2, 80, 1, 300), float32))
        yield partial(wide(), noise(rng, (2, 3, 5, 80), float32))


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
