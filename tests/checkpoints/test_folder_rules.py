"""What engines need of a folder. `python -m bench.engines` shows that vLLM needs just this."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy

import gpuquant as gq
from gpuquant.checkpoints import shards, workers
from gpuquant.checkpoints.architectures import ARCHITECTURES
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS
from gpuquant.testing import assert_same_bits
from tests.support.folders import LAYER, check_round_trip, load, outputs, run, tiny_model
from tests.support.paths import DATA

pytestmark = pytest.mark.filterwarnings("ignore")
STORED = DATA / "folders"
BERT = [f"encoder.layer.0.attention.self.{name}.weight" for name in ("query", "key", "value")]
DOWN, GATE = LAYER.replace("up_", "down_"), LAYER.replace("up_", "gate_")


@pytest.fixture
def quantize(tmp_path):
    """Gives the tensors and the quantization_config of a folder with these weights."""

    def quantize(weights, *options, **config):
        (source := tmp_path / "float").mkdir()
        (source / "config.json").write_text(json.dumps({"model_type": "llama"} | config))
        safetensors.numpy.save_file(weights, source / "model.safetensors")
        assert run("quantize", source, tmp_path / "small", *options) == 0
        written = json.loads((tmp_path / "small" / "config.json").read_text())
        return tensors_in(tmp_path / "small"), written["quantization_config"]

    return quantize


def tensors_in(folder):
    return {n: one.read() for n, one in shards.read_header(folder / "model.safetensors")[0].items()}


def restored_from(folder):
    target = folder.with_name("restored")
    assert run("dequantize", folder, target) == 0
    return safetensors.numpy.load_file(target / "model.safetensors")


def is_ignored(module, description):
    return any(
        re.match(rule[3:], module) if rule.startswith("re:") else rule == module
        for rule in description["ignore"]
    )


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/*/")), ids=lambda f: f"{f.parts[-2:]}")
def test_a_stored_folder_still_restores(folder, tmp_path):
    assert run("dequantize", folder, tmp_path / "restored") == 0
    restored = safetensors.numpy.load_file(tmp_path / "restored" / "model.safetensors")
    assert_same_bits(
        np.float32(restored[LAYER]),
        np.float32(np.load(folder.parent / "restored.npz")[folder.name]),
    )


@pytest.mark.parametrize("folder", sorted(STORED.glob("03e0f6c/*/")), ids=lambda f: f.name)
@pytest.mark.variants
def test_weights_keep_their_bytes(folder, quantize):
    format, *block = folder.name.split("-")
    old, kinds = (
        tensors_in(folder),
        json.loads(shards.read_header(folder / "model.safetensors")[1]["gpuquant_originals"]),
    )
    weights = {
        LAYER: np.load(folder.parent / "restored.npz")["original"].astype(kinds["tensors"][LAYER])
    }
    new, _ = quantize(
        weights, "--format", format, *(["--block", *block] * len(block)), **kinds["config"]
    )
    assert {n: a.tobytes() for n, a in new.items()} == {
        n: old[n].tobytes() for n in old if LAYER in n
    }


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "options",
    [*FOLDER_FORMATS, "int4 --scale-rule absmax", "fp8 --block 32", "fp8 --scale-rule rceil"],
)
@pytest.mark.variants
def test_the_printed_call_gives_the_folders_weights(
    options, dtype, quantize, rng, tmp_path, capsys
):
    weights = {n: rng.normal(0, s, (64, 128)).astype(dtype) for n, s in ((LAYER, 1), (GATE, 3))}
    quantize(weights, "--format", *options.split(), dtype=dtype)
    (call,) = re.findall(r"gq\.formats\.fake_quantize\(.*\)", capsys.readouterr().out)
    peak = max(float(abs(w).max()) for w in weights.values())
    for name, restored in restored_from(tmp_path / "small").items():
        trained = eval(call, {"gq": gq, "w": weights[name], "peak": peak})
        if options == "nvfp4":
            # The loader rounds to bfloat16, after dividing by the global scale's reciprocal.
            np.testing.assert_allclose(np.float32(restored), np.float32(trained), rtol=2**-7)
        else:
            np.testing.assert_array_equal(np.float32(restored), np.float32(trained))


def test_a_fused_group_has_one_global_scale_under_any_names(quantize, rng):
    weights = {name: np.float32(rng.normal(0, 3**n, (16, 32))) for n, name in enumerate(BERT)}
    tensors, _ = quantize(weights, "--format", "nvfp4", model_type="bert")
    scales = [tensors[f"{name}_global_scale"].item() for name in BERT]
    assert scales == [pytest.approx(2688 / abs(weights[BERT[2]]).max(), rel=1e-6)] * 3


@pytest.mark.parametrize("cause", ["--keep", "NaN"])
def test_a_fused_group_stays_whole(cause, quantize, capsys):
    weights = {name: np.ones((16, 32), np.float32) for name in (LAYER, GATE, DOWN)}
    weights[GATE][-1, -1] = np.nan if cause == "NaN" else 1
    tensors, description = quantize(weights, *(["--keep", GATE] * (cause == "--keep")))
    assert_same_bits((tensors[LAYER], tensors[GATE]), (weights[LAYER], weights[GATE]))
    assert f"kept {LAYER}: engines fuse it with {GATE}" in capsys.readouterr().out
    modules = [name.removesuffix(".weight") for name in (LAYER, GATE, DOWN)]
    assert [is_ignored(module, description) for module in modules] == [True, True, False]


@pytest.mark.parametrize(
    ("model_type", "layer", "in_vllm"),
    [
        ("bert", "encoder.layer.{}.attention.self.key", "encoder.layer.{}.attention.output.key"),
        ("whisper", "decoder.layers.{}.fc1", "decoder.layers.{}.layers.mlp.fc1"),
        *(
            ("whisper", f"decoder.layers.{{}}.{part}", f"decoder.layers.{{}}.layers.{part}")
            for part in ("self_attn.out_proj", "encoder_attn.k_proj")
        ),
    ],
)
def test_a_kept_layer_is_ignored_under_vllms_name(model_type, layer, in_vllm, quantize):
    weights = {f"{layer.format(n)}.weight": np.ones((16, 32), np.float32) for n in (0, 1)}
    _, description = quantize(weights, "--keep", min(weights), model_type=model_type)
    assert [is_ignored(f"model.{in_vllm.format(n)}", description) for n in (0, 1)] == [True, False]


def test_a_layers_experts_share_one_scheme(quantize):
    names = [
        f"model.layers.{layer}.mlp.experts.{expert}.{kind}_proj.weight"
        for layer in (0, 1)
        for expert in (0, 1)
        for kind in ("gate", "up", "down")
    ]
    weights = dict.fromkeys(names, np.ones((16, 32), np.float32))
    tensors, _ = quantize(weights, "--keep", names[5], model_type="qwen3_moe")
    assert [name in tensors for name in names] == [True] * 6 + [False] * 6


@pytest.mark.peer
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_each_linear_layer_is_quantized_or_ignored(model_type, torch, tmp_path):
    """With a kept layer, under the modules' names, which may differ from the file's."""
    model = tiny_model(torch, tmp_path, model_type)
    names = safetensors.numpy.load_file(tmp_path / "float" / "model.safetensors")
    kept = min(
        name for name in names if ARCHITECTURES[model_type].layer_of(name) and "experts" not in name
    )
    check_round_trip(torch, tmp_path / "float", tmp_path, "--format", "int4", "--keep", kept)
    description = json.loads((tmp_path / "small" / "config.json").read_text())[
        "quantization_config"
    ]
    assert description["config_groups"]["group_0"]["targets"] == ["Linear"]
    loaded = dict(load(tmp_path / "small").named_modules())
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            assert is_ignored(name, description) == torch.equal(module.weight, loaded[name].weight)


@pytest.mark.peer
@pytest.mark.parametrize(
    "options",
    [
        *("int8", "int8 --activations", "int4", "int4 --keep layers.0.*experts*", "mxfp4", "mxfp8"),
        *("fp8", "fp8 --keep layers.0.*experts*", "fp8 --block 64", "nvfp4 --engines-only"),
    ],
)
def test_the_summary_says_which_experts_transformers_loads(options, torch, tmp_path, capsys):
    tiny_model(torch, tmp_path, "mixtral")
    assert (
        run("quantize", tmp_path / "float", tmp_path / "small", "--format", *options.split()) == 0
    )
    is_promised = "transformers cannot load" not in capsys.readouterr().out
    restored_from(tmp_path / "small")
    try:
        theirs, ours = (outputs(torch, load(tmp_path / name)) for name in ("small", "restored"))
    except RuntimeError:
        assert not is_promised
    else:
        assert torch.allclose(theirs, ours, atol=0.05) == is_promised


def test_experts_that_transformers_would_get_wrong_are_refused(torch, tmp_path, capsys):
    tiny_model(torch, tmp_path, "mixtral")
    assert run("quantize", tmp_path / "float", tmp_path / "small", "--format", "nvfp4") == 1
    assert "--engines-only" in capsys.readouterr().err and not (tmp_path / "small").exists()


_DYNAMIC = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": True}


@pytest.mark.parametrize(
    ("options", "preset", "activations"),
    [
        ("fp8", "FP8_DYNAMIC", _DYNAMIC | {"strategy": "token"}),
        ("fp8 --block 128", "FP8_BLOCK", _DYNAMIC | {"strategy": "group", "group_size": 128}),
        ("int8 --activations", "W8A8", _DYNAMIC | {"type": "int", "strategy": "token"}),
        (
            "mxfp8",
            "MXFP8",
            _DYNAMIC | {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"},
        ),
        ("mxfp8 --no-activations", "MXFP8A16", None),
        ("int4 --block 128", "W4A16", None),
        ("nvfp4", "NVFP4A16", None),
    ],
)
def test_activations_and_presets(options, preset, activations, quantize, capsys):
    _, description = quantize({LAYER: np.ones((128, 128), "f4")}, "--format", *options.split())
    assert description["config_groups"]["group_0"].get("input_activations") == activations
    assert f"llm-compressor's {preset}\n" in capsys.readouterr().out


def test_only_tiles_that_no_rows_follow_may_be_short(quantize, rng, tmp_path):
    weights = {name: np.float32(rng.normal(size=(40, 32))) for name in (LAYER, GATE, DOWN)}
    tensors, _ = quantize(weights, "--format", "fp8", "--block", "32")
    assert [f"{name}_scale" in tensors for name in weights] == [False, False, True]
    expected = gq.formats.fake_quantize(weights[DOWN], "fp8", block=(32, 32))
    assert_same_bits(restored_from(tmp_path / "small")[DOWN], expected)


@pytest.mark.parametrize("layer", ["attn.Wqkv", "mlp.Wi"])
def test_a_matrix_that_vllm_cuts_into_parts_has_no_short_tiles(layer, quantize):
    names = [f"layers.0.{part}.weight" for part in (layer, "mlp.Wo")]
    weights = dict.fromkeys(names, np.ones((160, 32), np.float32))
    tensors, _ = quantize(weights, "--format", "fp8", "--block", "32", model_type="modernbert")
    assert [f"{name}_scale" in tensors for name in names] == [False, True]


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ("fp8 --no-activations", "experts do not load"),
        ("mxfp4 --activations", "compute capability 8.0"),
        ("mxfp4 --no-activations", "compute capability 8.0"),
        ("mxfp8 --no-activations", "Blackwell quantizes the activations"),
    ],
)
def test_the_summary_gives_vllms_limits(options, limit, quantize, capsys):
    quantize({LAYER: np.ones((32, 32), np.float32)}, "--format", *options.split())
    assert limit in capsys.readouterr().out


@pytest.mark.peer
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8"])
def test_whisper_keeps_its_dtype(format, torch, tmp_path):
    tiny_model(torch, tmp_path, "whisper")
    check_round_trip(torch, tmp_path / "float", tmp_path, "--format", format, "--no-activations")
    assert load(tmp_path / "small").dtype == torch.float32


@pytest.mark.parametrize("options", ["int8", "fp8 --block 32", "nvfp4"])
def test_pieces_change_nothing(options, quantize, rng, tmp_path, monkeypatch, capsys):
    weights = {name: np.float32(rng.normal(size=(224, 64))) for name in (LAYER, GATE, "norm")}
    whole, _ = quantize(weights, "--format", *options.split())
    report = capsys.readouterr().out
    monkeypatch.setattr(workers.Workers, "for_job", lambda *_: workers.Workers("cpu", 3, 1, 640))
    assert run("quantize", tmp_path / "float", tmp_path / "cut", "--format", *options.split()) == 0
    assert capsys.readouterr().out == report.replace("small", "cut")
    assert_same_bits((*tensors_in(tmp_path / "cut").values(),), (*whole.values(),))
