"""Reading .tflite models, and the inspect command."""

import json
import runpy

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.cli import main
from gpuquant.models.litert_runtime import TABLE, stock_runtime
from gpuquant.testing import assert_same_bits
from tests.support import litert_models, litert_runtime
from tests.support.live_resizers import resizer
from tests.support.paths import ROOT

pytestmark = pytest.mark.peer
ADD, RELU, SVDF, GELU, STABLEHLO_TANH = 0, 19, 27, 150, 189
FLOATS = [("x", (1, 2), "float32"), ("y", (1, 2), "float32")]
SCORES = ("scores\x1b[0m", (-1, 2), "float32")


@pytest.fixture
def save(tmp_path):
    pytest.importorskip("tflite")

    def save(shape=(-1, 4, 6, 3), dtype="int8", affine=([0.5], [-3]), subgraphs=((ADD,),)):
        path = tmp_path / "model.tflite"
        model = litert_models.draft([("image", shape, dtype, *affine), SCORES], subgraphs)
        path.write_bytes(litert_models.pack(model))
        return path

    return save


@pytest.fixture
def read(tmp_path):
    pytest.importorskip("tflite")

    def read(content):
        (tmp_path / "model.tflite").write_bytes(content)
        return gq.litert.read(tmp_path / "model.tflite")

    return read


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
        with pytest.raises(ValueError, match=r"the model expects \(4, 6\)|with C = 3"):
            prepare(wrong)
    assert gq.Preprocessor.for_litert(save((1, 3, 4, 6)), divisor=4)(image).shape == (1, 3, 4, 6)
    assert gq.Preprocessor.for_litert(save((1, -1, -1, 3)), divisor=4)(image).shape == image.shape
    floats = gq.Preprocessor.for_litert(save(dtype="float32", affine=()), divisor=4)
    assert_same_bits(floats(image), np.full(image.shape, 2.5, np.float32))
    assert_same_bits(gq.Preprocessor.for_litert(save(dtype="uint8", affine=()))(image), image)
    with pytest.raises(ValueError, match="expected images"):
        gq.Preprocessor.for_litert(save((1, 128)))
    with pytest.raises(ValueError, match="the type of the input 'image' is 'int32'"):
        gq.Preprocessor.for_litert(save(dtype="int32"))


@pytest.mark.parametrize(
    ("dtype", "affine", "options", "message"),
    [
        ("uint8", ([1 / 127.5], [127]), {}, r"from -0.9961 to 1.004, so 99% .* divisor=127.5"),
        ("uint8", ([1 / 127.5], [127]), {"source": "BGR"}, "99%"),
        ("int8", ([0.0187], [-14]), {"mean": (0.485, 0.456, 0.406), "std": 0.225}, "99%"),
        ("int16", ([1 / 32767], [0]), {}, "from -1 to 1"),
        ("int8", (), {}, "from -128 to 127, so 50%"),
    ],
)
def test_pixels_that_would_mostly_saturate_are_refused(dtype, affine, options, message, save):
    with pytest.raises(ValueError, match=message):
        gq.Preprocessor.for_litert(save(dtype=dtype, affine=affine), **options)


def test_pixels_that_the_model_itself_would_saturate_are_refused(save):
    model = litert_models.quantizer((1, 4, 6, 3), "int8", [1 / 128], [0])
    with pytest.raises(ValueError, match=r"'x' takes values from -1 to 0\.9922"):
        gq.Preprocessor.for_litert(model)
    floats = gq.Preprocessor.for_litert(model, divisor=128)(np.full((1, 4, 6, 3), 77, np.uint8))
    assert (litert_models.interpret(model, floats) == 77).all()


@pytest.mark.parametrize(
    ("scale", "zero_point", "options", "pixel", "value"),
    [
        (0.9, 0, {}, np.uint8(200), 200),
        (1 / 127.5, 127, {"mean": 128, "std": 128}, np.uint8(200), 0.5625),
        (1 / 127.5, 127, {"divisor": 1}, np.float32(0.3), 0.3),
    ],
)
def test_pixels_that_suit_the_model_are_taken(scale, zero_point, options, pixel, value, save):
    shape, affine = (1, 4, 6, 3), ([scale], [zero_point])
    prepare = gq.Preprocessor.for_litert(save(shape, "uint8", affine), **options)
    theirs = litert_models.quantizer(shape, "uint8", *affine)
    assert_same_bits(
        prepare(np.full(shape, pixel)), litert_models.interpret(theirs, np.full(shape, value, "f4"))
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [(1, 5, 7), (-1, 5, 7), (1, -1, -1)])
def test_a_grey_model_takes_and_gives_its_own_shape(shape, dtype, backend, save, rng):
    prepare = gq.Preprocessor.for_litert(save(shape, "int8", ([2], [-128])))
    pages = rng.integers(0, 256, (1 if shape[0] == 1 else 3, 5, 7)).astype(dtype)
    expected = litert_models.interpret(
        litert_models.quantizer(pages.shape, "int8", [2], [-128]), np.float32(pages)
    )
    for given in (pages, pages[..., None]):
        assert_same_bits(prepare(backend.put(given)), expected)
        assert_same_bits(prepare([*map(backend.put, given)]), expected)
        assert_same_bits(prepare(backend.put(given[0])), expected[:1])


def test_a_grey_model_resizes_a_stack_and_refuses_colours(save, rng):
    resize, pages = gq.Resize((5, 7), like="opencv"), rng.integers(0, 256, (2, 9, 11), np.uint8)
    prepare = gq.Preprocessor.for_litert(save((-1, 5, 7), "uint8", ()), resize=resize)
    assert_same_bits(prepare(pages), np.stack([resizer("opencv")(x, (5, 7)) for x in pages]))
    with pytest.raises(ValueError, match="with C = 1"):
        prepare(np.zeros((9, 11, 3), np.uint8))


def test_a_grey_model_takes_lazy_and_traced_stacks(save, tf, rng):
    prepare = gq.Preprocessor.for_litert(save((-1, 5, 7), "float32", ()), divisor=2)
    pages = rng.integers(0, 256, (3, 5, 7), np.uint8)
    chunks = pytest.importorskip("dask.array").from_array(pages, 2)
    traced = tf.function(lambda x: prepare(x), [tf.TensorSpec([None, 5, 7], tf.uint8)])
    for result in (prepare(chunks).compute(), traced(pages)):
        assert_same_bits(result, pages / np.float32(2))
    assert_same_bits(prepare(chunks[0]).compute(), pages[:1] / np.float32(2))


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
    keys = ("name", "kind", "count", "is_experimental")
    assert {tuple(map(operator.get, keys)) for operator in report["operators"]} == {
        ("ADD", "builtin", 2, False),
        ("SVDF", "builtin", 1, True),
        (name, kind, 1, False),
    }
    assert report["runs_on_stock_runtime"] is runs
    assert main(["inspect", path]) == 0
    text = capsys.readouterr().out
    assert "input 0: image int8[-1, 4, 6, 3], scale 0.5, zero point -3" in text
    assert "SVDF (experimental)" in text and name in text and "\x1b" not in text


def test_the_recorded_table_is_the_installed_runtimes():
    recorded = json.loads(TABLE.read_text())
    del recorded["release"]
    assert recorded == litert_runtime.probe(), "run python -m tests.support.litert_runtime"


def test_the_verdict_on_every_builtin_and_version_is_the_interpreters(read):
    verdicts = set()
    for name, number in vars(litert_models.schema().BuiltinOperator).items():
        if name.isupper() and name != "CUSTOM":
            last = [0, *stock_runtime().builtin_versions[name]][-1]
            for version in {0, 1, last, last + 1}:
                content = litert_runtime.builtin_model(number, version)
                verdict = read(content).runs_on_stock_runtime
                assert verdict is litert_runtime.finds_kernels(content), (name, version)
                verdicts.add(verdict)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("name", "version", "runs"),
    [
        ("TFLite_Detection_PostProcess", 1, True),
        ("aeq.hadamard_rotation", 1, True),
        ("Convolution2DTransposeBias", 1, True),
        ("Mfcc", 2, False),
        ("Mine", 1, False),
        ("FlexErf", 1, False),
    ],
)
def test_the_verdict_on_custom_operators_is_the_interpreters(name, version, runs, read):
    content = litert_runtime.custom_model(name, version)
    assert read(content).runs_on_stock_runtime is litert_runtime.finds_kernels(content) is runs


def test_a_custom_operator_that_is_never_used_does_no_harm(read):
    model = litert_models.draft(FLOATS, [[RELU]])
    model.operatorCodes.append(litert_models.operator_code("Mine"))
    content = litert_models.pack(model)
    assert litert_models.interpret(content, np.float32([[-1, 2]])).tolist() == [[0, 2]]
    assert [operator.name for operator in read(content).operators] == ["RELU"]
    assert read(content).runs_on_stock_runtime


@pytest.mark.parametrize(
    ("deprecated", "number"), [(0, RELU), (RELU, 0), (RELU, 6), (6, RELU), (0, GELU), (127, GELU)]
)
def test_the_operator_is_the_larger_of_its_two_codes(deprecated, number, read):
    model = litert_models.draft(FLOATS, [[number]])
    model.operatorCodes[0].deprecatedBuiltinCode = deprecated
    content = litert_models.pack(model)
    (theirs,) = litert_models.load(content)._get_ops_details()
    assert [operator.name for operator in read(content).operators] == [theirs["op_name"]]


def test_names_that_are_newer_than_the_schema_package(read):
    schema = litert_models.schema()
    model = litert_models.draft(FLOATS, [[schema.BuiltinOperator.STABLEHLO_CASE]])
    model.subgraphs[0].tensors[0].type = schema.TensorType.UINT4
    found = read(litert_models.pack(model))
    assert (found.operators[0].name, found.operators[0].kind) == ("STABLEHLO_CASE", "builtin")
    assert found.inputs[0].dtype == "uint4" and found.runs_on_stock_runtime


def test_inspect_names_each_operator_that_the_runtime_lacks(read, tmp_path, capsys):
    model = litert_models.draft(FLOATS, [[ADD, RELU, STABLEHLO_TANH, 999]])
    model.operatorCodes[1].version = 99
    model.operatorCodes.append(litert_models.operator_code(SVDF, 98))
    operators = {operator.name: operator for operator in read(litert_models.pack(model)).operators}
    assert (operators["SVDF"].count, operators["SVDF"].versions) == (0, (98,))
    assert main(["inspect", str(tmp_path / "model.tflite")]) == 0
    runtime = stock_runtime()
    assert capsys.readouterr().out.splitlines()[-5:] == [
        f"runs on the stock LiteRT runtime: no (LiteRT {runtime.release})",
        f"  RELU is version 99, and the runtime has 1 to {runtime.builtin_versions['RELU'][1]}",
        "  STABLEHLO_TANH has no kernel",
        f"  SVDF is version 98, and the runtime has 1 to {runtime.builtin_versions['SVDF'][1]}",
        "  operator 999 is newer than the runtime",
    ]


def model_with_every_kind_of_index():
    table, schema = litert_models.table, litert_models.schema()
    model = litert_models.draft([("x", (2, 3), "int8", [1, 2], [0, 0])] * 2, [[ADD], [ADD]])
    first, second = (graph.operators[0] for graph in model.subgraphs)
    first.inputs = [0, -1]  # An optional input that is left out.
    first.builtinOptionsType = schema.BuiltinOptions.WhileOptions
    first.builtinOptions = table("WhileOptions")
    second.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    second.builtinOptions2 = table("StableHLOCompositeOptions")
    ends = {"inputs": [table("TensorMap")], "outputs": [table("TensorMap")]}
    model.signatureDefs, model.metadata = [table("SignatureDef", **ends)], [table("Metadata")]
    return model


SIGNED = [
    "subgraphs[0].inputs = [{}]",
    "subgraphs[0].outputs = [{}]",
    "subgraphs[1].inputs = [{}]",
    "subgraphs[1].tensors[0].quantization.quantizedDimension = {}",
    "subgraphs[0].operators[0].builtinOptions.bodySubgraphIndex = {}",
    "subgraphs[1].operators[0].builtinOptions2.decompositionSubgraphIndex = {}",
    "metadataBuffer = [{}]",
]
OPTIONAL = [
    f"subgraphs[1].operators[0].{field} = [{{}}]"
    for field in ("inputs", "outputs", "intermediates")
]
UNSIGNED = [
    "subgraphs[1].operators[0].opcodeIndex = {}",
    "subgraphs[1].tensors[1].buffer = {}",
    "signatureDefs[0].subgraphIndex = {}",
    "signatureDefs[0].outputs[0].tensorIndex = {}",
    "metadata[0].buffer = {}",
]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        *(
            (edit.format(index), f"has index {index}; expected 0 to")
            for edits, wrong in ((SIGNED, -1), (OPTIONAL, -2), (UNSIGNED, 2**32 - 1))
            for edit in edits
            for index in (wrong, 2)
        ),
        (
            "subgraphs[0].tensors[0].quantization.quantizedDimension = 1",
            "2 scales for an axis of 3",
        ),
        ("subgraphs = []", "no subgraph"),
        ("version = 2", "schema version is 2"),
        ("operatorCodes[0] = operator_code(-5)", "number is -5"),
        ("operatorCodes[0] = operator_code(32)", "has no name"),
    ],
)
def test_a_wrong_index_or_count_gives_one_line(edit, cause, read, tmp_path, capsys):
    model = model_with_every_kind_of_index()
    assert read(litert_models.pack(model)).inputs[0].axis == 0
    exec(f"model.{edit}", {"model": model, "operator_code": litert_models.operator_code})
    (tmp_path / "model.tflite").write_bytes(litert_models.pack(model))
    assert main(["inspect", str(tmp_path / "model.tflite")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "damaged" in line and cause in line


def test_damage_gives_one_line_or_no_harm(save, capsys, rng):
    path = save()
    whole = path.read_bytes()
    for content, cause in [
        (b"", "not a LiteRT model"),
        (b"\x89PNG" * 9, "not a LiteRT"),
        (whole[:60], "damaged"),
        (b"\xff\xff\xff\xffTFL3", "damaged"),
    ]:
        path.write_bytes(content)
        assert main(["inspect", str(path)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    refusals = 0
    for index in range(len(whole)):
        for byte in (rng.integers(256), 255):
            path.write_bytes(whole[:index] + bytes([byte]) + whole[index + 1 :])
            status = main(["inspect", str(path)])
            assert len(capsys.readouterr().err.splitlines()) == status
            refusals += status
    assert refusals > 50


def test_the_example_matches_the_model_with_float_ends(tf, capsys):
    pytest.importorskip("skimage")
    runpy.run_path(str(ROOT / "examples" / "litert_photos.py"), run_name="__main__")
    assert "identical" in capsys.readouterr().out


def test_signatures_weights_and_grey_inputs(tf, tmp_path, capsys):
    module = tf.Module()
    module.weights = tf.Variable(np.linspace(-1, 1, 64 * 32, dtype="f4").reshape(64, 32))
    module.read = tf.function(
        lambda page: {"text": page @ module.weights}, [tf.TensorSpec([1, 8, 64])]
    )
    module.see = tf.function(
        lambda photo, gain: {"seen": photo * gain},
        [tf.TensorSpec([1, 4, 6, 3]), tf.TensorSpec([1])],
    )
    tf.saved_model.save(module, str(tmp_path), {"read": module.read, "see": module.see})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    (path := tmp_path / "two.tflite").write_bytes(data := bytes(converter.convert()))

    model, interpreter = gq.litert.read(data), litert_models.load(data)
    keys = {s.key: {"inputs": sorted(s.inputs), "outputs": [*s.outputs]} for s in model.signatures}
    assert keys == interpreter.get_signature_list()
    assert model.weight_bytes["int8"] == 64 * 32
    assert main(["inspect", str(path)]) == 0
    printed = capsys.readouterr().out
    assert (
        "signature see:" in printed
        and "  input photo: " in printed
        and "2,048 bytes of int8" in printed
    )

    resize = gq.Resize((8, 64), like="opencv")
    pages = gq.Preprocessor.for_litert(data, signature="read", resize=resize)(
        [np.ones((20, 90), "u1")]
    )
    assert interpreter.get_signature_runner("read")(page=pages)["text"].shape == (1, 8, 32)
    prepare = gq.Preprocessor.for_litert(data, signature="see", input="photo", source="BGR")
    assert prepare(np.tile(np.uint8([1, 2, 3]), (1, 4, 6, 1)))[0, 0, 0].tolist() == [3, 2, 1]
    for options, message in (({}, "'read' or 'see'"), ({"signature": "see"}, "input is None")):
        with pytest.raises(ValueError, match=message):
            gq.Preprocessor.for_litert(data, **options)
