"""TensorFlow's bits, names and signatures."""

import inspect

import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits, find_mismatch
from tests.support import tensorflow_oracle as oracle


def check(calls):
    assert len(calls) >= 16
    for name, arguments, expected in calls:
        mismatch = find_mismatch(oracle.ours(name, arguments), expected)
        assert mismatch is None, f"{name}: {mismatch.description}, given {arguments}"


@pytest.mark.parametrize("family", oracle.FAMILIES)
@pytest.mark.variants
def test_recorded_vectors(family, backend):
    check(oracle.recorded(family))


@pytest.mark.peer
@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_live(family, backend, tf):
    check(oracle.live(tf, family, ranges=12, size=300))


def signature(function):
    return [
        (name, getattr(parameter.default, "name", parameter.default))
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "out"
    ]


@pytest.mark.peer
def test_every_function_of_tf_quantization_has_its_signature(tf):
    names = [name for name, _ in inspect.getmembers(tf.quantization, inspect.isfunction)]
    assert len(names) == 11
    for name in names:
        assert signature(getattr(gq, name)) == signature(getattr(tf.quantization, name)), name


@pytest.mark.peer
@pytest.mark.parametrize("name", gq.raw_ops.__all__)
def test_raw_ops_have_their_signatures(name, tf):
    assert signature(getattr(gq.raw_ops, name)) == signature(getattr(tf.raw_ops, name))


@pytest.mark.peer
def test_results_have_tensorflows_class_names_and_fields(tf):
    examples = {
        name: arguments for f in oracle.FAMILIES for name, arguments, _ in oracle.recorded(f)
    }
    tuples = 0
    for name, arguments in examples.items():
        ours, theirs = oracle.ours(name, arguments), oracle.call_tensorflow(tf, name, arguments)
        if isinstance(theirs, tuple):
            assert (type(ours).__name__, ours._fields) == (type(theirs).__name__, theirs._fields)
            tuples += 1
    assert tuples == 9


@pytest.mark.peer
def test_eager_tensors_and_dtypes_give_tensors(tf):
    x = tf.constant([[-1.0, 0.3], [0.7, 2.0]])
    theirs = tf.quantization.quantize(x, -1, 2, tf.quint16)
    for code_type in (tf.quint16, tf.uint16, tf.quint16.as_numpy_dtype):
        ours = gq.quantize(x, tf.constant(-1.0), tf.Variable(2.0), code_type)
        assert ours.output.dtype == tf.quint16
        assert_same_bits(ours, theirs)
    assert_same_bits(gq.dequantize(*theirs), tf.quantization.dequantize(*theirs))
    assert_same_bits(
        gq.dequantize(*theirs, dtype=tf.bfloat16),
        tf.quantization.dequantize(*theirs, dtype=tf.bfloat16),
    )
    assert gq.min_max(tf.cast(x, tf.bfloat16)) == (-1, 2)
    assert_same_bits(
        gq.raw_ops.QuantizeAndDequantizeV3(
            input=x, input_min=-1, input_max=1, num_bits=tf.constant(3)
        ),
        tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-1, input_max=1, num_bits=3),
    )


@pytest.mark.peer
def test_quantized_tensors_are_not_taken_for_values(tf):
    with pytest.raises(TypeError, match="holds qint8 codes, which are not values"):
        gq.min_max(tf.quantization.quantize([1.0], -1, 1, tf.qint8).output)
