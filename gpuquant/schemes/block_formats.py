"""kernels/schemes/block_formats.cuh."""

from functools import cache, partial
from typing import Any

import numpy as np

from gpuquant.core.dtypes import DType, float16, float32, qint8, qint32, quint8
from gpuquant.core.scheme import Scheme
from gpuquant.reference import block_formats as reference
from gpuquant.schemes import nibbles
from gpuquant.schemes.quantize import RANGE

_HEADER = "block_formats"
_SCALE_NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
FOUR_BITS = ("e2m1", "nf4", "int4", "uint4")


def bits_of(scale_type: DType) -> DType:
    """The type in which kernels read and write a scale."""
    return np.dtype(f"u{scale_type.itemsize}")


@cache
def quantize(
    input: DType, code: str, rule: str, scale_type: DType, *, restores: bool, takes_range: bool
) -> Scheme:
    """Takes a range, or else the global scale and a search's units and margin."""
    searches = rule == "search"
    options = {"code": code, "rule": rule, "scale_type": scale_type, "searches": searches}
    formula = partial(reference.quantize, **options, restores=restores)  # type: ignore[arg-type]
    reports = (bits_of(scale_type), quint8)[: 0 if restores else 2 if code == "uint4" else 1]
    scheme = Scheme(
        _HEADER,
        "BlockQuantize",
        (_spelled(code), _rule(code, rule, scale_type), searches, input if restores else "Nothing"),
        _kept_finite(formula, input) if restores else formula,
        input,
        input if restores else _storage(code),
        RANGE if takes_range else (float32, float32, qint32),
        reports,
        finds_range=True,
        searches=searches,
    )
    return scheme if restores else _packed(scheme, code)


@cache
def dequantize(code: str, scale_type: DType, output: DType) -> Scheme:
    """Takes the bits of a scale, a zero point, and the global scale."""
    formula = _kept_finite(partial(reference.dequantize, code=code, scale_type=scale_type), output)
    types = (_storage(code), output, (bits_of(scale_type), quint8, float32))
    arguments = (_spelled(code), scale_type, output)
    return _packed(
        Scheme(_HEADER, "BlockDequantize", arguments, formula, *types, shared_parameters=1), code
    )


@cache
def global_scale(input: DType) -> Scheme:
    types = (input, None, (), (float32,))
    return Scheme(
        _HEADER, "FindGlobalScale", (), reference.global_scale, *types, accumulator_bytes=4
    )


def _kept_finite(formula: Any, restored: DType) -> Any:
    return partial(reference.within_float16, formula) if restored == float16 else formula


def _rule(code: str, rule: str, scale_type: DType) -> str:
    if scale_type.name == "float8_e8m0fnu":
        return f"ByPowerOfTwo<Exponent::k{'Floor' if rule == 'search' else rule.title()}>"
    if scale_type.name == "float8_e4m3fn":
        return "ByTwoLevels"
    if code == "uint4":
        return f"ByRange<{_SCALE_NAMES[scale_type.name]}>"
    return f"ByAbsMax<{_SCALE_NAMES[scale_type.name]}, {str(rule == 'rceil').lower()}>"


def _spelled(code: str) -> DType | str:
    return code if code in ("e2m1", "nf4") else np.dtype(code)


def _storage(code: str) -> DType:
    return qint8 if code == "int8" else quint8


def _packed(scheme: Scheme, code: str) -> Scheme:
    return nibbles.paired(scheme, False, code == "nf4") if code in FOUR_BITS else scheme
