"""Real models give their answers after gpuquant quantize and dequantize with the defaults."""

import filecmp
from contextlib import nullcontext

import numpy as np
import pytest

from bench.language_sample import SMOLLM, TEXT
from gpuquant.cli import main
from tests.support.hub import download
from tests.support.ptx import ptx_gpu

pytestmark = pytest.mark.peer

RESNET = "microsoft/resnet-50"


def download_weights(model):
    return str(download(model, "model.safetensors") / "model.safetensors")


def download_configs(model):
    return download(model, "config.json", "tokenizer*.json")


def round_trip(model, folder, backend="cpu"):
    """The paths of the model's quantized file and of its restored one."""
    small, restored = (folder / f"{backend}-{name}.safetensors" for name in ("small", "restored"))
    assert main(["quantize", download_weights(model), str(small), "--backend", backend]) == 0
    assert main(["dequantize", str(small), str(restored), "--backend", backend]) == 0
    return small, restored


def load_model(architecture, model, weights):
    """The published model in float32, with every tensor taken from the file `weights`."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    network, loading = getattr(transformers, architecture).from_pretrained(
        None,
        config=transformers.AutoConfig.from_pretrained(download_configs(model)),
        state_dict=pytest.importorskip("safetensors.torch").load_file(weights),
        dtype=torch.float32,
        output_loading_info=True,
    )
    assert not loading["missing_keys"]
    return network.eval().requires_grad_(False)


def resnet_labels(weights):
    """What ResNet-50, with the file `weights`, calls each of scikit-image's photographs."""
    torch, data = pytest.importorskip("torch"), pytest.importorskip("skimage.data")
    image = pytest.importorskip("PIL.Image")
    names = ("chelsea", "coffee", "astronaut", "rocket", "camera")
    photos = [image.fromarray(getattr(data, name)()).convert("RGB") for name in names]
    pixels = np.stack([photo.resize((224, 224), image.BICUBIC) for photo in photos]) / 255
    normalized = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    network = load_model("ResNetForImageClassification", RESNET, weights)
    classes = network(torch.tensor(normalized).float().permute(0, 3, 1, 2)).logits.argmax(-1)
    return {name: network.config.id2label[int(n)] for name, n in zip(names, classes, strict=True)}


def log_probabilities(architecture, model, weights):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(download_configs(model))
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    assert tokens.numel() > 300
    return load_model(architecture, model, weights)(tokens).logits.log_softmax(-1)


def test_resnet_50_gives_the_same_classes(tmp_path):
    small, restored = round_trip(RESNET, tmp_path)
    labels = resnet_labels(restored)
    assert labels == resnet_labels(download_weights(RESNET))
    assert labels["chelsea"] == "Egyptian cat"
    assert small.stat().st_size < 0.26 * restored.stat().st_size


@pytest.mark.parametrize("arch", [90, 120, pytest.param(None, id="gpu", marks=pytest.mark.gpu)])
def test_resnet_50_through_the_cuda_kernels(arch, tmp_path):
    with ptx_gpu(arch) if arch else nullcontext():
        files = round_trip(RESNET, tmp_path, "cuda")
    for file, expected in zip(files, round_trip(RESNET, tmp_path), strict=True):
        assert filecmp.cmp(file, expected, shallow=False)
    assert resnet_labels(files[1])["chelsea"] == "Egyptian cat"


@pytest.mark.parametrize(
    ("architecture", "model", "largest_divergence", "largest_size"),
    [
        ("LlamaForCausalLM", SMOLLM, 0.005, 0.51),
        # Its channels lie along the last axis.
        ("GPT2LMHeadModel", "openai-community/gpt2", 0.015, 0.26),
    ],
    ids=["SmolLM2", "GPT-2"],
)
def test_a_language_model_keeps_its_logits(
    architecture, model, largest_divergence, largest_size, tmp_path
):
    small, restored = round_trip(model, tmp_path)
    before = log_probabilities(architecture, model, download_weights(model))
    after = log_probabilities(architecture, model, restored)
    assert 0 < (before.exp() * (before - after)).sum(-1).mean() < largest_divergence
    assert small.stat().st_size < largest_size * restored.stat().st_size
