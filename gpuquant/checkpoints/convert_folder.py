"""Quantizes and restores the folders of models.

Every tensor's place in the output is settled first. Threads then fill those places, a few rows at
a time, so that memory does not grow with a shard.
"""

import json
import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuquant.checkpoints import layers, other_files, round_trip_error, selection, shards
from gpuquant.checkpoints.architectures import (
    architecture_of,
    fused_group,
    is_expert,
    shared_scheme,
    whole_parts,
)
from gpuquant.checkpoints.compressed_tensors import SUFFIXES, Layout
from gpuquant.checkpoints.drafts import new_folder
from gpuquant.checkpoints.foreign import refuse_foreign
from gpuquant.checkpoints.header import check_storable, refuse_taken
from gpuquant.checkpoints.layers import Layer, Piece
from gpuquant.checkpoints.model_folder import CONFIG, ModelFolder
from gpuquant.checkpoints.permissions import made_from, restrict
from gpuquant.checkpoints.round_trip_error import Error
from gpuquant.checkpoints.shards import Form, Stored
from gpuquant.checkpoints.tensor_files import TensorFile
from gpuquant.checkpoints.workers import Workers
from gpuquant.core.dtypes import FLOATS, DType

Advance: TypeAlias = Callable[[int], object]
"""A progress callback, which gets the number of bytes that have just been done."""
LeftBehind: TypeAlias = dict[Path, str]
"""The files and folders that were not copied, each with the reason."""
_DTYPE_KEYS = ("dtype", "torch_dtype")
_ORIGINALS = "gpuquant_originals"
"""The key of a shard's metadata that holds the types from before quantizing."""
_TASK_BYTES = 1 << 24


class Recipe(NamedTuple):
    layout: Layout
    rule: str
    keep: Sequence[str] = ()
    is_for_engines_only: bool = False


@dataclass(frozen=True)
class LayerReport:
    name: str
    kept_because: str | None = None
    relative_error: float = 0.0
    scale_type: DType | None = None


class _Shard(NamedTuple):
    tensors: dict[str, Stored]
    metadata: dict[str, str]


class _Task(NamedTuple):
    run: Callable[[], Any]
    nbytes: int
    pieces: Sequence[Piece] = ()


def quantize_folder(
    model: ModelFolder, target: Path, recipe: Recipe, backend: str, advance: Advance = int
) -> tuple[list[LayerReport], LeftBehind]:
    """Returns what became of each linear layer, and the files left behind."""
    layout, rule, keep, is_for_engines_only = recipe
    if model.config.get("quantization_config"):
        raise ValueError(f"{model.path} is already quantized; start from the float model")
    architecture, sources = architecture_of(model.config), _read_shards(model, _check_float_shard)
    tensors = {name: one for shard in sources.values() for name, one in shard.tensors.items()}
    if done := next(
        (n for n, one in tensors.items() if one.form.code.startswith(("F8", "F6_", "F4"))), None
    ):
        raise ValueError(f"tensor {done!r} is already quantized, to {tensors[done].form.code}")
    kept = selection.matching("--keep", keep, [*tensors])
    linear = {name: tensors[name].form for name in tensors if architecture.layer_of(name)}
    refuse_taken((name + suffix for name in linear for suffix in SUFFIXES if suffix), tensors)
    found = {n: "--keep" if n in kept else _reason(n, form, layout) for n, form in linear.items()}
    reasons = _for_whole_groups(model, found)
    has_experts = any(is_expert(name) for name, why in reasons.items() if not why)
    if has_experts and layout.preset.has_global_scale and not is_for_engines_only:
        raise ValueError(
            f"transformers drops the global scales of {layout.format} experts without a word; "
            "pass --engines-only for a folder that vLLM or SGLang will serve, or choose int4"
        )
    workers = Workers.for_job(backend, layout.preset.has_global_scale)

    def write(draft: Path) -> tuple[dict[str, Stored], dict[str, list[Error]], dict[str, DType]]:
        types = {n: _scale_type(model.config, layout, linear[n]) for n in linear if not reasons[n]}
        targets: dict[str, Stored] = {}
        for path, (own, metadata) in sources.items():
            forms = {name: one.form for name, one in own.items() if name not in types}
            dtypes = {name: str(linear[name].dtype) for name in own if name in types}
            for name in dtypes:
                parts = layout.forms(linear[name].shape, types[name])
                forms |= {name + suffix: form for suffix, form in parts.items()}
            config = {key: model.config[key] for key in _DTYPE_KEYS if key in model.config}
            originals = {_ORIGINALS: json.dumps({"tensors": dtypes, "config": config})}
            targets |= shards.create(
                draft / path.name, forms, {"format": "pt"} | metadata | originals
            )
        groups: dict[str, list[Piece]] = defaultdict(list)
        for name in types:
            layer = Layer(name, tensors[name], _parts_of(name, targets))
            groups[fused_group(name)] += layers.pieces_of(layer, layout, workers.elements)
        convert = partial(
            layers.quantize, layout=layout, rule=rule, scale_types=types, backend=backend
        )
        batches = groups.values() if layout.preset.has_global_scale else _batches(groups.values())
        tasks = [_task(convert, pieces) for pieces in batches]
        tasks += _copies({n: one for n, one in tensors.items() if n not in types}, targets)
        errors = defaultdict(list)
        for task, measured in _run(workers, tasks, advance):
            for piece, error in zip(task.pieces, measured or (), strict=True):
                errors[piece.layer.name].append(error)
        return targets, errors, types

    with _new_model(model, target) as (draft, left):
        targets, errors, types = write(draft)
        # A NaN or an infinity shows only once the layer is read. That is rare, so the folder is
        # then simply written again with the layer kept.
        if spoilt := [n for n in errors if not all(math.isfinite(e.signal) for e in errors[n])]:
            reasons = _for_whole_groups(model, found | dict.fromkeys(spoilt, "NaN or infinity"))
            targets, errors, types = write(draft)
        matrices = (n for n, one in tensors.items() if len(one.form.shape) == 2 and n not in types)
        description = layout.config(architecture.ignore(types, matrices))
        _describe(model, draft, model.config | {"quantization_config": description}, targets)
    reports = [
        LayerReport(name, why)
        if why
        else LayerReport(name, None, round_trip_error.relative(errors[name]), types[name])
        for name, why in reasons.items()
    ]
    return reports, left


def dequantize_folder(
    model: ModelFolder, target: Path, backend: str, advance: Advance = int
) -> LeftBehind:
    """Restores what quantize_folder wrote."""
    config = {key: value for key, value in model.config.items() if key not in _DTYPE_KEYS}
    try:
        layout = Layout.of_config(config.pop("quantization_config", None))
    except ValueError as error:
        raise ValueError(f"cannot restore {model.path}: {error}") from None
    sources, workers = _read_shards(model, id), Workers.for_job(backend)
    with _new_model(model, target) as (draft, left):
        targets: dict[str, Stored] = {}
        tasks: list[_Task] = []
        for path, (tensors, metadata) in sources.items():
            try:
                originals = json.loads(metadata.pop(_ORIGINALS))
                config.update(originals["config"])
                parts = {name: _parts_of(name, tensors) for name in originals["tensors"]}
                forms = {n: _restored(layout, parts[n], t) for n, t in originals["tensors"].items()}
            except (
                ArithmeticError,
                AttributeError,
                LookupError,
                RecursionError,
                TypeError,
                ValueError,
            ) as error:
                raise ValueError(
                    f"{path} is damaged, or was saved by another tool ({error})"
                ) from error
            taken = {name + suffix for name in parts for suffix in parts[name]}
            others = {name: one for name, one in tensors.items() if name not in taken}
            forms |= {name: one.form for name, one in others.items()}
            targets |= shards.create(draft / path.name, forms, metadata)
            found = (Layer(name, targets[name], own) for name, own in parts.items())
            batches = _batches(layers.pieces_of(layer, layout, workers.elements) for layer in found)
            tasks += [_task(partial(layers.restore, layout=layout), pieces) for pieces in batches]
            tasks += _copies(others, targets)
        share = model.size / max(sum(task.nbytes for task in tasks), 1)
        _run(workers, tasks, lambda nbytes: advance(int(nbytes * share)))
        _describe(model, draft, config, targets)
    return left


def _read_shards(model: ModelFolder, check: Callable[[TensorFile], object]) -> dict[Path, _Shard]:
    model.find_tensors(check)  # It refuses shards that are damaged, or do not belong together.
    return {path: _Shard(*shards.read_header(path)) for path in model.shards}


def _parts_of(name: str, tensors: dict[str, Stored]) -> dict[str, Stored]:
    return {suffix: tensors[name + suffix] for suffix in SUFFIXES if name + suffix in tensors}


def _restored(layout: Layout, parts: dict[str, Stored], dtype: str) -> Form:
    forms = {suffix: part.form for suffix, part in parts.items()}
    shape, own = layout.shape_of(forms), layout.preset.scale_types
    if np.dtype(dtype) not in FLOATS or forms not in (layout.forms(shape, t) for t in own):
        raise ValueError("a layer's tensors do not suit its format")
    return Form.of(np.dtype(dtype), shape)


def _batches(groups: Iterable[list[Piece]]) -> Iterator[list[Piece]]:
    """Groups pieces into tasks of about _TASK_BYTES, so that a large model has fewer tasks."""
    for pieces in groups:
        count = max(_TASK_BYTES // _bytes_in(pieces[:1]), 1)
        yield from (pieces[start : start + count] for start in range(0, len(pieces), count))


def _bytes_in(pieces: Sequence[Piece]) -> int:
    forms = [(layer.floats.form, len(rows)) for layer, rows in pieces]
    return sum(form.nbytes // form.shape[0] * rows for form, rows in forms)


def _task(convert: Callable[[Sequence[Piece]], Any], pieces: Sequence[Piece]) -> _Task:
    return _Task(partial(convert, pieces), _bytes_in(pieces), pieces)


def _copies(sources: dict[str, Stored], targets: dict[str, Stored]) -> Iterator[_Task]:
    for name, source in sources.items():
        whole = range(source.form.nbytes)
        for part in (whole[start : start + _TASK_BYTES] for start in whole[::_TASK_BYTES]):
            yield _Task(partial(source.copy_to, targets[name], part), len(part))


def _run(workers: Workers, tasks: list[_Task], advance: Advance) -> list[tuple[_Task, Any]]:
    done = []
    with closing(workers.run(task.run for task in tasks)) as results:
        for task, result in zip(tasks, results, strict=True):
            advance(task.nbytes)
            done.append((task, result))
    return done


@contextmanager
def _new_model(model: ModelFolder, target: Path) -> Iterator[tuple[Path, LeftBehind]]:
    """Yields a draft that already holds the model's other files, and the files not copied."""
    with new_folder(target, model.path, last=CONFIG) as draft:
        # The other files are copied first, so that an unreadable one wastes no quantizing.
        yield draft, _copy_other_files(model, target, draft)
        for shard in model.shards:
            restrict(draft / shard.name, model.guards(shard.name))


def _describe(
    model: ModelFolder, draft: Path, config: dict[str, Any], tensors: dict[str, Stored]
) -> None:
    places = {name: one.path.name for name, one in tensors.items()}
    size = sum(one.form.nbytes for one in tensors.values())
    for name, text in model.descriptions(config, places, size).items():
        with made_from(model.guards(name), draft / name) as path:
            path.write_text(text)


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


def _reason(name: str, form: Form, layout: Layout) -> str | None:
    """Why a linear layer stays as it is."""
    if len(form.shape) != 2 or form.dtype is None or form.dtype not in FLOATS:
        return "no matrix of 16-bit or 32-bit floats"
    if not form.nbytes:
        return "empty"
    if not layout.fits(form.shape, whole_parts(name)):
        return f"its shape {list(form.shape)} is no whole number of blocks"
    return None


def _for_whole_groups(model: ModelFolder, reasons: dict[str, str | None]) -> dict[str, str | None]:
    """Extends a reason to keep one layer to its whole group, as engines require."""
    kept = {shared_scheme(name): name for name, why in reasons.items() if why}
    whole = {
        name: why
        or (kept.get(shared_scheme(name)) and f"engines fuse it with {kept[shared_scheme(name)]}")
        for name, why in reasons.items()
    }
    if all(whole.values()):
        causes = ", ".join(sorted({why for why in reasons.values() if why})) or "none was found"
        raise ValueError(f"no linear layer of {model.path} can be quantized ({causes})")
    return whole


def _scale_type(config: dict[str, Any], layout: Layout, weight: Form) -> DType:
    """The type of a layer's scales, unless the format fixes it, is the model's own.

    The loader casts scales to that type, so the codes must suit the scales as they are then.
    """
    if not layout.preset.has_any_block:
        return layout.preset.scale_types[0]
    name = config.get("dtype") or config.get("torch_dtype")
    return np.dtype(name if name in ("float16", "bfloat16") else weight.dtype)
