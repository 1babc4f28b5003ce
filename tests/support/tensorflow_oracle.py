"""Calls on which TensorFlow is self-consistent, and its answers to them.

`python -m tests.support.tensorflow_oracle` records a small set, for machines without TensorFlow.
"""

import json
import os
from functools import partial
from itertools import cycle, product

import numpy as np

import gpuquant as gq
from gpuquant import testing
from tests.support.paths import DATA

RECORDING = DATA / "tensorflow.npz"
TYPES = ("qint8", "quint8", "qint16", "quint16", "qint32")
MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")


def ours(name, arguments):
    return getattr(gq.raw_ops if name[0].isupper() else gq, name)(**arguments)


def call_tensorflow(tf, name, arguments):
    def convert(key, value):
        if key in ("T", "out_type", "dtype"):
            return tf.as_dtype(value)
        if isinstance(value, list):
            return [convert(key, item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
            return tf.bitcast(value, tf.as_dtype(f"q{value.dtype}"))
        return tf.constant(value) if isinstance(value, np.ndarray) else value

    function = getattr(tf.raw_ops if name[0].isupper() else tf.quantization, name)
    return function(**{key: convert(key, value) for key, value in arguments.items()})


def _with_ties(name, key, arguments, low, high, size, dtype=np.float32):
    def output(x):
        return ours(name, {**arguments, key: x})

    reach = 1.05 * max(abs(low), abs(high))
    ends = np.array([low, high, 0, -0.0, np.inf, -np.inf], dtype)
    return {
        **arguments,
        key: np.concatenate([testing.ties(output, -reach, reach, size, dtype), ends]),
    }


def _codes(rng, name, shape):
    limits = np.iinfo(name[1:])
    # Above this, TensorFlow flips the sign of qint32 codes.
    return rng.integers(limits.min, min(limits.max, 2**31 - 65), shape, name[1:], endpoint=True)


def _slices(rng, size):
    high = rng.uniform(0.5, 2, (2, 5)).astype(np.float32)
    return rng.standard_normal((3, 5, size)).astype(np.float32), -high[0], high[1]


def quantize_calls(rng, ranges, size):
    roundings = [(mode, "HALF_AWAY_FROM_ZERO") for mode in MODES] + [("SCALED", "HALF_TO_EVEN")]
    for name, (mode, round_mode) in product(TYPES, roundings):
        for index, (low, high) in enumerate(testing.random_ranges(rng, ranges)):
            options = {
                "T": name,
                "mode": mode,
                "round_mode": round_mode,
                "narrow_range": index % 2 == 1,
            }
            options |= {
                "min_range": low,
                "max_range": high,
                "ensure_minimum_range": [0.01, 0.0, 0.7][index % 3],
            }
            arguments = _with_ties("quantize", "input", options, low, high, size)
            # TensorFlow wraps at the top of qint32.
            is_sound = ours("quantize", arguments).output.astype(np.int64) < 2147483520
            yield "quantize", {**arguments, "input": arguments["input"][is_sound]}
    for mode in ("MIN_COMBINED", "SCALED"):
        x, low, high = _slices(rng, size)
        yield (
            "QuantizeV2",
            {
                "input": x,
                "min_range": low,
                "max_range": high,
                "T": "qint8",
                "mode": mode,
                "axis": 1,
            },
        )


def dequantize_calls(rng, ranges, size):
    for name, mode in product(TYPES, MODES):
        for index, bounds in enumerate(testing.random_ranges(rng, ranges)):
            low, high = bounds[::-1] if index == 7 else bounds
            yield (
                "dequantize",
                {
                    "input": _codes(rng, name, 4 * size),
                    "min_range": low,
                    "max_range": high,
                    "mode": mode,
                    "narrow_range": index % 2 == 1,
                },
            )
    for mode, dtype in (
        ("MIN_COMBINED", "float32"),
        ("SCALED", "float32"),
        ("MIN_COMBINED", "bfloat16"),
    ):
        x, low, high = _slices(rng, size)
        yield (
            "Dequantize",
            {
                "input": _codes(rng, "qint8", x.shape),
                "min_range": low,
                "max_range": high,
                "mode": mode,
                "axis": 1,
                "dtype": dtype,
            },
        )


def requantize_calls(rng, ranges, size):
    for index, (low, high) in enumerate(testing.random_ranges(rng, 3 * ranges)):
        # Near code 0, or TensorFlow's product wraps.
        codes = _codes(rng, "qint32", 4 * size) >> (index % 3 * 9)
        arguments = {"input": codes, "input_min": low, "input_max": high}
        yield "RequantizationRange", arguments
        yield "QuantizeDownAndShrinkRange", {**arguments, "out_type": "quint8"}
        requested = {
            "requested_output_min": min(0.0, low / 2),
            "requested_output_max": max(0.0, high / 2),
        }
        for out_type in ("quint8", "qint8"):
            yield "Requantize", {**arguments, **requested, "out_type": out_type}


def round_trip_calls(rng, ranges, size):
    name = "quantize_and_dequantize_v2"
    widths = cycle([8, 4, 16, 2, 25, 40, 61])
    for dtype, round_mode, signed in product(
        (np.float32, np.float64), ("HALF_TO_EVEN", "HALF_UP"), (True, False)
    ):
        for index, (low, high) in enumerate(testing.random_ranges(rng, ranges)):
            options = {
                "input_min": low,
                "input_max": high,
                "signed_input": signed,
                "num_bits": next(widths),
                "range_given": True,
                "round_mode": round_mode,
                "narrow_range": index % 2 == 1,
            }
            given = _with_ties(name, "input", options, low, high, size, dtype)
            yield name, given
            if signed or high > 0:
                x = given["input"].clip(low, high)
                yield "quantize_and_dequantize", {**given, "input": x, "range_given": False}
    x, low, high = _slices(rng, size)
    arguments = {"input": x, "input_min": low, "input_max": high, "axis": 1}
    yield "QuantizeAndDequantizeV3", {**arguments, "num_bits": 5}
    yield "QuantizeAndDequantizeV2", arguments
    yield "QuantizeAndDequantizeV4", arguments
    yield "QuantizeAndDequantizeV4Grad", {**arguments, "gradients": x[::-1].copy()}


def fake_quant_calls(rng, ranges, size):
    name = "fake_quant_with_min_max_{}".format
    widths = cycle([8, 2, 16, 5, 11])
    for kind, (index, (low, high)) in product(
        ("args", "vars"), enumerate(testing.random_ranges(rng, 3 * ranges))
    ):
        options = {
            "min": low,
            "max": high,
            "num_bits": next(widths),
            "narrow_range": index % 2 == 1,
        }
        arguments = _with_ties(name(kind), "inputs", options, low, high, size)
        calls = [(kind, arguments)]
        if kind == "vars":
            x = np.stack([arguments["inputs"]] * 2, axis=-1)
            bounds = {"min": np.float32([low, 0]), "max": np.float32([high, 0])}
            calls.append(("vars_per_channel", {**arguments, **bounds, "inputs": x}))
        for variant, call in calls:
            yield name(variant), call
            exactly_summable = np.float32(rng.integers(-9, 9, call["inputs"].shape) / 4)
            yield name(f"{variant}_gradient"), {**call, "gradients": exactly_summable}


def concat_calls(rng, ranges, size):
    for name, (low, high), axis in product(
        ("quint8", "qint32"), testing.random_ranges(rng, ranges), (0, 1)
    ):
        values = [_codes(rng, name, (3, size)) for _ in range(3)]
        yield (
            "quantized_concat",
            {
                "concat_dim": axis,
                "values": values,
                "input_mins": [low, low / 2, low / 4],
                "input_maxes": [high, high / 2, high / 4],
            },
        )


FAMILIES = {
    generate.__name__.removesuffix("_calls"): generate
    for generate in (
        quantize_calls,
        dequantize_calls,
        requantize_calls,
        round_trip_calls,
        fake_quant_calls,
        concat_calls,
    )
}


def live(tf, family, ranges, size):
    """(operation, arguments, TensorFlow's results)."""
    with gq.use_backend("cpu"):
        calls = list(FAMILIES[family](np.random.default_rng(5), ranges, size))
    return [
        (name, arguments, tuple(testing.as_arrays(call_tensorflow(tf, name, arguments))))
        for name, arguments in calls
    ]


def recorded(family):
    with np.load(RECORDING) as file:
        manifest, payload = json.loads(file["manifest"].tobytes()), file["payload"]

    def decode(value):
        if isinstance(value, dict) and "offset" in value:
            return np.ndarray(value["shape"], value["dtype"], payload, value["offset"]).copy()
        if isinstance(value, dict):
            return {key: decode(item) for key, item in value.items()}
        return [decode(item) for item in value] if isinstance(value, list) else value

    return [
        (name, arguments, tuple(results)) for name, arguments, results in decode(manifest[family])
    ]


def record():
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    import tensorflow as tf

    payload = bytearray()

    def store(array):
        entry = {"offset": len(payload), "dtype": array.dtype.name, "shape": array.shape}
        payload.extend(array.tobytes())
        return entry

    manifest = {"tensorflow": tf.__version__} | {f: live(tf, f, 4, 12) for f in FAMILIES}
    text = json.dumps(manifest, default=store).encode()
    as_array = partial(np.frombuffer, dtype=np.uint8)
    np.savez_compressed(RECORDING, manifest=as_array(text), payload=as_array(payload))


if __name__ == "__main__":
    record()
