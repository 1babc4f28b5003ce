"""for_onnx gives a model the codes that its own QuantizeLinear would."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.peer
PIXELS = np.arange(256 * 3, dtype=np.uint8).reshape(1, 16, 16, 3)
NORMALISATION = {"divisor": 127.5, "mean": 1}  # Every pixel then lies on a tie.
CONSTANTS = "<float s = {0.00784313725}, int8 z = {-1}, float[3] each = {1, 2, 3}>"


def model(inputs, body, constants=CONSTANTS):
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    text = f"{header} net ({inputs}) => (float[N, 3, 16, 16] y) {constants} {{ {body} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def run(serialized, x):
    return pytest.importorskip("onnxruntime").InferenceSession(serialized).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int8[N, 3, 16, 16] x", "y = DequantizeLinear(x, s, z)"),
        (
            "int8[1, 16, 16, 3] x",
            "t = Transpose<perm = [0, 3, 1, 2]>(x) y = DequantizeLinear(t, s, z)",
        ),
        ("int8[N, 3, H, W] x", "c = Constant<value = int8 {-1}>() y = DequantizeLinear(x, s, c)"),
        *(
            ("int8[N, 3, 16, 16] x", f"{steps} y = DequantizeLinear({operands})")
            for steps, operands in (
                ("c = Cast<to = 3>(x)", "c, s, z"),
                ("c = Cast<to = 5>(x) w = Constant<value = int16 {-1}>()", "c, s, w"),
                ("f = Cast<to = 1>(x) c = Cast<to = 3>(f)", "c, s, z"),
                ("c = Constant<value_float = 0.00784313725>()", "x, c, z"),
                ("c = Constant<value_floats = [0.00784313725]>()", "x, c, z"),
                ("c = Identity(s) w = Identity(z) n = Size(x)", "x, c, w"),
            )
        ),
    ],
)
def test_codes_take_the_scale_of_their_dequantizer(inputs, body, tmp_path):
    whole = model(
        "float[N, 3, 16, 16] x", "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    )
    floats = gq.Preprocessor.for_onnx(whole, **NORMALISATION)(PIXELS)
    assert_same_bits(floats, (PIXELS / np.float32(127.5) - 1).transpose(0, 3, 1, 2))
    (path := tmp_path / "cut.onnx").write_bytes(model(inputs, body))
    assert_same_bits(
        run(path, gq.Preprocessor.for_onnx(path, **NORMALISATION)(PIXELS)), run(whole, floats)
    )


def test_raw_bytes_halves_and_inputs_by_name():
    both = model("uint8[N, 3, 16, 16] x, float16[N, 1, 8, 8] mask", "y = Cast<to = 1>(x)")
    assert_same_bits(
        gq.Preprocessor.for_onnx(both, input="x")(PIXELS), PIXELS.transpose(0, 3, 1, 2)
    )
    resize = gq.Resize((8, 8), like="opencv")
    mask = gq.Preprocessor.for_onnx(both, input=1, resize=resize)([np.ones((30, 20), np.uint8)])
    assert_same_bits(mask, np.ones((1, 1, 8, 8), np.float16))
    with pytest.raises(ValueError, match="0 for 'x', 1 for 'mask'"):
        gq.Preprocessor.for_onnx(both)
    with pytest.raises(ValueError, match=r"resize gives \(8, 8\); the model expects \(16, 16\)"):
        gq.Preprocessor.for_onnx(both, input="x", resize=resize)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = DequantizeLinear(x, each)", "a scale for each slice"),
        ("t = Neg(s) y = DequantizeLinear(x, t)", "computed by the model"),
        ("t = DequantizeLinear(x, s) y = DequantizeLinear(x, s, z)", "2 scales"),
        ("t = Neg(x) y = DequantizeLinear(t, s)", "goes to a Neg node"),
        ("c = Cast<to = 6>(x) t = Neg(c) y = DequantizeLinear(t, s)", "goes to a Neg node"),
        ("c = Cast<to = 2>(x) y = DequantizeLinear(c, s)", "from int8 to uint8"),
        ("t = Cast<to = 1>(x) u = DequantizeLinear(x, s) y = Add(t, u)", "2 scales"),
        *(
            (f"c = Constant<value_float = {scale}>() y = DequantizeLinear(x, c)", f"scale {scale}")
            for scale in ("0.0", "inf", "nan")
        ),
        ("c = Constant<value = float {0}>() y = DequantizeLinear(x, c)", "scale 0.0"),
        (
            "t = DequantizeLinear(x, s) b = Constant<value = bool {1}>() y = If(b) <"
            "then_branch = yes () => (u) { u = DequantizeLinear(x, s, z) },"
            "else_branch = no () => (v) { v = Identity(t) }>",
            "goes to a If node",
        ),
    ],
)
def test_codes_without_one_scale_are_refused(body, message):
    with pytest.raises(ValueError, match=message):
        gq.Preprocessor.for_onnx(model("int8[N, 3, 16, 16] x", body))


def test_floats_that_the_model_takes_for_codes_are_refused():
    body = "c = Cast<to = 2>(x) y = DequantizeLinear(c, s)"
    with pytest.raises(ValueError, match="from float32 to uint8"):
        gq.Preprocessor.for_onnx(model("float[N, 3, 16, 16] x", body), **NORMALISATION)


@pytest.mark.parametrize(
    ("dtype", "body", "limits"),
    [
        ("uint8", "c = Cast<to = 2>(x) y = DequantizeLinear(c, s)", "0 to 2"),
        ("int8", "y = DequantizeLinear(x, s, z)", "-0.9961 to 1.004"),
        ("float8e4m3fn", "y = DequantizeLinear(x, s)", "-3.514 to 3.514"),
        ("float", "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", "-0.9961 to 1.004"),
        ("float", "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", "0 to 2"),
        ("float", "q = QuantizeLinear<output_dtype = 3>(x, s) y = Cast<to = 1>(q)", "-1.004 to"),
    ],
)
def test_pixels_that_would_mostly_saturate_are_refused(dtype, body, limits):
    serialized = model(f"{dtype}[N, 3, 16, 16] x", body)
    with pytest.raises(ValueError, match=f"from {limits}.* would saturate. Pass the divisor"):
        gq.Preprocessor.for_onnx(serialized)
    assert gq.Preprocessor.for_onnx(serialized, divisor=255)(PIXELS).shape == (1, 3, 16, 16)


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, each) y = DequantizeLinear(q, each)",
        "t = Neg(s) q = QuantizeLinear(x, t) y = DequantizeLinear(q, t)",
        "t = Mul(x, s) q = QuantizeLinear(t, s) y = DequantizeLinear(q, s)",
    ],
)
def test_floats_pass_where_the_model_shows_no_one_range(body):
    prepare = gq.Preprocessor.for_onnx(model("float[N, 3, 16, 16] x", body))
    assert_same_bits(prepare(PIXELS), np.float32(PIXELS).transpose(0, 3, 1, 2))


@pytest.mark.parametrize("shape", ["N, C, H, W", "1, 3, 4, 4"])
def test_a_shape_that_does_not_show_the_channels_needs_a_layout(shape):
    unclear, pixels = model(f"float[{shape}] x", "y = Identity(x)"), PIXELS[:, :4, :4]
    with pytest.raises(ValueError, match="and a layout"):
        gq.Preprocessor.for_onnx(unclear)
    assert_same_bits(
        gq.Preprocessor.for_onnx(unclear, layout="NCHW")(pixels),
        np.float32(pixels).transpose(0, 3, 1, 2),
    )


def test_a_damaged_file_is_refused():
    whole = model("float[N, 3, 16, 16] x", "y = Identity(x)")
    for damaged in (whole[:-40], b"", b"version https://git-lfs"):
        with pytest.raises(ValueError, match="damaged, or is no ONNX model"):
            gq.Preprocessor.for_onnx(damaged)


@pytest.mark.parametrize("dtype", ["int8", "float"])
def test_a_damaged_byte_gives_a_value_error_or_no_harm(dtype):
    operator = "QuantizeLinear" if dtype == "float" else "DequantizeLinear"
    cast = "Cast<to = 1>" if dtype == "float" else "Cast<to = 3>"
    body = (
        f"w = Constant<value = int8 {{-1}}>() t = Identity(s) c = {cast}(x) y = {operator}(c, t, w)"
    )
    whole, causes = model(f"{dtype}[N, 3, 16, 16] x", body), []
    for index, old in enumerate(whole):
        for byte in {0, 1, 8, 14, 99, 255, old ^ 1, old ^ 8}:
            try:
                gq.Preprocessor.for_onnx(
                    whole[:index] + bytes([byte]) + whole[index + 1 :], std=255
                )
            except ValueError as error:
                causes.append(str(error))
    assert any("an unknown name or type: 99" in cause for cause in causes)


def test_a_scale_in_a_file_beside_the_model(tmp_path):
    onnx, whole = (
        pytest.importorskip("onnx"),
        model("int8[N, 3, 16, 16] x", "y = DequantizeLinear(x, s)"),
    )
    loaded = onnx.load_from_string(whole)
    for tensor in loaded.graph.initializer:  # Only raw bytes are moved out.
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    path = tmp_path / "model.onnx"
    onnx.save(loaded, path, save_as_external_data=True, location="data", size_threshold=0)
    assert_same_bits(
        *(gq.Preprocessor.for_onnx(one, **NORMALISATION)(PIXELS) for one in (path, whole))
    )
    (tmp_path / "data").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx is damaged.*'s' cannot be read"):
        gq.Preprocessor.for_onnx(path, **NORMALISATION)
