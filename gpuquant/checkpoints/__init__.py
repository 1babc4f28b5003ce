"""Quantizes and restores files of weights. docs/command-line.md describes what is done to them."""

from gpuquant.checkpoints.convert import TensorReport, dequantize_file, quantize_file
from gpuquant.checkpoints.settings import Settings

__all__ = ["Settings", "TensorReport", "dequantize_file", "quantize_file"]
