"""TensorFlow's quantization operations, bit for bit, at the speed of memory."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gpuquant.core import platforms as platforms  # First, to refuse before anything else fails.

# isort: split
from gpuquant import affine, calibrate, formats, litert, raw_ops
from gpuquant import pickles as pickles
from gpuquant.backends import backend_status, use_backend
from gpuquant.backends.cpu.threads import get_num_threads, set_num_threads
from gpuquant.calibrate.min_max import min_max
from gpuquant.core.dtypes import qint8, qint16, qint32, quint8, quint16
from gpuquant.core.errors import BackendError
from gpuquant.images.preprocessor import Preprocessor
from gpuquant.images.resize import Resize
from gpuquant.images.video import Planes
from gpuquant.tf.batch import quantize_batch
from gpuquant.tf.concat import quantized_concat
from gpuquant.tf.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_args_gradient,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_gradient,
    fake_quant_with_min_max_vars_per_channel,
    fake_quant_with_min_max_vars_per_channel_gradient,
)
from gpuquant.tf.quantize import dequantize, quantize
from gpuquant.tf.requantize import (
    quantize_down_and_shrink_range,
    requantization_range,
    requantize,
)
from gpuquant.tf.round_trip import quantize_and_dequantize, quantize_and_dequantize_v2

if TYPE_CHECKING:
    from gpuquant import testing

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "Planes",
    "Preprocessor",
    "Resize",
    "affine",
    "backend_status",
    "calibrate",
    "dequantize",
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_args_gradient",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_gradient",
    "fake_quant_with_min_max_vars_per_channel",
    "fake_quant_with_min_max_vars_per_channel_gradient",
    "formats",
    "get_num_threads",
    "litert",
    "min_max",
    "qint8",
    "qint16",
    "qint32",
    "quantize",
    "quantize_and_dequantize",
    "quantize_and_dequantize_v2",
    "quantize_batch",
    "quantize_down_and_shrink_range",
    "quantized_concat",
    "quint8",
    "quint16",
    "raw_ops",
    "requantization_range",
    "requantize",
    "set_num_threads",
    "testing",
    "use_backend",
]


def __getattr__(name: str) -> ModuleType:
    """`testing` is large, and only tests need it, so it is imported at its first use."""
    if name != "testing":
        raise AttributeError(f"module 'gpuquant' has no attribute {name!r}")
    return importlib.import_module("gpuquant.testing")
