"""The contract on arrays: shapes, kinds, `out`, devices and blocking."""

import copy
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import backends, frameworks
from gpuquant.testing import assert_same_bits


def expected(function, *arguments, **options):
    with gq.use_backend("reference"):
        return function(*arguments, **options)


@pytest.fixture
def x(rng):
    return rng.standard_normal((12, 20), np.float32)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8), 1)
    moved[...] = x
    return moved


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.longdouble),
        lambda x: x.tolist(),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: np.broadcast_to(x, (2, *x.shape))[1],
        lambda x: x.view(np.recarray),
        np.asfortranarray,
        unaligned,
    ],
)
def test_any_form_of_the_same_values_gives_the_same_numpy_result(disguise, x, backend):
    result = gq.quantize(disguise(x), -2, 2, gq.qint8)
    assert {type(part) for part in result} == {np.ndarray}
    assert_same_bits(result, expected(gq.quantize, x, -2, 2, gq.qint8))


def test_broadcast_integer_scalar_and_byte_swapped_inputs(backend):
    assert (
        gq.quantize(np.broadcast_to(np.int64(3), (2, 2)), 0, 255, gq.quint8).output.tolist()
        == [[3] * 2] * 2
    )
    assert gq.quantize(3, 0, 255, gq.quint8).output.tolist() == 3
    assert gq.dequantize(np.array([258], ">u2"), 0, 65535).tolist() == [258]


@pytest.mark.parametrize("name", ["qint16", "int16", np.int16, np.dtype("int16"), gq.qint16])
def test_names_of_a_type(name):
    assert gq.quantize([0], 0, 1, name).output.dtype == np.int16


@pytest.mark.parametrize(
    "bound", [2, np.float16(2), np.int8(2), [2], np.array([[2.0]]), np.array(2)]
)
def test_forms_of_a_bound(bound, x):
    assert_same_bits(gq.quantize(x, -2, bound, gq.qint8), gq.quantize(x, -2.0, 2.0, gq.qint8))


@pytest.mark.parametrize(
    "view",
    [lambda a: a[0], lambda a: a[:, :, ::-1][1], lambda a: a.reshape(-1)[1:241].reshape(12, 20)],
)
def test_out_takes_the_main_result_and_nothing_around_it(view, x, backend):
    buffer = backend.put(np.full((2, 12, 20), 99), np.int8)
    out = view(buffer)
    assert gq.quantize(backend.put(x), -2, 2, gq.qint8, out=out).output is out
    whole = np.full((2, 12, 20), 99, np.int8)
    view(whole)[...] = expected(gq.quantize, x, -2, 2, gq.qint8).output
    assert_same_bits(buffer, whole)


def test_out_may_be_the_input(x, backend):
    array = backend.put(x)
    gq.quantize_and_dequantize(array, 0, 0, out=array)
    assert_same_bits(array, expected(gq.quantize_and_dequantize, x, 0, 0))


def test_out_of_a_concatenation(backend):
    parts = [backend.put([[1], [2]], np.uint8), backend.put([[3, 4], [5, 6]], np.uint8)]
    out = backend.put(np.zeros((3, 2)), np.uint8).T
    assert gq.quantized_concat(1, parts, [0, 0], [1, 1], out=out).output is out
    assert backend.get(out).tolist() == [[1, 3, 4], [2, 5, 6]]


def test_a_bad_out_is_refused_before_anything_is_written(backend):
    buffer = backend.put(np.arange(9), np.float32)
    for out, error, message in [
        (buffer[1:5], ValueError, "overlaps inputs in part"),
        (buffer[:4][::-1], ValueError, "overlaps inputs in part"),
        (buffer[4:], ValueError, r"shape \(5,\); expected \(4,\)"),
        (backend.put([0] * 4, np.float16), TypeError, "dtype float16; expected float32"),
        ([0.0] * 4, TypeError, "out is a list"),
    ]:
        with pytest.raises(error, match=message):
            gq.fake_quant_with_min_max_args(buffer[:4], out=out)
    with pytest.raises(ValueError, match="overlaps gradients"):
        gq.fake_quant_with_min_max_args_gradient(buffer[5:], buffer[:4], out=buffer[4:8])
    assert backend.get(buffer).tolist() == [*range(9)]


def test_a_read_only_out_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        gq.quantize([1, 2], 0, 1, gq.quint8, out=np.frombuffer(b"ab", np.uint8))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_cpu_backend_makes_no_temporary(axis):
    x = np.ones((2000, 2000), np.float16)
    out = np.empty(x.shape, np.int8)
    with gq.use_backend("cpu"):
        gq.quantize(x, *gq.min_max(x, axis), gq.qint8, axis=axis, out=out)  # Compiles.
        tracemalloc.start()
        gq.quantize(x, *gq.min_max(x, axis), gq.qint8, axis=axis, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


def test_calls_from_many_threads(compiled, rng):
    inputs = rng.standard_normal((4, 300_000), np.float32)

    def work(x):
        with gq.use_backend(compiled.name):
            return gq.quantize(x, *gq.min_max(x), gq.qint8)

    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(work, inputs), strict=True):
            assert_same_bits(result, expected(gq.quantize, x, x.min(), x.max(), gq.qint8))


def test_importing_loads_no_array_library_and_starts_no_compiler():
    script = """
import sys
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("started a process"))
import gpuquant
assert not {"cupy", "torch", "tensorflow", "jax", "dask"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_large_results_memory_is_reused_only_after_its_last_view():
    codes = np.zeros((2048, 2100), np.uint8)
    first = gq.dequantize(codes, 1, 2)
    address, view = first.ctypes.data, first[5:].T[3]
    del first
    second = gq.dequantize(codes, 7, 8)
    assert (view == 1).all() and (second == 7).all()
    del view
    assert gq.dequantize(codes, 3, 4).ctypes.data == address


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **out: gq.quantize(x, -2, 2, gq.qint8, **out).output,
        lambda x, **out: gq.quantize_and_dequantize(x, 0, 0, **out),
        lambda x, **out: gq.fake_quant_with_min_max_args_gradient(x, x, -1, 1, **out),
        lambda x, **out: gq.affine.quantize_dynamic(x, "float8_e4m3fn", **out).codes,
    ],
)
def test_a_dense_permuted_layout_is_kept_with_no_copy(call, rng):
    x = rng.standard_normal((8, 50, 60, 16), np.float32).transpose(0, 3, 1, 2)
    result = call(x)
    assert np.argsort(result.strides).tolist() == np.argsort(x.strides).tolist()
    assert_same_bits(result, expected(call, x.copy()))
    call(x, out=result)
    tracemalloc.start()
    call(x, out=result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


VIEWS = {
    "transposed": lambda x: x.T,
    "columns": lambda x: x[:, 128:384],
    "every other row": lambda x: x[::2],
}
ON_VIEWS = {
    "blocks": lambda x: gq.formats.quantize(x, "fp8", block=128).codes,
    "rows": lambda x: gq.formats.quantize(x, "fp8").codes,
    "4 bits": lambda x: gq.formats.quantize(x, "mxfp4").codes,
    "per axis": lambda x: gq.affine.quantize(x, np.ones(x.shape[1], "f4"), 0, "int8", axis=1),
    "range": lambda x: gq.min_max(x, 0)[1],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("call", ON_VIEWS.values(), ids=ON_VIEWS)
@pytest.mark.variants
def test_a_view_is_read_where_it_lies(call, view, compiled, rng, monkeypatch):
    values = rng.standard_normal((128, 512), np.float32)
    x = view(compiled.put(values))
    library = frameworks.locate("x", x)[0].library
    copies = mock.Mock(wraps=library.assign)
    monkeypatch.setattr(library, "assign", copies)
    # A forced backend of its own, since cached calls hold the library's method already.
    with backends.forcing(copy.copy(backends.forced.get())):
        assert_same_bits(call(x), expected(call, view(values).copy()))
        assert not copies.called
        call(x[::2, ::2])  # No kernel reads this one.
        assert copies.called
