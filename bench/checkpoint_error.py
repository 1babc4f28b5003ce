"""python -m bench.checkpoint_error: what each format costs SmolLM2, beside plain rounding."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from compressed_tensors import quantization
from huggingface_hub import snapshot_download

from bench import machine, report
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS, Layout
from gpuquant.checkpoints.convert_folder import quantize_folder
from gpuquant.checkpoints.model_folder import ModelFolder
from tests.test_real_models import SMOLLM, TEXT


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
        layout, _ = quantize_folder(ModelFolder(source), folder / format, format, None, (), "cpu")
        (model := _load(folder / format))(ids[:, :1])  # The first pass restores the weights.
        exact = _load(source, dtype=torch.float32)
        exact.load_state_dict(model.state_dict(), strict=False)
        yield {
            "name": f"{format}, {layout.block}",
            "megabytes": round(ModelFolder(folder / format).size / 1e6),
            "ours": divergence(exact),
            "theirs": divergence(_rounded_by_the_library(source, layout)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checkpoint_error", description=__doc__)
    default = Path(__file__).parent / "results" / "checkpoint-error.json"
    parser.add_argument("--json", type=Path, default=default)
    with tempfile.TemporaryDirectory() as folder:
        path, rows = parser.parse_args().json, list(measure(Path(folder)))
    print(report.markdown([*rows[0]], ([*row.values()] for row in rows)))
    report.save(path, {"machine": machine.describe(False), "rows": rows})


if __name__ == "__main__":
    main()
