"""Normalises and quantizes images in one pass."""

import math
from collections.abc import Generator, Iterable
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from gpuquant import affine, backends, frameworks, litert
from gpuquant.core import dtypes
from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import FLOATS, float32, qint8, qint16, quint8, quint16
from gpuquant.core.geometry import Images, Slicing
from gpuquant.core.operands import refuse, rounded_to, value_type
from gpuquant.core.options import check_choice
from gpuquant.core.plan import Buffer, Dense, Plan, Step
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.images.streaming import stream
from gpuquant.schemes import affine as schemes

_PIXELS = (quint8, *FLOATS)
_OUTPUTS = (qint8, quint8, qint16, quint16, float32)
_MOST_CHANNELS = 4


class _Settings(NamedTuple):
    """All that a plan depends on. Each of the three normalising values is one, or one a channel."""

    dtype: str
    rounding: str
    planar: bool
    divisor: tuple[float, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale_and_zero_point: tuple[float, ...]
    image_shape: tuple[int, ...] | None = None
    """The model's (H, W, C), with -1 for any size."""
    mean_signs: tuple[bool, ...] = ()
    """Only part of the plan's key, in which a mean of -0 would equal one of 0."""


class Preprocessor:
    """Compute (pixel / divisor - mean) / std in float32 and quantize it, in one pass.

    Parameters
    ----------
    scale, zero_point : numbers
        As in `affine.quantize`. Both are None for float32, which is only normalised.
    dtype : dtype
        The result's: int8, uint8, int16, uint16 or float32.
    divisor, mean, std : number or sequence
        One value, or one for each channel.
    layout : {"NHWC", "NCHW"}
        The result's.
    rounding : str
        As in `affine.quantize`.

    Raises
    ------
    ValueError
        For a value that is not finite, a zero to divide by, or channel counts that differ.

    Examples
    --------
    >>> prepare = gq.Preprocessor(1 / 128, 0, "int8", divisor=127.5, mean=1, layout="NCHW")
    >>> prepare(np.uint8([[[0, 127, 255]]])).tolist()
    [[[-128]], [[-1]], [[127]]]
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
        output = dtypes.resolve("dtype", dtype, _OUTPUTS)
        if output == float32 and not (scale is None and zero_point is None):
            raise ValueError(
                f"scale is {scale} and zero_point {zero_point}; expected None for float32"
            )
        code, scale = (qint8, 1) if output == float32 else (output, scale)
        # Quantizing nothing checks these now, not at the first call.
        with backends.use_backend("reference"):
            affine.quantize(np.empty(0), scale, zero_point, code, rounding=rounding)
        parameters = _values("scale", scale) + _values(
            "zero_point", 0 if zero_point is None else zero_point
        )
        columns = [
            _per_channel(*given) for given in (("divisor", divisor), ("mean", mean), ("std", std))
        ]
        if len({*map(len, columns)} - {1}) > 1:
            raise ValueError(
                f"divisor, mean and std have {[*map(len, columns)]} values; "
                "expected 1, or one for each channel"
            )
        self._settings = _Settings(
            output.name, rounding, layout == "NCHW", columns[0], columns[1], columns[2], parameters
        )._replace(mean_signs=tuple(np.signbit(columns[1]).tolist()))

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
        """Make the preprocessor for a .tflite model's image input, rounding as LiteRT does.

        Parameters
        ----------
        path : path
            The model, which gives the type, the scale and the zero point.
        divisor, mean, std
            As in `Preprocessor`.
        layout : {"NHWC", "NCHW"}, optional
            The model's. By default it is read from the input's shape.
        input : int, optional
            Which input, if the model has several.

        Returns
        -------
        Preprocessor
            It checks each call's images against the model's size.

        Raises
        ------
        ValueError
            If the file is damaged, or the input is not images that are quantized per tensor.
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
        preprocessor._settings = preprocessor._settings._replace(image_shape=image_shape)
        return preprocessor

    def __call__(self, images: Any, *, out: Array = None) -> Array:
        """Convert images.

        Parameters
        ----------
        images : array
            One (H, W, C) image or an (N, H, W, C) batch, of uint8 or floats, with 1 to 4 channels.
        out : array, optional
            Takes the result.

        Returns
        -------
        array
            In the preprocessor's type and layout.

        Raises
        ------
        ValueError
            If the shape does not suit the channel values or the model.
        """
        return _preprocess.run((images,), (self._settings,), out)

    def stream(self, batches: Iterable[Any]) -> Generator[Array, None, None]:
        """Convert host batches one after another, on the GPU if there is one.

        Copies overlap with the GPU's work, in memory for three batches.

        Parameters
        ----------
        batches : iterable of arrays
            A batch's own buffer is free again once its result has been yielded.

        Yields
        ------
        array
            A fresh result, ready on the current stream.

        Examples
        --------
        >>> prepare = gq.Preprocessor(1, 0, "uint8")
        >>> [codes.shape for codes in prepare.stream([np.zeros((2, 4, 4, 3))])]
        [(2, 4, 4, 3)]
        """
        return stream(self, _PIXELS, batches)


@operation()
def _preprocess(images: Spec, *, fields: tuple[Any, ...]) -> Plan:
    settings = _Settings(*fields)  # It comes back from an exported program as a plain tuple.
    input, output = value_type(images, _PIXELS), np.dtype(settings.dtype)
    columns = (settings.divisor, settings.mean, settings.std)
    _check_shape(images.shape, max(map(len, columns)), settings.image_shape)
    *batch, height, width, channels = images.shape
    then = (
        None if output == float32 else schemes.quantize(float32, CODES[output], settings.rounding)
    )
    first, *others = [
        (*(column[n % len(column)] for column in columns), *settings.scale_and_zero_point)
        for n in range(channels)
    ]
    result = Buffer((*batch, channels, height, width) if settings.planar else images.shape, output)
    geometry = Images(math.prod(batch), height * width, channels, settings.planar and channels > 1)
    scheme, inputs = schemes.normalize(input, then), (Dense(images, input),)
    steps = [Step(scheme, geometry, inputs, first, (result,), others)] if images.size else []
    traits: Any = {"slicing": Slicing(images.shape), "whole_axes": 3}
    return Plan(steps, (result,), (), in_place=not geometry.planar, **traits)


def _check_shape(shape: tuple[int, ...], values: int, wanted: tuple[int, ...] | None) -> None:
    counts = [values] if values > 1 else range(1, _MOST_CHANNELS + 1)
    if len(shape) not in (3, 4) or shape[-1] not in counts:
        raise ValueError(
            f"images has shape {shape}; expected (H, W, C) or (N, H, W, C), "
            f"with C = {' or '.join(map(str, counts))}"
        )
    if wanted and any(0 <= a != b for a, b in zip(wanted, shape[-3:], strict=True)):
        raise ValueError(f"images has (H, W, C) = {shape[-3:]}; the model expects {wanted}")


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


def _values(argument: str, value: Any) -> tuple[float, ...]:
    spec, array = frameworks.locate(argument, value)
    value_type(spec)
    return tuple(rounded_to(float32, spec.library.to_numpy(array)).ravel().tolist())


def _per_channel(argument: str, value: Any) -> tuple[float, ...]:
    column = _values(argument, value)
    values = np.array(column, float32)
    if not 1 <= values.size <= _MOST_CHANNELS:
        raise ValueError(f"{argument} has {values.size} values; expected 1 to {_MOST_CHANNELS}")
    refuse(~np.isfinite(values), {argument: values}, "a finite float32")
    if argument != "mean":
        refuse(np.abs(values) < np.finfo(float32).tiny, {argument: values}, "a number to divide by")
    return column
