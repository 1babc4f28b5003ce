"""Every operation as a function of arrays alone, for frameworks to trace and to transform."""

import numpy as np

import gpuquant as gq
from gpuquant import affine, formats, raw_ops

PREPARE = gq.Preprocessor(0.02, -3, "int8", divisor=2, mean=[0, 0.5, 1], layout="NCHW")
RESIZE = gq.Preprocessor(1, 0, "uint8", source="BGR", resize=gq.Resize((3, 5), like="pillow"))
SCALES = np.float32([0.25, 0.5, 0.125, 1, 2, 0.75])


def make_operands(seed, rows):
    """Sums of these are exact in any order, and a quarter of `x` lies on ties."""
    rng = np.random.default_rng(seed)

    def eighths(*shape):
        return np.float32(rng.integers(-40, 41, shape) / 8)

    lows, highs = -1 - abs(eighths(6)), 1 + abs(eighths(6))
    return {
        "x": eighths(rows, 6),
        "upstream": eighths(rows, 6),
        "images": eighths(rows, 2, 2, 3),
        "photos": rng.integers(0, 256, (rows, 4, 7, 3), np.uint8),
        "codes": rng.integers(0, 256, (rows, 6), np.uint8),
        "sums": rng.integers(-(2**30), 2**30, (rows, 6), np.int32),
        "low": np.array(lows[0]),
        "high": np.array(highs[0]),
        "lows": lows,
        "highs": highs,
        "scale": np.array(2.0 ** -(seed + 1), np.float32),
        "scales": 2 ** rng.integers(-4, 0, 6).astype(np.float32),
        "block_scales": 2 ** rng.integers(-4, 0, (rows, 2)).astype(np.float32),
        "zero_points": rng.integers(-5, 5, 6, np.int8),
    }


def round_trip(x, scale, code_type):
    codes = affine.quantize(x, scale, 0, code_type)
    return affine.dequantize(codes, scale, 0, shape=x.shape if codes.ndim == 1 else None)


# The names of a function's parameters choose its operands.
CALLS = {
    "quantize": lambda x, low, high: gq.quantize(x, low, high, gq.qint8, "SCALED"),
    "quantize_axis": lambda x, lows, highs: gq.quantize(x, lows, highs, gq.quint8, axis=1),
    "quantize_constant_range": lambda x: gq.quantize(x, -2, 3.5, gq.qint16, "MIN_FIRST"),
    "dequantize": lambda codes, low, high: gq.dequantize(codes, low, high),
    "fake_quant_args": lambda x: gq.fake_quant_with_min_max_args(x, -2, 3.5, num_bits=4),
    "fake_quant_args_gradient": lambda upstream, x: gq.fake_quant_with_min_max_args_gradient(
        upstream, x, -2, 3.5
    ),
    "fake_quant_vars": lambda x, low, high: gq.fake_quant_with_min_max_vars(x, low, high),
    "fake_quant_vars_gradient": lambda upstream, x, low, high: (
        gq.fake_quant_with_min_max_vars_gradient(upstream, x, low, high)
    ),
    "fake_quant_per_channel": lambda x, lows, highs: gq.fake_quant_with_min_max_vars_per_channel(
        x, lows, highs
    ),
    "fake_quant_per_channel_gradient": lambda upstream, x, lows, highs: (
        gq.fake_quant_with_min_max_vars_per_channel_gradient(upstream, x, lows, highs)
    ),
    "round_trip_found": lambda x: gq.quantize_and_dequantize(x, 0, 0),
    "round_trip_given": lambda x, lows, highs: gq.quantize_and_dequantize_v2(
        x, lows, highs, range_given=True, axis=1
    ),
    "round_trip_gradient": lambda upstream, x, low, high: raw_ops.QuantizeAndDequantizeV4Grad(
        gradients=upstream, input=x, input_min=low, input_max=high
    ),
    "concat": lambda codes, low, high: gq.quantized_concat(
        0, [codes, codes], [low, -1.0], [high, 9.0]
    ),
    "requantize": lambda sums, low, high: gq.requantize(sums, low, high, -0.5, 0.5, gq.quint8),
    "requantization_range": lambda sums, low, high: gq.requantization_range(sums, low, high),
    "shrink_range": lambda sums, low, high: gq.quantize_down_and_shrink_range(
        sums, low, high, gq.quint8
    ),
    "min_max": lambda x: gq.min_max(x, 1),
    "affine_quantize": lambda x, scales, zero_points: affine.quantize(
        x, scales, zero_points, "int8", axis=1
    ),
    "affine_constant_scales": lambda x: affine.quantize(x, SCALES, None, "int8", axis=-1),
    "affine_dequantize": lambda codes, scale: affine.dequantize(codes, scale, 128),
    "affine_int4": lambda x, scale: round_trip(x, scale, "int4"),
    "affine_float8": lambda x, scale: round_trip(x, scale, "float8_e4m3fn"),
    "affine_dynamic": lambda x: affine.quantize_dynamic(x, "int8", axis=1, block_size=4),
    "affine_from_range": lambda lows, highs: affine.from_range(lows, highs, "uint8"),
    "affine_fake": lambda x, scales, zero_points: affine.fake_quantize(
        x, scales, zero_points, "int8", axis=1
    ),
    "affine_fake_blocks": lambda x, block_scales: affine.fake_quantize(
        x, block_scales, 0, "int4", axis=1, block_size=4
    ),
    "format_mxfp4": lambda x: formats.dequantize(formats.quantize(x, "mxfp4", scale_rule="search")),
    "format_nvfp4": lambda x: formats.dequantize(formats.quantize(x, "nvfp4", swizzle=True)),
    "format_float8": lambda x: formats.dequantize(formats.quantize(x, "fp8", block=(2, 4))),
    "format_fake": lambda x: formats.fake_quantize(x, "uint4", block=4),
    "preprocess": lambda images: PREPARE(images),
    "resize": lambda photos: RESIZE(photos),
    "quantize_batch": lambda x, upstream: gq.quantize_batch([x, upstream], gq.qint8)[1],
}


def operands_for(call, seed, rows):
    operands, code = make_operands(seed, rows), call.__code__
    return [operands[name] for name in code.co_varnames[: code.co_argcount]]


def as_tuple(call):
    """The call with a plain tuple for its results, which every tracer can return."""

    def function(*operands):
        results = call(*operands)
        return tuple(results) if isinstance(results, tuple) else (results,)

    return function


def module_of(torch, call):
    class Module(torch.nn.Module):
        def forward(self, *operands):
            return call(*operands)

    return Module()
