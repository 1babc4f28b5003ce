"""How far restored values are from their originals: kernels/schemes/difference.cuh."""

import numpy as np

from gpuquant.reference.arithmetic import Values, subtract, to_float32


def difference(original: Values, restored: Values) -> tuple[Values, ...]:
    x = to_float32(original)
    errors, signal = (
        np.square(v, dtype=np.float64) for v in (subtract(to_float32(restored), x), x)
    )
    return errors.sum((0, 2)), signal.sum((0, 2)), errors.max((0, 2), initial=0)
