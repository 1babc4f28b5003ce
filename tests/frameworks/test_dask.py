"""Dask arrays give the in-memory results, for any chunking, on a real cluster."""

import os
from functools import partial

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import affine
from gpuquant.testing import assert_same_bits

pytestmark = pytest.mark.peer
SHAPE = (21, 10, 9)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        assert len(set(client.run(os.getpid).values())) == 2
        yield client


@pytest.fixture(params=[-1, (8, 7, 5)], ids=["whole", "ragged"])
def check(request, client):
    """Compares a pipeline on chunks of an array with the same on the array."""
    import dask
    import dask.array as da

    def refuse(*arguments, **options):
        raise AssertionError("something was computed early")

    def check(pipeline, x):
        with dask.config.set(scheduler=refuse):
            lazy = pipeline(da.from_array(x, request.param))
        results = dask.compute(*lazy, scheduler=client)
        assert [(a.shape, a.dtype) for a in lazy] == [(a.shape, a.dtype) for a in results]
        assert_same_bits(results, tuple(pipeline(x)))

    return check


@pytest.fixture
def x(rng):
    x = rng.standard_normal(SHAPE, np.float32) + 5
    x[:8, :7, :5] = x[:, 3] = np.nan  # A chunk and a slice with no value.
    return x


@pytest.mark.parametrize("axis", [None, 1, -1])
def test_min_max_quantize_and_dequantize(axis, x, check):
    def pipeline(x):
        found = gq.min_max(x, axis)
        codes = gq.quantize(x, *found, gq.qint8, "SCALED", narrow_range=True, axis=axis)
        return *found, *codes, gq.dequantize(*codes, "SCALED", axis=axis, dtype="float16")

    check(pipeline, x)


def test_ranges_given_in_memory(x, check):
    check(lambda x: gq.quantize(x, [0] * 10, np.arange(10.0), gq.quint8, axis=1), x)
    check(lambda x: gq.quantize(x, -1, np.float32(9), gq.quint16, "MIN_FIRST"), x)


@pytest.mark.parametrize("dtype", [np.int32, np.uint16])
def test_shrink(dtype, check, rng):
    codes = rng.integers(20_000, 50_000, SHAPE).astype(dtype)
    check(lambda codes: gq.quantize_down_and_shrink_range(codes, -1, 1, gq.qint8), codes)


@pytest.mark.parametrize("dtype", ["uint8", "int4", "float8_e4m3fn"])
@pytest.mark.parametrize(
    ("slices", "options"),
    [
        ((), {}),
        ((10,), {"axis": 1}),
        ((21,), {"axis": 0}),
        ((21, 10, 3), {"axis": 2, "block_size": 4}),
        ((7, 10, 9), {"axis": 0, "block_size": 3}),
    ],
)
def test_the_affine_pair(dtype, slices, options, x, check, rng):
    scale = np.asarray(rng.uniform(0.5, 2, slices), np.float32)
    zero_point = np.asarray(rng.integers(0, 1 if "float" in dtype else 3, slices)).astype(dtype)

    def pipeline(x):
        codes = affine.quantize(x, scale, zero_point, dtype, **options)
        return codes, affine.dequantize(codes, scale, zero_point, shape=SHAPE, **options)

    check(pipeline, x)


@pytest.mark.parametrize(
    "make", [lambda: gq.calibrate.Percentile(95), lambda: gq.calibrate.MinMax(0)]
)
def test_calibrators(make, x, client):
    import dask.array as da

    with client.as_current():
        fed = make().update(da.from_array(x, (8, 4, 5)))
    assert_same_bits(fed.range(), make().update(x).range())


def test_what_dask_cannot_do_is_refused_at_once(x):
    lazy = pytest.importorskip("dask.array").from_array(x)
    with pytest.raises(TypeError, match="compute it first"):
        gq.quantized_concat(0, [lazy.astype("u1")] * 2, [0, 0], [1, 1])
    with pytest.raises(TypeError, match="cannot be written"):
        gq.quantize(lazy, 0, 1, gq.qint8, out=x)
    with pytest.raises(ValueError, match=r"shape \(2,\); expected shape \(10,\)"):
        gq.quantize(lazy, [0, 0], [1, 1], gq.qint8, axis=1)


@pytest.mark.gpu
def test_chunks_of_cupy(x):
    import cupy

    lazy = pytest.importorskip("dask.array").from_array(cupy.asarray(x), (8, 7, 5), asarray=False)
    result = gq.quantize(lazy, *gq.min_max(lazy, 1), gq.qint8, axis=1)
    computed = tuple(part.compute(scheduler="threads") for part in result)
    assert {type(part) for part in computed} == {cupy.ndarray}
    assert_same_bits(computed, gq.quantize(x, *gq.min_max(x, 1), gq.qint8, axis=1))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_empty_chunks(axis, rng):
    da = pytest.importorskip("dask.array")
    x, chunks = rng.standard_normal((5, 4), np.float32), ((0, 2, 0, 3), (4, 0))
    for array, lazy in ((x, da.from_array(x, chunks)), (x[:0], da.from_array(x[:0]))):
        found = gq.min_max(lazy, axis)
        results = da.compute(*found, *gq.quantize(lazy, *found, gq.qint32, axis=axis))
        wanted = gq.min_max(array, axis)
        assert_same_bits(results, (*wanted, *gq.quantize(array, *wanted, gq.qint32, axis=axis)))
    codes = rng.integers(-9999, 9999, x.shape, np.int16)
    shrunk = gq.quantize_down_and_shrink_range(da.from_array(codes, chunks), -1, 1, gq.quint8)
    assert_same_bits(da.compute(*shrunk), gq.quantize_down_and_shrink_range(codes, -1, 1, "quint8"))


def test_changing_a_bound_after_the_call_changes_no_lazy_result():
    da = pytest.importorskip("dask.array")
    x, high = np.float32([[1, 2], [3, 4]]), np.float32([5, 5])

    def calls(place):
        return (
            *gq.quantize(place(x), [0, 0], high, gq.quint8, axis=0),
            *gq.quantize_down_and_shrink_range(place(x.astype("i2")), -5, high[:1], gq.quint8),
            affine.quantize(place(x), high, 0, "int8", axis=0),
        )

    lazy, expected = calls(da.from_array), calls(np.asarray)
    high[:] = 99
    assert_same_bits(da.compute(*lazy), expected)


def dynamic(x, dtype, symmetric=True, **slicing):
    codes, scale, zero_point = affine.quantize_dynamic(x, dtype, symmetric=symmetric, **slicing)
    restored = affine.dequantize(codes, scale, zero_point, shape=SHAPE, **slicing)
    return codes, scale, zero_point.astype("i2"), restored


def test_codes_keep_their_type_on_the_way_back_from_a_cluster(client):
    x = pytest.importorskip("dask.array").from_array(np.float32([-1, 0.5, 1]), 2)
    for dtype in ("int4", "float8_e4m3fn", "float8_e5m2"):
        codes = affine.quantize(x, 0.25, 0, dtype).compute(scheduler=client)
        assert affine.dequantize(codes, 0.25, 0, shape=(3,)).tolist() == [-1, 0.5, 1]


@pytest.mark.parametrize("axis", [None, 0, 2])
def test_operations_that_find_their_range(axis, x, check):
    x[9, 1, 1] = np.inf
    check(lambda x: [gq.quantize_and_dequantize(x, 0, 0, num_bits=4, axis=axis)], x)
    for dtype in ("uint8", "uint4"):
        check(partial(dynamic, dtype=dtype, axis=axis, symmetric=False), x)


@pytest.mark.parametrize("dtype", ["int8", "int4", "float8_e5m2"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_dynamic_blocks(dtype, axis, x, check):
    check(partial(dynamic, dtype=dtype, axis=axis, block_size=4), x)


def test_fake_quant_and_its_gradients(x, check, rng):
    low, high = np.zeros(9), rng.uniform(4, 6, 9)
    upstream = np.float32(rng.integers(-8, 8, SHAPE) / 8)  # Their sums are exact in any order.
    check(lambda x: [gq.fake_quant_with_min_max_vars_per_channel(x, low, high)], x)
    check(lambda x: gq.fake_quant_with_min_max_vars_per_channel_gradient(upstream, x, low, high), x)
    check(lambda x: gq.fake_quant_with_min_max_vars_gradient(upstream, x, 3, 5), x)


def test_requantization_and_from_range(check, rng):
    codes = rng.integers(-(2**29), 2**30, SHAPE, np.int32)
    check(lambda q: gq.requantize(q, -1, 1, *gq.requantization_range(q, -1, 1), gq.quint8), codes)
    check(lambda q: gq.requantization_range(q, 2, -3), codes)
    check(lambda high: affine.from_range(-high, high, "int8"), rng.uniform(1, 2, SHAPE))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("shape", [(9, 4, 5, 3), (3, 3, 3, 3), (4, 5, 3)])
def test_images(layout, shape, rng):
    images = rng.integers(0, 256, shape, np.uint8)
    prepare = gq.Preprocessor(2, 0, "int8", mean=[1, 20, 99], layout=layout)
    lazy = prepare(pytest.importorskip("dask.array").from_array(images, (2, *shape[1:-1], 2)))
    assert_same_bits(lazy.compute(), prepare(images))


def test_empty_images_keep_their_shape():
    da = pytest.importorskip("dask.array")
    images = da.zeros((4, 3, 0, 3), dtype="u1", chunks=1)
    assert gq.Preprocessor(1, 0, "int8")(images).compute().shape == images.shape


def test_equal_calls_share_their_tasks():
    da = pytest.importorskip("dask.array")
    x = da.ones((4, 2), chunks=2)
    first, same, other = (gq.quantize(x, [0, 0], [1, n], "qint8", axis=1)[0] for n in (2, 2, 3))
    assert first.name == same.name != other.name
