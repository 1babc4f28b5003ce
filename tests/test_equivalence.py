"""Every case of `gpuquant verify`, on every compiled backend."""

import pytest

from gpuquant.verify import CASES, run_case

SANITIZED = (
    "quantize_per_axis/SCALED/float32",
    "min_max/float16",
    "shrink_sizes_and_views",
    "quantized_concat/uint8",
)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=c.name, marks=[pytest.mark.sanitize] * (c.name in SANITIZED))
        for c in CASES
    ],
)
def test_backend_gives_the_bits_of_the_reference(case, compiled):
    outcome = run_case(case, compiled.name, seed=1)
    assert outcome.failure is None, outcome.failure


def test_case_names_are_distinct_and_the_sanitized_ones_exist():
    names = {case.name for case in CASES}
    assert len(names) == len(CASES)
    assert names >= set(SANITIZED)
