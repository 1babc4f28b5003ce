"""Every case of `gpuquant verify`, on every compiled backend."""

import pytest

from gpuquant.verify import CASES, run_case
from tests.support.traversals import every_traversal, traversal_of

# The smoke test and compute-sanitizer run these. Between them, they launch every traversal.
SANITIZED = (
    "quantize_per_axis/SCALED/float32",
    "affine_dynamic_slices_and_blocks/int8/float16",
    "preprocessor/NCHW/uint8/3/int8",
    "resize/torchvision bicubic",
    "resize/opencv bilinear",
    "block_format_layouts",
    "preprocessor/NHWC/uint8/3/int8",
    "calibration/float16",
    "quantize_batch/SCALED/float32",
    "quantized_concat/uint8",
    "affine_dynamic_long_blocks/int8",
    "shrink_sizes_and_views",
    "found_range_sizes/float16",
    "view_transposed/bfloat16",
)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=c.name, marks=[pytest.mark.sanitize] * (c.name in SANITIZED))
        for c in CASES
    ],
)
@pytest.mark.variants(of=lambda case, **_: case.name.partition("/")[0])
def test_backend_gives_the_bits_of_the_reference(case, compiled):
    outcome = run_case(case, compiled.name, seed=1)
    assert outcome.failure is None, outcome.failure


def test_case_names_are_distinct_and_the_sanitized_ones_exist():
    names = {case.name for case in CASES}
    assert len(names) == len(CASES)
    assert names >= set(SANITIZED)


@pytest.mark.variants(keep=0)
def test_the_sanitized_cases_launch_every_traversal(emulator):
    for case in CASES:
        if case.name in SANITIZED:
            assert run_case(case, "cuda", seed=1).failure is None
    assert {*map(traversal_of, emulator.launches)} == every_traversal()
