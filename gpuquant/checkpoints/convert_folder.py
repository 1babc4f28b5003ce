"""Quantizes and restores the folders of models, one shard at a time."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.checkpoints import blocks, other_files, round_trip_error, selection
from gpuquant.checkpoints.architectures import architecture_of, fused_group
from gpuquant.checkpoints.codec import saturate
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS, SUFFIXES, Layout
from gpuquant.checkpoints.drafts import new_folder
from gpuquant.checkpoints.foreign import refuse_foreign
from gpuquant.checkpoints.header import check_storable, refuse_taken
from gpuquant.checkpoints.model_folder import CONFIG, ModelFolder
from gpuquant.checkpoints.permissions import made_from, restrict
from gpuquant.checkpoints.tensor_files import TensorFile, Tensors, open_tensors, write_tensors
from gpuquant.core.dtypes import FLOATS, DType
from gpuquant.formats.presets import FORMATS, cut

Advance: TypeAlias = Callable[[int], object]
"""Is told of the bytes that have been read."""
LeftBehind: TypeAlias = dict[Path, str]
"""The files and folders that were not copied, each with the reason."""
_INT4_BLOCK = 32
"""It divides the layers of nearly every model, and loses much less than 128 for a tenth more."""
_DTYPE_KEYS = ("dtype", "torch_dtype")
_ORIGINALS = "gpuquant_originals"
"""The key of a shard's metadata that holds what quantizing has changed, besides the values."""


@dataclass(frozen=True)
class LayerReport:
    name: str
    kept_because: str | None = None
    relative_error: float = 0.0


def quantize_folder(
    model: ModelFolder,
    target: Path,
    format: str,
    block: int | None,
    keep: Sequence[str],
    backend: str,
    advance: Advance = int,
) -> tuple[Layout, list[LayerReport], LeftBehind]:
    """Returns the layout, what became of each linear layer, and the files left behind."""
    if format not in FOLDER_FORMATS:
        raise ValueError(f"--format is {format}; a folder takes {', '.join(FOLDER_FORMATS)}")
    if model.config.get("quantization_config"):
        raise ValueError(f"{model.path} is already quantized; start from the float model")
    architecture, reports = architecture_of(model.config), []
    layout = _layout(format, block)
    owners = model.find_tensors(_check_float_shard)
    kept = selection.matching("--keep", keep, [*owners])
    linear = dict.fromkeys(filter(architecture.layer_of, owners))
    if not linear.keys() - kept:
        raise _nothing_to_quantize(model, "--keep" if linear else "none was found")
    refuse_taken((name + suffix for name in linear for suffix in SUFFIXES if suffix), owners)

    def peak_of(name: str) -> Any:
        with open_tensors(owners[name]) as file:
            low, high = gq.min_max(file.read(name))
        return max(-low, high)

    @cache
    def peak_of_group(group: str) -> Any:
        return max(peak_of(name) for name in linear if fused_group(name) == group)

    def convert(file: TensorFile) -> tuple[Tensors, dict[str, str]]:
        stored: Tensors = {}
        dtypes = {}
        for name in file.names:
            stored[name] = weight = file.read(name)
            reason = name in linear and ("--keep" if name in kept else _reason(weight, layout))
            if reason:
                reports.append(LayerReport(name, reason))
            elif name in linear:
                peak = peak_of_group(fused_group(name)) if format == "nvfp4" else None
                parts = _quantize_layer(
                    stored.pop(name), layout, peak, _scale_type(model.config, weight), backend
                )
                stored |= {name + suffix: part for suffix, part in parts.items()}
                error = round_trip_error.relative(weight, layout.restore(parts))
                reports.append(LayerReport(name, None, error))
                dtypes[name] = weight.dtype.name
            advance(weight.nbytes)
        originals = {
            "tensors": dtypes,
            "config": {k: model.config[k] for k in _DTYPE_KEYS if k in model.config},
        }
        return stored, {"format": "pt", **(file.metadata or {}), _ORIGINALS: json.dumps(originals)}

    def configure() -> dict[str, Any]:
        layers = [
            architecture.layer_of(report.name) for report in reports if not report.kept_because
        ]
        if not layers:
            reasons = sorted({str(report.kept_because) for report in reports})
            raise _nothing_to_quantize(model, ", ".join(reasons))
        targets = [architecture.target(str(layer)) for layer in layers]
        config = model.config | {"quantization_config": layout.config(targets)}
        if layout.needs_bfloat16:
            config |= {key: "bfloat16" for key in _DTYPE_KEYS if key == "dtype" or key in config}
        return config

    with gq.use_backend(backend):
        return layout, reports, _write_folder(model, target, convert, configure)


def dequantize_folder(
    model: ModelFolder, target: Path, backend: str, advance: Advance = int
) -> LeftBehind:
    """Restores what quantize_folder wrote."""
    config = {key: value for key, value in model.config.items() if key not in _DTYPE_KEYS}
    try:
        layout = Layout.of_config(config.pop("quantization_config", None))
    except ValueError as error:
        raise ValueError(f"cannot restore {model.path}: {error}") from None
    model.find_tensors()  # It refuses shards that do not belong together.

    def convert(file: TensorFile) -> tuple[Tensors, dict[str, str]]:
        metadata, tensors = (
            dict(file.metadata or {}),
            {name: file.read(name) for name in file.names},
        )
        advance(sum(tensor.nbytes for tensor in tensors.values()))
        try:
            originals = json.loads(metadata.pop(_ORIGINALS))
            config.update(originals["config"])
            for name, dtype in originals["tensors"].items():
                parts = {s: tensors.pop(name + s) for s in SUFFIXES if name + s in tensors}
                tensors[name] = saturate(layout.restore(parts).astype(np.float32), np.dtype(dtype))
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(
                f"{file.path} is damaged, or was saved by another tool ({error})"
            ) from error
        return tensors, metadata

    with gq.use_backend(backend):
        return _write_folder(model, target, convert, lambda: config, has_float8=True)


def _write_folder(
    model: ModelFolder,
    target: Path,
    convert: Callable[[TensorFile], tuple[Tensors, dict[str, str]]],
    configure: Callable[[], dict[str, Any]],
    *,
    has_float8: bool = False,
) -> LeftBehind:
    """`convert` gives each shard's tensors and metadata. Then `configure` gives the config."""
    places: dict[str, str] = {}
    size = 0
    with new_folder(target, model.path, last=CONFIG) as draft:
        # First, so that a file which cannot be read costs no work.
        left = _copy_other_files(model, target, draft)
        for shard in model.shards:
            with open_tensors(shard, has_float8=has_float8) as file:
                tensors, metadata = convert(file)
            with made_from(model.guards(shard.name), draft / shard.name) as path:
                write_tensors(path, "safetensors", tensors, metadata)
            places |= dict.fromkeys(tensors, shard.name)
            size += sum(tensor.nbytes for tensor in tensors.values())
            del tensors  # Before the next shard is made.
        for name, text in model.descriptions(configure(), places, size).items():
            with made_from(model.guards(name), draft / name) as path:
                path.write_text(text)
    return left


def _copy_other_files(model: ModelFolder, target: Path, draft: Path) -> LeftBehind:
    left = {}
    for name, reason in other_files.survey(model, target).items():
        if reason:
            left[name] = reason
            continue
        if (model.path / name).is_dir():
            (draft / name).mkdir()
        else:
            shutil.copyfile(model.path / name, draft / name)
        restrict(draft / name, model.guards(name))
    return left


def _check_float_shard(file: TensorFile) -> None:
    check_storable(file)
    refuse_foreign(file)


def _nothing_to_quantize(model: ModelFolder, reasons: str) -> ValueError:
    return ValueError(f"no linear layer of {model.path} can be quantized ({reasons})")


def _layout(format: str, block: int | None) -> Layout:
    if block is None:
        return Layout(format, _INT4_BLOCK if format == "int4" else FORMATS[format].default_block)
    layout = Layout(format, (block, block) if format == "fp8" else block)
    cut(format, (2, 2), layout.block, False)  # Refuses a block that the format lacks.
    return layout


def _reason(weight: NDArray[Any], layout: Layout) -> str | None:
    """Why a linear layer stays as it is."""
    if weight.ndim != 2 or weight.dtype not in FLOATS:
        return "no matrix of 16-bit or 32-bit floats"
    if not layout.fits(weight.shape):
        return f"its shape {list(weight.shape)} is no whole number of blocks"
    return selection.reason_from_type(weight)


def _scale_type(config: dict[str, Any], weight: NDArray[Any]) -> DType:
    """The loader casts scales to the model's type, so the codes must suit them as they are then."""
    name = config.get("dtype") or config.get("torch_dtype")
    return np.dtype(name) if name in ("float16", "bfloat16") else weight.dtype


def _quantize_layer(
    weight: NDArray[Any], layout: Layout, peak: Any, scale_type: DType, backend: str
) -> Tensors:
    if peak is None:
        scale_dtype = None if layout.needs_bfloat16 else scale_type
        return layout.store(
            blocks.quantize(weight, layout.format, layout.block, backend, scale_dtype)
        )
    # Layers that an engine fuses must share a global scale. One more row, of their peak, does that.
    rows = np.vstack([weight, np.full_like(weight[:1], peak)])
    q = blocks.quantize(rows, layout.format, layout.block, backend)
    return layout.store(replace(q, codes=q.codes[:-1], scales=q.scales[:-1], shape=weight.shape))
