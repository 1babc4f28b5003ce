"""Turns images into the tensor that a quantized model expects."""

import math
from collections.abc import Generator, Iterable
from functools import cache, partial
from os import PathLike
from typing import Any, Self

import numpy as np

from gpuquant import dtypes, litert
from gpuquant.affine.codes import CODES, check_agreement, named_by
from gpuquant.affine.parameters import take_scale, take_zero_point
from gpuquant.affine.schemes import quantizer
from gpuquant.arrays import Array
from gpuquant.backends.native import instance
from gpuquant.call import Call
from gpuquant.dtypes import FLOATS, DType, float32, qint8, qint16, qint32, quint8, quint16
from gpuquant.geometry import Images
from gpuquant.parameters import check_choice, refuse
from gpuquant.reference.normalize import normalize
from gpuquant.scheme import Scheme
from gpuquant.streaming import stream

_PIXELS = (quint8, *FLOATS)
_OUTPUTS = (qint8, quint8, qint16, quint16, float32)
_MOST_CHANNELS = 4


class Preprocessor:
    """Computes (pixel / divisor - mean) / std in float32 and quantizes it, in one pass.

    `divisor`, `mean` and `std` are one value, or one for each channel. `layout` is that of the
    result, "NHWC" or "NCHW". `rounding` is as in affine.quantize. With dtype float32, scale and
    zero point must be None, and the result is only normalised.
    """

    def __init__(
        self,
        scale: Any,
        zero_point: Any,
        dtype: Any,
        *,
        divisor: Any = 1,
        mean: Any = 0,
        std: Any = 1,
        layout: str = "NHWC",
        rounding: str = "divide_even",
    ) -> None:
        check_choice("layout", layout, ("NHWC", "NCHW"))
        self._dtype = dtypes.resolve("dtype", dtype, _OUTPUTS)
        self._planar, self._rounding = layout == "NCHW", rounding
        self._image_shape: tuple[int, ...] | None = None
        _scheme(quint8, self._dtype, rounding)  # Checks the rounding now, not at the first call.
        affine = self._take_affine(scale, zero_point)
        self._parameters = _by_channel_count(affine, divisor=divisor, mean=mean, std=std)

    @classmethod
    def for_litert(
        cls,
        path: str | PathLike[str],
        *,
        divisor: Any = 1,
        mean: Any = 0,
        std: Any = 1,
        layout: str | None = None,
        input: int | None = None,
    ) -> Self:
        """A preprocessor for a .tflite model's image input, rounding as LiteRT does by default.

        Calls are checked against the model's image size. `layout` is the model's, and is read from
        its shape if None. `input` chooses among several inputs.
        """
        tensor = litert.read(path).input(input)
        layout, image_shape = _image_form(tensor, layout)
        # An integer input that is not quantized takes the values as they are.
        unquantized = (None, None) if tensor.dtype == "float32" else (1.0, 0)
        scale, zero_point = (
            (tensor.scale, tensor.zero_point) if tensor.is_quantized else unquantized
        )
        options = {"divisor": divisor, "mean": mean, "std": std, "layout": layout}
        preprocessor = cls(scale, zero_point, tensor.dtype, rounding=tensor.rounding, **options)
        preprocessor._image_shape = image_shape
        return preprocessor

    def __call__(self, images: Any, *, out: Array = None) -> Array:
        """Takes one (H, W, C) image or an (N, H, W, C) batch, of uint8 or floats."""
        call = Call("images", images, _PIXELS)
        self._check_shape(tuple(call.shape))
        *batch, height, width, channels = call.shape
        shape = (*batch, channels, height, width) if self._planar else call.shape
        scheme, library = _scheme(call.dtype, self._dtype, self._rounding), call.library
        results = call.allocate(scheme, shape, out)
        if 0 not in shape:
            geometry = Images(
                math.prod(batch), height * width, channels, self._planar and channels > 1
            )
            if (
                geometry.planar
                and out is not None
                and len({*library.addresses((call.input, *results))}) == 1
            ):
                raise ValueError("out is the input; expected another array for layout NCHW")
            call.backend.run(
                scheme, geometry, library, (call.input,), self._parameters[channels], results
            )
        return call.export(results, out)[0]

    def stream(self, batches: Iterable[Any]) -> Generator[Array, None, None]:
        """Yields the result for each host batch in turn, on the GPU if there is one.

        Copies overlap with the GPU's work, in memory for three batches. Each result is a fresh
        array, ready on the current stream, and a batch's own buffer is free once it is yielded.
        """
        return stream(self, _PIXELS, batches)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (3, 4) or shape[-1] not in self._parameters:
            raise ValueError(
                f"images has shape {shape}; expected (H, W, C) or (N, H, W, C), "
                f"with C = {' or '.join(map(str, self._parameters))}"
            )
        wanted = self._image_shape
        if wanted and any(0 <= a != b for a, b in zip(wanted, shape[-3:], strict=True)):
            raise ValueError(f"images has (H, W, C) = {shape[-3:]}; the model expects {wanted}")

    def _take_affine(self, scale: Any, zero_point: Any) -> tuple[float, float]:
        if self._dtype == float32:
            if scale is not None or zero_point is not None:
                raise ValueError(
                    f"scale is {scale} and zero_point {zero_point}; expected None for float32"
                )
            return 1.0, 0.0
        code, on_host = CODES[self._dtype], Call("images", 0.0)
        check_agreement(code, named_by(zero_point), "dtype")
        return take_scale(on_host, scale), take_zero_point(on_host, code, zero_point)


def _image_form(tensor: litert.Tensor, layout: str | None) -> tuple[str, tuple[int, ...]]:
    """A model input's layout, and the (H, W, C) of the images that it takes."""
    if len(tensor.shape) in (3, 4) and tensor.axis is None:
        first, second, third = tensor.shape[-3:]
        is_planar = 0 < first <= _MOST_CHANNELS and not 0 < third <= _MOST_CHANNELS
        layout = layout or ("NCHW" if is_planar else "NHWC")
        image_shape = (second, third, first) if layout == "NCHW" else (first, second, third)
        if image_shape[2] <= _MOST_CHANNELS:
            return layout, image_shape
    raise ValueError(
        f"the model's input {tensor.name!r} has shape {tensor.shape}; expected images of "
        f"1 to {_MOST_CHANNELS} channels, quantized per tensor"
    )


def _by_channel_count(affine: tuple[float, float], **given: Any) -> dict[int, list[float]]:
    """The scheme's parameters, channel after channel, for each count that the arguments allow."""
    columns = [_per_channel(argument, value) for argument, value in given.items()]
    counts = {len(column) for column in columns} - {1}
    if len(counts) > 1:
        raise ValueError(
            f"divisor, mean and std have {[*map(len, columns)]} values; "
            "expected 1, or one for each channel"
        )
    channels = [
        (*(column[n % len(column)] for column in columns), *affine) for n in range(_MOST_CHANNELS)
    ]
    return {
        count: [value for channel in channels[:count] for value in channel]
        for count in counts or range(1, _MOST_CHANNELS + 1)
    }


def _per_channel(argument: str, value: Any) -> list[float]:
    call = Call(argument, value, (float32,))
    values = call.library.to_numpy(call.input).ravel()
    if not 1 <= values.size <= _MOST_CHANNELS:
        raise ValueError(f"{argument} has {values.size} values; expected 1 to {_MOST_CHANNELS}")
    refuse(~np.isfinite(values), {argument: values}, "a finite float32")
    if argument != "mean":
        refuse(np.abs(values) < np.finfo(float32).tiny, {argument: values}, "a number to divide by")
    return [*map(float, values)]


@cache
def _scheme(input: DType, output: DType, rounding: str) -> Scheme:
    arguments, formula = quantizer(CODES.get(output, CODES[qint8]), rounding)
    struct = "Unquantized" if output == float32 else instance("AffineQuantize", *arguments)
    reference = partial(normalize, None if output == float32 else formula)
    return Scheme(
        "normalize", "Normalize", (struct,), reference, input, output, (*(float32,) * 4, qint32)
    )
