"""What the kernels execute, on inputs that are small enough for the PTX executor to be quick."""

import pytest

from bench.kernel_counts import count
from gpuquant.benchmark.workloads import Workload

SHAPE = (1024, 4096)


@pytest.mark.parametrize("form", ["first axis", "blocks", "blocks of 128"])
def test_dynamic_quantization_takes_half_the_budget_and_whole_sectors(form):
    row = count(Workload("affine dynamic", form, SHAPE, "bfloat16"))
    # Each element needs a widening, a maximum and a product at least.
    assert 3 < row["instructions"] <= row["budget"] / 2
    assert max(row["load_sectors"], row["store_sectors"]) <= 1.1


@pytest.mark.parametrize("form", ["tiny", "masked"])
def test_unusual_values_do_not_slow_the_histogram(form):
    usual, unusual = (count(Workload("calibrate", f, SHAPE, "bfloat16")) for f in ("tensor", form))
    assert unusual["instructions"] < 2 * usual["instructions"]
    assert unusual["global_atomics"] < SHAPE[0] * SHAPE[1] / 10
