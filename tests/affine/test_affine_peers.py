"""gq.affine against ONNX, ONNX Runtime, LiteRT, torch, ml_dtypes and the LiteRT converter."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from gpuquant import affine, litert, testing
from gpuquant.testing import assert_same_bits
from tests.support import litert_models

pytestmark = pytest.mark.peer


def tie_probes(rng, dtype, count=25):
    """A scale, a zero point, and the floats on and beside every tie, in whole groups of 8."""
    limits = np.iinfo(dtype)
    for scale in np.float32([1, 0.1, 2 / 255, *10 ** rng.uniform(-4, 2, count)]):
        zero_point = 0 if limits.bits == 16 else int(rng.integers(limits.min, limits.max))
        steps = np.linspace(limits.min - 4, limits.max + 4, 264).round() - zero_point + 0.5
        yield scale, zero_point, testing.neighbours((steps * scale).astype(np.float32))


@cache
def onnx_cases():
    loader = pytest.importorskip("onnx.backend.test.loader")
    with np.errstate(all="ignore"):
        cases = loader.load_model_tests(kind="node")
    return [c for c in cases if "quantizelinear" in c.name and "expanded" not in c.name]


def packed(codes):
    """By ONNX's own serialiser."""
    import onnx

    if "int4" in codes.dtype.name:
        return np.frombuffer(onnx.numpy_helper.from_array(codes).raw_data, np.uint8)
    return codes


def test_the_onnx_node_cases(backend):
    onnx = pytest.importorskip("onnx")
    cases = [c for c in onnx_cases() if "int2" not in c.name and "float4" not in c.name]
    assert (len(onnx_cases()), len(cases)) == (
        (30, 24) if onnx.__version__.startswith("1.23.") else (31, 25)
    )
    for case in cases:
        (node,) = case.model.graph.node
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        (x, *parameters), expected = (
            [
                onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v)
                for v in side
            ]
            for side in case.data_sets[0]
        )
        options = {"axis": attributes.get("axis", 1), "block_size": attributes.get("block_size")}
        scale, zero_point, *_ = *parameters, None, None
        if node.op_type == "DynamicQuantizeLinear":
            actual = affine.quantize_dynamic(x, np.uint8, symmetric=False)
        elif node.op_type == "QuantizeLinear":
            actual = affine.quantize(x, scale, zero_point, expected[0].dtype, **options)
        else:
            options["output_dtype"] = expected[0].dtype
            actual = affine.dequantize(
                packed(x), scale, zero_point, code_type=x.dtype, shape=x.shape, **options
            )
            assert_same_bits(affine.dequantize(x, scale, zero_point, **options), actual)
        mismatch = testing.find_mismatch(actual, tuple(map(packed, expected)))
        assert mismatch is None, (case.name, mismatch)


def onnx_runtime(operator, inputs, outputs=1, **attributes):
    pytest.importorskip("onnxruntime")
    from bench.onnx_models import session_for

    return tuple(session_for(operator, inputs, outputs, **attributes)())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_onnx_runtime_on_ties(dtype, backend, rng):
    scales, zero_points, rows = map(np.array, zip(*tie_probes(rng, dtype), strict=True))
    zero_points = zero_points.astype(dtype)
    in_blocks = [np.repeat(values[:, None], 14, axis=1) for values in (scales, zero_points)]
    for x, parameters, options in [
        (rows[2], (scales[2, ...], zero_points[2, ...]), {}),
        (rows, (scales, zero_points), {"axis": 0}),
        (rows.T.copy(), (scales, zero_points), {"axis": 1}),
        (rows, in_blocks, {"axis": 1, "block_size": 100}),
        (rows.T.copy(), [values.T.copy() for values in in_blocks], {"axis": 0, "block_size": 100}),
    ]:
        codes = affine.quantize(x, *parameters, dtype, **options)
        assert_same_bits(codes, onnx_runtime("QuantizeLinear", [x, *parameters], **options))
        restored = affine.dequantize(codes, *parameters, **options)
        assert_same_bits(
            restored, onnx_runtime("DequantizeLinear", [codes, *parameters], **options)
        )


def test_onnx_runtimes_own_4_bit_weights_with_their_negative_and_zero_scales(backend, rng):
    runtime = pytest.importorskip("onnxruntime.capi._pybind_state")
    weights = rng.standard_normal((64, 6), np.float32)
    weights[:32, 2] = 0
    codes, scale = np.zeros(weights.size // 2, np.uint8), np.zeros((2, 6), np.float32)
    runtime.quantize_qdq_matmul_4bits(codes, weights, scale, np.zeros(6, np.uint8), 32, 6, 64, True)
    assert (scale < 0).any() and scale[0, 2] == 0
    options = {"axis": 0, "block_size": 32, "code_type": "int4", "shape": weights.shape}
    restored = affine.dequantize(codes, backend.put(scale), 0, **options)
    assert (abs(restored - weights) <= abs(scale).repeat(32, axis=0)).all()


def test_onnx_runtimes_dynamic_quantization(backend, rng):
    for low, high in [(0, 0), (-1, 1), *testing.random_ranges(rng, 30)]:
        x = np.linspace(low, high, 511, dtype=np.float32)
        ours = affine.quantize_dynamic(x, np.uint8, symmetric=False)
        assert_same_bits(ours, onnx_runtime("DynamicQuantizeLinear", [x], 3))


@pytest.mark.parametrize(
    ("resolver", "rounding"), [("AUTO", "reciprocal_even"), ("BUILTIN_REF", "divide_away")]
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_litert_interpreter_on_ties(resolver, rounding, dtype, backend, rng):
    for scale, zero_point, x in tie_probes(rng, dtype):
        model = litert_models.quantizer(x.shape, dtype, [scale], [zero_point])
        ours = affine.quantize(x, scale, zero_point, dtype, rounding=rounding)
        assert_same_bits(ours, litert_models.interpret(model, x, resolver))


@pytest.mark.parametrize(("dtype", "count"), [(np.int8, 28), (np.int8, 1), (np.int16, 1)])
def test_a_models_tensor_rounds_as_the_default_interpreter_does(dtype, count, rng, tmp_path):
    scales, zero_points, x = map(np.array, zip(*list(tie_probes(rng, dtype))[-count:], strict=True))
    model = litert_models.quantizer(x.shape, dtype, scales, zero_points)
    (tmp_path / "model.tflite").write_bytes(model)
    (output,) = litert.read(tmp_path / "model.tflite").outputs
    assert_same_bits(output.quantize(x), litert_models.interpret(model, x))


@pytest.mark.filterwarnings("ignore:.*quantize_per_tensor")
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_torchs_quantize_per_tensor_on_ties(dtype, backend, torch, rng):
    kind = getattr(torch, f"q{np.dtype(dtype)}")
    rounding = "fused_even" if torch.__version__ >= "2.13" else "reciprocal_even"
    for scale, zero_point, x in tie_probes(rng, dtype):
        theirs = torch.quantize_per_tensor(torch.tensor(x), float(scale), zero_point, kind)
        options = {"dtype": dtype, "rounding": rounding}
        assert_same_bits(affine.quantize(x, scale, zero_point, **options), theirs.int_repr())
        assert_same_bits(affine.fake_quantize(x, scale, zero_point, **options), theirs.dequantize())


def test_torchs_fake_quantize_on_ties(backend, torch, rng):
    for scale, zero_point, x in tie_probes(rng, np.int8):
        theirs = torch.fake_quantize_per_tensor_affine(
            torch.tensor(x), float(scale), zero_point, -128, 127
        )
        codes = affine.quantize(x, scale, zero_point, np.int8, rounding="reciprocal_even")
        assert (affine.dequantize(codes, scale, zero_point) == theirs.numpy()).all()


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_ml_dtypes_on_every_fp8_code_and_tie(dtype, backend):
    values = testing.every_value(dtype)
    assert_same_bits(
        affine.dequantize(values.view(np.uint8), 1, 0, code_type=dtype), values.astype(np.float32)
    )
    finite = np.sort(values[np.isfinite(values)].astype(np.float32))
    x = np.concatenate([finite, testing.neighbours((finite[1:] + finite[:-1]) / 2)])
    assert_same_bits(affine.quantize(x, 1, 0, dtype), x.astype(dtype))
    beyond = affine.quantize([np.inf, -1e9, np.nan], 1, 0, dtype)
    assert beyond.view(np.uint8)[-1] == 0x7F
    beyond = beyond.astype(np.float32)
    assert_same_bits(beyond, np.float32([finite[-1], finite[0], np.nan]))


@cache
def converted(source, dtype):
    """Ranges, and the scale and zero point that the converter gives a model input of each."""
    import tensorflow as tf

    rng = np.random.default_rng(3)
    widths, steps = 10 ** rng.uniform(-3, 2, 40), rng.integers(0, 255, 40) + 0.5
    on_ties = np.stack([-steps * widths, (255 - steps) * widths], axis=1) / 255
    # For [0, 0] in int16 the converter's scale is subnormal, and so of no use.
    tiny = [(-1e-7, 2e-7), (0, 9e-7), (3e-6, 3.5e-6)] + [(0, 0)] * (
        source == "calibration" and dtype != "int16"
    )
    ranges = np.float32([(-1, 1), (-0.1, 0.1), *tiny, *testing.random_ranges(rng, 12), *on_ties])

    def model(*inputs):
        if source == "fake_quant":
            fake = tf.quantization.fake_quant_with_min_max_args
            inputs = [
                fake(x, float(low), float(high))
                for x, (low, high) in zip(inputs, ranges, strict=True)
            ]
        return [tf.reshape(x, [2, 1]) for x in inputs]

    specs = [tf.TensorSpec([1, 2]) for _ in ranges]
    function = tf.function(model, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if source == "calibration":
        converter.representative_dataset = lambda: [[bounds[None] for bounds in ranges]]
    if dtype == "int16":
        sixteen = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [sixteen]
    converter.inference_input_type = tf.as_dtype(dtype)
    from ai_edge_litert.interpreter import Interpreter

    details = Interpreter(model_content=converter.convert()).get_input_details()
    scales, zero_points = zip(*(detail["quantization"] for detail in details), strict=True)
    return ranges, (np.float32(scales), np.array(zero_points, dtype))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("calibration", "int8"),
        ("calibration", "uint8"),
        ("calibration", "int16"),
        ("fake_quant", "int8"),
        ("fake_quant", "uint8"),
    ],
)
def test_from_range_is_the_converters(source, dtype, backend, tf):
    pytest.importorskip("ai_edge_litert")
    ranges, expected = converted(source, dtype)
    assert_same_bits(affine.from_range(*ranges.T, dtype, source=source), expected)
