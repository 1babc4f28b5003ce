"""Checks of a scale and a zero point."""

import math
from typing import Any

import numpy as np

from gpuquant.affine.codes import Code
from gpuquant.arrays import NUMPY, locate
from gpuquant.backends.protocol import Parameter
from gpuquant.call import Call
from gpuquant.dtypes import float32
from gpuquant.parameters import host_values, refuse, take

_LEAST_SCALE = float(np.finfo(float32).tiny)
_GREATEST_SCALE = float(np.finfo(float32).max)


def is_single(value: Any) -> bool:
    if value is None or type(value) in (float, int):
        return True
    return math.prod(locate("scale or zero_point", value)[1].shape) == 1


def take_scale(call: Call, scale: Any, *, divides: bool = True) -> Parameter:
    if isinstance(scale, (float, np.float32)):
        if not call.slices_shape and _LEAST_SCALE <= scale <= _GREATEST_SCALE:
            return float(scale)
    elif call.holds("scale", scale, float32) and call.slices_shape:
        if call.library.device is not None:
            return scale
        known = call.library.to_numpy(scale)
        least, most = (
            (known.item(known.argmin()), known.item(known.argmax())) if known.size else (1, 1)
        )
        if _LEAST_SCALE <= least <= most <= _GREATEST_SCALE:
            return scale
    values = host_values(call, "scale", scale, float32)
    if values is not None:
        refuse(~np.isfinite(values), {"scale": values}, "a finite float32")
        if divides:
            refuse(np.abs(values) < _LEAST_SCALE, {"scale": values}, "a number to divide by")
    return take(call, "scale", scale, values, float32)


def take_zero_point(call: Call, code: Code, zero_point: Any) -> Parameter:
    """One zero point may serve every slice."""
    if zero_point is None:
        return 0.0
    if isinstance(zero_point, (int, np.integer)) and int(zero_point) in code.zero_points:
        return float(zero_point)
    # Every value of an 8-bit or 16-bit type is a sound zero point.
    needs_no_check = len(code.zero_points) > 16 or call.library.device is not None
    if needs_no_check and call.slices_shape and call.holds("zero_point", zero_point, code.carrier):
        return zero_point

    library, array = locate("zero_point", zero_point)
    single = math.prod(array.shape) == 1
    if library.device is not None and call.home.device is not None:
        if library.dtype(array) not in (code.dtype, code.carrier):
            raise TypeError(
                f"zero_point has dtype {library.dtype(array)}; on a GPU, expected {code.carrier}"
            )
        if single and call.slices_shape:
            spread = library.empty(call.slices_shape, library.dtype(array))
            library.assign(spread, array.reshape(()))
            return call.adopt("zero_point", spread, code.carrier)
        host_values(call, "zero_point", zero_point, code.carrier)
        return call.adopt("zero_point", zero_point, code.carrier)

    if single:
        values = NUMPY.dense(library.to_numpy(array), float32)
    else:
        values = host_values(call, "zero_point", zero_point, float32)  # type: ignore[assignment]
    least, most = code.zero_points[0], code.zero_points[-1]
    is_sound = (least <= values) & (values <= most) & (values == np.rint(values))
    accepted = f"an integer from {least} to {most}" if most else "0"
    refuse(~is_sound, {"zero_point": values}, f"{accepted} for {code.dtype}")
    return take(call, "zero_point", zero_point, values, code.carrier)
