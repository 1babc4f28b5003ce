"""torch.ops.gpuquant, exported programs, and tensors that have no ordinary memory."""

import io
import subprocess
import sys

import pytest

import gpuquant as gq
from gpuquant import affine
from gpuquant.testing import assert_same_bits
from tests.support.traced_calls import CALLS, module_of, operands_for

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore")]


def quarters(x):
    return gq.fake_quant_with_min_max_args(x, 0, 63.75)


def run_python(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("operation", sorted(CALLS.keys() - {"quantize_batch"}))
def test_opcheck(operation, torch):
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "gpuquant":
                calls.append((function, args))
            return function(*args, **(kwargs or {}))

    operands = [*map(torch.tensor, operands_for(CALLS[operation], 0, 5))]
    with Record():
        CALLS[operation](*operands)
    operator, (tensors, *rest) = calls[-1]
    is_learned = (
        operation.startswith(("fake", "round", "affine_fake")) and "gradient" not in operation
    )
    tensors = [x.clone().requires_grad_(is_learned and x.is_floating_point()) for x in tensors]
    # torch cannot compare FP8 tensors, which its check of the schema does.
    checks = ["test_faketensor", "test_autograd_registration", "test_aot_dispatch_dynamic"]
    checks += ["test_schema"] * all(x.itemsize > 1 or not x.is_floating_point() for x in tensors)
    assert {*torch.library.opcheck(operator, (tensors, *rest), test_utils=checks).values()} == {
        "SUCCESS"
    }


@pytest.mark.parametrize("imports", ["torch, gpuquant", "gpuquant, torch"])
def test_compile_needs_no_warm_up(imports, torch):
    script = f"""import {imports}
f = lambda x: gpuquant.fake_quant_with_min_max_args(x, 0, 63.75)
print(torch.compile(f, fullgraph=True, backend="aot_eager")(torch.tensor([7.1, 9.1])).tolist())"""
    assert run_python(script) == "[7.0, 9.0]"


def test_an_exported_program_runs_in_a_fresh_process(torch, tmp_path):
    program = torch.export.export(module_of(torch, quarters), (torch.ones(2),))
    torch.export.save(program, path := tmp_path / "model.pt2")
    script = f"""import torch, gpuquant.torch
print(torch.export.load({str(path)!r}).module()(torch.tensor([7.1, 9.1])).tolist())"""
    assert run_python(script) == "[7.0, 9.0]"


def test_gpuquant_imports_no_framework():
    script = """import sys, gpuquant
gpuquant.fake_quant_with_min_max_args([1.0])
print([name for name in ("torch", "jax", "tensorflow", "keras", "dask") if name in sys.modules])"""
    assert run_python(script) == "[]"


def test_compiled_packed_codes_keep_their_type(torch):
    pack = torch.compile(
        lambda x: affine.quantize(x, 1, 0, "int4"),
        fullgraph=torch.__version__ >= "2.8",
        backend="aot_eager",
    )
    assert affine.dequantize(pack(torch.tensor([-3.0, 5])), 1, 0, shape=(2,)).tolist() == [-3, 5]


def test_compile_breaks_its_graph_around_batches_and_calibrators(torch):
    calibrator = gq.calibrate.MinMax()

    @torch.compile(backend="aot_eager")
    def model(x):
        calibrator.update(x * 2)
        return gq.quantize_batch([x + 1], gq.quint8)[0].output

    assert [model(torch.tensor([0.0, n])).tolist() for n in (4, 2)] == [[51, 255], [85, 255]]
    assert calibrator.range() == (0, 8)


def test_a_fake_tensor_gives_a_fake_result(torch):
    from torch._subclasses import FakeTensor, FakeTensorMode

    fake = FakeTensorMode().from_tensor(torch.ones(2, 3))
    codes = gq.quantize(fake, 0, 1, gq.qint8).output
    assert (type(codes), codes.shape, codes.dtype) == (FakeTensor, (2, 3), torch.int8)


def distributed(torch):
    from torch.distributed import destroy_process_group, init_process_group
    from torch.distributed.tensor import DeviceMesh, DTensor
    from torch.testing._internal.distributed.fake_pg import FakeStore

    init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        return DTensor.from_local(torch.ones(4), DeviceMesh("cpu", [0]))
    finally:
        destroy_process_group()


def freed(torch):
    x = torch.ones(4)
    x.untyped_storage().resize_(0)
    return x


def masked(torch):
    return torch.masked.masked_tensor(torch.ones(4), torch.arange(4) > 1)


def meta(torch):
    return torch.ones(4, device="meta")


def sparse(torch):
    return torch.ones(4).to_sparse()


@pytest.mark.parametrize("make", [distributed, freed, masked, meta, sparse])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_tensors_without_ordinary_memory_are_refused(make, is_tracked, torch):
    x, ones = make(torch).requires_grad_(is_tracked), torch.ones(4)
    for call in (
        lambda: quarters(x),
        lambda: gq.fake_quant_with_min_max_vars_per_channel(ones, -ones, x),
        lambda: gq.calibrate.MinMax().update(x),
        lambda: gq.quantize_batch([x], gq.qint8),
    ):
        with pytest.raises(TypeError, match="not a usable array"):
            call()
    with pytest.raises(ValueError, match="out is"):
        gq.fake_quant_with_min_max_args(ones, out=x)


def test_forward_mode_is_refused(torch):
    from torch.autograd import forward_ad

    x = torch.ones(2)
    with pytest.raises(TypeError, match="no forward-mode"):
        torch.func.jvp(quarters, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(TypeError, match="no forward-mode"):
        quarters(forward_ad.make_dual(x, x))
    graph = torch.jit.trace(quarters, x)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode"):
        graph(forward_ad.make_dual(x, x))
    with pytest.raises(Exception, match="no forward-mode"):
        torch.compile(lambda x: torch.func.jvp(quarters, (x,), (x,)), backend="aot_eager")(x)


def test_shard_map_adds_the_devices_gradients_up():
    pytest.importorskip("jax")
    script = """import jax, gpuquant as gq
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(jax.devices("cpu"), "d")
loss = lambda w, x: jax.lax.psum((gq.affine.fake_quantize(x, 0.5, 0.0, "int4") * w).sum(), "d")
sharded = jax.shard_map(loss, mesh=mesh, in_specs=(jax.P(), jax.P("d")), out_specs=jax.P())
print(*jax.jit(jax.grad(sharded, (0, 1)))(2.0, jax.numpy.array([0.4, 1.1, 2.0, 9.0])))"""
    assert run_python(script) == "7.0 [2. 2. 2. 0.]"


def test_jax_refuses_forward_mode():
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match="can't apply forward-mode autodiff"):
        jax.jvp(quarters, (1.0,), (1.0,))


def to_onnx(torch, call, operands, dynamo):
    model, file = module_of(torch, call).eval(), io.BytesIO()
    if not dynamo:
        torch.onnx.export(model, operands, file, dynamo=False, opset_version=21)
        return file.getvalue()
    return torch.onnx.export(
        model, operands, opset_version=21, verbose=False
    ).model_proto.SerializeToString()


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: affine.fake_quantize(x, 0.25, 3, "uint8"),
        lambda x: affine.fake_quantize(x, 0.25, 0, "float8_e4m3fn"),
        lambda x, scale: affine.fake_quantize(x, scale, -3, "int16", axis=1),
        CALLS["affine_fake"],
        CALLS["affine_fake_blocks"],
    ],
    ids=["uint8", "float8", "int16", "per_axis", "int4_blocks"],
)
def test_onnx_runtime_runs_the_export(call, dynamo, torch):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    example = tuple(map(torch.tensor, operands_for(call, 0, 5)))
    if call is CALLS["affine_fake_blocks"] and not dynamo:
        with pytest.raises(ValueError, match="dynamo=True has 4-bit"):
            to_onnx(torch, call, example, dynamo)
        return
    model = to_onnx(torch, call, example, dynamo)
    nodes = [node.op_type for node in onnx.load_from_string(model).graph.node]
    assert [node for node in nodes if "Linear" in node] == ["QuantizeLinear", "DequantizeLinear"]
    session, operands = runtime.InferenceSession(model), operands_for(call, 1, 5)
    (result,) = session.run(
        None, {a.name: x for a, x in zip(session.get_inputs(), operands, strict=True)}
    )
    assert_same_bits(result, call(*operands))


@pytest.mark.parametrize("dynamo", [False, True])
def test_other_operations_refuse_onnx(dynamo, torch):
    pytest.importorskip("onnxscript")
    with pytest.raises(Exception, match=r"has no ONNX form|No ONNX function found"):
        to_onnx(torch, quarters, (torch.ones(2),), dynamo)


@pytest.mark.parametrize("backend", ["aot_eager_decomp_partition", "inductor"])
def test_a_compiled_gradient_ignores_a_later_change_of_the_scale(backend, torch):
    model = torch.compile(lambda x, s: affine.fake_quantize(x, s, 0, "int8"), backend=backend)
    x, scale = torch.tensor([1.0, 20.0], requires_grad=True), torch.tensor(0.1)
    loss = model(x, scale).sum()
    scale.fill_(1.0)
    loss.backward()
    assert x.grad.tolist() == [1, 0]


def test_a_parameter_may_be_out_where_autograd_is_off(torch):
    weight = torch.nn.Parameter(torch.tensor([7.1, 9.1]))
    loss = (weight * weight).sum()
    with torch.no_grad():
        gq.fake_quant_with_min_max_args(weight, 0, 63.75, out=weight)
    assert weight.tolist() == [7, 9]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="autograd"):
        gq.fake_quant_with_min_max_args(torch.ones(2), 0, 63.75, out=weight)
