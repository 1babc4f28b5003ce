"""Finds a quantization range from batches of data, in constant memory.

Calibrators skip NaN and infinities, accumulate on the data's device without blocking, and give a
result that depends neither on the order of the batches nor on how the data was split.
"""

from gpuquant.calibrate import search
from gpuquant.calibrate.calibrator import Calibrator, HistogramCalibrator, Range
from gpuquant.calibrate.search import Distribution
from gpuquant.geometry import check_axis
from gpuquant.parameters import check_count, check_number

__all__ = ["MSE", "Calibrator", "Entropy", "MinMax", "Percentile", "Range"]


class MinMax(Calibrator):
    """The least and greatest value, of everything or of each slice along `axis`."""

    def __init__(self, axis: int | None = None) -> None:
        if axis is not None:
            check_axis(axis, 64)
        super().__init__(axis=axis)


class Percentile(HistogramCalibrator):
    """From the (100 - p)th percentile to the pth, each within 0.4% of numpy.percentile's."""

    def __init__(self, p: float) -> None:
        if not 50 <= check_number("p", p) <= 100:
            raise ValueError(f"p is {p}; expected 50 to 100")
        super().__init__(p=float(p))

    def _search(self, data: Distribution) -> tuple[float, float]:
        p = self._settings["p"]
        return search.percentile(data, 100 - p), search.percentile(data, p)


class Entropy(HistogramCalibrator):
    """Clips at the magnitude that loses the least information, by Kullback-Leibler divergence."""

    def __init__(self, num_bits: int = 8) -> None:
        super().__init__(num_bits=int(check_count("num_bits", num_bits, 2, 16)))

    def _search(self, data: Distribution) -> tuple[float, float]:
        return search.least_divergence(data, 2 ** self._settings["num_bits"])


class MSE(HistogramCalibrator):
    """The range with the least mean squared error, from clipping and rounding together."""

    def __init__(self, num_bits: int = 8) -> None:
        super().__init__(num_bits=int(check_count("num_bits", num_bits, 2, 16)))

    def _search(self, data: Distribution) -> tuple[float, float]:
        return search.least_squared_error(data, 2 ** self._settings["num_bits"])
