"""Which codes an array holds, by its type, its label, `code_type` and the zero point."""

import math
import operator
from typing import Any

from gpuquant.core.codes import CODES, Code, resolve_code
from gpuquant.core.dtypes import quint8
from gpuquant.core.spec import Spec


def check_agreement(code: Code, zero_point: Spec, source: str) -> None:
    """A typed zero point names a code type. Python's integers and int64 name none."""
    named = CODES.get(zero_point.dtype)
    if named is not None and named is not code and named.dtype != code.zero_point_dtype:
        raise TypeError(
            f"zero_point has dtype {named.dtype}, but {source} is {code.dtype}; expected the same "
            "type or a plain integer. For 4-bit or FP8 codes in plain bytes, pass their code_type"
        )


def code_of(codes: Spec, code_type: Any, zero_point: Spec) -> Code:
    named, stored = CODES.get(zero_point.dtype), codes.dtype
    labelled = resolve_code("codes", codes.label) if codes.label else None
    if code_type is not None:
        code = resolve_code("code_type", code_type)
        if labelled not in (None, code):
            raise TypeError(f"code_type is {code.dtype}, but codes holds {codes.label}")
    elif labelled is None and stored == quint8 and named is not None and named.storage == quint8:
        code = named
    else:
        code = labelled or resolve_code("the dtype of codes", stored)
    check_agreement(code, zero_point, "the code type")
    if stored.newbyteorder("=") not in (code.dtype, code.storage):
        raise TypeError(f"codes has dtype {stored}; expected {code.storage}")
    return code


def packed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return ((math.prod(shape) + 1) // 2,)


def as_sizes(shape: Any) -> tuple[int, ...]:
    """Reads sizes as integers now, since an array may change later. A tracer's symbols stay."""
    return tuple([n if type(n) is int or hasattr(n, "node") else operator.index(n) for n in shape])


def shape_of_values(codes: Spec, packed: Code | None, shape: Any) -> tuple[int, ...]:
    """The shape of the dequantized result. `packed` is the code type if two share a byte."""
    if shape is None and packed:
        raise ValueError(f"shape is None; expected the shape of the packed {packed.dtype} codes")
    if shape is None:
        return codes.shape
    wanted: tuple[int, ...] = shape
    found, needed = ((codes.size,), packed_shape(wanted)) if packed else (codes.shape, wanted)
    if found != needed or min(wanted, default=0) < 0:
        raise ValueError(
            f"codes has shape {codes.shape}, but shape {wanted} needs {needed}; "
            "if they are 4-bit codes, see that code_type says so"
        )
    return wanted
