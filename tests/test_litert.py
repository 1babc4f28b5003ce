"""Reading .tflite models, and the inspect command."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.cli import main
from gpuquant.testing import assert_same_bits
from tests import litert_models

pytestmark = pytest.mark.peer
ADD, SVDF, GELU = 0, 27, 150
SCORES = ("scores\x1b[0m", (-1, 2), "float32")


@pytest.fixture
def save(tmp_path):
    pytest.importorskip("tflite")

    def save(shape=(-1, 4, 6, 3), dtype="int8", affine=([0.5], [-3]), subgraphs=((ADD,),)):
        path = tmp_path / "model.tflite"
        path.write_bytes(litert_models.build([("image", shape, dtype, *affine), SCORES], subgraphs))
        return path

    return save


def test_inputs_quantize_and_float_outputs_pass_through(save):
    model = gq.litert.read(save())
    (image,), (scores,) = model.inputs, model.outputs
    assert image == gq.litert.Tensor("image", (-1, 4, 6, 3), "int8", 0.5, -3, None)
    assert image.quantize([1.0]).tolist() == [-1]
    assert image.dequantize(np.int8([127])).tolist() == [65]
    x = np.float32([0.3])
    assert scores.scale == 0 and scores.quantize(x) is x and scores.dequantize(x) is x


def test_for_litert_takes_type_layout_and_size_from_the_model(save):
    image = np.full((1, 4, 6, 3), 10, np.uint8)
    prepare = gq.Preprocessor.for_litert(save(), divisor=2)
    assert_same_bits(prepare(image), np.full(image.shape, 7, np.int8))
    for wrong in (image[:, :3], image[..., :1]):
        with pytest.raises(ValueError, match=r"the model expects \(4, 6, 3\)"):
            prepare(wrong)
    assert gq.Preprocessor.for_litert(save((1, 3, 4, 6)))(image).shape == (1, 3, 4, 6)
    assert gq.Preprocessor.for_litert(save((1, -1, -1, 3)))(image).shape == image.shape
    floats = gq.Preprocessor.for_litert(save(dtype="float32", affine=()), divisor=4)
    assert_same_bits(floats(image), np.full(image.shape, 2.5, np.float32))
    assert_same_bits(gq.Preprocessor.for_litert(save(dtype="uint8", affine=()))(image), image)
    with pytest.raises(ValueError, match="expected images"):
        gq.Preprocessor.for_litert(save((1, 128)))


@pytest.mark.parametrize(
    ("extra", "kind", "runs"),
    [
        (GELU, "builtin", True),
        ("FlexErf", "select_tf", False),
        ("Mine", "custom", False),
        (999, "unknown", None),
    ],
)
def test_operators_of_all_subgraphs_are_sorted(extra, kind, runs, save, capsys):
    path = str(save(subgraphs=[(ADD, SVDF), (ADD, extra)]))
    assert main(["inspect", path, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    name = {GELU: "GELU", 999: "operator 999"}.get(extra, extra)
    assert {tuple(operator.values()) for operator in report["operators"]} == {
        ("ADD", "builtin", 2, False),
        ("SVDF", "builtin", 1, True),
        (name, kind, 1, False),
    }
    assert report["runs_on_stock_runtime"] is runs
    assert main(["inspect", path]) == 0
    text = capsys.readouterr().out
    assert "input 0: image int8[-1, 4, 6, 3], scale 0.5, zero point -3" in text
    assert "SVDF (experimental)" in text and name in text and "\x1b" not in text


@pytest.mark.parametrize("name", [*gq.litert.SHIPPED_CUSTOM_OPERATORS, "Mine"])
def test_the_verdict_on_custom_operators_is_the_interpreters(name, save):
    path = save(subgraphs=[(name,)])
    # Apart, because an operator that is found may well crash on this model's empty options.
    script = (
        "import sys, ai_edge_litert.interpreter as i; i.Interpreter(sys.argv[1]).allocate_tensors()"
    )
    errors = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, text=True
    ).stderr
    assert gq.litert.read(path).runs_on_stock_runtime == ("unresolved custom op" not in errors)


def test_damage_gives_one_line_or_no_harm(save, capsys, rng):
    path = save()
    whole = path.read_bytes()
    for content, cause in [
        (b"", "not a LiteRT model"),
        (b"\x89PNG" * 9, "not a LiteRT"),
        (whole[:60], "damaged"),
    ]:
        path.write_bytes(content)
        assert main(["inspect", str(path)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    refusals = 0
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([rng.integers(256)]) + whole[index + 1 :])
        status = main(["inspect", str(path)])
        assert len(capsys.readouterr().err.splitlines()) == status
        refusals += status
    assert refusals > 50


def test_the_example_matches_the_model_with_float_ends(tf, capsys):
    pytest.importorskip("skimage")
    runpy.run_path(
        str(Path(__file__).parents[1] / "examples" / "litert_photos.py"), run_name="__main__"
    )
    assert "identical" in capsys.readouterr().out
