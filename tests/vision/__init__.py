"""Tests that need torchvision, timm or Ultralytics, which `.ci/run` adds for them alone.

The usual torchvision is built for CUDA. Beside the CPU torch its operators do not load, and it
imports only once two of them are declared. transformers would trip over it in every other test.
"""

from importlib.metadata import version
from importlib.util import find_spec

import pytest

if not find_spec("torchvision"):
    pytest.skip("needs torchvision", allow_module_level=True)

import torch

if not torch.version.cuda and "cpu" not in version("torchvision"):
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
