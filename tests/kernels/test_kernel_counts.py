"""What the kernels execute, on inputs that are small enough for the PTX executor to be quick."""

import pytest

from bench.kernel_counts import count
from gpuquant.benchmark.workloads import Workload

SHAPE = (1024, 4096)


@pytest.mark.parametrize("form", ["first axis", "blocks", "blocks of 128"])
@pytest.mark.variants
def test_dynamic_quantization_leaves_every_unit_room(form):
    row = count(Workload("affine dynamic", form, SHAPE, "bfloat16"))
    # Each element needs a widening, a maximum and a product at least.
    assert row["instructions"] > 3
    assert 0 < min(row["busy"].values()) <= max(row["busy"].values()) <= 0.7


@pytest.mark.parametrize("form", ["tiny", "masked"])
def test_unusual_values_do_not_slow_the_histogram(form):
    usual, unusual = (count(Workload("calibrate", f, SHAPE, "bfloat16")) for f in ("tensor", form))
    assert unusual["instructions"] < 2 * usual["instructions"]
    assert unusual["global_atomics"] < SHAPE[0] * SHAPE[1] / 10
