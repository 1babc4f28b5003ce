"""The block formats that current GPUs multiply in: MX, NVFP4, block FP8, integer groups and NF4."""

from gpuquant.formats.operations import dequantize, fake_quantize, quantize
from gpuquant.formats.quantized import Quantized

__all__ = ["Quantized", "dequantize", "fake_quantize", "quantize"]
