"""Gradients are those of each operation's own library, under every framework's autodiff."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import affine
from tests.support.traced_calls import make_operands

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore")]
OPERANDS = make_operands(0, 40)
X, UPSTREAM = OPERANDS["x"], OPERANDS["upstream"]
ONE, EACH = (X, OPERANDS["low"], OPERANDS["high"]), (X, OPERANDS["lows"], OPERANDS["highs"])
AS_TENSORFLOW = {
    "args": (lambda q, x: q.fake_quant_with_min_max_args(x, -2, 3, narrow_range=True), (X,)),
    "vars": (lambda q, *xs: q.fake_quant_with_min_max_vars(*xs, num_bits=4), ONE),
    "per_channel": (lambda q, *xs: q.fake_quant_with_min_max_vars_per_channel(*xs), EACH),
    "round_trip": (lambda q, *xs: q.quantize_and_dequantize(*xs, range_given=True), ONE),
    "round_trip_v2": (lambda q, *xs: q.quantize_and_dequantize_v2(*xs, range_given=True), ONE),
}
AUTODIFFS = {}


def autodiff(package):
    """function(package, call, operands) gives each gradient of sum(call(*operands) * UPSTREAM)."""

    def add(function):
        AUTODIFFS[function.__name__] = lambda *xs: function(pytest.importorskip(package), *xs)
        return function

    return add


@autodiff("tensorflow")
def tf_tape(tf, call, operands):
    operands = [*map(tf.convert_to_tensor, operands)]
    with tf.GradientTape() as tape:
        tape.watch(operands)
        loss = call(*operands) * UPSTREAM
    return tape.gradient(loss, operands, unconnected_gradients="zero")


@autodiff("tensorflow")
def tf_tape_in_function(tf, call, operands):
    specs = [tf.TensorSpec([None] * x.ndim if x is X else x.shape) for x in operands]
    return tf.function(lambda *xs: tf_tape(tf, call, xs), input_signature=specs)(*operands)


@autodiff("tensorflow")
def tf_function_in_tape(tf, call, operands):
    return tf_tape(tf, tf.function(call), operands)


@autodiff("torch")
def torch_eager(torch, call, operands):
    operands = [torch.tensor(x, requires_grad=True) for x in operands]
    return torch.autograd.grad(
        call(*operands), operands, torch.tensor(UPSTREAM), materialize_grads=True
    )


@autodiff("torch")
def torch_compiled(torch, call, operands):
    torch.compiler.reset()
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    return torch_eager(torch, compiled, operands)


@autodiff("torch")
def torch_func_grad(torch, call, operands):
    upstream, positions = torch.tensor(UPSTREAM), tuple(range(len(operands)))
    return torch.func.grad(lambda *xs: (call(*xs) * upstream).sum(), positions)(
        *map(torch.tensor, operands)
    )


@autodiff("jax")
def jax_grad(jax, call, operands):
    return jax.grad(lambda *xs: (call(*xs) * UPSTREAM).sum(), range(len(operands)))(*operands)


@autodiff("jax")
def jax_jit_grad(jax, call, operands):
    return jax.jit(lambda *xs: jax_grad(jax, call, xs))(*operands)


def assert_equal(ours, theirs):
    """By value, since a masked gradient is -0 in some libraries and 0 in others."""
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(*gq.testing.as_arrays((one, other)), strict=True)


@pytest.mark.parametrize("operation", AS_TENSORFLOW)
@pytest.mark.parametrize("way", AUTODIFFS)
def test_gradients_are_tensorflows(way, operation, tf):
    call, operands = AS_TENSORFLOW[operation]
    theirs = tf_tape(tf, lambda *xs: call(tf.quantization, *xs), operands)
    assert_equal(AUTODIFFS[way](lambda *xs: call(gq, *xs), operands), theirs)


def learnable(torch, x, scale, zero_points, axis, limits):
    zero_points = torch.tensor(zero_points, dtype=torch.float32)
    if axis is None:
        return torch._fake_quantize_learnable_per_tensor_affine(
            x, scale.reshape(1), zero_points.reshape(1), *limits
        )
    return torch._fake_quantize_learnable_per_channel_affine(x, scale, zero_points, axis, *limits)


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("way", AUTODIFFS)
def test_a_learned_scale_has_torchs_gradient(way, axis, torch):
    scale = OPERANDS["scales"] if axis else np.array(0.25, np.float32)
    # Even, because torch rounds after adding the zero point, which moves ties if that is odd.
    zero_points = np.int8([-4, -2, 0, 2, 4, 6] if axis else 2)
    theirs = torch_eager(
        torch, lambda x, s: learnable(torch, x, s, zero_points, axis, (-8, 7)), (X, scale)
    )
    ours = AUTODIFFS[way](
        lambda x, s: affine.fake_quantize(x, s, zero_points, "int4", axis=axis), (X, scale)
    )
    assert_equal(ours, theirs)


@pytest.mark.parametrize("way", AUTODIFFS)
def test_each_blocks_scale_has_its_own_gradient(way, torch):
    def by_rows(x, scales):
        rows = learnable(torch, x.reshape(-1, 3), scales.ravel(), np.zeros(80), 0, (-8, 7))
        return rows.reshape(x.shape)

    operands = X, OPERANDS["block_scales"]
    ours = AUTODIFFS[way](
        lambda x, s: affine.fake_quantize(x, s, 0, "int4", axis=1, block_size=3), operands
    )
    assert_equal(ours, torch_eager(torch, by_rows, operands))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_gradients_for_each_example(name, tf):
    package = pytest.importorskip(name)
    call, (*_, high) = AS_TENSORFLOW["vars"]
    grad, array = (
        (package.grad, package.numpy.asarray)
        if name == "jax"
        else (package.func.grad, package.tensor)
    )
    each = package.vmap(grad(lambda x, high: call(gq, x, -1.0, high).sum(), (0, 1)), (0, None))
    theirs = [
        tf.quantization.fake_quant_with_min_max_vars_gradient(np.ones_like(x), x, -1.0, high, 4)
        for x in X
    ]
    assert_equal(each(array(X), array(high)), [np.stack([t[n] for t in theirs]) for n in (0, 2)])


def test_a_second_derivative_is_refused(tf, torch):
    jax = pytest.importorskip("jax")

    def cube(x):
        return gq.fake_quant_with_min_max_args(x) ** 3

    def with_tapes(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = cube(x)
            first = inner.gradient(y, x)
        return outer.gradient(first, x)

    for twice, x in [
        (with_tapes, tf.Variable(1.0)),
        (torch.func.grad(torch.func.grad(cube)), torch.tensor(1.0)),
        (jax.grad(jax.grad(cube)), 1.0),
    ]:
        with pytest.raises(RuntimeError, match="cannot differentiate twice"):
            twice(x)


def digits():
    """Three classes of noisy points, which a small network can tell apart."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 200)
    return np.float32(rng.normal(size=(3, 8))[labels] + rng.normal(size=(200, 8))), labels


def train_with_keras(tf, quantization, eagerly):
    keras = tf.keras

    class Quantized(keras.layers.Dense):
        def build(self, shape):
            super().build(shape)
            self.high = self.add_weight((), keras.initializers.Constant(2))

        def call(self, x):
            bound = tf.stop_gradient(tf.reduce_max(tf.abs(self.kernel), 0))
            kernel = quantization.fake_quant_with_min_max_vars_per_channel(
                self.kernel, -bound, bound
            )
            return quantization.fake_quant_with_min_max_vars(
                x @ kernel + self.bias, -2.0, self.high
            )

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([8]), Quantized(16), keras.layers.ReLU(), Quantized(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=eagerly, jit_compile=False)
    losses = model.fit(*digits(), 45, 10, verbose=0, shuffle=False).history["loss"]
    assert model.optimizer.iterations == 50 and losses[-1] < losses[0] / 2
    return model.get_weights()


@pytest.mark.parametrize("eagerly", [False, True])
def test_keras_trains_to_tensorflows_weights(eagerly, tf):
    ours, theirs = (train_with_keras(tf, q, eagerly) for q in (gq, tf.quantization))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_compiled_model_trains_as_with_torchs_operator(place, torch):
    x, labels = (torch.tensor(array, device=place) for array in digits())

    def train(fake_quantize, prepare):
        weight = torch.linspace(-1, 1, 24, device=place).reshape(3, 8).requires_grad_()
        scale = torch.full([3], 0.1, device=place, requires_grad=True)
        model = prepare(
            lambda: torch.nn.functional.cross_entropy(x @ fake_quantize(weight, scale).T, labels)
        )
        optimizer = torch.optim.SGD([{"params": [weight]}, {"params": [scale], "lr": 0.001}], 0.1)
        for _ in range(50):
            optimizer.zero_grad()
            (loss := model()).backward()
            optimizer.step()
        assert loss < 0.3
        return weight, scale

    zeros = torch.zeros(3, device=place)
    ours = train(
        lambda w, s: affine.fake_quantize(w, s, 0, "int4", axis=0), torch.compile(fullgraph=True)
    )
    theirs = train(
        lambda w, s: torch._fake_quantize_learnable_per_channel_affine(w, s, zeros, 0, -8, 7),
        lambda f: f,
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
