"""Errors name the argument, the value received and what is accepted."""

import numpy as np
import pytest

import gpuquant as gq

X, CODES, WIDE = np.ones((2, 3), np.float32), np.ones(3, np.uint8), np.ones(3, np.int32)


def quantize(**changes):
    return gq.quantize(**{"input": X, "min_range": 0, "max_range": 1, "T": gq.qint8} | changes)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: quantize(T="float32"), TypeError, r"T is 'float32'; expected int8 \(qint8\)"),
        (lambda: quantize(T=int), TypeError, "T is <class 'int'>"),
        (lambda: quantize(mode="scaled"), ValueError, "mode is 'scaled'; expected one of MIN_"),
        (lambda: quantize(round_mode="HALF_UP"), ValueError, "round_mode is 'HALF_UP'"),
        (lambda: quantize(round_mode="HALF_TO_EVEN"), ValueError, "only SCALED"),
        (lambda: quantize(narrow_range="no"), TypeError, "narrow_range is 'no'"),
        (lambda: quantize(axis=1.0), TypeError, "axis is 1.0"),
        (
            lambda: quantize(axis=2),
            ValueError,
            "axis is 2 for an input of rank 2; expected -2 to 1",
        ),
        (lambda: quantize(axis=0), ValueError, r"min_range has shape \(\); expected shape \(2,\)"),
        (
            lambda: quantize(max_range=[1, 2]),
            ValueError,
            r"max_range has shape \(2,\); expected one",
        ),
        (lambda: quantize(min_range=2), ValueError, "min_range is 2.0 and max_range is 1.0"),
        (lambda: quantize(max_range=np.nan), ValueError, "max_range is nan; expected a finite"),
        (lambda: quantize(max_range=1e39), ValueError, "expected a finite float32 bound"),
        (lambda: quantize(max_range=None), TypeError, "max_range has dtype object"),
        (lambda: quantize(max_range="1"), TypeError, "max_range has dtype <U1"),
        (
            lambda: quantize(min_range=[0, 0], max_range=[1, np.inf], axis=0),
            ValueError,
            r"max_range\[1\] is inf",
        ),
        (lambda: quantize(ensure_minimum_range=np.nan), ValueError, "ensure_minimum_range is nan"),
        (
            lambda: quantize(max_range=1e20, ensure_minimum_range=1e20),
            ValueError,
            "keep the range finite",
        ),
        (lambda: quantize(input=X * 1j), TypeError, "input has dtype complex64; expected real"),
        (lambda: quantize(input=[[1], [2, 3]]), TypeError, "input is not a usable array"),
        (lambda: quantize(input=np.ma.masked_less(X, 0)), TypeError, "mask would be ignored"),
        (lambda: gq.dequantize([1, 2], 0, 1), TypeError, "input has dtype int64; expected int8"),
        (lambda: gq.dequantize(CODES, 0, 1, dtype="float64"), TypeError, "dtype is 'float64'"),
        (lambda: gq.requantization_range(CODES, 0, 1), TypeError, "dtype uint8; expected int32"),
        (lambda: gq.requantize(WIDE, 0, 1, 0.5, 1, gq.qint8), ValueError, "expected 0 or less"),
        (lambda: gq.requantize(WIDE, 0, 1, 0, 1, gq.qint16), TypeError, "out_type is"),
        (lambda: gq.fake_quant_with_min_max_args(X, 1, 1), ValueError, "expected min < max"),
        (
            lambda: gq.fake_quant_with_min_max_args(X, num_bits=17),
            ValueError,
            "17; expected 2 to 16",
        ),
        (
            lambda: gq.fake_quant_with_min_max_args_gradient(X[0], X),
            ValueError,
            "gradients has shape",
        ),
        (lambda: gq.quantize_and_dequantize(X, 0, 1, num_bits=62), ValueError, "expected 1 to 61"),
        (lambda: gq.quantized_concat(0, [CODES], [0], [1]), ValueError, "at least 2"),
        (
            lambda: gq.quantized_concat(-1, [CODES] * 2, [0, 0], [1, 1]),
            ValueError,
            "concat_dim is -1",
        ),
        (
            lambda: gq.quantized_concat(0, [CODES, WIDE], [0, 0], [1, 1]),
            TypeError,
            r"values\[1\] has dtype",
        ),
        (
            lambda: gq.quantized_concat(0, [CODES, CODES[None]], [0, 0], [1, 1]),
            ValueError,
            r"values\[1\] has shape",
        ),
        (lambda: gq.use_backend("gpu").__enter__(), ValueError, "backend is 'gpu'"),
        (lambda: gq.quantized_concat(0, [CODES[0]] * 2, [0, 0], [1, 1]), ValueError, "a scalar"),
        (lambda: gq.fake_quant_with_min_max_vars_per_channel(1, [0], [1]), ValueError, "rank 1 or"),
        (lambda: gq.set_num_threads(0), ValueError, "count is 0"),
    ],
)
def test_message(call, error, message):
    with pytest.raises(error, match=message):
        call()
