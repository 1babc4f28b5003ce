"""The quantize and dequantize commands: their progress bar and their reports."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from gpuquant.checkpoints import Settings, TensorReport, dequantize_file, quantize_file
from gpuquant.cli.terminal import printable


def quantize(source: Path, target: Path, settings: Settings, backend: str) -> None:
    reports = quantize_file(source, target, settings, backend, _progress)
    for report in reports:
        print(_row(report))
    reasons = Counter(report.kept_because for report in reports if report.kept_because)
    summary = f"quantized {len(reports) - reasons.total()} of {len(reports)} tensors"
    if reasons:
        summary += "; kept: " + ", ".join(f"{why} ({n})" for why, n in reasons.most_common())
    print(summary)
    if reasons.total() == len(reports):
        print("to quantize a tensor that was kept, give its name to --force")
    _print_sizes(source, target)


def dequantize(source: Path, target: Path, backend: str) -> None:
    dequantize_file(source, target, backend, _progress)
    _print_sizes(source, target)


def _progress(names: list[str]) -> Iterator[str]:
    with tqdm(names, unit="tensor", leave=False, disable=None) as bar:
        yield from bar


def _row(report: TensorReport) -> str:
    if report.kept_because:
        remark = f"kept: {report.kept_because}"
    else:
        along = "" if report.axis is None else f", axis {report.axis}"
        remark = f"max error {report.max_error:.3g}{along}"
    sizes = f"{report.original_bytes:>13,} -> {report.stored_bytes:>13,} bytes"
    return f"{sizes}  {remark:<26} {printable(report.name)} {report.dtype}{list(report.shape)}"


def _print_sizes(source: Path, target: Path) -> None:
    sizes = f"{target.stat().st_size:,} bytes, from {source.stat().st_size:,}"
    print(f"wrote {printable(str(target))}: {sizes}")
