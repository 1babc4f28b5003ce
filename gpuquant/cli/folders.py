"""The quantize and dequantize commands on a model's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gpuquant.checkpoints.convert_folder import LeftBehind, dequantize_folder, quantize_folder
from gpuquant.checkpoints.model_folder import ModelFolder
from gpuquant.cli.terminal import printable

_WORST_SHOWN = 5


def quantize(
    source: Path, target: Path, format: str, block: int | None, keep: Sequence[str], backend: str
) -> None:
    model = ModelFolder(source)
    with _progress(model) as bar:
        layout, reports, left = quantize_folder(
            model, target, format, block, keep, backend, bar.update
        )
    for report in reports:
        if report.kept_because:
            print(f"kept {printable(report.name)}: {report.kept_because}")
    _print_left_behind(left)
    done = [report for report in reports if not report.kept_because]
    scales = "a scale for each row" if layout.block == "row" else f"blocks of {layout.block}"
    print(f"quantized {len(done)} of {len(reports)} linear layers to {format}, with {scales}")
    if layout.needs_bfloat16:
        print("transformers runs this format in bfloat16 only, and config.json says so")
    print("largest relative errors:")
    for report in sorted(done, key=lambda report: -report.relative_error)[:_WORST_SHOWN]:
        print(f"{report.relative_error:>8.2%}  {printable(report.name)}")
    _print_sizes(model, target)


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
