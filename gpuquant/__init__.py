"""TensorFlow's quantization operations, bit for bit, at the speed of memory."""

from gpuquant.backends import backend_status, use_backend
from gpuquant.backends.cpu.threads import get_num_threads, set_num_threads
from gpuquant.dtypes import qint8, qint16, qint32, quint8, quint16
from gpuquant.errors import BackendError
from gpuquant.quantization import dequantize, min_max, quantize
from gpuquant.requantization import (
    quantize_down_and_shrink_range,
    requantization_range,
    requantize,
)

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "backend_status",
    "dequantize",
    "get_num_threads",
    "min_max",
    "qint8",
    "qint16",
    "qint32",
    "quantize",
    "quantize_down_and_shrink_range",
    "quint8",
    "quint16",
    "requantization_range",
    "requantize",
    "set_num_threads",
    "use_backend",
]
