"""Finds a quantization range from batches of data, in constant memory.

Calibrators skip NaN and infinities, accumulate on the data's device without blocking, and give a
result that depends neither on the order of the batches nor on how the data was split.
"""

from gpuquant.calibrate import search
from gpuquant.calibrate.calibrator import Calibrator, HistogramCalibrator, Range
from gpuquant.calibrate.search import Distribution
from gpuquant.core.options import check_axis, check_count, check_number

__all__ = ["MSE", "Calibrator", "Entropy", "MinMax", "Percentile", "Range"]


class MinMax(Calibrator):
    """The least and the greatest finite value.

    Parameters
    ----------
    axis : int, optional
        Find a range for each index of this axis.

    Examples
    --------
    >>> gq.calibrate.MinMax(axis=1).update([[1, 5], [2, 3]]).range().max
    array([2., 5.], dtype=float32)
    """

    def __init__(self, axis: int | None = None) -> None:
        check_axis(axis, 64)
        super().__init__(axis=axis)


class Percentile(HistogramCalibrator):
    """From the (100 - p)th percentile to the pth, each within 0.4% of numpy.percentile's.

    Parameters
    ----------
    p : float
        From 50 to 100.

    Examples
    --------
    >>> round(gq.calibrate.Percentile(99).update(np.arange(101)).range().max)
    99
    """

    def __init__(self, p: float) -> None:
        if not 50 <= check_number("p", p) <= 100:
            raise ValueError(f"p is {p}; expected 50 to 100")
        super().__init__(p=float(p))

    def _search(self, data: Distribution) -> tuple[float, float]:
        p = self._settings["p"]
        return search.percentile(data, 100 - p), search.percentile(data, p)


class Entropy(HistogramCalibrator):
    """Clips at the magnitude that loses the least information, by Kullback-Leibler divergence.

    Parameters
    ----------
    num_bits : int
        The width of the codes, from 2 to 16.

    Examples
    --------
    >>> data = np.append(np.linspace(0, 1, 100_000), 1000)
    >>> round(gq.calibrate.Entropy().update(data).range().max)
    1
    """

    def __init__(self, num_bits: int = 8) -> None:
        super().__init__(num_bits=check_count("num_bits", num_bits, 2, 16))

    def _search(self, data: Distribution) -> tuple[float, float]:
        return search.least_divergence(data, 2 ** self._settings["num_bits"])


class MSE(HistogramCalibrator):
    """The range with the least mean squared error, from clipping and rounding together.

    Parameters
    ----------
    num_bits : int
        The width of the codes, from 2 to 16.

    Examples
    --------
    >>> data = np.append(np.linspace(0, 1, 100_000), 8)
    >>> round(gq.calibrate.MSE(num_bits=4).update(data).range().max)
    1
    """

    def __init__(self, num_bits: int = 8) -> None:
        super().__init__(num_bits=check_count("num_bits", num_bits, 2, 16))

    def _search(self, data: Distribution) -> tuple[float, float]:
        return search.least_squared_error(data, 2 ** self._settings["num_bits"])
