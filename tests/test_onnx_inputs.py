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
    ],
)
def test_codes_without_one_scale_are_refused(body, message):
    with pytest.raises(ValueError, match=message):
        gq.Preprocessor.for_onnx(model("int8[N, 3, 16, 16] x", body))


def test_a_dynamic_axis_of_channels_needs_a_layout():
    dynamic = model("float[N, C, H, W] x", "y = Identity(x)")
    with pytest.raises(ValueError, match="and a layout"):
        gq.Preprocessor.for_onnx(dynamic)
    assert gq.Preprocessor.for_onnx(dynamic, layout="NCHW")(PIXELS).shape == (1, 3, 16, 16)


def test_a_damaged_file_is_refused():
    whole = model("float[N, 3, 16, 16] x", "y = Identity(x)")
    for damaged in (whole[:-40], b"", b"version https://git-lfs"):
        with pytest.raises(ValueError, match="damaged, or is no ONNX model"):
            gq.Preprocessor.for_onnx(damaged)
