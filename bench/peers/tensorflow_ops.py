"""TensorFlow's default CPU build, through its raw operations, which is its cheapest eager call."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from bench.peers import Setting
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Peer
from gpuquant.benchmark.workloads import Workload


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    with suppress(RuntimeError):  # It can be set only once.
        tf.config.threading.set_intra_op_parallelism_threads(setting.threads)
    if w.dtype != "float32":
        return
    arguments = inputs.on(native_library(False))
    tensors = [*map(_tensor, arguments)]
    if run := _operation(w, tensors):
        # Each side takes its numbers in the form that is quickest for it.
        ours = [a if isinstance(a, float) else t for a, t in zip(arguments, tensors, strict=True)]
        yield Peer("TensorFlow", run, "TensorFlow", ours)


def _tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return tf.bitcast(value, tf.as_dtype(f"q{value.dtype}"))
    return tf.constant(value)


def _operation(w: Workload, tensors: list[Any]) -> Callable[[], Any] | None:
    ops, axis = tf.raw_ops, -1 if w.axis is None else w.axis
    name, _, mode = w.operation.partition(" ")
    x = tensors[0]

    def bind(operation: Any, names: str, **options: Any) -> Callable[[], Any]:
        return partial(operation, **dict(zip(names.split(), tensors, strict=True)), **options)

    ranged = "input input_min input_max"
    channels = "" if w.axis is None else "PerChannel"
    if name == "quantize":
        return bind(ops.QuantizeV2, "input min_range max_range", T=tf.qint8, mode=mode, axis=axis)
    if name == "dequantize":
        return bind(ops.Dequantize, "input min_range max_range", mode=mode, axis=axis)
    match w.operation:
        case "min_max":
            others = tf.constant([n for n in range(len(w.shape)) if n != w.axis])
            return lambda: (ops.Min(input=x, axis=others), ops.Max(input=x, axis=others))
        case "requantization_range":
            return bind(ops.RequantizationRange, ranged)
        case "requantize":
            requested = {
                "requested_output_min": _tensor(-1.0),
                "requested_output_max": _tensor(1.0),
            }
            return bind(ops.Requantize, ranged, out_type=tf.quint8, **requested)
        case "shrink":
            return bind(ops.QuantizeDownAndShrinkRange, ranged, out_type=tf.quint8)
        case "round trip":  # Only V3 takes given ranges along an axis.
            return bind(ops.QuantizeAndDequantizeV3, ranged, num_bits=tf.constant(8), axis=axis)
        case "round trip, found range":
            return bind(ops.QuantizeAndDequantizeV4, ranged)
        case "round trip gradient":
            return bind(ops.QuantizeAndDequantizeV4Grad, f"gradients {ranged}")
        case "fake_quant args":
            return partial(ops.FakeQuantWithMinMaxArgs, inputs=x, min=w.range[0], max=w.range[1])
        case "fake_quant args gradient":
            bounds = {"min": w.range[0], "max": w.range[1]}
            return partial(
                ops.FakeQuantWithMinMaxArgsGradient, gradients=x, inputs=tensors[1], **bounds
            )
        case "fake_quant vars":
            return bind(getattr(ops, f"FakeQuantWithMinMaxVars{channels}"), "inputs min max")
        case "fake_quant vars gradient":
            return bind(
                getattr(ops, f"FakeQuantWithMinMaxVars{channels}Gradient"),
                "gradients inputs min max",
            )
        case "concat":
            lows, highs = [*map(_tensor, (-1.0, -2.0))], [*map(_tensor, (3.0, 2.0))]
            along = tf.constant(w.axis or 0)
            return partial(
                ops.QuantizedConcat,
                concat_dim=along,
                values=tensors,
                input_mins=lows,
                input_maxes=highs,
            )
        case "ragged batch":
            first = tf.constant(0)
            quantize = partial(ops.QuantizeV2, T=tf.qint8, mode="SCALED")
            return lambda: [
                quantize(
                    input=t,
                    min_range=ops.Min(input=t, axis=first),
                    max_range=ops.Max(input=t, axis=first),
                )
                for t in tensors
            ]
    return None
