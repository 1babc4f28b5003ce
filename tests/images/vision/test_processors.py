"""Every accepted class gives all that its live processor gives, on both backends."""

import json
import zlib

import numpy as np
import pytest
import torch
import transformers

import gpuquant as gq
from gpuquant.images.processors import PROCESSORS, REFUSED
from gpuquant.testing import assert_same_bits
from tests.support.live_resizers import noise

CASES = [(name, like) for name, row in PROCESSORS.items() for like in row.backends]
SIZES = ((300, 451), (500, 333), (227, 224), (97, 301), (35, 33), (13, 9), (64, 64))
NOT_PIXELS = {"patch_offsets"}


def processor_of(name, like, **options):
    suffix = "Pil" * (like == "pillow" and len(PROCESSORS[name].backends) > 1)
    options |= {"apply_ocr": False} if name.startswith("LayoutLM") else {}
    return getattr(transformers, f"{name}ImageProcessor{suffix}")(**options)


def their_inputs(processor, images):
    if type(processor).__name__.startswith("OneFormer"):
        found = processor(images, ["semantic"] * len(images), return_tensors="pt")
        return {key: found[key] for key in ("pixel_values", "pixel_mask")}
    is_vilt = type(processor).__name__ == "ViltImageProcessor"  # It makes masks only as tensors.
    found = processor(
        images, input_data_format="channels_last", return_tensors="pt" if is_vilt else None
    )
    found = {"pixel_values": found} if isinstance(found, list) else found
    return {key: value for key, value in found.items() if key not in NOT_PIXELS}


def assert_same_values(ours, theirs, dtype):
    if hasattr(theirs, "shape") or np.isscalar(theirs):
        return assert_same_bits(np.asarray(ours), np.asarray(theirs).astype(dtype))
    for own, value in zip(ours, theirs, strict=True):
        assert_same_values(own, value, dtype)
    return None


def assert_same_inputs(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, values in theirs.items():
        assert_same_values(ours[key], values, np.float32 if key == "pixel_values" else np.int64)


def compare(prepare, processor, images):
    """Returns for how many images transformers has a result."""
    taken = []
    for image in images:
        try:
            theirs = their_inputs(processor, [image])
        except (ValueError, RuntimeError, ZeroDivisionError, AttributeError):
            continue  # Too small, or larger than its padding.
        assert_same_inputs(prepare.inputs([image]), theirs)
        taken.append(image)
    try:
        theirs = their_inputs(processor, taken)
    except (ValueError, RuntimeError, IndexError):  # It stacks results of different sizes.
        return len(taken)
    assert_same_inputs(prepare.inputs(taken), theirs)
    return len(taken)


@pytest.mark.parametrize(("name", "like"), CASES)
def test_its_defaults(name, like, rng):
    processor, images = processor_of(name, like), [noise(rng, *size, 3) for size in SIZES]
    bare = gq.Preprocessor.from_config({"image_processor_type": f"{name}ImageProcessor"}, like=like)
    assert compare(bare, processor, images) >= 4
    assert bare._settings == gq.Preprocessor.from_config(processor)._settings


def random_options(row, rng):
    def side(least=16, most=90):
        return int(rng.integers(least, most))

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    square = side()
    sizes = {
        "exact": one_of({"height": side(), "width": side()}, [square, square]),
        "shortest": {"shortest_edge": side(40)},
        "capped": {"shortest_edge": square, "longest_edge": one_of(square, square + side())},
        "longest": {"longest_edge": side()},
        "within": {"max_height": side(), "max_width": side()},
        "any": row.defaults["size"],
    }
    size = sizes[one_of(*row.rules)]
    options = {
        "size": {"shortest_edge": side(900, 9000), "longest_edge": side(9000, 90000)}
        if row.patches
        else one_of(size, size, size, square),
        "crop_size": one_of({"height": side(), "width": side()}, side()),
        "pad_size": {"height": side(90, 200), "width": side(90, 200)},
        "resample": one_of(0, 1, 2, 3),
        "rescale_factor": one_of(1 / 255, 1 / 127.5, rng.uniform(0.001, 0.1)),
        "image_mean": rng.uniform(0, 1, 3).tolist(),
        "image_std": one_of(rng.uniform(0.1, 1, 3).tolist(), 0.3),
        "crop_pct": rng.uniform(0.7, 1.2),
        "min_pixels": side(900, 9000),
        "max_pixels": side(9000, 90000),
        "max_size": side(90, 200),
        **{
            key: side(1, 17)
            for key in ("size_divisor", "ensure_multiple_of", "min_size", "patch_size")
        },
        **{key: side(1, 4) for key in ("merge_size", "temporal_patch_size", "patch_expand_factor")},
        **{key: side() for key in ("image_size", "resize_short", "max_image_tokens")},
    }
    options |= {key: not value for key, value in row.defaults.items() if isinstance(value, bool)}
    chosen = {key: value for key, value in options.items() if key in row.defaults}
    return {
        k: v
        for k, v in chosen.items()
        if k == "size" or rng.random() < (0.25 if isinstance(v, bool) else 0.6)
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "like"), CASES)
def test_random_options(name, like):
    rng, compared = np.random.default_rng(zlib.crc32(name.encode())), 0
    images = [noise(rng, *size, 3) for size in ((90, 131), (150, 83), (67, 64), (13, 9), (48, 48))]
    for _ in range(24):
        options = random_options(PROCESSORS[name], rng)
        named = options | {"image_processor_type": f"{name}ImageProcessor"}
        try:
            prepare = gq.Preprocessor.from_config(named, like=like)
            processor = processor_of(name, like, **json.loads(json.dumps(options)))
        except (ValueError, TypeError):
            continue
        try:
            compared += bool(compare(prepare, processor, images))
        except TypeError:  # Some classes cannot take all of their own options.
            with pytest.raises(TypeError):
                their_inputs(processor, images[:1])
        except (AssertionError, ValueError) as error:
            error.add_note(str(options))
            raise
    assert compared >= 4


OLDER_FILES = [
    ("Blip", {"do_pad": True, "size_divisor": 32}),
    ("BridgeTower", {"max_text_len": 50}),
    ("CLIP", {"use_square_size": True, "size": 336}),
    ("CLIP", {"auto_map": {"AutoProcessor": "processing_florence2.Florence2Processor"}}),
    ("ConvNext", {"size": 384, "crop_pct": None}),
    ("Detr", {"size": 80, "max_size": 120, "pad_and_return_pixel_mask": False}),
    ("MaskFormer", {"size": 80, "max_size": 120, "size_divisibility": 7}),
    ("MobileViT", {"size": 288, "do_flip_channels": True}),
    ("OwlViT", {"size": [70, 70], "rescale": False}),
    ("Pixtral", {"do_pad": None, "do_center_crop": None, "pad_size": None}),
    ("PoolFormer", {"do_resize_and_center_crop": True}),
    ("Qwen2VL", {"chunk_length": 300, "n_fft": 400, "padding_side": "right"}),
    ("Qwen2VL", {"size": None, "min_pixels": 3136, "max_pixels": 9000}),
    ("Vilt", {"pad_and_return_pixel_mask": True}),
    ("ViT", {"size": 50, "default_to_square": None, "do_normalize": None, "do_rescale": None}),
    ("Vivit", {"do_zero_centering": True}),
]


@pytest.mark.parametrize(("name", "options"), OLDER_FILES)
def test_older_keys_and_nulls(name, options, rng):
    images = [noise(rng, *size, 3) for size in ((90, 131), (150, 83))]
    for like in PROCESSORS[name].backends:
        named = options | {"image_processor_type": f"{name}ImageProcessor"}
        prepare = gq.Preprocessor.from_config(named, like=like)
        assert compare(prepare, processor_of(name, like, **options), images) == 2


def test_the_refused_classes_exist():
    assert all(hasattr(transformers, f"{name}ImageProcessor") for name in REFUSED)
    assert len(PROCESSORS) >= 75


@pytest.mark.parametrize("source_layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("source", "order"), [("RGBA", [0, 1, 2, 3]), ("BGRA", [2, 1, 0, 3])])
def test_arrays_go_onto_white_as_in_the_default_backend(source, order, source_layout, backend):
    processor = transformers.CLIPImageProcessor(size=256, crop_size=256)
    prepare = gq.Preprocessor.from_config(processor, source=source, source_layout=source_layout)
    colour, alpha = np.indices((256, 256), np.uint8)
    rgba = np.dstack([colour, 255 - colour, colour // 2, alpha])
    image = np.moveaxis(rgba[..., order], 2, source_layout.index("C") - 1)
    for result in (prepare(image), prepare([image]), *prepare.stream([image[None], [image]])):
        assert_same_bits(result, torch.stack(processor(rgba).pixel_values))


@pytest.mark.parametrize("name", ["Detr", "Qwen2VL", "Sam"])
def test_a_stack_of_tensors_gives_tensors(name, rng):
    processor, stack = processor_of(name, "torchvision"), torch.tensor(noise(rng, 2, 3, 60, 90))
    inputs = gq.Preprocessor.from_config(processor, source_layout="NCHW").inputs(stack)
    assert all(isinstance(value, torch.Tensor) for value in inputs.values())
    assert_same_inputs(inputs, processor(stack, return_tensors="pt"))
