"""Quantizes and restores the folders of models, one shard at a time."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import gpuquant as gq
from gpuquant.checkpoints import blocks, round_trip_error, selection
from gpuquant.checkpoints.architectures import architecture_of, fused_group
from gpuquant.checkpoints.codec import saturate
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS, SUFFIXES, Layout
from gpuquant.checkpoints.foreign import refuse_foreign
from gpuquant.checkpoints.header import check_storable
from gpuquant.checkpoints.model_folder import ModelFolder, new_folder
from gpuquant.checkpoints.tensor_files import TensorFile, Tensors, open_tensors, write_tensors
from gpuquant.core.dtypes import FLOATS, DType
from gpuquant.formats.presets import FORMATS, cut

Advance: TypeAlias = Callable[[int], object]
"""Is told of the bytes that have been read."""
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
) -> tuple[Layout, list[LayerReport], list[str]]:
    """Returns the layout, what became of each linear layer, and the files left behind."""
    if format not in FOLDER_FORMATS:
        raise ValueError(f"--format is {format}; a folder takes {', '.join(FOLDER_FORMATS)}")
    if model.config.get("quantization_config"):
        raise ValueError(f"{model.path} is already quantized; start from the float model")
    architecture, reports = architecture_of(model.config), []
    layout = _layout(format, block)
    with gq.use_backend(backend), ExitStack() as stack, new_folder(target) as draft:
        files = [stack.enter_context(open_tensors(shard)) for shard in model.shards]
        for file in files:
            check_storable(file)
            refuse_foreign(file)
        owners = {name: file for file in files for name in file.names}
        kept = selection.matching("--keep", keep, [*owners])
        linear = dict.fromkeys(filter(architecture.layer_of, owners))

        @cache
        def peak_of(group: str) -> Any:
            siblings = (owners[name].read(name) for name in linear if fused_group(name) == group)
            return max(max(-low, high) for low, high in map(gq.min_max, siblings))

        def convert(file: TensorFile) -> tuple[Tensors, dict[str, str]]:
            stored: Tensors = {}
            dtypes = {}
            for name in file.names:
                stored[name] = weight = file.read(name)
                reason = name in linear and ("--keep" if name in kept else _reason(weight, layout))
                if reason:
                    reports.append(LayerReport(name, reason))
                elif name in linear:
                    peak = peak_of(fused_group(name)) if format == "nvfp4" else None
                    parts = _quantize_layer(
                        stored.pop(name), layout, peak, _scale_type(model.config, weight), backend
                    )
                    stored |= {name + suffix: part for suffix, part in parts.items()}
                    reports.append(
                        LayerReport(
                            name, None, round_trip_error.relative(weight, layout.restore(parts))
                        )
                    )
                    dtypes[name] = weight.dtype.name
                advance(weight.nbytes)
            originals = {
                "tensors": dtypes,
                "config": {k: model.config[k] for k in _DTYPE_KEYS if k in model.config},
            }
            return stored, {
                "format": "pt",
                **(file.metadata or {}),
                _ORIGINALS: json.dumps(originals),
            }

        places, size = _write_shards(files, convert, draft)
        layers = [
            architecture.layer_of(report.name) for report in reports if not report.kept_because
        ]
        if not layers:
            reasons = ", ".join(sorted({str(report.kept_because) for report in reports}))
            raise ValueError(
                f"no linear layer of {model.path} can be quantized ({reasons or 'none was found'})"
            )
        targets = [architecture.target(str(layer)) for layer in layers]
        config = model.config | {"quantization_config": layout.config(targets)}
        if layout.needs_bfloat16:
            config |= {key: "bfloat16" for key in _DTYPE_KEYS if key == "dtype" or key in config}
        left = model.write_the_rest(draft, config, places, size)
    return layout, reports, left


def dequantize_folder(
    model: ModelFolder, target: Path, backend: str, advance: Advance = int
) -> None:
    """Restores what quantize_folder wrote."""
    config = {key: value for key, value in model.config.items() if key not in _DTYPE_KEYS}
    try:
        layout = Layout.of_config(config.pop("quantization_config", None))
    except ValueError as error:
        raise ValueError(f"cannot restore {model.path}: {error}") from None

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
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{file.path} is damaged, or was saved by another tool ({error})"
            ) from error
        return tensors, metadata

    with gq.use_backend(backend), ExitStack() as stack, new_folder(target) as draft:
        files = [
            stack.enter_context(open_tensors(shard, has_float8=True)) for shard in model.shards
        ]
        model.write_the_rest(draft, config, *_write_shards(files, convert, draft))


def _write_shards(
    files: Iterable[TensorFile],
    convert: Callable[[TensorFile], tuple[Tensors, dict[str, str]]],
    draft: Path,
) -> tuple[dict[str, str], int]:
    """Returns the shard of each tensor, and the bytes of them all."""
    places: dict[str, str] = {}
    size = 0
    for file in files:
        tensors, metadata = convert(file)
        write_tensors(draft / file.path.name, "safetensors", tensors, metadata)
        places |= dict.fromkeys(tensors, file.path.name)
        size += sum(tensor.nbytes for tensor in tensors.values())
        del tensors  # Before the next shard is made.
    return places, size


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
