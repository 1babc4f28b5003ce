"""Real models give their answers after gpuquant quantize and dequantize with the defaults."""

import filecmp
from contextlib import nullcontext

import numpy as np
import pytest

from gpuquant.cli import main
from tests.hub import download
from tests.ptx import ptx_gpu

pytestmark = pytest.mark.peer

RESNET = "microsoft/resnet-50"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """\
The ferry left the harbour at six, before the bakery had opened and while the gulls still had \
the quay to themselves. Marta stood at the rail with a flask of tea and counted the buoys as \
they passed. Her grandfather had taught her that the red ones stay on your left when you come \
home, and she had never needed another rule.

Bread is made from flour, water, salt and yeast. The yeast feeds on sugars in the flour and \
gives off carbon dioxide, which the gluten traps in small bubbles. A slow rise in a cool room \
gives more flavour than a fast one beside the stove.

Question: A train travels 180 kilometres in two hours. How far does it go in five hours at the \
same speed?
Answer: It covers 90 kilometres each hour, so in five hours it goes 450 kilometres.

def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)

Dear Mr Okafor, thank you for your letter of 3 March. We are sorry that the table arrived with a \
cracked leg. A new one will be sent on Monday, and the driver will collect the old one at no \
cost to you.

The Moon has no light of its own. We see the half that the Sun shines on from a different angle \
each night, which is why it seems to grow and shrink over the course of a month.
"""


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
