"""Copy this folder to a CUDA runner with gpuquant[cuda13] and pytest, and run pytest in it."""

import cupy
from int8_rows import quantize

import gpuquant as gq


def test_the_kernel_keeps_its_convention_and_has_no_fault() -> None:
    report = gq.testing.check_format(quantize, "int8", block="row", to_array=cupy.asarray)
    assert not report.faults, report
    assert report.convention["scale"] == "peak / 127; at least 1e-30", report
    assert report.convention["rounding"] == "to nearest, ties to even", report
