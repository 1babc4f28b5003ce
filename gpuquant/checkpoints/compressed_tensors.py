"""One layer's weight in the files of compressed-tensors, and that library's description of it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuquant import formats
from gpuquant.checkpoints.shards import Form
from gpuquant.checkpoints.tensor_files import Tensors
from gpuquant.core.dtypes import DType, bfloat16, float32, qint8, qint32, quint8
from gpuquant.formats import Quantized
from gpuquant.formats.presets import FORMATS, Format, cut


class Scheme(NamedTuple):
    """A format in a folder, with or without quantized activations."""

    file_format: str
    presets: dict[Any, str]
    """llm-compressor's name for the scheme, for each block size that has one."""
    needs: str
    """What vLLM needs of a GPU to run the scheme, as it is told to the user."""


_MARLIN = "the weights are widened in the product, which needs compute capability 7.5"
_GROUPS = f"{_MARLIN} and a block of 32, 64, 128 or a row; Hopper's faster kernel lacks 32"
_OR_MARLIN = "older cards widen the weights and keep the activations"
_MX = "Blackwell quantizes the activations all the same; older cards widen the weights"
SCHEMES = {
    ("int8", False): Scheme("pack-quantized", {128: "W8A16"}, _GROUPS),
    ("int8", True): Scheme(
        "int-quantized", {"row": "W8A8"}, "the int8 product needs compute capability 7.5 to 9.0"
    ),
    ("int4", False): Scheme("pack-quantized", {128: "W4A16"}, _GROUPS),
    ("fp8", True): Scheme(
        "float-quantized",
        {"row": "FP8_DYNAMIC", (128, 128): "FP8_BLOCK"},
        f"the FP8 product needs compute capability 8.9, and tiles of 128 if any; {_OR_MARLIN}",
    ),
    ("fp8", False): Scheme(
        "float-quantized",
        {},
        f"{_MARLIN}, and tiles of 128 if any; experts do not load without --activations",
    ),
    ("nvfp4", False): Scheme("nvfp4-pack-quantized", {16: "NVFP4A16"}, _MARLIN),
    ("mxfp4", False): Scheme(
        "mxfp4-pack-quantized", {32: "MXFP4A16"}, f"{_MX}, from compute capability 8.0"
    ),
    ("mxfp4", True): Scheme(
        "mxfp4-pack-quantized",
        {32: "MXFP4"},
        f"the FP4 product needs Blackwell; {_OR_MARLIN}, from compute capability 8.0",
    ),
    ("mxfp8", True): Scheme(
        "mxfp8-quantized", {32: "MXFP8"}, f"the MXFP8 product needs Blackwell; {_OR_MARLIN}"
    ),
    ("mxfp8", False): Scheme(
        "mxfp8-quantized", {32: "MXFP8A16"}, f"{_MX}, from compute capability 7.5"
    ),
}
"""The keys are (format, whether activations are quantized). A format's first row is its default."""
FOLDER_FORMATS = tuple(dict.fromkeys(format for format, _ in SCHEMES))
SUFFIXES = ("", "_packed", "_scale", "_global_scale", "_shape")
"""What may follow "weight" in the names of a quantized layer's tensors."""
_DEFAULT_BLOCKS: dict[str, Any] = {"int4": 32}
"""A block of 32 divides nearly every layer, and loses much less than 128 for a tenth more bytes."""
_WORD = 4


@dataclass(frozen=True)
class Layout:
    format: str
    block: Any
    """The `block` argument of `formats.quantize`."""
    has_activations: bool
    """Whether engines are to quantize each layer's input, with scales from that input."""

    @classmethod
    def chosen(cls, format: str, block: int | None, activations: bool | None) -> Self:
        """The layout that the command's options ask for, with defaults for those that are None."""
        if format not in FOLDER_FORMATS:
            raise ValueError(f"--format is {format}; a folder takes {', '.join(FOLDER_FORMATS)}")
        preset, choices = FORMATS[format], [flag for name, flag in SCHEMES if name == format]
        sides = (block, block) if preset.has_tiles else block
        sides = _DEFAULT_BLOCKS.get(format, preset.default_block) if block is None else sides
        cut(format, (2, 2), sides)  # Refuses a block that the format lacks.
        layout = cls(format, sides, choices[0] if activations is None else activations)
        if layout.has_activations not in choices:
            raise ValueError(f"--activations does not go with {format}, which is for weights alone")
        if layout.has_activations and layout._is_integer and block is not None:
            raise ValueError(f"--activations needs a scale for each row of {format}; drop --block")
        return layout

    @property
    def preset(self) -> Format:
        return FORMATS[self.format]

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.format, self.has_activations]

    @property
    def tile_rows(self) -> int:
        return self.block[0] if isinstance(self.block, tuple) else 1

    @property
    def _is_integer(self) -> bool:
        return "int" in self.preset.code

    @property
    def _in_words(self) -> bool:
        """Whether codes are packed in int32. They are then unsigned, which flips each top bit."""
        return self._is_integer and not self.has_activations

    @property
    def _top_bits(self) -> int:
        return 0x88 if self.preset.is_packed else 0x80

    @property
    def _codes_suffix(self) -> str:
        return "_packed" if self._in_words or self.preset.is_packed else ""

    def has_experts_for_transformers(self, keeps_some: bool) -> bool:
        """Whether transformers can load such experts. It knows fewer schemes than engines do."""
        if self._codes_suffix:
            return not (keeps_some or self.preset.has_global_scale)
        return self.block == "row" and not self._is_integer

    def fits(self, shape: tuple[int, ...], whole_parts: int) -> bool:
        """Whether a weight's rows hold whole blocks and whole 32-bit words.

        Unless `whole_parts` is 0, each of that many equal parts must also be whole tiles high.
        """
        columns = self.block[1] if isinstance(self.block, tuple) else self.block
        word = _WORD * (1 + self.preset.is_packed) if self._in_words else 1
        is_whole = not (shape[1] % word or (columns != "row" and shape[1] % columns))
        return is_whole and not (whole_parts and shape[0] % (whole_parts * self.tile_rows))

    def _arguments(self, strategy_of_rows: str, block: Any) -> dict[str, Any]:
        """The fields of compressed-tensors' QuantizationArgs."""
        preset = self.preset
        arguments: dict[str, Any] = {
            "num_bits": 4 if preset.is_packed else 8,
            "type": "int" if self._is_integer else "float",
            "symmetric": True,
        }
        if block == "row":
            return arguments | {"strategy": strategy_of_rows}
        if isinstance(block, tuple):
            return arguments | {"strategy": "block", "block_structure": [*block]}
        strategy = "tensor_group" if preset.has_global_scale else "group"
        arguments |= {"strategy": strategy, "group_size": block}
        own_scales = {"scale_dtype": f"torch.{_as_stored(preset.scale_types[0])}"}
        return arguments | ({} if preset.has_any_block else own_scales)

    def _group(self) -> dict[str, Any]:
        # Unless a group names its format, the loader guesses it, and sometimes wrongly.
        group = {
            "format": self.scheme.file_format,
            "weights": self._arguments("channel", self.block),
        }
        if self.has_activations:
            block = self.block[1] if isinstance(self.block, tuple) else self.block
            group["input_activations"] = self._arguments("token", block) | {"dynamic": True}
        return group

    def config(self, ignore: list[str]) -> dict[str, Any]:
        """The model's quantization_config. Engines rename modules, so the targets are a class."""
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": self.scheme.file_format,
            "ignore": ignore,
            "config_groups": {"group_0": self._group() | {"targets": ["Linear"]}},
            # transformers would otherwise restore the weights at the first call of the whole
            # model, and no part of it, such as the encoder in `generate`, could run before that.
            "dequantize": True,
        }

    @classmethod
    def of_config(cls, config: Any) -> Self:
        """The layout in a quantization_config. Raises ValueError if another tool wrote it."""
        try:
            (group,) = config["config_groups"].values()
            weights, own = group["weights"], {k: v for k, v in group.items() if k != "targets"}
            block = tuple(weights.get("block_structure", ())) or weights.get("group_size", "row")
            layouts = (cls(format, block, flag) for format, flag in SCHEMES)
            layout = next(layout for layout in layouts if layout._group() == own)
            cut(layout.format, (2, 2), block)
        except (AttributeError, KeyError, TypeError, ValueError, StopIteration):
            raise ValueError("its config.json was not written by gpuquant quantize") from None
        return layout

    def forms(self, shape: tuple[int, ...], scale_type: DType) -> dict[str, Form]:
        """The type and shape of each of a quantized layer's tensors, by suffix."""
        blocks, preset = cut(self.format, shape, self.block), self.preset
        rows, length = blocks.codes_shape
        codes = Form.of(quint8 if preset.is_packed else np.dtype(preset.code), (rows, length))
        forms = {
            self._codes_suffix: Form.of(qint32, (rows, length // _WORD))
            if self._in_words
            else codes,
            "_scale": Form.of(_as_stored(scale_type), blocks.scales_shape),
        }
        return forms | {s: Form.of(a.dtype, a.shape) for s, a in self.constants(shape, 1).items()}

    def constants(self, shape: tuple[int, ...], global_scale: Any) -> Tensors:
        """The tensors that describe a whole layer rather than its rows, by suffix."""
        if self.preset.has_global_scale:
            return {"_global_scale": 1 / np.array([global_scale], float32)}
        return {"_shape": np.array(shape, np.int64)} if self._in_words else {}

    def store(self, codes: NDArray[Any], scales: NDArray[Any]) -> Tensors:
        """The stored codes and scales of some rows, by suffix. It may change `codes`."""
        if self._in_words:
            codes = codes.view(quint8)
            codes ^= self._top_bits
        return {self._codes_suffix: codes, "_scale": scales}

    def shape_of(self, forms: dict[str, Form]) -> tuple[int, int]:
        """The shape of the float weight that these tensors stand for."""
        codes = forms[self._codes_suffix]
        return codes.shape[0], codes.nbytes // codes.shape[0] * (1 + self.preset.is_packed)

    def restore(self, stored: Tensors) -> NDArray[Any]:
        """Restores some rows of a weight, with the arithmetic of compressed-tensors."""
        codes, scales, preset = stored[self._codes_suffix], stored["_scale"], self.preset
        if self._in_words:
            codes = (codes.view(quint8) ^ self._top_bits).view(
                quint8 if preset.is_packed else qint8
            )
        shape = len(codes), codes.shape[1] * (1 + preset.is_packed)
        q = Quantized(codes, scales, np.float32(1), None, self.format, shape, self.block)
        if not preset.has_global_scale:
            return np.asarray(formats.dequantize(q))
        # That library divides by the stored reciprocal of the global scale, which rounds
        # differently from a product, and then rounds to bfloat16.
        steps = formats.dequantize(replace(q, scales=np.ones_like(scales)))
        steps = steps.reshape(*scales.shape, -1)
        steps *= (scales.astype(float32) / stored["_global_scale"])[..., None]
        return np.asarray(steps.reshape(shape), bfloat16).astype(float32)


def _as_stored(scale_type: DType) -> DType:
    return quint8 if scale_type.name == "float8_e8m0fnu" else scale_type
