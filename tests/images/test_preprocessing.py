"""Images, streams and batches of tensors."""

import gc
from contextlib import closing

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.backends.cuda import host_copies
from gpuquant.backends.cuda.uploads import Copier
from gpuquant.images import streaming
from gpuquant.testing import assert_same_bits

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
IMAGENET = gq.Preprocessor(0.0187, -14, gq.qint8, divisor=255, mean=MEAN, std=STD, layout="NCHW")


def step_by_step(images):
    x = (images.astype(np.float32) / np.float32(255) - MEAN) / STD
    return np.moveaxis(
        np.clip(np.rint(x / np.float32(0.0187)) - 14, -128, 127).astype(np.int8), -1, -3
    )


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (7, 2, 8, 10, 3), np.uint8)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x[0],
        lambda x: x[0, 0],
        lambda x: x[0, :, 1:, :9],
        lambda x: x[0] / 1.5,
        lambda x: x[0, ..., ::-1],
    ],
)
def test_it_equals_the_steps_one_by_one(form, images, backend):
    assert_same_bits(IMAGENET(backend.put(form(images))), step_by_step(form(images)))


def test_divisions_are_true_where_every_pixel_is_a_tie(backend):
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    scale, x = np.float32(2 / 255), pixels / np.float32(127.5) - 1
    for rounding, steps in (("divide_even", x / scale), ("reciprocal_even", x * (1 / scale))):
        prepare = gq.Preprocessor(scale, -1, gq.qint8, divisor=127.5, mean=1, rounding=rounding)
        assert_same_bits(prepare(pixels), np.clip(np.rint(steps) - 1, -128, 127).astype(np.int8))


def test_one_launch_and_no_upload(emulator, images):
    batch = emulator.asarray(images[0])
    IMAGENET(batch, out=emulator.ndarray((2, 3, 8, 10), np.int8))
    assert (len(emulator.launches), emulator.host_waits) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IMAGENET(np.ones((3, 8, 8))), r"shape \(3, 8, 8\); expected \(H, W, C\).*C = 3"),
        (lambda: gq.Preprocessor(1, 0, "int8")(np.ones((8, 8, 0))), "C = 1 or more"),
        (lambda: gq.Preprocessor(1, 0, "int8", std=[1, 0]), r"std\[1\] is 0.0"),
        (lambda: gq.Preprocessor(1, 0, "int8", mean=[0, 0], std=STD), r"have \[1, 2, 3\] values"),
        (lambda: gq.Preprocessor(0, 0, "int8"), "scale is 0.0"),
        (lambda: gq.Preprocessor(1, 0, "float32"), "expected None for float32"),
        (lambda: gq.Preprocessor(1, 0, "int8", layout="CHW"), "layout is 'CHW'"),
        (
            lambda: gq.Preprocessor(1, 0, "uint8", layout="NCHW")(
                x := np.ones((3, 3, 3), "u1"), out=x
            ),
            "out is the input",
        ),
    ],
)
def test_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_stream_keeps_order_and_results_while_the_caller_reuses_its_buffer(images, backend):
    def batches():
        buffer = np.empty_like(images[0])
        for batch in images:
            buffer[...] = batch
            yield buffer
        yield images.reshape(-1, 8, 10, 3)
        yield images[0, :0]
        yield images[0].astype(np.float64)

    results = list(IMAGENET.stream(batches()))
    assert {isinstance(result, np.ndarray) for result in results} == {not backend.on_device}
    assert_same_bits(tuple(results), tuple(map(step_by_step, batches())))


@pytest.mark.parametrize("ending", ["break", "bad batch", "exhausted"])
def test_a_stream_is_bounded_and_releases_everything(ending, emulator, images):
    batches = [*images, *[images[0, ..., :2]] * (ending == "bad batch")]
    held = []
    try:
        for _ in IMAGENET.stream(batches):
            held.append(len(emulator.transfers.pinned))
            if ending == "break" and len(held) == 5:
                break
    except ValueError:
        held.append(0)
    gc.collect()
    assert (max(held), len(held)) == (3, {"break": 5, "bad batch": 8, "exhausted": 7}[ending])
    assert not emulator.transfers.pinned


def test_a_pinned_batch_is_uploaded_as_it_lies_and_may_be_refilled_at_once(emulator, images):
    buffer = Copier().pinned(images[0].size, images.dtype).reshape(images[0].shape)

    def batches():
        for batch in images:
            buffer[...] = batch
            yield buffer

    results = [*IMAGENET.stream(batches())]
    assert_same_bits(tuple(results), tuple(map(step_by_step, images)))
    assert emulator.transfers.sources == [buffer.ctypes.data] * len(images)
    assert len(emulator.transfers.pinned) == 1


@pytest.mark.parametrize("shapes", [[(7, 5, 3)], [(1, 50, 3)], [(2, 2), (0, 3), (90,), (3, 11)]])
def test_threads_share_the_copies_into_pinned_memory(shapes, rng, monkeypatch):
    monkeypatch.setattr(host_copies, "_LEAST_SHARE", 1)
    monkeypatch.setattr(host_copies, "get_num_threads", lambda: 5)
    sources = [rng.random(shape)[::-1] for shape in shapes]
    targets = [np.full(shape, np.nan) for shape in shapes]
    with closing(host_copies.HostCopies()) as copies:
        copies.copy(targets, sources)
    assert_same_bits(tuple(targets), tuple(sources))


@pytest.mark.parametrize(("threads", "launches"), [(1, 5), (64, 0)])
def test_a_host_with_many_threads_resizes_before_it_uploads(
    threads, launches, emulator, rng, monkeypatch
):
    monkeypatch.setattr(streaming, "get_num_threads", lambda: threads)
    prepare = gq.Preprocessor(0.5, 3, "int8", divisor=4, resize=gq.Resize((4, 5), like="opencv"))
    batches = [
        [rng.integers(0, 256, (9 + n, 20 + k, 3), np.uint8) for k in (0, 1)] for n in range(5)
    ]
    results = [*prepare.stream(batches)]
    assert len(emulator.launches) == launches and not isinstance(results[0], np.ndarray)
    assert_same_bits(tuple(results), tuple(map(prepare, batches)))


@pytest.mark.gpu
def test_a_stream_of_torch_batches_behind_a_busy_side_stream(images, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        results = []
        for result in IMAGENET.stream(map(torch.tensor, images)):
            torch.cuda._sleep(20_000_000)
            results.append(result)
        assert all(result.is_cuda for result in results)
        assert_same_bits(tuple(results), tuple(map(step_by_step, images)))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "SCALED"])
def test_a_batch_equals_separate_calls(mode, backend, rng):
    shapes = [(3, 5), (), (0,), (9001,), (1,)]
    tensors = [
        np.asarray(10.0**n * rng.standard_normal(s), np.float32) for n, s in enumerate(shapes)
    ]
    for batch in (tensors, [*tensors, np.float16([1, 2])], [*map(backend.put, tensors)], []):
        results = gq.quantize_batch(iter(batch), gq.qint8, mode, ensure_minimum_range=0.01)
        for x, result in zip(batch, results, strict=True):
            assert_same_bits(result, gq.quantize(x, *gq.min_max(x), gq.qint8, mode))


def test_a_batch_takes_three_launches(emulator):
    gq.quantize_batch([emulator.asarray(np.ones(n, np.float32)) for n in range(100)], gq.quint8)
    assert (len(emulator.launches), emulator.host_waits) == (3, 0)


@pytest.mark.peer
def test_a_batch_of_torch_tensors(torch):
    tensors = [torch.arange(6.0).reshape(2, 3).T, torch.tensor(2.0), torch.empty(0, 2)]
    for x, result in zip(
        tensors, gq.quantize_batch(tensors, gq.qint16, ensure_minimum_range=0.01), strict=True
    ):
        assert {type(part) for part in result} == {torch.Tensor}
        assert_same_bits(result, gq.quantize(x, *gq.min_max(x), gq.qint16))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("size", [1e-5, 1e-30, 1e-36, 0])
def test_a_batch_keeps_small_values_apart(mode, size, backend):
    x = np.float32([-1, -0.5, 0.5, 1]) * np.float32(size)
    (result,) = gq.quantize_batch([x], gq.qint8, mode)
    assert abs(gq.dequantize(*result, mode) - x).max() <= max(size / 127, 2.0**-124)


def test_a_batch_takes_its_ranges_from_finite_values(backend):
    (result,) = gq.quantize_batch([[0, 51, 255, np.inf, -np.inf]], gq.quint8)
    assert (result.output.tolist(), *result[1:]) == ([0, 51, 255, 255, 0], 0, 255)


def test_too_wide_a_tensor_in_a_host_batch_is_named():
    with pytest.raises(ValueError, match=r"tensors\[1\] has too wide a range"):
        gq.quantize_batch([[1.0], [-3e38, 3e38]], gq.qint8)


def test_a_batch_is_a_sequence_with_all_its_ranges_in_two_arrays(backend, rng):
    tensors = [rng.uniform(0, 1, size).astype("f4") for size in (3, 50_000, 16_384, 16_385)]
    batch = gq.quantize_batch(map(backend.put, tensors), gq.quint8)
    assert_same_bits(batch.output_max, np.float32([x.max() for x in tensors]))
    for x, result in zip(tensors[::-1], batch[::-1], strict=True):
        assert_same_bits(result, gq.quantize(x, 0, x.max(), gq.quint8))
    with pytest.raises(IndexError):
        batch[4]


def test_the_sign_of_a_zero_mean_counts():
    for mean in np.float32([0.0, -0.0]):
        pixel = np.float32([[[-0.0]]])
        assert_same_bits(gq.Preprocessor(None, None, "float32", mean=mean)(pixel), pixel - mean)
