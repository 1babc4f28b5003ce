"""Resizes, normalises and quantizes images in one call."""

from collections.abc import Generator, Iterable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from gpuquant import arrays, frameworks
from gpuquant.core import dtypes
from gpuquant.core.dtypes import FLOATS, qint8, qint16, quint8, quint16
from gpuquant.core.options import check_choice, check_flag
from gpuquant.core.pictures import Picture
from gpuquant.core.plan import Buffer
from gpuquant.core.spec import Array, Spec
from gpuquant.images import lists, model_extras
from gpuquant.images.alpha import WITHOUT_ALPHA, has_alpha, onto_white
from gpuquant.images.hugging_face import read_config
from gpuquant.images.lists import ENCODED, Borrowed, ImageList
from gpuquant.images.model_inputs import image_form, refuse_saturation
from gpuquant.images.normalization import normalization, quantization
from gpuquant.images.pil import is_pil, pixels_of
from gpuquant.images.planner import PIXELS, preprocess
from gpuquant.images.resize import Resize
from gpuquant.images.settings import Settings, fields_of
from gpuquant.images.sources import SOURCES, form_of, picture_of
from gpuquant.images.streaming import Pipeline, stream
from gpuquant.images.video import YUV_SOURCES, YUV_STANDARDS, Planes, yuv_matrix
from gpuquant.models import litert_reader, onnx_reader
from gpuquant.models.litert_model import Input

_FLOAT8 = (np.dtype("float8_e4m3fn"), np.dtype("float8_e5m2"))
_OUTPUTS = (qint8, quint8, qint16, quint16, *_FLOAT8, *FLOATS)
_LAYOUTS = ("NHWC", "NCHW")
_NO_ARRAYS: Any = (list, tuple, Planes, *ENCODED)
_OPEN_TO_CONFIGS = {"source", "source_layout", "yuv", "full_range", "rounding"}
_NO_INPUTS = "images are clips, for which this processor has no inputs"


@frameworks.eager_only
def _run_untraced(*arguments: Any) -> Array:
    """Runs outside torch.compile, whose symbolic sizes cannot follow a size rule's branches."""
    return preprocess.run(*arguments)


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
        Brings uint8 images of any sizes to the model's.
    source : {"RGB", "BGR", "RGBA", "BGRA", "GRAY", "NV12", "I420"}, optional
        What uint8 images hold. Colour then comes out as RGB. By default channels stay as they are.
    source_layout : {"NHWC", "NCHW"}
        The images'.
    channel_order : {"RGB", "BGR"}
        The result's. Without a `source`, "BGR" reverses three channels of uint8.
    yuv : {"bt601", "bt709"}
        The standard of "NV12" and "I420" frames. HD video is usually "bt709".
    full_range : bool
        Whether their luma runs from 0 to 255, as a JPEG's does, and not from 16 to 235.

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
    """If arrays with alpha are blended onto white too, the backend of transformers to follow."""
    _extras: tuple[str, ...] = ()
    """What `inputs` gives beside the pixels."""
    _follows_the_image = False
    """Whether the size of a result depends on that of its image."""
    _is_for_clips = False
    """Whether a batch of images is one clip."""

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
        channel_order: str = "RGB",
        yuv: str = "bt601",
        full_range: bool = False,
    ) -> None:
        check_choice("layout", layout, _LAYOUTS)
        check_choice("source_layout", source_layout, _LAYOUTS[: 1 if source in YUV_SOURCES else 2])
        check_choice("channel_order", channel_order, ("RGB", "BGR"))
        check_choice("yuv", yuv, YUV_STANDARDS)
        is_bgr, is_video = channel_order == "BGR", source in YUV_SOURCES
        if (check_flag("full_range", full_range) or yuv != "bt601") and not is_video:
            raise ValueError(
                f"source is {source!r}; expected 'NV12' or 'I420' with yuv or full_range"
            )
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
            is_bgr=is_bgr,
            yuv=yuv_matrix(yuv, full_range, is_bgr) if is_video else None,
        )
        self._follows_the_image = bool(resize and not resize._fixed_size)
        if is_bgr or source not in (None, "GRAY"):
            self._set_channels(3, f"{'BGR' if is_bgr else source} gives")

    @property
    def resize(self) -> Resize | None:
        """Its `to_source` maps a model's boxes back to the images."""
        return self._settings.resize

    @classmethod
    def from_config(
        cls,
        path: Any,
        scale: Any = None,
        zero_point: Any = None,
        dtype: Any = "float32",
        *,
        like: str | None = None,
        **options: Any,
    ) -> Self:
        """Make the preprocessor of a transformers or timm model, with the bits of that library.

        Parameters
        ----------
        path : path, dict or processor
            A model's folder, or its processor_config.json or preprocessor_config.json, or timm's
            config.json. Also the content of such a file, or a processor of transformers.
            [Preprocessing](preprocessing.md#the-classes) lists the classes.
        scale, zero_point, dtype
            As in `Preprocessor`.
        like : {"torchvision", "pillow", "pillow11", "pillow12", "pillow13"}, optional
            Which backend of transformers to follow. The others than the first are its PIL backend,
            with a release of Pillow as in `Resize`. The default is a processor object's own, or
            else "torchvision" if the class has that. timm has only Pillow.
        **options
            `source`, `source_layout`, `yuv`, `full_range`, `rounding` and `layout`, which here
            defaults to "NCHW".

        Returns
        -------
        Preprocessor

        Raises
        ------
        ValueError
            For any other class of processor, or an option that would change the result.
        """
        recipe = read_config(path, like)
        if (
            decided := options.keys()
            - _OPEN_TO_CONFIGS
            - ({"layout"} if not recipe.patches else set())
        ):
            raise TypeError(
                f"{min(decided)} is given, but the model's config leaves no such option"
            )
        order = "BGR" if recipe.is_bgr else "RGB"
        configured: dict[str, Any] = {
            "layout": "NCHW",
            "resize": recipe.resize,
            "channel_order": order,
        }
        preprocessor = cls(scale, zero_point, dtype, **configured | options)
        preprocessor._set_channels(len(recipe.rows), "the model takes")
        settings = preprocessor._settings
        blended = recipe.has_background and WITHOUT_ALPHA.get(str(settings.source))
        preprocessor._settings = settings._replace(
            parameters=tuple((*row, *settings.parameters[0][-2:]) for row in recipe.rows.tolist()),
            mean_signs=tuple(np.signbit(recipe.rows[:, 2]).tolist()),
            rescales=True,
            patch_fields=recipe.patches and (*recipe.patches,),
            source=blended or settings.source,
        )
        preprocessor._extras, preprocessor._is_for_clips = recipe.extras, recipe.is_for_clips
        preprocessor._background = "white" if recipe.has_background else None
        preprocessor._blend_like = recipe.resize.like if blended else ""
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
        images : array, PIL image, Planes, or list of them
            One image, a stacked batch, or a list of images. With `resize`, their sizes may differ.
            Clips are an array with one more axis in front, or lists of equally many frames.
        out : array, optional
            Takes the result.

        Returns
        -------
        array, or list of arrays
            A batch, in the preprocessor's type and layout. Without `resize`, one image gives one,
            unless the model's input is `[N, H, W]`. Results that differ in size are a list.

        Raises
        ------
        ValueError
            If the shape does not suit the source, the channel values or the model.
        """
        if self._is_for_clips and not lists.is_list_of_clips(images):
            return self._convert_as_a_clip(images, out)
        return self._convert(images, out)

    @frameworks.eager_only
    def inputs(self, images: Any) -> dict[str, Any]:
        """Convert images to all that a model takes, as its processor in transformers does.

        Parameters
        ----------
        images
            As in a call.

        Returns
        -------
        dict
            The `pixel_values`, and whatever else the processor has, such as `pixel_mask` or
            `image_grid_thw`. Those are int64, in the same library and on the same device.

        Examples
        --------
        >>> prepare = gq.Preprocessor.from_config({"image_processor_type": "Qwen2VLImageProcessor"})
        >>> inputs = prepare.inputs([np.zeros((100, 200, 3), np.uint8)])
        >>> inputs["pixel_values"].shape, inputs["image_grid_thw"].tolist()
        ((112, 1176), [[1, 8, 14]])
        """
        if not self._extras:
            return {"pixel_values": self(images)}
        if lists.is_list_of_clips(images):
            raise ValueError(_NO_INPUTS)
        if is_pil(images) or isinstance(images, Planes) or lists.is_list_of_images(images):
            listed = images if isinstance(images, list | tuple) else [images]
            values, pictures = self._convert_list(listed, None)
        else:
            values, pictures = self(images), self._pictures_of(images)
        sample = values[0] if isinstance(values, list) else values
        spec, borrowed = frameworks.locate("images", sample)
        patches, resize = self._settings.patches, self.resize
        extras = [
            model_extras.pixel_mask(
                pictures, bool(resize and resize._framing.start != "corner"), spec.library
            )
            if name == "pixel_mask"
            else model_extras.extra(name, pictures, patches, spec.library)
            for name in self._extras
        ]
        given_back = frameworks.give_back(sample, borrowed, extras)
        return {"pixel_values": values, **dict(zip(self._extras, given_back, strict=True))}

    def stream(
        self, batches: Iterable[Any], key: Any = None, *, inputs: bool = False
    ) -> Generator[Any, None, None]:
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
        inputs : bool
            Give each batch's `inputs`, and not only its pixels.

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
        if inputs:
            return stream(Pipeline(self.inputs, self._borrow, PIXELS, None), batches, key)
        is_fixed = self.resize and self.resize._fixed_size and not self._is_for_clips
        resized = self._result_for if is_fixed else None
        return stream(Pipeline(self, self._borrow, PIXELS, resized), batches, key)

    def _result_for(self, images: Borrowed, is_list: bool) -> Buffer:
        operand = lists.as_operand(images, self._settings) if is_list else images.arrays[0]
        return preprocess.plan([arrays.signature(operand)], (self._settings,)).outputs[0]

    def _convert(self, images: Any, out: Array) -> Any:
        if isinstance(images, _NO_ARRAYS):
            lists.refuse_encoded("images", images)
            if isinstance(images, Planes):
                return self._convert_planes(images, out)
            if lists.is_list_of_clips(images):
                return self._convert_clips(images, out)
            if lists.is_list_of_images(images):
                return self._convert_list(images, out)[0]
        if is_pil(images):
            images = pixels_of(images, self._settings, self._background)
        elif self._blend_like and has_alpha(images, self._settings.source_layout):
            return self._convert_blended(images, out)
        run = _run_untraced if self._follows_the_image else preprocess.run
        return run((images,), (self._settings,), out)

    def _convert_as_a_clip(self, images: Any, out: Array) -> Array:
        """A model of video takes a batch of images for the frames of one clip."""
        if out is not None:
            raise ValueError("out is given; a model of video takes none")
        result = self._convert(images, None)
        if isinstance(result, list):
            return [result]
        return result if len(result.shape) == 5 else result[None]

    @frameworks.eager_only
    def _convert_planes(self, frames: Planes, out: Array) -> Array:
        if self.resize or len(frames.y.shape) > 2:
            return self._convert_list([frames], out)[0]
        result = self._convert_list([frames], None if out is None else out[None])[0]
        return result[0] if out is None else out

    @frameworks.eager_only
    def _convert_clips(self, clips: Sequence[Any], out: Array) -> Array:
        if len(lengths := {len(clip) for clip in clips}) > 1:
            raise ValueError(f"the clips have {sorted(lengths)} frames; expected equally many")
        frames = [frame for clip in clips for frame in clip]
        return self._convert_list(frames, out, clips=len(clips))[0]

    def _pictures_of(self, images: Any) -> list[Picture]:
        """The Picture of each image in a stacked batch, from the batch's shape alone."""
        spec, settings = Spec("images", 0, None, quint8, tuple(images.shape)), self._settings
        if self._blend_like and has_alpha(images, settings.source_layout):
            settings = settings._replace(source="RGBA")
        form = form_of(spec, settings)
        if len(spec.shape) > form.rank + 1:
            raise ValueError(_NO_INPUTS)
        return [picture_of(spec, form, settings)] * form.shape[0]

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
        return lists.borrow_each(images, self._settings, self._background)

    @frameworks.eager_only
    def _convert_list(self, images: Sequence[Any], out: Array, clips: int = 0) -> tuple[Any, Any]:
        """The result, and the images' Pictures if `inputs` needs them for its extras."""
        settings, borrowed = self._settings, self._borrow(images)
        operand = lists.as_operand(borrowed, settings, clips)
        is_listed = isinstance(operand, ImageList)
        is_split = is_listed and operand.is_ragged and not settings.patches
        if is_split and (clips or out is not None):
            raise ValueError(
                "the results differ in size; expected one size for clips, and with out"
            )
        results: list[Array] = [preprocess.run((operand,), (settings,), out)]
        if is_split:
            results = operand.split(results[0])
        first = images[0] if images else None
        first = first.y if isinstance(first, Planes) else first
        if images and out is None and not is_pil(first):
            results = [*frameworks.give_back(first, borrowed.arrays[0], results)]
        return results if is_split else results[0], is_listed and self._extras and operand.pictures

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
        """Adopts the size and channels of the model's input, in which -1 stands for any length."""
        size = (self.resize and self.resize._fixed_size) or (height, width)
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
