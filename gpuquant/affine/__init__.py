"""Scale and zero-point quantization, as ONNX and LiteRT define it."""

from gpuquant.affine.fake_quantize import fake_quantize
from gpuquant.affine.from_range import from_range
from gpuquant.affine.operations import dequantize, quantize, quantize_dynamic

__all__ = ["dequantize", "fake_quantize", "from_range", "quantize", "quantize_dynamic"]
