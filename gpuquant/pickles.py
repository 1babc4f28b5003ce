"""Opens what release 0.1 pickled. A pickle names a class by the module that it was then in."""

import sys
from typing import Any

from gpuquant.calibrate import min_max
from gpuquant.images import preprocessor
from gpuquant.tf import concat, fake_quant, quantize, requantize, round_trip


class _StoredPreprocessor:
    """Turns into a Preprocessor once it is given its state."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `_parameters` maps each accepted number of channels to five values per channel: divisor,
        # mean, std, scale and zero point.
        values = state["_parameters"][min(state["_parameters"])]
        is_float = state["_dtype"].kind == "f"
        fresh = preprocessor.Preprocessor(
            None if is_float else values[3],
            None if is_float else int(values[4]),
            state["_dtype"],
            divisor=values[0::5],
            mean=values[1::5],
            std=values[2::5],
            layout="NCHW" if state["_planar"] else "NHWC",
            rounding=state["_rounding"],
        )
        if shape := state["_image_shape"]:
            fresh._fit_to_model(*shape)
        self.__class__, self.__dict__ = type(fresh), vars(fresh)  # type: ignore[assignment]


class _StoredPreprocessorModule:
    Preprocessor = _StoredPreprocessor


_MOVED: dict[str, Any] = {
    "concat": concat,
    "fake_quant": fake_quant,
    "preprocessor": _StoredPreprocessorModule,
    "quantization": quantize,
    "ranges": min_max,
    "requantization": requantize,
    "round_trip": round_trip,
}
sys.modules.update({f"gpuquant.{name}": module for name, module in _MOVED.items()})
