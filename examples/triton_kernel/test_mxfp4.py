"""Copy this folder to a CUDA runner with gpuquant[cuda13], torch and pytest, and run it there."""

import pytest
from mxfp4 import quantize, to_tensor

import gpuquant as gq


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_the_kernel_keeps_its_convention_and_has_no_fault(dtype: str) -> None:
    report = gq.testing.check_format(quantize, "mxfp4", input_dtype=dtype, to_array=to_tensor)
    assert not report.faults, report
    assert report.convention["scale"] == "a power of two, by the rule floor", report
    assert report.convention["codes"] == "e2m1, the first of two in the low half", report
