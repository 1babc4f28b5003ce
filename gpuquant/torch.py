"""Importing this registers torch.ops.gpuquant, which a saved or exported program needs.

It also lets torch.load open a `Quantized`.
"""

from gpuquant.formats.quantized import allow_in_torch_load
from gpuquant.frameworks import torch_ops  # noqa: F401

allow_in_torch_load()
