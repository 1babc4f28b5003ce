"""One traced lowering serves many shapes, and gives each what its own lowering would."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import gpuquant as gq
from bench import dry_run
from bench.suite import kernel_workloads
from gpuquant import backends, dispatch
from gpuquant.arrays import devices
from gpuquant.backends import families
from gpuquant.backends.cuda import CudaBackend
from gpuquant.testing import assert_same_bits
from tests.support.traced_calls import CALLS, as_tuple, operands_for


@pytest.fixture
def lowerings(monkeypatch):
    """Counts them, and starts tracing at the second shape."""
    monkeypatch.setattr(families, "MISSES_BEFORE_TRACING", 1)
    monkeypatch.setattr(dispatch, "lower", counted := mock.Mock(wraps=dispatch.lower))
    return counted


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.variants
def test_every_number_of_rows_gets_the_references_bits(name, compiled, lowerings):
    call = as_tuple(CALLS[name])
    for rows in (11, 12, 13, 14, 27, 1, 0, 130, 131, 15):
        operands = operands_for(CALLS[name], rows % 4, rows)
        with gq.use_backend("reference"):
            expected = call(*operands)
        assert_same_bits(call(*map(compiled.put, operands)), expected)


def test_a_server_that_meets_a_new_number_of_rows_each_time_lowers_only_a_few(lowerings):
    for rows in range(3000, 3300):
        dry_run.launches_of(
            lambda rows=rows: gq.formats.quantize(dry_run.empty((rows, 4096), "bfloat16"), "fp8")
        )
    assert 1 <= lowerings.call_count <= 3


def test_a_traced_lowering_still_refuses_a_bad_size(lowerings):
    def quantize(rows, scales):
        x = np.ones((rows, 3), np.float32)
        return gq.affine.quantize(x, np.ones(scales, np.float32), 0, "int16", axis=0)

    for rows in range(20, 30):
        assert quantize(rows, rows).shape == (rows, 3)
    with pytest.raises(ValueError, match=r"scale has shape \(31,\)"):
        quantize(30, 31)


SHAPED = [w for w in kernel_workloads() if isinstance(w.size, tuple) and w.size[0] > 16]


@pytest.mark.parametrize("workload", SHAPED, ids=lambda workload: workload.name)
def test_large_shapes_get_the_launches_that_they_would_alone(workload, lowerings, monkeypatch):
    first, *rest = workload.size
    counts = [first, first + 32, first + 64, first + 96, first * 2, first // 8, 32]
    if workload.form != "blocks down":  # The benchmark has scales only for whole blocks.
        counts += [first + 1, first // 2 + 3, 2]

    def launches(misses):
        monkeypatch.setattr(families, "MISSES_BEFORE_TRACING", misses)
        with dry_run.no_gpu():
            backend = CudaBackend(devices.load())  # A new one, so that nothing is cached for it.
        with backends.forcing(backend):
            resized = (replace(workload, size=(count, *rest)) for count in counts)
            return [dry_run.launches_of(dry_run.call_of(one)) for one in resized]

    assert launches(1) == launches(len(counts))
