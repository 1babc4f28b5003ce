"""A call's operands and options as the arguments of a torch operator, and back.

All operators share one schema: lists of tensors, integers and floats, and a string with a word for
each argument that says where it is. Sizes and numbers can so stay symbolic, and an exported program
holds nothing but plain values. torch.compile traces `encode`, so it keeps to simple Python.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from gpuquant.arrays.torch_codes import PACKED_CLASSES
from gpuquant.arrays.torch_internals import is_transformed
from gpuquant.core.dtypes import name_of

SCHEMA = "(Tensor[] tensors, SymInt[] integers, float[] floats, str form) -> Tensor[]"
Encoded = tuple[list[torch.Tensor], list[int], list[float], str]
_LITERALS = {"None": None, "True": True, "False": False}


def encode(operands: Sequence[Any], options: Sequence[Any]) -> Encoded:
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    floats: list[float] = []

    def words_for(value: Any, is_option: bool) -> list[str]:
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
                *[word for item in value for word in words_for(item, True)],
            ]
        if isinstance(value, (torch.Tensor, np.ndarray)):
            return words_for(value.item(), True)
        if " " in (name := name_of(value)):
            raise ValueError(f"{value!r} is no valid option")
        return [f"name:{name}"]

    words = [f"tuple:{len(operands)}", *[word for x in operands for word in words_for(x, False)]]
    return tensors, integers, floats, " ".join([*words, *words_for(tuple(options), True)])


def decode(
    tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float], form: str
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The operands and the options."""
    words = iter(form.split(" "))
    sources: dict[str, Iterator[Any]] = {
        "tensor": iter(tensors),
        "int": iter(integers),
        "float": iter(floats),
    }

    def read() -> Any:
        kind, _, detail = next(words).partition(":")
        if kind == "tuple":
            return tuple([read() for _ in range(int(detail))])
        if kind == "scalar":
            return np.array(next(sources["float"])).astype(detail)[()]
        if kind in sources:
            value = next(sources[kind])
            return labelled(value, detail) if detail else value
        return detail if kind == "name" else _LITERALS[kind]

    return read(), read()


def tensor_positions(form: str) -> list[int]:
    """Which operands are the tensors."""
    count, *words = form.split(" ")
    return [n for n, word in enumerate(words[: int(count[6:])]) if word.startswith("tensor")]


def labelled(codes: torch.Tensor, label: str) -> torch.Tensor:
    """Packed codes that know their type. Only Dynamo can follow a change of class."""
    if torch.compiler.is_dynamo_compiling() or (
        type(codes) is torch.Tensor and not is_transformed()
    ):
        return codes.as_subclass(PACKED_CLASSES[label])
    codes.gpuquant_label = label
    return codes


def label_of(tensor: Any) -> str:
    for label, kind in PACKED_CLASSES.items():
        if isinstance(tensor, kind):
            return label
    return getattr(tensor, "gpuquant_label", "")
