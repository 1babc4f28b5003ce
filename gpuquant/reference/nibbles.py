"""4-bit codes, two to a byte with the first in the low half. A pair is a last axis of 2."""

import numpy as np

from gpuquant.reference.arithmetic import Values


def pack(codes: Values) -> tuple[Values]:
    return (codes[..., 0] & 15 | (codes[..., 1] & 15) << 4,)


def unpack(packed: Values) -> tuple[Values]:
    return (np.stack([packed & 15, packed >> 4], axis=-1),)


def zero(x: Values) -> tuple[Values]:
    return (np.zeros(x.shape, np.uint8),)
