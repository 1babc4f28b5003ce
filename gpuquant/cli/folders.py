"""The quantize and dequantize commands on a model's folder."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from gpuquant.checkpoints.architectures import is_expert
from gpuquant.checkpoints.compressed_tensors import Layout
from gpuquant.checkpoints.convert_folder import (
    LeftBehind,
    Recipe,
    dequantize_folder,
    quantize_folder,
)
from gpuquant.checkpoints.model_folder import ModelFolder
from gpuquant.checkpoints.workers import fastest_backend
from gpuquant.cli.terminal import announce_backend, printable

_WORST_SHOWN = 5


def quantize(source: Path, target: Path, recipe: Recipe, backend: str | None) -> None:
    model, layout, rule = ModelFolder(source), recipe.layout, recipe.rule
    backend = announce_backend(backend or fastest_backend(model.size, rule == "search"))
    with _progress(model) as bar:
        reports, left = quantize_folder(model, target, recipe, backend, bar.update)
    for report in reports:
        if report.kept_because:
            print(f"kept {printable(report.name)}: {report.kept_because}")
    _print_left_behind(left)
    done = [report for report in reports if not report.kept_because]
    scales = "a scale for each row" if layout.block == "row" else f"blocks of {layout.block}"
    print(
        f"quantized {len(done)} of {len(reports)} linear layers to {layout.format}, with {scales}"
    )
    activations = "are quantized as the model runs" if layout.has_activations else "stay floats"
    preset = layout.scheme.presets.get(layout.block)
    print(f"activations {activations}" + f"; this is llm-compressor's {preset}" * bool(preset))
    print(f"in vLLM, {layout.scheme.needs}")
    experts = [report.kept_because for report in reports if is_expert(report.name)]
    if experts and not layout.has_experts_for_transformers(any(experts)):
        print("transformers cannot load such experts; `gpuquant dequantize` restores them for it")
    print("to train for these very weights:")
    for scale_type in dict.fromkeys(report.scale_type for report in done):
        print(f"  {_training_call(layout, rule, scale_type)}")
    if layout.preset.has_global_scale:
        print("  where peak is the largest magnitude in w and the layers that engines fuse with it")
    print("largest relative errors:")
    for report in sorted(done, key=lambda report: -report.relative_error)[:_WORST_SHOWN]:
        print(f"{report.relative_error:>8.2%}  {printable(report.name)}")
    _print_sizes(model, target)


def _training_call(layout: Layout, rule: str, scale_type: Any) -> str:
    options = [f"block={layout.block!r}", f"scale_rule={rule!r}"]
    options += [f"scale_dtype={scale_type.name!r}"] * layout.preset.has_any_block
    options += ["global_scale=peak / 2688"] * layout.preset.has_global_scale
    return f"gq.formats.fake_quantize(w, {layout.format!r}, {', '.join(options)})"


def dequantize(source: Path, target: Path, backend: str) -> None:
    model = ModelFolder(source)
    with _progress(model) as bar:
        left = dequantize_folder(model, target, backend, bar.update)
    _print_left_behind(left)
    _print_sizes(model, target)


def _progress(model: ModelFolder) -> Any:
    return tqdm(total=model.size, unit="B", unit_scale=True, leave=False, disable=None)


def _print_left_behind(left: LeftBehind) -> None:
    for name, reason in left.items():
        print(f"left out {printable(str(name))}: {reason}")


def _print_sizes(model: ModelFolder, target: Path) -> None:
    sizes = f"{ModelFolder(target).size:,} bytes of weights, from {model.size:,}"
    print(f"wrote {printable(str(target))}: {sizes}")
