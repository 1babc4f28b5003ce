"""Every operation under every transform gives NumPy's bits, or an error that the docs list.

A transform sees one set of operands, and is then replayed on another.
"""

import re

import numpy as np
import pytest

from gpuquant.testing import assert_same_bits
from tests.support.paths import ROOT
from tests.support.traced_calls import CALLS, as_tuple, module_of, operands_for

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore")]
TRANSFORMS = {}


def transform(package, *, any_rows=False):
    """function(package, call, first operands, second operands) gives the second's results."""

    def add(function):
        TRANSFORMS[function.__name__] = package, function, any_rows

    return add


def stacked(stack, first, second):
    return [stack(pair) for pair in zip(first, second, strict=True)]


@transform("tensorflow")
def tf_tape(tf, call, first, second):
    with tf.GradientTape():
        return call(*map(tf.Variable, second))


@transform("tensorflow", any_rows=True)
def tf_function(tf, call, first, second):
    specs = [tf.TensorSpec([None, *x.shape[1:]] if x.ndim > 1 else x.shape, x.dtype) for x in first]
    function = tf.function(call, input_signature=specs, autograph=False)
    results, declared = function(*second), function.get_concrete_function().structured_outputs
    for result, symbol in zip(results, declared, strict=True):
        assert symbol.dtype == result.dtype and symbol.shape.is_compatible_with(result.shape)
        assert symbol.shape[1:].is_fully_defined() if symbol.shape else True
    return results


@transform("tensorflow")
def tf_data(tf, call, first, second):
    dataset = tf.data.Dataset.from_tensor_slices(tuple(stacked(tf.stack, first, second)))
    dataset = dataset.map(call, num_parallel_calls=2)
    assert all(spec.shape.is_fully_defined() for spec in dataset.element_spec)
    return [*dataset][1]


@transform("torch")
def torch_autograd(torch, call, first, second):
    return call(*[x.requires_grad_(x.is_floating_point()) for x in second])


@transform("torch")
def torch_trace(torch, call, first, second):
    return torch.jit.trace(call, tuple(first))(*second)


@transform("torch")
def torch_make_fx(torch, call, first, second):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(module_of(torch, call))(*first)(*second)


@transform("torch", any_rows=True)
def torch_compile(torch, call, first, second):
    torch.compiler.reset()
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled(*first)
    with torch.compiler.set_stance("fail_on_recompile"):
        return compiled(*second)


@transform("torch", any_rows=True)
def torch_export(torch, call, first, second):
    shapes = tuple({0: torch.export.Dim.DYNAMIC} if x.ndim > 1 else None for x in first)
    # Not strict, which is the default from torch 2.8 on.
    module = module_of(torch, call)
    program = torch.export.export(module, tuple(first), dynamic_shapes=(shapes,), strict=False)
    return program.module()(*second)


@transform("torch")
def torch_vmap(torch, call, first, second):
    return [r[1] for r in torch.vmap(call)(*stacked(torch.stack, first, second))]


@transform("torch")
def torch_vmap_of_input(torch, call, first, second):
    batch = torch.stack([first[0], second[0]], -1)
    return [r[1] for r in torch.vmap(lambda x: call(x, *second[1:]), -1)(batch)]


@transform("torch")
def torch_func_vjp(torch, call, first, second):
    def loss(factor):
        results = call(*[x * factor if x.is_floating_point() else x for x in second])
        return factor.clone(), results

    return torch.func.vjp(loss, torch.ones((), device=second[0].device), has_aux=True)[2]


@transform("jax")
def jax_eager(jax, call, first, second):
    return call(*second)


@transform("jax")
def jax_jit(jax, call, first, second):
    function = jax.jit(call)
    function(*first)
    return function(*second)


@transform("jax")
def jax_vmap(jax, call, first, second):
    return [r[1] for r in jax.vmap(call)(*stacked(jax.numpy.stack, first, second))]


@transform("jax")
def jax_vmap_of_input(jax, call, first, second):
    batch = jax.numpy.stack([first[0], second[0]], -1)
    return [r[1] for r in jax.vmap(lambda x: call(x, *second[1:]), -1)(batch)]


@transform("jax")
def jax_vjp(jax, call, first, second):
    def loss(factor):
        return factor, call(*[x * factor if x.dtype.kind == "f" else x for x in second])

    return jax.vjp(loss, np.float32(1), has_aux=True)[2]


ERRORS = {
    (name, "quantize_batch"): "use it outside"
    for name in TRANSFORMS.keys() - {"tf_tape", "torch_autograd", "jax_eager"}
}
NEED_TORCH_2_8 = ("affine_int4", "quantize_batch")
"""Older ones break the graph for packed codes, and give no reason for a break."""


def on_device(package, name, place, values):
    if name == "torch":
        return package.tensor(values, device=place)
    if name == "jax":
        return package.device_put(values, package.devices(place)[0])
    with package.device("CPU" if place == "cpu" else "GPU"):
        return package.identity(values)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("operation", CALLS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_matrix(name, operation, place):
    package_name, function, any_rows = TRANSFORMS[name]
    package, call = pytest.importorskip(package_name), CALLS[operation]
    if name == "torch_compile" and operation in NEED_TORCH_2_8 and package.__version__ < "2.8":
        pytest.skip("torch is older than 2.8")
    first, second = operands_for(call, 0, 5), operands_for(call, 1, 8 if any_rows else 5)
    placed = [[on_device(package, package_name, place, x) for x in xs] for xs in (first, second)]
    if message := ERRORS.get((name, operation)):
        with pytest.raises(Exception, match=message):
            function(package, as_tuple(call), *placed)
    else:
        results = function(package, as_tuple(call), *placed)
        assert_same_bits(tuple(results), as_tuple(call)(*second))


def test_the_docs_list_each_error():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    assert all(re.search(message, page) for message in ERRORS.values())
