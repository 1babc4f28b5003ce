"""Tests that need torchvision, timm or Ultralytics, which `.ci/run` adds for them alone.

Beside the CPU torch a plain import of torchvision fails, and would break transformers elsewhere.
"""

from importlib.util import find_spec

import pytest

if not find_spec("torchvision"):
    pytest.skip("needs torchvision", allow_module_level=True)

from bench.torchvision_on_cpu import import_torchvision

import_torchvision()
