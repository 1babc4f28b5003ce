"""One layer's weight in the files of compressed-tensors, and that library's description of it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuquant import formats
from gpuquant.checkpoints.tensor_files import Tensors
from gpuquant.core.dtypes import bfloat16, float32
from gpuquant.formats import Quantized
from gpuquant.formats.presets import FORMATS

_FILE_FORMATS = {
    "int8": "pack-quantized",
    "int4": "pack-quantized",
    "fp8": "float-quantized",
    "nvfp4": "nvfp4-pack-quantized",
    "mxfp4": "mxfp4-pack-quantized",
    "mxfp8": "mxfp8-quantized",
}
FOLDER_FORMATS = tuple(_FILE_FORMATS)
SUFFIXES = ("", "_packed", "_scale", "_global_scale", "_shape")
"""After "weight", in the names of a layer's tensors."""
_OFFSETS = {"int8": 0x80, "int4": 0x88}
"""Integers are stored unsigned, which flips the top bit of each."""


@dataclass(frozen=True)
class Layout:
    format: str
    block: Any
    """As in `formats.quantize`."""

    @property
    def needs_bfloat16(self) -> bool:
        """The library restores these formats to nothing else."""
        return not FORMATS[self.format].has_any_block

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Blocks must be whole, and so must the 32-bit words of packed integers."""
        rows, columns = self.block if isinstance(self.block, tuple) else (1, self.block)
        word = {"int8": 4, "int4": 8}.get(self.format, 1)
        return not (shape[0] % rows or shape[1] % word or (columns != "row" and shape[1] % columns))

    def config(self, targets: list[str]) -> dict[str, Any]:
        """The model's quantization_config."""
        weights: dict[str, Any] = {
            "num_bits": int(self.format[-1]),
            "type": "int" if self.format in _OFFSETS else "float",
            "symmetric": True,
        }
        if self.block == "row":
            weights |= {"strategy": "channel"}
        elif isinstance(self.block, tuple):
            weights |= {"strategy": "block", "block_structure": [*self.block]}
        elif self.format == "nvfp4":
            weights |= {
                "strategy": "tensor_group",
                "group_size": 16,
                "scale_dtype": "torch.float8_e4m3fn",
            }
        else:
            weights |= {"strategy": "group", "group_size": self.block}
            weights |= {"scale_dtype": "torch.uint8"} if self.needs_bfloat16 else {}
        # Without a format of its own, a group's is guessed, and for some wrongly.
        group = {
            "format": _FILE_FORMATS[self.format],
            "targets": targets,
            "weights": weights,
        }
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": group["format"],
            "ignore": ["lm_head"],
            "config_groups": {"group_0": group},
            # transformers would otherwise restore the weights at the first call of the whole
            # model, and no part of it, such as the encoder in `generate`, could run before that.
            "dequantize": True,
        }

    def store(self, q: Quantized) -> Tensors:
        """The layer's tensors, by their suffixes."""
        if self.format in _OFFSETS:
            words = (q.codes.view(np.uint8) ^ _OFFSETS[self.format]).view("<i4")
            return {"_packed": words, "_scale": q.scales, "_shape": np.array(q.shape, np.int64)}
        if self.format == "nvfp4":
            return {
                "_packed": q.codes,
                "_scale": q.scales,
                "_global_scale": 1 / q.global_scale.reshape(1),
            }
        scales = q.scales.view(np.uint8) if self.needs_bfloat16 else q.scales
        return {"_packed" if self.format == "mxfp4" else "": q.codes, "_scale": scales}

    def restore(self, stored: Tensors) -> NDArray[Any]:
        """The weight, with the library's own arithmetic."""
        codes, scales = stored["_packed" if "_packed" in stored else ""], stored["_scale"]
        if self.format in _OFFSETS:
            codes = (codes.view(np.uint8) ^ _OFFSETS[self.format]).view(
                "i1" if self.format == "int8" else "u1"
            )
        shape = len(codes), codes.shape[1] * (2 if FORMATS[self.format].is_packed else 1)
        q = Quantized(codes, scales, np.float32(1), None, self.format, shape, self.block)
        if self.format != "nvfp4":
            return np.asarray(formats.dequantize(q, bfloat16 if self.needs_bfloat16 else float32))
        # It divides by the reciprocal of the global scale, which rounds differently.
        steps = formats.dequantize(replace(q, scales=np.ones_like(scales))).reshape(
            *scales.shape, -1
        )
        steps *= (scales.astype(float32) / stored["_global_scale"])[..., None]
        return np.asarray(steps.reshape(shape), bfloat16)

    @classmethod
    def of_config(cls, config: Any) -> Self:
        """Of a quantization_config such as `config` writes. Raises ValueError for any other."""
        try:
            (group,) = config["config_groups"].values()
            weights = group["weights"]
            block = tuple(weights.get("block_structure", ())) or weights.get("group_size", "row")
            layouts = (cls(format, block) for format in _FILE_FORMATS)
            return next(one for one in layouts if one.config(group["targets"]) == config)
        except (AttributeError, KeyError, TypeError, ValueError, StopIteration):
            raise ValueError("its config.json was not written by gpuquant quantize") from None
