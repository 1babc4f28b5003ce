"""A call's operands and options as the arguments of a torch operator, and back.

All operators share one schema: lists of tensors, integers and floats, and a string with a word for
each argument that says where it is. Sizes and numbers can so stay symbolic, and an exported program
holds nothing but plain values. torch.compile traces `encode`, so it keeps to simple Python.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch

from gpuquant.arrays.torch_codes import PACKED_CLASSES
from gpuquant.arrays.torch_internals import IS_RECENT, is_surely_transformed
from gpuquant.core.dtypes import name_of

SCHEMA = "(Tensor[] tensors, SymInt[] integers, float[] floats, str form) -> Tensor[]"
Encoded = tuple[list[torch.Tensor], list[int], list[float], str]
_LITERALS = {"None": None, "True": True, "False": False}
_SOURCES = {"tensor": 0, "int": 1, "float": 2, "scalar": 2}
_Reader = Callable[[tuple[Sequence[Any], ...]], Any]


def encode(operands: Sequence[Any], options: Sequence[Any]) -> Encoded:
    lists: tuple[list[Any], ...] = ([], [], [])
    words = [
        f"tuple:{len(operands)}",
        *[word for x in operands for word in _words(x, False, lists)],
    ]
    return lists[0], lists[1], lists[2], " ".join([*words, *_words(tuple(options), True, lists)])


def _words(value: Any, is_option: bool, lists: tuple[list[Any], ...]) -> list[str]:
    """The words that describe one value, whose tensors and numbers are appended to `lists`.

    It is no closure, since a recursive one would keep the tensors alive until garbage collection.
    """
    tensors, integers, floats = lists
    if value is None or isinstance(value, bool):
        return [str(value)]
    if isinstance(value, (int, torch.SymInt)):
        integers.append(value)
        return ["int"]
    if isinstance(value, (float, torch.SymFloat)):
        floats.append(value)
        return ["float"]
    if isinstance(value, np.generic):
        floats.append(float(value))
        return [f"scalar:{value.dtype.name}"]
    if not is_option:
        tensors.append(
            value if isinstance(value, torch.Tensor) else torch.tensor(np.asarray(value))
        )
        return [f"tensor:{label_of(value)}"]
    if isinstance(value, (tuple, list)):
        return [
            f"tuple:{len(value)}",
            *[word for item in value for word in _words(item, True, lists)],
        ]
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return _words(value.item(), True, lists)
    if " " in (name := name_of(value)):
        raise ValueError(f"{value!r} is no valid option")
    return [f"name:{name}"]


def decode(
    tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float], form: str
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The operands and the options."""
    read_operands, read_options = _readers(form)
    sources = tensors, integers, floats
    return read_operands(sources), read_options(sources)


@lru_cache(maxsize=1024)
def _readers(form: str) -> tuple[_Reader, _Reader]:
    words, taken = iter(form.split(" ")), [count(), count(), count()]
    return _reader(words, taken), _reader(words, taken)


def _reader(words: Iterator[str], taken: Sequence[Iterator[int]]) -> _Reader:
    """Builds the reader of the next value. `taken` counts the tensors, integers and floats used."""
    kind, _, detail = next(words).partition(":")
    if kind == "tuple":
        items = [_reader(words, taken) for _ in range(int(detail))]
        return lambda sources: tuple([read(sources) for read in items])
    if kind not in _SOURCES:
        value = detail if kind == "name" else _LITERALS[kind]
        return lambda sources: value
    source, index = _SOURCES[kind], next(taken[_SOURCES[kind]])
    if kind == "scalar":
        return lambda sources: np.array(sources[source][index]).astype(detail)[()]
    if detail:
        return lambda sources: labelled(sources[source][index], detail)
    return lambda sources: sources[source][index]


def tensor_positions(form: str) -> list[int]:
    """Which operands are the tensors."""
    count, *words = form.split(" ")
    return [n for n, word in enumerate(words[: int(count[6:])]) if word.startswith("tensor")]


def labelled(codes: torch.Tensor, label: str) -> torch.Tensor:
    """Labels packed codes with their type: by subclass, or by attribute if a tracer needs that."""
    if torch.compiler.is_dynamo_compiling():
        if not IS_RECENT:
            return torch.compiler.disable(labelled)(codes, label)
        return codes.as_subclass(PACKED_CLASSES[label])
    if type(codes) is torch.Tensor and not is_surely_transformed():
        return codes.as_subclass(PACKED_CLASSES[label])
    codes.gpuquant_label = label
    return codes


def label_of(tensor: Any) -> str:
    for label, kind in PACKED_CLASSES.items():
        if isinstance(tensor, kind):
            return label
    return getattr(tensor, "gpuquant_label", "")
