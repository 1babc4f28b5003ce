"""Plans are cached by all that they depend on, and by nothing else."""

import gc
import tracemalloc

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import arrays
from gpuquant.testing import assert_same_bits
from gpuquant.tf.quantize import _quantize

X = np.float32([[0, 1], [2, 4]])


def test_a_plan_gives_its_results_types_and_shapes_with_no_data():
    bound = (arrays.NUMPY, np.dtype("f4"), (3,), None)
    huge = (arrays.NUMPY, np.dtype("f2"), (2**40, 3), None)
    options = (gq.quint16, "SCALED", "HALF_TO_EVEN", False, -1, 0.0)
    plan = _quantize.plan([huge, bound, bound], options)
    results = [(buffer.dtype, buffer.shape) for buffer in (*plan.outputs, *plan.reports)]
    assert results == [(np.uint16, (2**40, 3)), (np.float32, (3,)), (np.float32, (3,))]


def test_a_warm_call_plans_nothing_and_still_checks_its_values(monkeypatch):
    gq.quantize(X, 0.0, 4.0, gq.quint8)
    monkeypatch.setattr(_quantize, "planner", None)
    assert gq.quantize(X + 1, 0.0, 255.0, gq.quint8).output.tolist() == [[1, 2], [3, 5]]
    with pytest.raises(ValueError, match="min_range <= max_range"):
        gq.quantize(X, 1.0, 0.0, gq.quint8)


def test_a_good_option_does_not_vouch_for_a_bad_one_that_equals_it():
    gq.min_max(X, axis=1)
    for axis in (1.0, True):
        with pytest.raises(TypeError, match="expected an integer"):
            gq.min_max(X, axis=axis)
    gq.affine.quantize_dynamic(X, "int8", block_size=(1, 2))
    with pytest.raises((TypeError, ValueError), match="block_size"):
        gq.affine.quantize_dynamic(X, "int8", block_size=(1.0, 2.0))


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.peer)])
def test_an_option_in_an_array_is_read_on_each_call(library):
    bits = pytest.importorskip(library).asarray(2)
    assert gq.fake_quant_with_min_max_args([1.0], 0, 15, bits).tolist() == [0]
    bits += 2
    assert gq.fake_quant_with_min_max_args([1.0], 0, 15, bits).tolist() == [1]


def test_an_option_that_is_no_plain_value_is_named():
    with pytest.raises(TypeError, match=r"mode is \{\}"):
        gq.quantize(X, 0, 1, gq.qint8, {})


def test_many_shapes_leave_memory_flat():
    x = np.zeros(8000, np.float32)

    def used_after(sizes):
        for size in sizes:
            gq.fake_quant_with_min_max_args(x[:size])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        full = used_after(range(1000, 3000))
        assert used_after(range(3000, 8000)) < 1.1 * full
    finally:
        tracemalloc.stop()


def test_a_forced_gpu_is_the_current_one_at_each_call(emulator):
    with gq.use_backend("cuda"):
        for device in (1, 0):
            with emulator.cuda.Device(device):
                assert_same_bits(gq.min_max(X), (X.min(), X.max()))
    assert [launch.device for launch in emulator.launches] == [1, 0]


@pytest.mark.peer
def test_tensors_of_one_shape_are_told_apart_however_often_they_alternate(torch):
    x = torch.arange(16.0).reshape(4, 4)
    negated = torch.complex(x, x).conj().imag
    forms = [x, x.T, negated, x[:1].expand(4, 4), x.clone().requires_grad_(), torch.nn.Parameter(x)]
    for tensor in forms * 4:
        result = gq.affine.fake_quantize(tensor, 1.0, 0, "int8")
        assert (result.tolist(), result.requires_grad) == (tensor.tolist(), tensor.requires_grad)
