"""4-bit codes, two to a byte with the first in the low half. A pair is a last axis of 2."""

from collections.abc import Callable

import numpy as np

from gpuquant.reference.arithmetic import Values


def pack(codes: Values) -> tuple[Values]:
    return (codes[..., 0] & 15 | (codes[..., 1] & 15) << 4,)


def unpack(packed: Values) -> tuple[Values]:
    return (np.stack([packed & 15, packed >> 4], axis=-1),)


def in_pairs(
    function: Callable[..., tuple[Values, ...]], across: bool, x: Values, *parameters: Values
) -> tuple[Values, ...]:
    """Applies a scheme to pairs that lie along one slice, or across two."""
    is_decoding = x.ndim == 3
    pairs = unpack(x)[0] if is_decoding else x
    outer, channels, inner, _ = pairs.shape
    if across:
        singles = pairs.swapaxes(2, 3).reshape(outer, 2 * channels, inner)
        output, *reports = function(singles, *(values.reshape(-1, 1) for values in parameters))
        output = output.reshape(outer, channels, 2, inner).swapaxes(2, 3)
    else:
        output, *reports = function(pairs.reshape(outer, channels, 2 * inner), *parameters)
        output = output.reshape(pairs.shape)
    return output if is_decoding else pack(output)[0], *reports
