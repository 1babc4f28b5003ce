"""torch tensors and JAX arrays: on the CPU everywhere, and on a GPU where there is one."""

import subprocess
import sys

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.core.dtypes import bfloat16
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.peer


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.fixture
def x(rng):
    return rng.standard_normal((6, 40), np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_tensors_come_back_as_tensors(dtype, x, place, torch):
    tensor = torch.tensor(x, device=place).to(getattr(torch, dtype)).T
    same = tensor.float().cpu().numpy()
    result = gq.quantize(tensor, *gq.min_max(tensor, 0), torch.qint8, axis=0)
    assert {(type(part), part.device) for part in result} == {(torch.Tensor, tensor.device)}
    assert_same_bits(result, gq.quantize(same, *gq.min_max(same, 0), gq.qint8, axis=0))
    restored = gq.dequantize(*result, axis=0, dtype=torch.bfloat16)
    assert restored.untyped_storage().resizable(), "it comes from torch's own allocator"
    on_host = [part.cpu().numpy() for part in result]
    assert_same_bits(restored, gq.dequantize(*on_host, axis=0, dtype=bfloat16))


def test_tensors_on_every_backend(x, backend, torch):
    tensor = torch.tensor(x).bfloat16()
    result = gq.fake_quant_with_min_max_vars_per_channel(tensor, [-1] * 40, torch.ones(40))
    assert isinstance(result, torch.Tensor)
    with gq.use_backend("reference"):
        assert_same_bits(result, gq.fake_quant_with_min_max_args(x.astype(bfloat16), -1, 1))


def test_a_contiguous_tensor_is_not_copied(x, torch):
    tensor, out = torch.tensor(x), torch.empty(x.shape)
    gq.fake_quant_with_min_max_args(tensor, out=out)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert gq.fake_quant_with_min_max_args(tensor, out=out) is out
    assert not [event.name for event in profile.events() if event.cpu_memory_usage > 0]
    assert_same_bits(out, gq.fake_quant_with_min_max_args(x))


def test_lazy_and_quantized_tensors(torch):
    negated = torch.tensor([1j]).conj().imag
    assert negated.is_neg()
    assert gq.min_max(negated).min == -1
    codes = torch.quantize_per_tensor(torch.tensor([3.0]), 1.0, 0, torch.quint8)
    assert gq.dequantize(codes, 0, 255).tolist() == [3]
    for call in (lambda: gq.min_max(codes), lambda: gq.quantize([1.0], 0, codes, gq.quint8)):
        with pytest.raises(TypeError, match="dequantize it first"):
            call()
    with pytest.raises(TypeError, match="on meta"):
        gq.min_max(torch.empty(3, device="meta"))


def test_autograd_notices_a_write_through_out(torch):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    gq.fake_quant_with_min_max_args(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


DIFFERENTIABLE = {
    "args": ("fake_quant_with_min_max_args", None, {}),
    "vars": ("fake_quant_with_min_max_vars", (), {"num_bits": 4}),
    "per channel": ("fake_quant_with_min_max_vars_per_channel", (40,), {"narrow_range": True}),
    "straight through": ("quantize_and_dequantize", (), {"range_given": True}),
    "masked": ("quantize_and_dequantize_v2", (), {"range_given": True}),
}


@pytest.mark.parametrize(("name", "shape", "options"), DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_autograd_gives_tensorflows_gradients(name, shape, options, x, rng, torch, tf):
    upstream = np.float32(rng.integers(-9, 9, x.shape) / 4)
    arrays = [x] + ([] if shape is None else [np.full(shape, b, np.float32) for b in (-0.5, 1)])
    constants = [-0.5, 1.0] if shape is None else []

    variables = [tf.Variable(array) for array in arrays]
    with tf.GradientTape() as tape:
        theirs = getattr(tf.quantization, name)(*variables, *constants, **options)
    wanted = tape.gradient(theirs, variables, tf.constant(upstream), unconnected_gradients="zero")

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    ours = getattr(gq, name)(*tensors, *constants, **options)
    found = torch.autograd.grad(ours, tensors, torch.tensor(upstream), materialize_grads=True)
    assert_same_bits((ours, *found), (theirs, *wanted))


def test_a_learned_bound_alone_gets_its_gradient(place, torch):
    high = torch.ones(1, dtype=torch.float64, requires_grad=True)
    x = torch.tensor([0.5, 2, 3], dtype=torch.bfloat16, device=place)
    gq.fake_quant_with_min_max_vars(x, 0, high).sum().backward()
    assert high.grad.tolist() == [2]


def test_given_bounds_mask_the_gradient_along_an_axis(torch):
    x = torch.tensor([[0.5, 1.5], [1.5, -3.0]], requires_grad=True)
    gq.quantize_and_dequantize_v2(x, [-1, -2], [1, 2], range_given=True, axis=0).sum().backward()
    assert x.grad.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("kind", ["list", "NumPy", "torch"])
def test_changing_a_bound_after_the_call_changes_no_gradient(kind, torch):
    x = torch.tensor([[0.5], [2.0]], requires_grad=True)
    high = {"list": list, "NumPy": np.float32, "torch": torch.tensor}[kind]([1.0])
    y = gq.fake_quant_with_min_max_vars_per_channel(x, [0], high)
    high[0] = 9
    y.sum().backward()
    assert x.grad.tolist() == [[1], [0]]


def test_out_may_be_a_negative_view(torch):
    out = torch.zeros(1, dtype=torch.complex64).conj().imag
    assert out.is_neg()
    assert gq.dequantize(torch.tensor([3], dtype=torch.uint8), 0, 255, out=out).tolist() == [3]


def test_a_calibrator_outlives_inference_mode(torch):
    calibrator = gq.calibrate.Percentile(100)
    with torch.inference_mode():
        calibrator.update(torch.ones(3))
    assert calibrator.update(torch.full((3,), 2.0)).range() == (1, 2)


def test_gradients_are_never_dropped_silently(torch):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="autograd cannot follow"):
        gq.fake_quant_with_min_max_args(x, out=torch.empty(3))
    with pytest.raises(TypeError, match="a bound needs a gradient"):
        gq.fake_quant_with_min_max_vars(np.ones(3), 0, x[0])
    (first,) = torch.autograd.grad(
        (gq.fake_quant_with_min_max_args(x) ** 2).sum(), x, create_graph=True
    )
    with pytest.raises(RuntimeError, match="differentiate twice"):
        first.sum().backward()
    with torch.no_grad():
        assert not gq.fake_quant_with_min_max_args(x).requires_grad


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_come_back_as_jax_arrays(dtype, x, place):
    jax = pytest.importorskip("jax")
    device = jax.devices(place)[0]
    array = jax.device_put(x.astype(dtype), device)
    result = gq.quantize(array, *gq.min_max(array), jax.numpy.int8)
    assert all(isinstance(part, jax.Array) and part.devices() == {device} for part in result)
    same = x.astype(dtype)
    assert_same_bits(result, gq.quantize(same, *gq.min_max(same), gq.qint8))
    assert gq.dequantize(*result, dtype=dtype).dtype == dtype
    with pytest.raises(TypeError, match="JAX arrays cannot be written"):
        gq.dequantize(*result, out=array)


def test_jax_fp8_codes_come_back_as_a_jax_array():
    jax = pytest.importorskip("jax")
    codes = jax.device_put(np.float32([1, -2]).astype("float8_e4m3fn"), jax.devices("cpu")[0])
    restored = gq.affine.dequantize(codes, 3, 0)
    assert isinstance(restored, jax.Array) and restored.tolist() == [3, -6]


def test_channels_last_stays_channels_last(place, torch):
    x = torch.randn(2, 3, 4, 5, device=place).to(memory_format=torch.channels_last)
    y = gq.fake_quant_with_min_max_args(x.requires_grad_(), -1, 1)
    assert y.stride() == x.stride()
    assert_same_bits(y, gq.fake_quant_with_min_max_args(x.detach().contiguous(), -1, 1))
    y.backward(upstream := torch.randn(x.shape, device=place))
    wanted = gq.fake_quant_with_min_max_args_gradient(upstream, x.detach().contiguous(), -1, 1)
    assert_same_bits(x.grad, wanted)


@pytest.mark.filterwarnings("ignore:.*quantize_per_tensor")
def test_a_transposed_quantized_tensor(backend, torch):
    codes = torch.quantize_per_tensor(torch.tensor([[1.0, 2], [3, 4]]), 1.0, 0, torch.qint8).t()
    assert gq.affine.dequantize(codes, 1, 0).tolist() == [[1, 3], [2, 4]]


@pytest.mark.peer
def test_jax_has_seen_labelled_codes_before_any_plain_bytes():
    """JAX then gives every uint8 array the dtype of those codes, label and all."""
    pytest.importorskip("jax")
    program = """if True:
        import jax, gpuquant as gq
        jax.numpy.asarray(gq.affine.quantize([1.0, 2.0], 1, 0, "int4"))
        restore = jax.jit(lambda codes: gq.dequantize(codes, 0, 255))
        print(restore(jax.numpy.uint8([1, 200])).tolist())
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[1.0, 200.0]\n"
