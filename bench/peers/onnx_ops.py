"""ONNX Runtime's CPU operators, and its histogram calibrator."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench.peers import Setting
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Peer


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    if w.dtype != "float32" or not find_spec("onnx"):
        return
    # Beside a GPU, only its calibrator is of interest, since that always runs on the host.
    if setting.on_gpu and w.operation != "calibrate":
        return
    from bench.onnx_models import session_for

    arguments = inputs.on(native_library(False))
    x, threads = arguments[0], setting.threads
    peer = partial(Peer, "ONNX Runtime", interface="NumPy", arguments=arguments)
    if w.operation == "calibrate":
        yield peer(lambda: collect([x], "percentile"), is_fused=False)
    elif w.operation == "affine dynamic uint8":
        yield peer(session_for("DynamicQuantizeLinear", [x], 3, threads))
    elif w.operation.startswith(("affine quantize", "affine dequantize")):
        scale = np.asarray(arguments[1], np.float32)
        options = {} if w.axis is None else {"axis": w.axis, "block_size": w.block_size or 0}
        if w.operation == "affine dequantize":
            yield peer(session_for("DequantizeLinear", [x, scale], 1, threads, **options))
        elif w.operation == "affine quantize":
            feed = [x, scale, np.zeros(scale.shape, np.int8)]
            yield peer(session_for("QuantizeLinear", feed, 1, threads, **options))


def collect(batches: Sequence[Any], method: str, percentile: float = 99.99) -> Any:
    """The collector behind ONNX Runtime's calibrators, with 2048 bins and an asymmetric range."""
    from onnxruntime.quantization.calibrate import HistogramCollector

    collector = HistogramCollector(method, False, 2048, 128, percentile, "same")
    with contextlib.redirect_stdout(io.StringIO()):
        for batch in batches:
            collector.collect({"x": [batch]})
    return collector
