"""kernels/schemes/nibbles.cuh: 4-bit codes, two to a byte."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpuquant.core.dtypes import DType, quint8
from gpuquant.core.scheme import Scheme
from gpuquant.reference import nibbles as reference
from gpuquant.reference.arithmetic import Values


def _pair(dtype: DType) -> DType:
    return np.dtype((dtype, 2))


PACK = Scheme("nibbles", "PackNibbles", (), reference.pack, _pair(quint8), quint8)
UNPACK = Scheme("nibbles", "UnpackNibbles", (), reference.unpack, quint8, _pair(quint8))


@cache
def padding(input: DType) -> Scheme:
    """Gives the code 0, whatever it reads."""
    return Scheme("nibbles", "ZeroNibble", (), reference.zero, input, quint8)


@cache
def paired(scheme: Scheme, across: bool, starts_high: bool = False) -> Scheme:
    """A scheme of one code to a byte, on pairs that lie along one slice or `across` two."""
    assert scheme.output is not None
    is_decoding = scheme.input == quint8
    return replace(
        scheme,
        name="PairsAcross" if across else "PairsAlong",
        template_arguments=(scheme,),
        reference=partial(_in_pairs, scheme.reference, across, starts_high),
        input=quint8 if is_decoding else _pair(scheme.input),
        output=_pair(scheme.output) if is_decoding else quint8,
        parameters=tuple(map(_pair, scheme.parameters)) if across else scheme.parameters,
        reports=tuple(map(_pair, scheme.reports)) if across else scheme.reports,
    )


def _in_pairs(
    function: Callable[..., tuple[Values, ...]],
    across: bool,
    starts_high: bool,
    x: Values,
    *parameters: Values,
) -> tuple[Values, ...]:
    is_decoding, order = x.ndim == 3, -1 if starts_high else 1
    pairs = reference.unpack(x)[0][..., ::order] if is_decoding else x
    outer, channels, inner, _ = pairs.shape
    if across:
        singles = pairs.swapaxes(2, 3).reshape(outer, 2 * channels, inner)
        output, *reports = function(singles, *(values.reshape(-1, 1) for values in parameters))
        output = output.reshape(outer, channels, 2, inner).swapaxes(2, 3)
    else:
        output, *reports = function(pairs.reshape(outer, channels, 2 * inner), *parameters)
        output = output.reshape(pairs.shape)
    return output if is_decoding else reference.pack(output[..., ::order])[0], *reports
