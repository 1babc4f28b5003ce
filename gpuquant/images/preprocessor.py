"""Resizes, normalises and quantizes images in one call."""

from collections.abc import Generator, Iterable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from gpuquant import arrays, frameworks
from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, qint8, qint16, quint8, quint16
from gpuquant.core.options import check_choice
from gpuquant.core.plan import Buffer
from gpuquant.core.spec import Array
from gpuquant.images import sources
from gpuquant.images.alpha import WITHOUT_ALPHA, has_alpha, onto_white
from gpuquant.images.hugging_face import read_config
from gpuquant.images.model_inputs import image_form, refuse_saturation
from gpuquant.images.normalization import normalization, quantization
from gpuquant.images.pil import is_pil, pixels_of
from gpuquant.images.planner import PIXELS, preprocess
from gpuquant.images.resize import Resize
from gpuquant.images.settings import Settings, fields_of
from gpuquant.images.sources import SOURCES, Borrowed
from gpuquant.images.streaming import Pipeline, stream
from gpuquant.models import litert_reader, onnx_reader
from gpuquant.models.litert_model import Input

_FLOAT8 = (np.dtype("float8_e4m3fn"), np.dtype("float8_e5m2"))
_OUTPUTS = (qint8, quint8, qint16, quint16, *_FLOAT8, *FLOATS)
_LAYOUTS = ("NHWC", "NCHW")


class Preprocessor:
    """Resize images, compute (pixel / divisor - mean) / std in float32, and quantize it.

    Parameters
    ----------
    scale, zero_point : numbers
        As in `affine.quantize`. Both are None for a float type, which is only normalised.
    dtype : dtype
        The result's: int8, uint8, int16, uint16, an FP8 type, float32, float16 or bfloat16.
    divisor, mean, std : number or sequence
        One value, or one for each channel of the result.
    rescale : {"divide", "multiply", "fold"}
        Whether to divide the pixel by `divisor`, multiply it by the reciprocal, or multiply `mean`
        and `std` by `divisor` instead. They round differently.
    layout : {"NHWC", "NCHW"}
        The result's.
    rounding : str
        As in `affine.quantize`.
    resize : Resize, optional
        Brings uint8 images of any sizes to one.
    source : {"RGB", "BGR", "RGBA", "BGRA", "GRAY", "NV12"}, optional
        What uint8 images hold. Colour then comes out as RGB. By default channels stay as they are.
    source_layout : {"NHWC", "NCHW"}
        The images'.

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

    _background: str | None = None
    """What shows through the transparent pixels of a PIL image. Without it, alpha is dropped."""
    _blend_like = ""
    """The backend of transformers to follow, if arrays that have alpha go onto white as well."""

    def __init__(
        self,
        scale: Any,
        zero_point: Any,
        dtype: Any,
        *,
        divisor: Any = 1,
        mean: Any = 0,
        std: Any = 1,
        rescale: str = "divide",
        layout: str = "NHWC",
        rounding: str = "divide_even",
        resize: Resize | None = None,
        source: str | None = None,
        source_layout: str = "NHWC",
    ) -> None:
        check_choice("layout", layout, _LAYOUTS)
        check_choice("source_layout", source_layout, _LAYOUTS[: 1 if source == "NV12" else 2])
        if source is not None:
            check_choice("source", source, SOURCES)
        if not isinstance(resize, Resize | None):
            raise TypeError(f"resize is {resize!r}; expected a gq.Resize")
        output = dtypes.resolve("dtype", dtype, _OUTPUTS)
        affine = quantization(scale, zero_point, output, rounding)
        rows = normalization(divisor, mean, std, rescale)
        self._settings = Settings(
            output.name,
            rounding,
            layout,
            parameters=tuple((*row, *affine) for row in rows.tolist()),
            mean_signs=tuple(np.signbit(rows[:, 2]).tolist()),
            channels=len(rows) if len(rows) > 1 else None,
            source=source,
            source_layout=source_layout,
            resize_fields=fields_of(resize) if resize else None,
        )
        if source not in (None, "GRAY"):
            self._set_channels(3, f"{source} gives")

    @property
    def resize(self) -> Resize | None:
        """Its `to_source` maps a model's boxes back to the images."""
        return self._settings.resize

    @classmethod
    def from_config(
        cls,
        path: str | PathLike[str],
        scale: Any = None,
        zero_point: Any = None,
        dtype: Any = "float32",
        *,
        like: str = "torchvision",
        **options: Any,
    ) -> Self:
        """Make the preprocessor of a Hugging Face model, with the bits of transformers.

        Parameters
        ----------
        path : path
            A model's folder, or its processor_config.json or preprocessor_config.json. ViT,
            ConvNeXt, ResNet, CLIP and DINOv2 are known.
        scale, zero_point, dtype
            As in `Preprocessor`.
        like : {"torchvision", "pillow", "pillow11", "pillow12", "pillow13"}
            Which backend of transformers to follow. The first is its default. The others are its
            PIL backend, with a release of Pillow as in `Resize`.
        **options
            `source`, `source_layout`, `rounding` and `layout`, which here defaults to "NCHW".

        Returns
        -------
        Preprocessor

        Raises
        ------
        ValueError
            For any other class of processor, or an option that would change the result.
        """
        configured, has_background = read_config(path, like)
        options.setdefault("layout", "NCHW")
        preprocessor = cls(scale, zero_point, dtype, **configured, **options)
        if preprocessor._settings.channels is None:
            preprocessor._set_channels(3, "the model takes")
        if has_background:
            preprocessor._background, settings = "white", preprocessor._settings
            if blended := WITHOUT_ALPHA.get(str(settings.source)):
                preprocessor._blend_like = like
                preprocessor._settings = settings._replace(source=blended)
        return preprocessor

    @classmethod
    def for_litert(
        cls,
        path: str | PathLike[str] | bytes,
        *,
        layout: str | None = None,
        input: int | str | None = None,
        signature: str | None = None,
        **options: Any,
    ) -> Self:
        """Make the preprocessor for a .tflite model's image input, rounding as LiteRT does.

        Parameters
        ----------
        path : path or bytes
            The model, which gives the type, the scale and the zero point.
        layout : {"NHWC", "NCHW"}, optional
            The model's. By default it is read from the input's shape.
        input : int or str, optional
            The input's index, name or key, if there are several.
        signature : str, optional
            Its key, if the model has several.
        **options
            `divisor`, `mean`, `std`, `rescale`, `resize`, `source` and `source_layout`.

        Returns
        -------
        Preprocessor
            It checks each call's images against the model's size.

        Raises
        ------
        ValueError
            If the file is damaged, or the input is not images that are quantized per tensor. Also
            if no `divisor` is given, and half of the pixel values 0 to 255 would saturate.
        """
        found = litert_reader.read_input(path, input, signature)
        return cls._for_input(found, layout, "NHWC", rounding=found.tensor.rounding, **options)

    @classmethod
    def for_onnx(
        cls,
        path: str | PathLike[str] | bytes,
        *,
        layout: str | None = None,
        input: int | str | None = None,
        **options: Any,
    ) -> Self:
        """Make the preprocessor for an ONNX model's image input, rounding as ONNX does.

        Parameters
        ----------
        path : path or bytes
            The model. An input of codes takes the scale and the zero point of the node that
            dequantizes it. One of floats is only normalised.
        layout, input, **options
            As in `for_litert`.

        Returns
        -------
        Preprocessor
            It checks each call's images against the model's size.

        Raises
        ------
        ValueError
            If the file is damaged, or the input is not images with one constant scale. Also if its
            shape suits both layouts and none is given, or pixels would saturate as in `for_litert`.
        """
        return cls._for_input(onnx_reader.read_input(path, input), layout, None, **options)

    def __call__(self, images: Any, *, out: Array = None) -> Array:
        """Convert images.

        Parameters
        ----------
        images : array, PIL image, or list of them
            One image, a stacked batch, or a list of images. With `resize`, their sizes may differ.
        out : array, optional
            Takes the result.

        Returns
        -------
        array
            A batch, in the preprocessor's type and layout. Without `resize`, one image gives one,
            unless the model's input is `[N, H, W]`.

        Raises
        ------
        ValueError
            If the shape does not suit the source, the channel values or the model.
        """
        if sources.is_list_of_images(images):
            return self._convert_list(images, out)
        if is_pil(images):
            images = pixels_of(images, self._settings, self._background)
        elif self._blend_like and has_alpha(images, self._settings.source_layout):
            return self._convert_blended(images, out)
        return preprocess.run((images,), (self._settings,), out)

    def stream(self, batches: Iterable[Any], key: Any = None) -> Generator[Any, None, None]:
        """Convert host batches one after another, on the GPU if there is one.

        Copies overlap with the GPU's work, in memory for three batches.

        Parameters
        ----------
        batches : iterable
            Each is what a call takes, or a tuple, list or dict that holds it. A batch's own buffer
            is free again once its result has been yielded.
        key : int or str, optional
            Where the images are. By default they are first in a tuple or a list, and in a dict
            under "image", "images" or "pixel_values".

        Yields
        ------
        array, tuple, list or dict
            A fresh result, ready on the current stream, in the place of the images.

        Examples
        --------
        >>> prepare = gq.Preprocessor(1, 0, "uint8")
        >>> [(x.shape, label) for x, label in prepare.stream([(np.zeros((2, 4, 4, 3)), "cats")])]
        [((2, 4, 4, 3), 'cats')]
        """
        resized = self._result_for if self.resize else None
        return stream(Pipeline(self, self._borrow, PIXELS, resized), batches, key)

    def _result_for(self, images: Borrowed, is_list: bool) -> Buffer:
        operand = sources.as_operand(images, self._settings) if is_list else images.arrays[0]
        return preprocess.plan([arrays.signature(operand)], (self._settings,)).outputs[0]

    @frameworks.eager_only
    def _convert_blended(self, images: Any, out: Array) -> Array:
        blended = onto_white("images", images, self._settings.source_layout, self._blend_like)
        result: Array = preprocess.run((blended,), (self._settings,), out)
        return frameworks.give_back(images, blended, (result,))[0] if out is None else result

    def _borrow(self, images: Sequence[Any]) -> Borrowed:
        if like := self._blend_like:
            layout = self._settings.source_layout
            images = [
                onto_white(f"images[{n}]", x, layout, like) if has_alpha(x, layout) else x
                for n, x in enumerate(images)
            ]
        return sources.borrow_each(images, self._settings, self._background)

    @frameworks.eager_only
    def _convert_list(self, images: Sequence[Any], out: Array) -> Array:
        settings, borrowed = self._settings, self._borrow(images)
        result: Array = preprocess.run((sources.as_operand(borrowed, settings),), (settings,), out)
        if images and out is None and not is_pil(images[0]):
            (result,) = frameworks.give_back(images[0], borrowed.arrays[0], (result,))
        return result

    @classmethod
    def _for_input(
        cls, input: Input, layout: str | None, usual_layout: str | None, /, **options: Any
    ) -> Self:
        tensor, codes = input
        if layout is not None:
            check_choice("layout", layout, _LAYOUTS)
        check_choice(f"the type of the input {tensor.name!r}", tensor.dtype, [*map(str, _OUTPUTS)])
        layout, height, width, channels = image_form(tensor, layout, usual_layout)
        # An integer input that is not quantized takes the values as they are.
        unquantized = (1.0, 0) if "int" in tensor.dtype else (None, None)
        scale, zero_point = (
            (tensor.scale, tensor.zero_point) if tensor.is_quantized else unquantized
        )
        preprocessor = cls(scale, zero_point, tensor.dtype, **options)
        preprocessor._settings = preprocessor._settings._replace(layout=layout)
        preprocessor._fit_to_model(height, width, channels)
        # Only a divisor says what range the pixels have. Without one, they are taken for bytes.
        if "divisor" not in options:
            own = [] if scale is None else [tensor]
            refuse_saturation(tensor.name, [*own, *codes], preprocessor._settings)
        return preprocessor

    def _fit_to_model(self, height: int, width: int, channels: int) -> None:
        """-1 stands for any length."""
        size = self.resize.size if self.resize else (height, width)
        if height not in (-1, size[0]) or width not in (-1, size[1]):
            raise ValueError(f"resize gives {size}; the model expects {(height, width)}")
        if channels > 0:
            self._set_channels(channels, "the model takes")
        self._settings = self._settings._replace(model_size=(height, width))

    def _set_channels(self, channels: int, why: str) -> None:
        if self._settings.channels not in (None, channels):
            raise ValueError(
                f"{why} {channels} channels, but the options give {self._settings.channels}"
            )
        self._settings = self._settings._replace(channels=channels)
