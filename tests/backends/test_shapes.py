"""Random shapes, axes and blocks, which reach the corners of the launch plans."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import find_mismatch

LENGTHS = (1, 2, 3, 5, 16, 17, 33, 64, 130, 512, 1031, 4100)


def random_shapes(rng, count):
    while count:
        shape = tuple(map(int, rng.choice(LENGTHS, rng.integers(1, 4))))
        if np.prod(shape) < 400_000:
            count -= 1
            yield shape, int(rng.integers(len(shape)))


def find_and_quantize(x, axis, rng):
    return gq.quantize(x, *gq.min_max(x, axis), gq.qint8, "SCALED", axis=axis)


def blocks(x, axis, rng):
    size = int(rng.choice([2, 7, 32, 1000]))
    return gq.affine.quantize_dynamic(x, gq.qint8, axis=axis, block_size=size)


@pytest.mark.parametrize("operation", [find_and_quantize, blocks])
def test_random_shapes(operation, compiled, rng):
    for seed, (shape, axis) in enumerate(random_shapes(rng, 40)):
        x = rng.standard_normal(shape, np.float32)
        with gq.use_backend("reference"):
            expected = operation(x, axis, np.random.default_rng(seed))
        mismatch = find_mismatch(operation(x, axis, np.random.default_rng(seed)), expected)
        assert mismatch is None, (shape, axis, mismatch)
