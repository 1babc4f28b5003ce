"""From a range of real values to a scale and a zero point."""

from typing import Any, NamedTuple

from gpuquant.core import dtypes
from gpuquant.core.codes import CODES
from gpuquant.core.dtypes import float32, qint8, qint16, quint8
from gpuquant.core.geometry import Slicing
from gpuquant.core.operands import check_same_shape, value_type
from gpuquant.core.options import check_choice, check_flag
from gpuquant.core.plan import Dense, Plan, sweep
from gpuquant.core.ranges import Needs, range_checks
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import affine as schemes

_CODES = {
    "calibration": (qint8, quint8, qint16),
    "fake_quant": (qint8, quint8),
    "symmetric": tuple(dtype for dtype in CODES if dtype.name[0] != "u" and dtype.itemsize == 1),
}


class ScaleAndZeroPoint(NamedTuple):
    scale: Array
    zero_point: Array


def from_range(
    min: Any, max: Any, dtype: Any, *, source: str = "calibration", symmetric: bool = False
) -> ScaleAndZeroPoint:
    """Compute the scale and zero point that the LiteRT converter gives a range, or each of many.

    Parameters
    ----------
    min, max : numbers, or arrays of one shape
    dtype : dtype
        int8 or uint8, or from calibration also int16, which is symmetric.
    source : {"calibration", "fake_quant"}
        Where the range came from. The converter has a formula for each.
    symmetric : bool
        If true, the scale is the larger magnitude over the largest code, as in `quantize_dynamic`,
        and the zero point an int8 0. `dtype` is then int8, int4 or an FP8 type.

    Returns
    -------
    scale : float32 array
    zero_point : array of `dtype`

    Raises
    ------
    ValueError
        If the shapes differ, or a range on the host is inverted or not finite.
    TypeError
        For another `dtype`.

    Examples
    --------
    >>> gq.affine.from_range(0, 127.5, "int8")
    ScaleAndZeroPoint(scale=array(0.5, dtype=float32), zero_point=array(-128, dtype=int8))
    """
    return _from_range.run((min, max), (dtype, source, symmetric))


@operation(ScaleAndZeroPoint)
def _from_range(min: Spec, max: Spec, *, dtype: Any, source: str, symmetric: Any) -> Plan:
    check_choice("source", source, ("calibration", "fake_quant"))
    source = "symmetric" if check_flag("symmetric", symmetric) else source
    code, slicing = dtypes.resolve("dtype", dtype, _CODES[source]), Slicing(min.shape)
    bounds = Dense(min, value_type(min, (float32,))), Dense(max, value_type(max, (float32,)))
    check_same_shape(max, min.shape)
    steps = [
        sweep(schemes.from_range(code, source, gives_scale=gives_scale), slicing, (min, max))
        for gives_scale in (True, False)
    ]
    outputs: Any = [step.results[0] for step in steps]
    checks = range_checks(bounds, Needs.ORDER_AND_WIDTH, float32)
    return Plan((*checks, *steps), outputs, (), slicing=slicing)
