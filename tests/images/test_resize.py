"""Each `like` gives the bits of its live library, from every source."""

import ctypes
import mmap
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits
from tests.support.live_resizers import SAMPLERS, noise, random_pairs, resizer, unchanged

LETTERBOX = gq.Resize((640, 640), like="opencv", letterbox=114)


@pytest.mark.peer
@pytest.mark.parametrize(("like", "filter"), SAMPLERS)
def test_random_sizes(like, filter, backend):
    theirs = resizer(like, filter)
    for size, images in random_pairs(longest=70 if backend.on_device else 300):
        ours = unchanged(resize=gq.Resize(size, like=like, filter=filter))
        expected = np.float32([theirs(image, size) for image in images])
        assert_same_bits(ours([*map(backend.put, images)]), expected)


@pytest.mark.peer
@pytest.mark.parametrize(("like", "filter"), SAMPLERS)
@pytest.mark.parametrize("shape", [(1080, 1920, 3), (4320, 7680, 3), (1, 65536, 3), (500, 333)])
def test_large_and_grey_images(like, filter, shape, rng):
    image = noise(rng, *shape)
    expected = np.float32(resizer(like, filter)(image, (224, 224))).reshape(1, 224, 224, -1)
    assert_same_bits(
        unchanged(resize=gq.Resize((224, 224), like=like, filter=filter))(image), expected
    )


@pytest.mark.peer
@pytest.mark.parametrize("size", [(20, 5), (799, 20), (900, 5)])
def test_either_side_of_where_the_installed_pillow_changes_its_order(size, rng):
    images = [noise(rng, height, 8, 3) for height in (25, 26, 27, 800, 801)]
    expected = np.float32([resizer("pillow")(image, size) for image in images])
    assert_same_bits(unchanged(resize=gq.Resize(size, like="pillow"))(images), expected)


@pytest.mark.peer
@pytest.mark.parametrize(
    ("shape", "vertical_first"),
    [((33, 50), ()), ((50, 33), ("pillow13",)), ((401, 4), ("pillow12", "pillow13"))],
)
@pytest.mark.parametrize("like", ["pillow11", "pillow12", "pillow13"])
def test_a_pinned_pillow_keeps_its_order(like, shape, vertical_first, backend, rng):
    image, theirs = noise(rng, *shape, 3), resizer("pillow")
    # Every release gives the same bits for one pass.
    halfway = (22, shape[1]) if like in vertical_first else (shape[0], 22)
    assert_same_bits(
        unchanged(resize=gq.Resize((22, 22), like=like))(backend.put(image)),
        np.float32([theirs(theirs(image, halfway), (22, 22))]),
    )


@pytest.mark.parametrize(
    ("version", "like"),
    [
        ("9.5.0.post2", "pillow11"),
        ("12.1.1", "pillow11"),
        ("12.2.0", "pillow12"),
        ("13.0.0.dev0", "pillow13"),
        ("14.0.0", "pillow13"),
        (None, "pillow13"),
    ],
)
def test_pillow_is_the_release_installed_when_a_resize_is_made(version, like, monkeypatch, rng):
    monkeypatch.setitem(sys.modules, "PIL", version and SimpleNamespace(__version__=version))
    resize = gq.Resize((22, 22), like="pillow")
    monkeypatch.undo()
    assert resize == gq.Resize((22, 22), like=like)
    images = [noise(rng, 50, 33, 3), noise(rng, 401, 4, 3)]
    assert_same_bits(
        pickle.loads(pickle.dumps(unchanged(resize=resize)))(images),
        unchanged(resize=gq.Resize((22, 22), like=like))(images),
    )


@pytest.mark.peer
@pytest.mark.parametrize(
    ("like", "rounding", "lefts"),
    [
        ("torchvision", None, [0, 0, 0, 1, 2, 2, 2]),
        ("pillow", None, [-1, 0, 0, 1, 1, 2, 2]),
        ("torchvision", "toward_zero", [0, 0, 0, 1, 1, 2, 2]),
    ],
)
def test_a_crop_starts_where_the_library_starts_it(like, rounding, lefts, rng):
    resize = gq.Resize(
        (8, 12), like=like, filter="bicubic", shortest_edge=10, crop_rounding=rounding
    )
    for width, left in zip(range(11, 18), lefts, strict=True):
        image = noise(rng, 30, 3 * width + 1, 3)
        padded = np.pad(resizer(like, "bicubic")(image, (10, width)), [(0, 0), (1, 1), (0, 0)])
        assert_same_bits(
            unchanged(resize=resize)(image)[0], np.float32(padded[1:9, 1 + left : 13 + left])
        )


@pytest.mark.peer
@pytest.mark.parametrize(
    ("shape", "size", "top", "left"),
    [
        ((1080, 1920), (360, 640), 140, 0),
        ((500, 375), (640, 480), 0, 80),
        ((427, 640), (427, 640), 106, 0),
        ((9, 1), (640, 71), 0, 284),
    ],
)
def test_a_letterbox(shape, size, top, left, rng):
    image, resize = noise(rng, *shape, 3), LETTERBOX
    expected = np.full((640, 640, 3), 114, np.float32)
    expected[top : top + size[0], left : left + size[1]] = resizer("opencv")(image, size)
    assert_same_bits(unchanged(resize=resize)(image)[0], expected)
    corners = [[left, top], [left + size[1], top + size[0]]]
    assert resize.to_source(corners, shape).tolist() == [[0, 0], [shape[1], shape[0]]]


@pytest.mark.peer
def test_pillows_nearest_adds_up_its_errors_over_a_long_row():
    pil = pytest.importorskip("PIL.Image")
    for width, resized in ((65536, 16383), (40000, 15000), (10, 16380), (1400, 16300)):
        row = np.arange(width).astype(np.uint8)[None]
        prepare = unchanged(resize=gq.Resize((1, resized), like="pillow", filter="nearest"))
        expected = np.float32(pil.fromarray(row).resize((resized, 1), 0))
        assert_same_bits(prepare(row)[0, ..., 0], expected)


@pytest.mark.peer
def test_torchs_nearest_on_either_side_of_a_small_result():
    rows = [np.arange(width, dtype=np.uint8)[None] for width in range(1, 200)]
    theirs = resizer("torchvision", "nearest")
    for size in [(height, width) for width in range(41, 127, 2) for height in (1, 129 - width)]:
        prepare = unchanged(resize=gq.Resize(size, like="torchvision", filter="nearest"))
        assert_same_bits(prepare(rows), np.float32([theirs(row, size) for row in rows]))


def test_channels_that_come_first_are_told_of_source_layout():
    with pytest.raises(ValueError, match="Pass source_layout='NCHW'"):
        unchanged(mean=(0, 0, 0))(np.zeros((3, 40, 40), "u1"))


def test_points_and_boxes_go_back_to_the_source():
    boxes = np.array([[[100, 200, 300, 400], [5, 140, 5, 140]]])
    expected = (boxes - [0, 140, 0, 140]) * 3.0
    for shape in (boxes.shape, (2, 2, 2)):
        mapped = LETTERBOX.to_source(boxes.reshape(shape), (1080, 1920))
        assert_same_bits(mapped, expected.reshape(shape))
    for nothing in ([], np.zeros((0, 4))):
        assert LETTERBOX.to_source(nothing, (1080, 1920)).shape == np.shape(nothing)


@pytest.mark.parametrize(
    ("points", "size", "message"),
    [
        ([[100, 200, 300, 400, 0.9, 17]], (9, 9), r"shape \(1, 6\).*Slice off scores"),
        (np.zeros((0, 6)), (9, 9), r"shape \(0, 6\)"),
        (np.zeros((84, 8400)), (9, 9), r"shape \(84, 8400\)"),
        ([100, 200, 0.9], (9, 9), r"shape \(3,\)"),
        (5, (9, 9), r"shape \(\)"),
        ([100, 200, 0.9, 17], (9, 9), "by its corners"),
        ([[0, 0, 1, 1], [320, 20, 50, 80]], (9, 9), r"holds \[320.0, 20.0, 50.0, 80.0\]"),
        ([1, 2], (9, 9, 3), r"source_size is \(9, 9, 3\)"),
    ],
)
def test_nothing_else_is_taken_for_points(points, size, message):
    with pytest.raises(ValueError, match=message):
        LETTERBOX.to_source(points, size)


@pytest.mark.peer
@pytest.mark.parametrize("source", ["BGR", "RGBA", "BGRA", "GRAY", "NV12"])
@pytest.mark.parametrize("size", [None, (21, 50)])
def test_sources_are_converted_as_opencv_does(source, size, backend, rng):
    cv2 = pytest.importorskip("cv2")
    code = getattr(cv2, "COLOR_YUV2RGB_NV12" if source == "NV12" else f"COLOR_{source}2RGB")
    pitched = noise(rng, 2, 66, 128, *{"NV12": (), "GRAY": (1,), "BGR": (3,)}.get(source, (4,)))
    expected = [cv2.cvtColor(image[:, :74].copy(), code) for image in pitched]
    expected = np.float32([resizer("opencv")(x, size or x.shape[:2]) for x in expected])
    prepare = unchanged(
        source=source, mean=(0, 0, 0), resize=size and gq.Resize(size, like="opencv")
    )
    for stack in (backend.put(pitched)[:, :, :74], pitched[:, :, :74]):
        assert_same_bits(prepare(stack), expected)
        assert_same_bits(prepare([stack[0], stack[1]]), expected)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("source_layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u2", 3), ("f4", 80), ("u1", 5)])
@pytest.mark.variants
def test_layouts_types_and_channels_without_a_resize(
    layout, source_layout, dtype, channels, backend, rng
):
    x, mean = (
        rng.integers(0, 60000, (2, 5, 7, channels)).astype(dtype),
        np.arange(channels, dtype="f4"),
    )
    given, expected = (
        a.transpose([*map("NHWC".index, order)]).copy()
        for a, order in ((x, source_layout), (x - mean, layout))
    )
    prepare, given = (
        unchanged(mean=mean, layout=layout, source_layout=source_layout),
        backend.put(given),
    )
    assert_same_bits(prepare(given), expected)
    assert_same_bits(prepare([given[0], given[1]]), expected)
    assert_same_bits(prepare(given[1]), expected[1])


@pytest.mark.peer
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "CMYK", "YCbCr", "1"])
def test_pil_images_of_any_mode(mode, rng):
    image = pytest.importorskip("PIL.Image").fromarray(noise(rng, 30, 41, 3)).convert(mode)
    prepare = unchanged(mean=(0, 0, 0), resize=gq.Resize((9, 12), like="pillow"))
    expected = np.float32([image.convert("RGB").resize((12, 9), 2)])
    assert_same_bits((prepare(image), prepare([image])), (expected, expected))


@pytest.mark.peer
@pytest.mark.parametrize("shape", [(1, 1), (33, 7), (2100, 2100)])
def test_a_pil_image_from_a_file(shape, rng, tmp_path):
    pil, pixels = pytest.importorskip("PIL.Image"), noise(rng, *shape, 3)
    pil.fromarray(pixels).save(tmp_path / "photo.bmp")
    with pil.open(tmp_path / "photo.bmp") as image:
        assert_same_bits(gq.Preprocessor(1, 0, "uint8")(image), pixels)


def test_the_three_ways_to_normalise():
    pixels, half = np.arange(256, dtype=np.uint8).reshape(1, -1, 1), np.float32(0.5)
    for rescale, expected in {
        "divide": (pixels / np.float32(255) - half) / half,
        "multiply": (pixels * np.float32(1 / 255) - half) / half,
        "fold": (pixels - half * 255) / (half * 255),
    }.items():
        assert_same_bits(
            unchanged(divisor=255, mean=0.5, std=0.5, rescale=rescale)(pixels), expected
        )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats(dtype, backend):
    pixels = np.arange(256, dtype=np.uint8).reshape(1, -1, 1)
    prepare = gq.Preprocessor(*((1, 0) if "8" in dtype else (None, None)), dtype, divisor=7)
    assert_same_bits(prepare(backend.put(pixels)), (pixels / np.float32(7)).astype(dtype))


@pytest.mark.parametrize(("like", "launches"), [("pillow", 2), ("opencv", 1)])
def test_a_list_takes_two_launches_and_no_wait(like, launches, emulator, rng):
    images = [emulator.asarray(noise(rng, 5 + n, 40 - n, 3)) for n in range(20)]
    unchanged(resize=gq.Resize((8, 8), like=like))(images)
    assert (len(emulator.launches), emulator.host_waits) == (launches, 0)


@pytest.mark.parametrize(("like", "filter"), SAMPLERS)
@pytest.mark.variants
def test_threads_change_nothing(like, filter, rng):
    image, threads = noise(rng, 700, 900, 3), gq.get_num_threads()
    prepare = unchanged(resize=gq.Resize((600, 300), like=like, filter=filter, letterbox=7))
    with gq.use_backend("reference"):
        expected = prepare(image)
    try:
        for count in (1, 5):
            gq.set_num_threads(count)
            assert_same_bits(prepare(image), expected)
    finally:
        gq.set_num_threads(threads)


def test_out(rng):
    prepare, memory = (
        gq.Preprocessor(1, 0, "uint8", resize=gq.Resize((2, 2), like="opencv")),
        noise(rng, 2, 2, 2, 3),
    )
    assert_same_bits(prepare([memory[0]], out=memory[1:]), memory[:1])
    for images in (memory, [memory[1], memory[0]]):
        with pytest.raises(ValueError, match=r"out (is the input|overlaps)"):
            prepare(images, out=memory)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((0, 5, 3), "u1"), "0 x 5 pixels"),
        ([np.zeros((4, 4, 3), "u1"), np.zeros((4, 0, 3), "u1")], r"images\[1\] is 4 x 0"),
        (np.broadcast_to(np.uint8(0), (10**6, 10**6, 3)), "sides of 1 to 65536"),
        (np.zeros((4, 4, 3), "f4"), "expected uint8"),
        (np.zeros((4, 4, 4), "u1"), "source='RGBA'"),
        (np.zeros((3, 40, 40), "u1"), "has 40 channels"),
        ([np.zeros((2, 4, 4, 3), "u1")], "not a batch"),
        (
            [np.zeros((4, 4, 3), "u1"), np.zeros((4, 4), "u1")],
            r"images\[1\] would give \(2, 2, 1\)",
        ),
        (np.zeros(7, "u1"), r"expected \(H, W, C\).*decode files first"),
        ("cat.jpg", "images is a str.*decode files first"),
        ([b"\xff\xd8"], r"images\[0\] is a bytes.*decode files first"),
        ([[np.zeros((4, 4, 3), "u1")] * n for n in (1, 2)], r"clips have \[1, 2\] frames"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        unchanged(resize=gq.Resize((2, 2), like="pillow"))(images)


@pytest.mark.parametrize(
    "options",
    [
        {"size": (0, 5)},
        {"size": (10**9, 5)},
        {"size": 224},
        {"size": (2.5, 2)},
        {"like": "dali"},
        {"filter": "bicubic"},
        {"shortest_edge": 0},
        {"letterbox": 256},
        {"stride": 32},
        {"letterbox": 0, "shortest_edge": 3},
    ],
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        gq.Resize(**{"size": (2, 2), "like": "opencv"} | options)


def test_no_images_give_an_empty_batch():
    prepare = unchanged(resize=gq.Resize((2, 5), like="pillow"), layout="NCHW")
    assert prepare([]).shape == prepare(np.zeros((0, 9, 9, 3), "u1")).shape == (0, 3, 2, 5)


def test_streams_pass_labels_along(backend, rng):
    prepare, labels = unchanged(resize=gq.Resize((4, 6), like="pillow")), np.arange(3)
    lists = [[noise(rng, 3 + n + k, 30 - k, 3) for k in range(3)] for n in range(5)]
    batches = [
        lists[0],
        (lists[1], labels),
        [lists[2], labels],
        {"label": labels, "image": lists[3]},
    ]
    alone, in_tuple, in_list, in_dict = prepare.stream(batches)
    (keyed,) = prepare.stream([(labels, lists[4])], key=1)
    assert_same_bits(
        (alone, in_tuple[0], in_list[0], in_dict["image"], keyed[1]), (*map(prepare, lists),)
    )
    assert in_tuple[1] is in_list[1] is in_dict["label"] is keyed[0] is labels
    assert batches[3]["image"] is lists[3]
    with pytest.raises(ValueError, match="pass the key"):
        next(prepare.stream([{"photo": lists[0]}]))
    image, mask = lists[0][0], lists[0][0][..., 0]
    several, one = prepare.stream([(*lists[0],), [image, 7]])
    assert_same_bits((several, one[0]), (prepare(lists[0]), prepare(image)))
    with pytest.raises(ValueError, match="an image and its mask"):
        next(prepare.stream([[image, mask]]))


def test_no_load_crosses_into_an_unmapped_gap(rng):
    memory, page = mmap.mmap(-1, 3 * mmap.PAGESIZE), mmap.PAGESIZE
    image = np.ndarray((2, 10, 3), np.uint8, memory, page - 30, (2 * page, 3, 1))
    image[...] = noise(rng, *image.shape)
    gap = ctypes.c_void_p(image.ctypes.data + 30)
    assert ctypes.CDLL(None).mprotect(gap, ctypes.c_size_t(page), 0) == 0
    assert_same_bits(unchanged(source="RGB")(image), np.float32(image))


@pytest.mark.peer
def test_lists_give_their_own_kind_of_array(torch, tf, rng):
    prepare, images = (
        unchanged(resize=gq.Resize((4, 6), like="pillow")),
        [noise(rng, 5, n, 3) for n in (3, 9)],
    )
    for convert in (torch.tensor, tf.constant, pytest.importorskip("jax.numpy").asarray):
        result = prepare([*map(convert, images)])
        assert type(result) is type(convert(images[0]))
        assert_same_bits(result, prepare(images))


@pytest.mark.peer
def test_a_dataset_of_mixed_sizes_and_a_dask_stack(tf, rng):
    prepare = unchanged(resize=gq.Resize((4, 6), like="pillow", shortest_edge=7))
    images, stack = [noise(rng, 5, n, 3) for n in (3, 9)], noise(rng, 5, 9, 9, 3)
    files = tf.data.Dataset.from_tensor_slices([*map(tf.io.encode_png, images)])
    dataset = files.map(lambda file: prepare(tf.io.decode_png(file, 3))[0]).batch(2)
    assert dataset.element_spec.shape == (None, 4, 6, 3)
    assert_same_bits(next(iter(dataset)), prepare(images))
    chunks = pytest.importorskip("dask.array").from_array(stack, 2)
    assert_same_bits(
        (prepare(chunks).compute(), prepare(chunks[0]).compute()),
        (prepare(stack), prepare(stack[0])),
    )
