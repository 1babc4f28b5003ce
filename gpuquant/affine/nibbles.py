"""Runs a scheme whose codes are 4 bits wide. kernels/schemes/nibbles.cuh is the other half."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpuquant.arrays import Array
from gpuquant.backends.native import instance
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import DType, quint8
from gpuquant.geometry import Blocks, Layout
from gpuquant.reference import nibbles as reference
from gpuquant.scheme import Scheme


def run_packed(
    call: Call,
    scheme: Scheme,
    geometry: Layout | Blocks,
    parameters: Sequence[Parameter],
    results: Sequence[Array],
) -> None:
    """As Backend.run, for a scheme of one code to a byte, on an array of two to a byte."""
    run, library, is_decoding = call.backend.run, call.library, scheme.input == quint8
    if paired := _in_pairs(geometry):
        halved, across = paired
        run(_paired(scheme, across), halved, library, [call.input], parameters, results)
        return
    # Some pair would straddle two slices, so the codes pass through one byte each.
    size = math.prod(geometry[:3])
    pairs = (1, 1, (size + 1) // 2)
    loose = library.empty((2 * pairs[2],), quint8)
    if is_decoding:
        run(_UNPACK, pairs, library, [call.input], (), [loose])
        run(scheme, geometry, library, [loose[:size]], parameters, results)
    else:
        library.assign(loose[size:], 0)
        run(scheme, geometry, library, [call.input], parameters, [loose[:size], *results[1:]])
        run(_PACK, pairs, library, [loose], (), results[:1])


def _in_pairs(geometry: Layout | Blocks) -> tuple[Layout | Blocks, bool] | None:
    """The geometry counted in pairs, and whether a pair spans two slices."""
    if isinstance(geometry, Blocks):
        outer, length, inner, block_size = geometry
        if inner % 2 == 0:
            return Blocks(outer, length, inner // 2, block_size), True
        if inner == 1 and length % 2 == block_size % 2 == 0:
            return Blocks(outer, length // 2, 1, block_size // 2), False
        return None
    outer, channels, inner = geometry
    if inner % 2 == 0:
        return (outer, channels, inner // 2), False
    return ((outer, channels // 2, 1), True) if inner == 1 and channels % 2 == 0 else None


def _pair(dtype: DType) -> DType:
    return np.dtype((dtype, 2))


@cache
def _paired(scheme: Scheme, across: bool) -> Scheme:
    assert scheme.output is not None
    is_decoding = scheme.input == quint8
    return replace(
        scheme,
        name="PairsAcross" if across else "PairsAlong",
        template_arguments=(instance(scheme.name, *scheme.template_arguments),),
        reference=partial(reference.in_pairs, scheme.reference, across),
        input=quint8 if is_decoding else _pair(scheme.input),
        output=_pair(scheme.output) if is_decoding else quint8,
        parameters=tuple(map(_pair, scheme.parameters)) if across else scheme.parameters,
        reports=tuple(map(_pair, scheme.reports)) if across else scheme.reports,
    )


_PACK = Scheme("nibbles", "PackNibbles", (), reference.pack, _pair(quint8), quint8)
_UNPACK = Scheme("nibbles", "UnpackNibbles", (), reference.unpack, quint8, _pair(quint8))
