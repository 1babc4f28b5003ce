"""The usual torchvision is built for CUDA, and its operators do not load beside the CPU torch."""

from importlib import import_module
from importlib.metadata import version

import torch


def import_torchvision() -> None:
    """It then imports only if the two operators that it describes to torch are declared."""
    if not torch.version.cuda and "cpu" not in version("torchvision"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import_module("torchvision")
