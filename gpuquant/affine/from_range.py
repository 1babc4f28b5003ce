"""From a range of real values to a scale and a zero point."""

from functools import cache, partial
from typing import Any, NamedTuple

from gpuquant import dtypes
from gpuquant.arrays import Array, locate
from gpuquant.call import Call
from gpuquant.dtypes import DType, float32, qint8, qint16, quint8
from gpuquant.parameters import Needs, check_choice, check_range
from gpuquant.reference import affine as reference
from gpuquant.scheme import Scheme

_SOURCES = {
    "calibration": ("FromCalibration", (qint8, quint8, qint16)),
    "fake_quant": ("FromFakeQuant", (qint8, quint8)),
}


class ScaleAndZeroPoint(NamedTuple):
    scale: Array
    zero_point: Array


def from_range(min: Any, max: Any, dtype: Any, *, source: str = "calibration") -> ScaleAndZeroPoint:
    """The scale and zero point that the LiteRT converter gives a range, or each of many.

    The converter has one formula for a range from `source="calibration"` data and another for
    one from a "fake_quant" node. int16 is symmetric.
    """
    call = Call("min", min, (float32,))
    schemes = _schemes(dtype, source)
    if (shape := tuple(locate("max", max)[1].shape)) != call.shape:
        raise ValueError(f"max has shape {shape}; expected {tuple(call.shape)}, as min")
    high = call.adopt("max", max, float32)
    if call.home.device is None:
        lows, highs = map(call.library.to_numpy, (call.input, high))
        check_range(("min", "max"), lows, highs, Needs.ORDER_AND_WIDTH)
    return ScaleAndZeroPoint._make(call.export([call.run(s, other_input=high)[0] for s in schemes]))


@cache
def _schemes(dtype: Any, source: str) -> tuple[Scheme, Scheme]:
    check_choice("source", source, _SOURCES)
    struct, accepted = _SOURCES[source]
    code = dtypes.resolve("dtype", dtype, accepted)

    def scheme(result: int, output: DType) -> Scheme:
        formula = partial(reference.from_range, dtype=code, source=source)
        return Scheme(
            "from_range",
            "FromRange",
            (code, struct, result == 0),
            lambda low, high: (formula(low, high)[result],),
            float32,
            output,
            inputs=2,
        )

    return scheme(0, float32), scheme(1, code)
