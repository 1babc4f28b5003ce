"""Reads what a .tflite model says about its inputs, outputs and operators. Needs no TensorFlow."""

from gpuquant.models.litert_model import Model, Operator, Signature, Tensor
from gpuquant.models.litert_reader import read

__all__ = ["Model", "Operator", "Signature", "Tensor", "read"]
