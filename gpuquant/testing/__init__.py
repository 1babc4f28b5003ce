"""For equivalence tests: checks of a user's kernel, hard inputs, and a bit-exact assertion."""

from gpuquant.testing.compare import Mismatch, assert_same_bits, find_mismatch
from gpuquant.testing.compare import as_arrays as as_arrays
from gpuquant.testing.dequantizer import check_dequantizer
from gpuquant.testing.faults import Fault, Report
from gpuquant.testing.format import check_format
from gpuquant.testing.inputs import (
    AWKWARD_VIEWS,
    BOUNDARY_SIZES,
    every_value,
    neighbours,
    random_ranges,
    special_values,
    ties,
)
from gpuquant.testing.quantizer import check_quantizer

__all__ = [
    "AWKWARD_VIEWS",
    "BOUNDARY_SIZES",
    "Fault",
    "Mismatch",
    "Report",
    "assert_same_bits",
    "check_dequantizer",
    "check_format",
    "check_quantizer",
    "every_value",
    "find_mismatch",
    "neighbours",
    "random_ranges",
    "special_values",
    "ties",
]
