"""No call keeps an array alive. CUDA graphs and a full card cannot wait for Python's collector."""

import gc
import weakref

import numpy as np
import pytest

import gpuquant as gq
from tests.support.traced_calls import CALLS, as_tuple, operands_for


def survivors(call, make_operands):
    """How many of a call's operands and results outlive it, over a first and two warm calls."""
    references = []
    gc.disable()
    try:
        for _ in range(3):
            operands = make_operands()
            references += map(weakref.ref, (*operands, *call(*operands)))
            del operands
        return sum(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_a_cycle_is_noticed():
    def call(x):
        cycle = [x]
        cycle.append(cycle)
        return ()

    assert survivors(call, lambda: [np.ones(1)]) == 3


@pytest.mark.parametrize("name", CALLS)
def test_plain_calls(name, backend):
    operands = operands_for(CALLS[name], 0, 5)
    assert survivors(as_tuple(CALLS[name]), lambda: [*map(backend.put, operands)]) == 0


@pytest.mark.peer
@pytest.mark.parametrize("path", ["eager", "autograd", "compiled"])
@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"quantize_batch"}))
def test_torch_calls(name, path, torch):
    call, operands = as_tuple(CALLS[name]), operands_for(CALLS[name], 0, 5)

    def make_operands():
        is_learned = [path == "autograd" and x.dtype.kind == "f" for x in operands]
        return [*map(torch.Tensor.requires_grad_, map(torch.tensor, operands), is_learned)]

    if path == "compiled":
        torch.compiler.reset()
        call = torch.compile(call, backend="eager")
        call(*make_operands())  # The compiler itself keeps these.
    assert survivors(call, make_operands) == 0


@pytest.mark.parametrize("form", ["stack", "list"])
def test_streams_and_calibrators(form, backend):
    prepare = gq.Preprocessor(1, 0, "uint8", resize=gq.Resize((2, 2), like="opencv"))
    calibrator = gq.calibrate.Percentile(99)

    def call(images, values):
        calibrator.update(values)
        return [*prepare.stream([images if form == "stack" else [*images]])]

    def make_operands():
        return [np.ones((2, 4, 4, 3), np.uint8), backend.put([1, 2], np.float32)]

    assert survivors(call, make_operands) == 0
