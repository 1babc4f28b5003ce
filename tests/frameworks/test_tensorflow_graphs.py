"""What a TensorFlow program needs beyond the right bits."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore")]
X = np.float32([[7.1, 9.1], [-1, 70]])


def quarters(x):
    return gq.fake_quant_with_min_max_args(x, 0, 63.75)


@pytest.mark.parametrize("in_graph", [False, True])
def test_tensorflow_takes_our_codes(in_graph, tf):
    def round_trip(quantization, x):
        codes = quantization.quantize(x, -1, 9, tf.qint8)
        assert codes.output.dtype == tf.qint8
        return tf.quantization.dequantize(*codes)

    run = tf.function(round_trip) if in_graph else round_trip
    assert_same_bits(run(gq, tf.constant(X)), run(tf.quantization, tf.constant(X)))


def test_an_unknown_rank(tf):
    function = tf.function(quarters, input_signature=[tf.TensorSpec(None)])
    assert function(X).numpy().tolist() == [[7, 9], [0, 63.75]]
    assert function(0.3).numpy() == 0.25


def test_a_bad_constant_fails_when_the_graph_is_built(tf):
    with pytest.raises(ValueError, match="min"):
        tf.function(lambda x: gq.fake_quant_with_min_max_args(x, 1, 0)).get_concrete_function(X)


def test_a_graph_reads_its_variables_at_each_call(tf):
    high = tf.Variable(63.75)
    function = tf.function(lambda: gq.fake_quant_with_min_max_vars(X, 0, high))
    assert function()[1, 1] == 63.75
    high.assign(255)
    assert function()[1, 1] == 70


def in_bits(ops, x, bits, **options):
    return ops.QuantizeAndDequantizeV3(input=x, input_min=-8, input_max=9, num_bits=bits, **options)


@pytest.mark.parametrize("shape", [[2, 2], [None, 2], None])
@pytest.mark.parametrize("options", [{}, {"range_given": False, "axis": 1, "signed_input": False}])
def test_a_traced_num_bits(shape, options, tf):
    def traced(ops):
        def value_and_gradient(x, bits):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = in_bits(ops, x, bits, **options)
                assert y.shape == x.shape
            return y, tape.gradient(y, x, x)

        signature = [tf.TensorSpec(shape), tf.TensorSpec([], tf.int32)]
        return tf.function(value_and_gradient, input_signature=signature)

    ours = traced(gq.raw_ops)
    for bits in (2, 5, 8, 20):
        expected = in_bits(gq.raw_ops, X, bits, **options)
        assert_same_bits(ours(X, bits), (expected, X))
        if not options:
            assert_same_bits(ours(X, bits), traced(tf.raw_ops)(X, bits))
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_bits is 63; expected 1 to"):
        ours(X, 63)


@pytest.mark.parametrize("is_keras", [False, True])
def test_a_graph_reads_num_bits_from_a_variable_at_each_call(is_keras, tf):
    variable = tf.keras.Variable if is_keras else tf.Variable
    weights, bits = variable(X), variable(8, dtype="int32", trainable=False)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            y = in_bits(gq.raw_ops, weights, bits)
        return y, in_bits(gq.raw_ops, X, bits), tape.gradient(y, weights)

    for count in (8, 3):
        bits.assign(count)
        expected = in_bits(tf.raw_ops, X, count)
        assert_same_bits(step(), (expected, expected, np.ones_like(X)))


def test_open_shapes_are_judged_when_the_graph_runs(tf):
    x, scales = np.float32(np.arange(16).reshape(2, 8)), np.float32([[0.5], [2]])
    for call, operands, shapes in [
        (
            lambda x, m: gq.fake_quant_with_min_max_vars(x, -m, m),
            (x, np.float32(5)),
            ([2, 8], None),
        ),
        (
            lambda x, m: gq.fake_quant_with_min_max_vars_per_channel(x, -m, m),
            (x, x[1]),
            ([2, 8], None),
        ),
        (lambda x: gq.min_max(x, 4), (x.reshape(1, 1, 2, 2, 4),), (None,)),
        (
            lambda x, s: gq.affine.fake_quantize(x, s, 0, "int4", axis=1, block_size=8),
            (x, scales),
            ([2, None], [2, 1]),
        ),
    ]:
        function = tf.function(call, input_signature=[*map(tf.TensorSpec, shapes)])
        assert_same_bits(function(*operands), call(*operands))


def test_vectorized_map_refuses_a_gradient(tf):
    x = tf.Variable(X)
    with tf.GradientTape(persistent=True) as tape:
        mapped = tf.map_fn(quarters, x)
    assert tape.gradient(mapped, x).numpy().tolist() == [[1, 1], [0, 0]]
    assert_same_bits(tf.vectorized_map(quarters, x), mapped)
    with pytest.raises(Exception, match=r"use tf\.map_fn"), tape:
        tape.gradient(tf.vectorized_map(quarters, x), x)


def test_xla_refuses(tf):
    with pytest.raises(tf.errors.InvalidArgumentError, match="EagerPyFunc"):
        tf.function(quarters, jit_compile=True)(X)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_saved_model_refuses(is_nested, tf, tmp_path):
    module, inner = tf.Module(), tf.function(quarters) if is_nested else quarters
    module.call = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None])])
    with pytest.raises(ValueError, match="cannot be part of a SavedModel"):
        tf.saved_model.save(module, str(tmp_path))


def test_a_keras_export_refuses(tf, tmp_path):
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Lambda(quarters)])
    assert model.predict(X, verbose=0).tolist() == [[7, 9], [0, 63.75]]
    with pytest.raises(ValueError, match="cannot be part of a SavedModel"):
        model.export(str(tmp_path), verbose=False)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FakeQuantWithMinMaxArgs", {"inputs": X, "min": -1, "num_bits": 4}),
        ("FakeQuantWithMinMaxArgsGradient", {"gradients": X, "inputs": X, "max": 8}),
        ("FakeQuantWithMinMaxVars", {"inputs": X, "min": -1, "max": 8, "narrow_range": True}),
        ("FakeQuantWithMinMaxVarsGradient", {"gradients": X, "inputs": X, "min": 0, "max": 8}),
        ("FakeQuantWithMinMaxVarsPerChannel", {"inputs": X, "min": [0, -1], "max": [8, 9]}),
        (
            "FakeQuantWithMinMaxVarsPerChannelGradient",
            {"gradients": X, "inputs": X, "min": [0, -1], "max": [8, 9]},
        ),
        ("QuantizedConcat", {"concat_dim": 1, "input_mins": [0, -1], "input_maxes": [8, 9]}),
    ],
)
def test_raw_ops_take_tensorflows_keywords(name, arguments, tf):
    if name == "QuantizedConcat":
        arguments = arguments | {"values": [tf.constant([[3, 200]], tf.quint8)] * 2}
    ours, theirs = (getattr(ops, name)(**arguments) for ops in (gq.raw_ops, tf.raw_ops))
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    assert_same_bits(ours, theirs)
