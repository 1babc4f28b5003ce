"""Importing this registers torch.ops.gpuquant, which a saved or exported program needs."""

from gpuquant.frameworks import torch_ops  # noqa: F401
