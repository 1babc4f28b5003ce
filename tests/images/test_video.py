"""Frames of YUV, their planes, and clips."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits
from tests.support.live_resizers import noise, unchanged

RESIZES = [None, gq.Resize((21, 50), like="opencv"), gq.Resize((21, 50), like="torchvision")]


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("yuv", "red", "blue"), [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722)]
)
def test_colours_are_within_a_level_of_the_standard(yuv, red, blue, full_range):
    black, white, span = (0, 255, 255) if full_range else (16, 235, 224)
    luma = np.arange(black, white + 1, dtype=np.uint8)
    u, v = np.indices((256, 256), np.uint8)
    frames = gq.Planes(
        np.broadcast_to(luma[:, None, None], (len(luma), 512, 512))[::5],
        *(np.broadcast_to(plane, (len(luma), 256, 256))[::5] for plane in (u, v)),
    )
    found = unchanged(source="I420", yuv=yuv, full_range=full_range)(frames)[:, ::2, ::2]
    y = (luma[::5, None, None] - float(black)) / (white - black)
    r, b = y + 2 * (1 - red) * (v - 128.0) / span, y + 2 * (1 - blue) * (u - 128.0) / span
    expected = np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], -1).clip(0, 1) * 255
    assert np.abs(found - expected).max() < 1


@pytest.mark.peer
@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_i420_is_opencvs(order, backend, rng):
    cv2, frames = pytest.importorskip("cv2"), noise(rng, 2, 63, 134)
    expected = np.float32(
        [cv2.cvtColor(x, getattr(cv2, f"COLOR_YUV2{order}_I420")) for x in frames]
    )
    assert_same_bits(unchanged(source="I420", channel_order=order)(backend.put(frames)), expected)


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("source", ["NV12", "I420"])
def test_planes_apart_give_what_one_array_gives(source, resize, backend, rng):
    y, u, v = noise(rng, 40, 134), noise(rng, 20, 67), noise(rng, 20, 67)
    chroma = [np.dstack([u, v]).reshape(20, -1)] if source == "NV12" else [u, v]
    prepare = unchanged(source=source, yuv="bt709", resize=resize)
    with gq.use_backend("reference"):
        expected = prepare(np.concatenate([p.ravel() for p in (y, *chroma)]).reshape(60, 134))

    def pitched(plane, gap):
        return backend.put(np.pad(plane, [(0, 0), (0, gap)]))[:, : plane.shape[1]]

    planes = gq.Planes(*map(pitched, (y, *chroma), (10, 3, 29)))
    assert_same_bits(prepare(planes), expected)
    twice = np.stack([expected.reshape(expected.shape[-3:])] * 2)
    stacked = [np.stack([plane] * 2) for plane in (y, *chroma)]
    stacked[1] = stacked[1].reshape(2, 20, 67, -1) if source == "NV12" else stacked[1]
    on_host = gq.Planes(y, *chroma)
    results = prepare([planes] * 2), *prepare.stream([gq.Planes(*stacked), [on_host] * 2])
    assert_same_bits(results, (twice,) * 3)


def test_planes_of_odd_sizes(backend, rng):
    y, u, v = noise(rng, 8, 70), noise(rng, 4, 35), noise(rng, 4, 35)
    prepare = unchanged(source="I420")
    odd = gq.Planes(*map(backend.put, (y[:7, :69], u, v)))
    assert_same_bits(prepare(odd), prepare(gq.Planes(y, u, v))[:7, :69])


@pytest.mark.parametrize(
    ("source", "frame", "message"),
    [
        ("I420", np.zeros((6, 8), "u1")[:, :4], "pass gq.Planes"),
        ("NV12", gq.Planes(np.zeros((4, 4), "u1"), np.zeros((1, 4), "u1")), "planes of shapes"),
        ("NV12", gq.Planes(np.zeros((4, 4), "u1"), np.zeros((2, 4), "u2")), "differ in their"),
        ("I420", gq.Planes(np.zeros((4, 4), "u1"), np.zeros((2, 4), "u1")), "Planes of 3 arrays"),
        ("RGB", gq.Planes(np.zeros((4, 4), "u1"), np.zeros((2, 4), "u1")), "expected 'NV12' or"),
    ],
)
def test_planes_that_do_not_fit_are_refused(source, frame, message):
    with pytest.raises((ValueError, TypeError), match=message):
        unchanged(source=source)(frame)


def test_a_standard_needs_a_source_of_video():
    with pytest.raises(ValueError, match="with yuv or full_range"):
        unchanged(yuv="bt709")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("options", "shape", "dtype"),
    [
        ({"resize": RESIZES[1]}, (9, 12, 3), "u1"),
        ({"source": "NV12"}, (9, 12), "u1"),
        ({"mean": (1, 2, 3)}, (9, 12, 3), "u1"),
        ({"mean": (1, 2, 3), "source_layout": "NCHW"}, (3, 9, 12), "f4"),
    ],
)
def test_clips_keep_their_two_leading_axes(options, shape, dtype, layout, backend, rng):
    prepare, clips = unchanged(layout=layout, **options), noise(rng, 2, 5, *shape).astype(dtype)
    with gq.use_backend("reference"):
        expected = np.stack([prepare(clip) for clip in clips])
    given = backend.put(clips)
    as_lists = [[given[n, k] for k in range(5)] for n in range(2)]
    assert_same_bits((prepare(given), prepare(as_lists)), (expected, expected))
    assert_same_bits(prepare(given[:, ::2]), expected[:, ::2])
    assert_same_bits(next(prepare.stream([clips])), expected)
    ((streamed, label),) = prepare.stream([([[*clip] for clip in clips], "label")])
    assert label == "label"
    assert_same_bits(streamed, expected)
