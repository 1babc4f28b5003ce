"""What only a real GPU can show: huge tensors, streams and graphs."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.gpu
# About a second, which outlasts any delay of the host on a busy machine.
SPIN = """extern "C" __global__ void spin() {
  for (const long long start = clock64(); clock64() - start < 2000000000;) {}
}"""


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def pipeline(x):
    codes = gq.quantize(x, *gq.min_max(x), gq.qint16)
    return gq.quantize_down_and_shrink_range(*codes, gq.quint8)


@pytest.fixture
def values(rng):
    return rng.standard_normal(1_000_003, np.float32)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**32 + 8195,), None),
        ((3, 2**32 // 3 + 9), 0),
        ((2**32 // 147 + 9, 3, 49), 1),
        ((2**32 // 3 + 9, 3), 1),
    ],
)
def test_more_than_2_to_the_32_elements(shape, axis, cupy):
    if cupy.cuda.Device().mem_info[0] < 16 << 30:
        pytest.skip("needs 16 GiB of free GPU memory")
    x = cupy.zeros(shape, np.float16)
    x.reshape(-1)[-1] = 4
    low, high = gq.min_max(x, axis)
    assert high.get().ravel().tolist() == ([4] if axis is None else [0, 0, 4])
    out = cupy.zeros(shape, np.int8)
    codes = gq.quantize(x, low, high, gq.qint8, axis=axis, out=out).output.reshape(-1)
    assert int(codes[-1]) == 127
    for start in range(0, codes.size - 1, 2**30):
        assert int(codes[start : min(start + 2**30, codes.size - 1)].max()) == -128


def test_a_cupy_side_stream_orders_the_work_and_the_host_does_not_wait(values, cupy):
    source, x = cupy.asarray(values), cupy.zeros(values.shape, np.float32)
    spin = cupy.RawKernel(SPIN, "spin")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # Compiles, and fills this stream's memory pool.
        spin((1,), (1,), ())
        x[...] = cupy.zeros_like(x)
        pipeline(x)
        stream.synchronize()
        spin((1,), (1,), ())
        x[...] = source
        result = pipeline(x)
        assert not stream.done
        stream.synchronize()
    assert_same_bits(result, pipeline(values))


def test_a_torch_side_stream_orders_the_work_and_the_host_does_not_wait(values, torch):
    source, x = torch.tensor(values, device="cuda"), torch.zeros(values.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        pipeline(x)
        torch.cuda._sleep(2_000_000_000)
        x.copy_(source)
        result = pipeline(x)
        assert not stream.query()
    stream.synchronize()
    assert_same_bits(result, pipeline(values))


def test_a_torch_graph_replays_on_new_data(values, torch):
    x = torch.zeros(values.shape, device="cuda")
    pipeline(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = pipeline(x)
    for scale in (1, 3):
        x.copy_(torch.tensor(values * scale))
        graph.replay()
        assert_same_bits(result, pipeline(values * scale))


def test_a_cupy_graph_replays_on_new_data_and_touches_no_other_array(values, cupy):
    x = cupy.zeros(values.shape, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        pipeline(x)
        stream.synchronize()
        stream.begin_capture()
        result = pipeline(x)
        graph = stream.end_capture()
        others = [cupy.full(size, 7, np.uint8) for size in (4, 1056, 2 * values.size) * 16]
        for scale in (1, 3):
            x.set(values * scale)
            graph.launch(stream)
            assert_same_bits(result, pipeline(values * scale))
        assert all((array == 7).all() for array in others)


def test_scales_from_the_host_do_not_wait_for_a_busy_card(torch):
    x, scales = torch.ones(16384, 8, device="cuda"), np.full(16384, 0.5, np.float32)
    gq.affine.quantize(x, scales, 0, "int8", axis=0)
    torch.cuda._sleep(2_000_000_000)
    codes = gq.affine.quantize(x, scales, 0, "int8", axis=0)
    scales[:] = 1
    assert not torch.cuda.current_stream().query()
    assert (codes == 2).all()


def test_compiled_graphs_take_a_second_batch_size(torch):
    compiled = torch.compile(
        lambda x: gq.affine.quantize(x + 1, 0.5, 0, "int8") + 1, mode="reduce-overhead"
    )
    for rows in (4, 4, 4, 9, 9, 9, 4):
        assert (compiled(torch.ones(rows, 64, device="cuda")) == 5).all()


@pytest.mark.parametrize("megabytes", [3, 20, 70])
def test_found_ranges_of_more_than_the_chip_holds(megabytes, rng, torch):
    values = rng.standard_normal((megabytes << 12, 128), np.float32).astype("bfloat16")
    x = torch.from_numpy(values.view(np.int16)).cuda().view(torch.bfloat16)
    for call in (pipeline, lambda x: gq.formats.dequantize(gq.formats.quantize(x, "nvfp4"))):
        assert_same_bits(call(x), call(values))
