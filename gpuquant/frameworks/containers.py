"""What torch and JAX must be told about a dataclass of arrays, and about its codes.

Nothing here imports a framework that the user has not.
"""

import dataclasses
import sys
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from gpuquant.core.spec import Array
from gpuquant.frameworks.import_hook import when_imported


def introduce(container: type, arrays: Sequence[str]) -> None:
    """Registers a dataclass with torch.load and jax.jit. `arrays` names its array fields."""
    when_imported("torch", partial(_allow_in_torch_load, container))
    when_imported("jax", partial(_register_with_jax, container, arrays))


def _allow_in_torch_load(container: type, torch: ModuleType) -> None:
    # Importing a torch that is too old must still work. gpuquant refuses it only on first use.
    if allow := getattr(getattr(torch, "serialization", None), "add_safe_globals", None):
        allow([container])


def _register_with_jax(container: type, arrays: Sequence[str], jax: ModuleType) -> None:
    if register := getattr(getattr(jax, "tree_util", None), "register_dataclass", None):
        others = [field.name for field in dataclasses.fields(container) if field.name not in arrays]
        register(container, [*arrays], others)


def in_own_type(codes: Array, is_float4: bool) -> Array:
    """Views FP4 codes as torch's type for two in a byte. No other library has such a type."""
    if not (is_float4 and _is_tensor(codes)):
        return codes
    from gpuquant.arrays.torch_codes import as_float4

    return as_float4(codes)


def as_bytes(codes: Array) -> Array:
    if not _is_tensor(codes):
        return codes
    from gpuquant.arrays.torch_codes import float4_as_bytes

    return float4_as_bytes(codes)


def to_state(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields in forms that both pickle and torch.load can open.

    pickle writes torch's FP8 and FP4 tensors but cannot read them, and torch.load refuses NumPy's
    scalars. So they go as bytes and as floats, with the names of their types under "types".
    """
    state, types = dict(fields), {}
    for name, value in fields.items():
        if isinstance(value, np.float32):
            state[name], types[name] = float(value), "float32"
        elif _is_tensor(value) and value.is_floating_point() and value.element_size() == 1:
            state[name] = value.view(sys.modules["torch"].uint8)
            types[name] = str(value.dtype).removeprefix("torch.")
    return {**state, "types": types}


def from_state(state: dict[str, Any]) -> dict[str, Any]:
    fields = dict(state)
    for name, type in fields.pop("types", {}).items():
        if _is_tensor(value := fields[name]):
            fields[name] = value.view(getattr(sys.modules["torch"], type))
        else:
            fields[name] = np.float32(value)
    return fields


def _is_tensor(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)
