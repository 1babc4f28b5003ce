"""A quantized folder loads in transformers, and computes what our restored weights do."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

import gpuquant as gq
from bench.language_sample import SMOLLM, TEXT
from gpuquant.checkpoints.architectures import ARCHITECTURES
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS
from gpuquant.cli import main
from gpuquant.testing import assert_same_bits
from tests.support.folders import LAYER, check_round_trip, load, outputs, run, tiny_model
from tests.support.hub import download
from tests.support.paths import DATA

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.peer
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_every_architecture(model_type, torch, tmp_path):
    model = tiny_model(torch, tmp_path, model_type)
    result = check_round_trip(torch, tmp_path / "float", tmp_path)
    assert 0 < (result - outputs(torch, model)).norm() < 0.03 * result.norm()
    stored = safetensors.numpy.load_file(tmp_path / "small" / "model.safetensors")
    stays = re.compile(r"pooler|\.wo$|vision_tower|visual|projector")
    linear = [n for n, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    # transformers stacks the three matrices of each expert in two parameters.
    experts = [p for name, p in model.named_parameters() if name.endswith("experts.down_proj")]
    count = sum(not stays.search(name) for name in linear) + 3 * sum(map(len, experts))
    assert sum(name.endswith("weight_scale") for name in stored) == count


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "options", [*FOLDER_FORMATS, "int8 --block 32", "fp8 --block 64", "int4 --block 128"]
)
def test_every_format_in_shards(options, dtype, torch, tmp_path):
    tiny_model(torch, tmp_path, "llama", dtype, max_shard_size="20KB")
    index = tmp_path / "float" / "model.safetensors.index.json"
    check_round_trip(
        torch, index, tmp_path, "--format", *options.split(), "--keep", "layers.1.*k_proj*"
    )
    for name in (index.name, "config.json"):
        original, restored = (
            json.loads((tmp_path / f / name).read_text()) for f in ("float", "restored")
        )
        assert restored.get("weight_map", restored) == original.get("weight_map", original)


@pytest.mark.peer
@pytest.mark.parametrize("shard_size", ["20KB", "1GB"])
def test_transformers_loads_the_weights_that_the_config_names(shard_size, torch, tmp_path):
    model, source = tiny_model(torch, tmp_path, max_shard_size=shard_size), tmp_path / "float"
    (usual,) = source.glob("model.safetensors*")
    named = usual.rename(source / usual.name.replace("model", "tuned"))
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"transformers_weights": named.name}))
    older = {name: np.zeros(x.shape, "f4") for name, x in model.state_dict().items()}
    safetensors.numpy.save_file(older, source / "model.safetensors")
    result = check_round_trip(torch, source, tmp_path)
    assert 0 < (result - outputs(torch, model)).norm() < 0.03 * result.norm()


@pytest.mark.peer
@pytest.mark.parametrize(("format", "most"), [("int8", 0.005), ("int4", 0.3), ("nvfp4", 0.25)])
def test_smollm(format, most, torch, tmp_path):
    source = download(SMOLLM, "*.json", "model.safetensors")
    ids = [pytest.importorskip("transformers").AutoTokenizer.from_pretrained(source).encode(TEXT)]
    check_round_trip(
        torch, source, tmp_path, "--format", format, kind="AutoModelForCausalLM", ids=[ids[0][:16]]
    )
    assert (tmp_path / "small" / "tokenizer.json").read_bytes() == (
        source / "tokenizer.json"
    ).read_bytes()
    before, after = (
        outputs(torch, load(folder, "AutoModelForCausalLM", dtype=torch.float32), ids).log_softmax(
            -1
        )
        for folder in (source, tmp_path / "restored")
    )
    assert (before.exp() * (before - after)).sum(-1).mean() < most


@pytest.mark.peer
@pytest.mark.parametrize("format", FOLDER_FORMATS)
def test_t5_translates_at_its_first_call(format, torch, tmp_path):
    source = download("google-t5/t5-small", "*.json", "model.safetensors", ignore_patterns="onnx/*")
    assert run("quantize", source, tmp_path / "small", "--format", format) == 0
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(
        tmp_path / "small"
    )
    question = tokenizer("translate English to German: The house is small.", return_tensors="pt")
    (answer,) = load(tmp_path / "small", "AutoModelForSeq2SeqLM").generate(
        **question, max_new_tokens=9
    )
    assert tokenizer.decode(answer, skip_special_tokens=True) == "Das Haus ist klein."


@pytest.fixture
def folder(tmp_path, rng):
    """A model that needs no transformers."""
    (source := tmp_path / "float").mkdir()
    (source / "config.json").write_text('{"model_type": "llama"}')
    names = (LAYER, LAYER.replace("up_", "gate_"), "lm_head.weight")
    weights = {name: np.float32(rng.normal(0, n + 1, (8, 64))) for n, name in enumerate(names)}
    weights[LAYER.replace("up_", "down_")] = np.ones((64, 8), np.float32)
    safetensors.numpy.save_file(weights, source / "model.safetensors")
    return source


def test_the_report_and_what_comes_along(folder, tmp_path, capsys):
    (folder / "1_Pooling").mkdir()
    for name in (
        "1_Pooling/config.json",
        "1_Pooling/model.safetensors",
        "head.pt",
        "pytorch_model.bin",
        ".env",
    ):
        (folder / name).write_text("{}")
    (folder / "linked").symlink_to("1_Pooling")
    assert run("quantize", folder, folder / "earlier") == 0
    assert run("quantize", folder, tmp_path / "small", "--format", "nvfp4") == 0
    printed = capsys.readouterr().out
    assert (
        "down_proj.weight: its shape [64, 8] is no whole" in printed and "2 of 3 linear" in printed
    )
    files = {
        str(path.relative_to(tmp_path / "small")) for path in (tmp_path / "small").rglob("*.*")
    }
    assert files == {"config.json", "model.safetensors", "head.pt"} | {
        f"{inner}/{name}"
        for inner in ("1_Pooling", "linked")
        for name in ("config.json", "model.safetensors")
    }
    assert "left out earlier: a quantized model" in printed
    assert "left out pytorch_model.bin: another copy of the weights" in printed
    with safetensors.safe_open(tmp_path / "small" / "model.safetensors", "numpy") as stored:
        up, gate = (
            stored.get_tensor(f"{name}_global_scale")
            for name in (LAYER, LAYER.replace("up_", "gate_"))
        )
    assert up == gate


@pytest.mark.parametrize("format", FOLDER_FORMATS)
@pytest.mark.variants
def test_every_backend_writes_the_same_bytes(format, folder, tmp_path, emulator):
    for backend in ("cuda", "reference"):
        assert (
            main(
                [
                    "quantize",
                    str(folder),
                    str(tmp_path / backend),
                    "--format",
                    format,
                    "--backend",
                    backend,
                ]
            )
            == 0
        )
    assert (
        len({(tmp_path / b / "model.safetensors").read_bytes() for b in ("cuda", "reference")}) == 1
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"config.json": '{"model_type": "gpt2"}'}, "", "transposed"),
        ({"config.json": '{"model_type": "mamba"}'}, "", "does not know"),
        ({"config.json": '{"model_type": "bert"}'}, "", "none was found"),
        ({"config.json": '{"quantization_config": {"a": 1}}'}, "", "already quantized"),
        ({"config.json": "{"}, "", "not valid JSON"),
        *(
            pytest.param(
                {"config.json": f'{{"model_type": "llama", "a": {"[" * depth}{"]" * depth}}}'},
                "",
                "config.json is nested too deeply",
                id=f"{depth} levels",
            )
            for depth in (900, 100_000)
        ),
        ({"config.json": '{"transformers_weights": "../a.safetensors"}'}, "", "index beside it"),
        ({"config.json": '{"transformers_weights": "adapter_model.bin"}'}, "", "index beside it"),
        ({"config.json": '{"transformers_weights": "a.safetensors"}'}, "", "has no a.safetensors"),
        ({"config.json": '{"configuration_files": ["config.4.0.json"]}'}, "", "in its place"),
        ({"config.json": None}, "", "has no config.json"),
        ({"model.safetensors": None}, "", "has no model.safetensors"),
        ({"model.safetensors": "version https://git-lfs"}, "", "Git LFS"),
        (
            {
                "model.safetensors": None,
                "model.safetensors.index.json": '{"weight_map": {"a": "../b"}}',
            },
            "",
            "files beside it",
        ),
        ({"../small/notes.txt": "mine"}, "", "not an empty folder"),
        ({}, "--format nf4", "a folder takes"),
        ({}, "--format mxfp4 --block 64", "has blocks of 32"),
        ({}, "--block 48", "no whole number of blocks"),
        ({}, "--axis 0", "does not go with a folder"),
        ({}, "--keep *", "can be quantized (--keep)"),
        ({}, "--keep nothing", "matches no tensor"),
    ],
)
def test_a_refusal_leaves_nothing(change, options, message, folder, tmp_path, capsys):
    for name, text in change.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    before = sorted(tmp_path.rglob("*"))
    assert run("quantize", folder, tmp_path / "small", *options.split()) == 1
    assert message in capsys.readouterr().err and sorted(tmp_path.rglob("*")) == before


def test_only_our_own_folders_are_restored(folder, tmp_path, capsys):
    assert run("dequantize", folder, tmp_path / "restored") == 1
    assert "not written by gpuquant" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4", "fp8", "int8", "uint4", "nf4"])
@pytest.mark.variants
def test_a_single_file_in_a_block_format(format, tmp_path, rng):
    tensors = {
        "kernel": rng.normal(size=(20, 8, 3, 3)).astype("bfloat16"),
        "bias": np.ones(20, "f4"),
    }
    safetensors.numpy.save_file(tensors, tmp_path / "float.safetensors")
    assert (
        run(
            "quantize",
            tmp_path / "float.safetensors",
            tmp_path / "small.safetensors",
            "--format",
            format,
        )
        == 0
    )
    assert run("dequantize", tmp_path / "small.safetensors", tmp_path / "restored.safetensors") == 0
    # A release that knows only format 1 must refuse the file by its number.
    with safetensors.safe_open(tmp_path / "small.safetensors", "numpy") as stored:
        assert json.loads(stored.metadata()["gpuquant"])["format"] == 2
    restored = safetensors.numpy.load_file(tmp_path / "restored.safetensors")
    rule = "search" if "4" in format else "rceil" if "mx" in format else None
    expected = gq.formats.fake_quantize(tensors["kernel"].reshape(20, -1), format, scale_rule=rule)
    assert_same_bits(
        (restored["kernel"], restored["bias"]), (expected.reshape(20, 8, 3, 3), tensors["bias"])
    )


def test_a_stored_file_of_format_2_still_opens(tmp_path):
    assert (
        run(
            "dequantize",
            DATA / "format-2.safetensors",
            tmp_path / "restored.npz",
        )
        == 0
    )
    levels = np.float32([-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2, 3, 4, 6])
    assert_same_bits(
        np.load(tmp_path / "restored.npz")["weight"], np.resize(levels * 448, (32, 32))
    )
