"""python -m bench.checkpoint_error: what each format costs SmolLM2, beside plain rounding."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from compressed_tensors import quantization
from huggingface_hub import snapshot_download

from bench import tables
from bench.language_sample import SMOLLM, TEXT
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS, Layout
from gpuquant.checkpoints.convert_folder import Recipe, quantize_folder
from gpuquant.checkpoints.model_folder import ModelFolder


def _load(folder: Path, **options: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options).requires_grad_(
        False
    )


def _rounded_by_the_library(source: Path, layout: Layout) -> Any:
    """Its own scales from each block's extremes, and its own rounding, all in float32."""
    (group,) = layout.config([])["config_groups"].values()
    model, arguments = (
        _load(source, dtype=torch.float32),
        quantization.QuantizationArgs(**group["weights"]),
    )
    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            size = weight.shape[1] if layout.block == "row" else layout.block
            extremes = weight.reshape(len(weight), -1, size).aminmax(dim=-1)
            whole = (
                quantization.utils.generate_gparam(*weight.aminmax())
                if layout.format == "nvfp4"
                else None
            )
            found = quantization.utils.calculate_qparams(*extremes, arguments, whole)
            weight.copy_(quantization.fake_quantize(weight, *found, arguments, global_scale=whole))
    return model


def measure(folder: Path) -> Iterator[dict[str, Any]]:
    source = Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(source).encode(TEXT)])
    original = _load(source, dtype=torch.float32)(ids).logits.log_softmax(-1)

    def divergence(model: Any) -> float:
        logs = model(ids).logits.log_softmax(-1)
        return round(float((original.exp() * (original - logs)).sum(-1).mean()), 4)

    for format in FOLDER_FORMATS:
        layout = Layout.chosen(format, None, None)
        recipe = Recipe(layout, layout.preset.rule_for_files())
        quantize_folder(ModelFolder(source), folder / format, recipe, "cpu")
        exact = _load(source, dtype=torch.float32)
        exact.load_state_dict(_load(folder / format).state_dict())
        yield {
            "name": f"{format}, {layout.block}",
            "megabytes": round(ModelFolder(folder / format).size / 1e6),
            "ours": divergence(exact),
            "theirs": divergence(_rounded_by_the_library(source, layout)),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tables.record("checkpoint-error", __doc__, lambda: measure(Path(scratch)))
