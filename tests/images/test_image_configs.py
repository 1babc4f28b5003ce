"""How from_config finds and reads a config. vision/ compares every class with transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits
from tests.support.hub import download
from tests.support.paths import ROOT

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
CONFIGS = {
    "vit": ("ViT", {}),
    "vit, oblong": ("ViT", {"size": {"height": 48, "width": 70}, "resample": 3}),
    "vit, not rescaled": ("ViT", {"size": 50, "do_rescale": False}),
    "vit, not normalised": ("ViT", {"size": [50, 40], "do_normalize": False}),
    "resnet": ("ConvNext", {"size": 224, "crop_pct": 0.875, **IMAGENET}),
    "convnext, stretched": ("ConvNext", {}),
    "convnext, padded": ("ConvNext", {"size": {"shortest_edge": 61}, "crop_pct": 1.2}),
    "clip": ("CLIP", {"size": 224, "crop_size": 224}),
    "clip, padded": ("CLIP", {"size": 40, "crop_size": {"height": 45, "width": 63}}),
    "dinov2": ("Bit", {"size": {"shortest_edge": 256}, **IMAGENET}),
    "vit, its own size": ("ViT", {"default_to_square": False}),
    "convnext, its own size": ("ConvNext", {"default_to_square": True}),
    "clip, its own size": ("CLIP", {"default_to_square": True, "use_square_size": False}),
    "clip, square": ("CLIP", {"default_to_square": True, "size": 224}),
}
SIZES = ((300, 451), (500, 333), (227, 224), (97, 1003), (31, 30), (400, 407))
UNRESIZED = ("CLIP", {"size": 256, "crop_size": 256})


def images():
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in SIZES]


def every_colour_and_alpha():
    colour, alpha = np.indices((256, 256), np.uint8)
    return np.dstack([colour, 255 - colour, colour // 2, alpha])


def save(folder, family, config):
    named = {"image_processor_type": f"{family}ImageProcessor"} if family else {}
    (folder / "preprocessor_config.json").write_text(json.dumps(named | config))
    return folder


def pixel_values(family, config, suffix, given):
    processor = getattr(pytest.importorskip("transformers"), f"{family}ImageProcessor{suffix}")
    return np.stack(processor(**config)(given).pixel_values)


@pytest.mark.peer
@pytest.mark.parametrize("name", CONFIGS)
def test_the_pil_backend(name, tmp_path):
    prepare = gq.Preprocessor.from_config(save(tmp_path, *CONFIGS[name]), like="pillow")
    assert_same_bits(prepare(images()), pixel_values(*CONFIGS[name], "Pil", images()))


@pytest.mark.peer
@pytest.mark.parametrize("mode", ["RGBA", "LA", "L", "P", "CMYK"])
def test_pil_images_are_converted_as_transformers_does(mode, tmp_path):
    pixels = np.dstack([images()[0], images()[0][..., 0]])
    image = pytest.importorskip("PIL.Image").fromarray(pixels).convert(mode)
    prepare = gq.Preprocessor.from_config(save(tmp_path, "CLIP", {}), like="pillow")
    assert_same_bits(prepare(image), pixel_values("CLIP", {}, "Pil", [image]))


@pytest.mark.peer
@pytest.mark.parametrize("config", [UNRESIZED, CONFIGS["clip"]])
def test_arrays_go_onto_white_as_in_the_pil_backend(config, tmp_path):
    prepare = gq.Preprocessor.from_config(save(tmp_path, *config), like="pillow", source="RGBA")
    image = every_colour_and_alpha()
    given = [image, pytest.importorskip("PIL.Image").fromarray(image), images()[0]]
    assert_same_bits(prepare(given), pixel_values(*config, "Pil", given))


@pytest.mark.peer
def test_any_host_array_is_blended_and_keeps_its_kind(torch, tf, tmp_path):
    prepare = gq.Preprocessor.from_config(save(tmp_path, *UNRESIZED), source="RGBA")
    image = every_colour_and_alpha()
    for convert in (torch.tensor, tf.constant, pytest.importorskip("jax.numpy").asarray):
        for result in (prepare(given := convert(image)), prepare([given])):
            assert type(result) is type(given)
            assert_same_bits(result, prepare(image))
    compiled = torch.compile(lambda x: prepare(x), backend="eager")
    assert_same_bits(compiled(torch.tensor(image)), prepare(image))
    with pytest.raises(TypeError, match=r"tf\.function.*onto white"):
        tf.function(prepare, autograph=False)(tf.constant(image))


def test_alpha_that_cannot_be_blended_is_refused(device, tmp_path):
    prepare = gq.Preprocessor.from_config(save(tmp_path, *UNRESIZED), source="RGBA")
    image = every_colour_and_alpha()
    on_device = device.put(image)
    for given in (on_device, [on_device]):
        with pytest.raises(ValueError, match=r"GPU 0, but this processor blends alpha onto white"):
            prepare(given)
    with pytest.raises(TypeError, match="float32; expected uint8"):
        prepare(np.float32(image))
    assert_same_bits(prepare(on_device[:, 255:, :3]), prepare(image[:, 255:]))


def test_a_processor_that_does_not_convert_drops_alpha(tmp_path):
    folder, image = save(tmp_path, "ViT", {}), every_colour_and_alpha()
    assert_same_bits(
        gq.Preprocessor.from_config(folder, source="RGBA")(image),
        gq.Preprocessor.from_config(folder)(image[..., :3]),
    )


NEWER = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": 0.5}


@pytest.mark.peer
@pytest.mark.parametrize(
    ("processor", "has_older", "name"),
    [
        ({"image_processor": NEWER}, True, ""),
        ({"image_processor": NEWER, "patch_size": 14}, False, ""),
        ({"image_processor": None}, True, ""),
        ({"processor_class": "CLIPProcessor"}, True, ""),
        ({"image_processor": NEWER}, True, "preprocessor_config.json"),
    ],
)
def test_the_file_that_transformers_prefers_is_read(processor, has_older, name, tmp_path):
    (tmp_path / "processor_config.json").write_text(json.dumps(processor))
    if has_older:
        save(tmp_path, "ViT", {"size": 8, "image_mean": 0})
    theirs = pytest.importorskip("transformers").ViTImageProcessorPil.from_pretrained(
        tmp_path / name
    )
    ours = gq.Preprocessor.from_config(tmp_path / name, like="pillow")
    assert_same_bits(ours(images()), np.stack(theirs(images()).pixel_values))


def test_a_processors_file_by_name(tmp_path):
    file = save(tmp_path, "ViT", {"image_mean": 0}) / "processor_config.json"
    file.write_text(json.dumps({"image_processor": NEWER}))
    assert (gq.Preprocessor.from_config(file)(np.full((9, 9, 3), 255, np.uint8)) == 1).all()
    (tmp_path / "config.json").write_text('{"model_type": "clip"}')
    file.write_text('{"processor_class": "CLIPProcessor"}')
    with pytest.raises(FileNotFoundError, match="describes no image processor"):
        gq.Preprocessor.from_config(file)


@pytest.mark.parametrize(
    "content", ['{"image_processor": "ViT"}', "[]", '{"image_proc', "[" * 100_000], ids=len
)
def test_a_damaged_file_is_named_and_not_passed_over(content, tmp_path):
    (save(tmp_path, "ViT", {}) / "processor_config.json").write_text(content)
    with pytest.raises(ValueError, match=r"/processor_config\.json: "):
        gq.Preprocessor.from_config(tmp_path)


@pytest.mark.peer
@pytest.mark.parametrize("model", [{}, {"image_processor_type": "BitImageProcessor"}])
def test_the_models_config_decides_where_no_class_is_named(model, tmp_path):
    (save(tmp_path, None, {"size": 224}) / "config.json").write_text(
        json.dumps({"model_type": "vit"} | model)
    )
    auto = pytest.importorskip("transformers.models.auto.image_processing_auto")
    theirs = auto.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    ours = gq.Preprocessor.from_config(tmp_path, like="pillow")
    assert_same_bits(ours(images()), np.stack(theirs(images()).pixel_values))


@pytest.mark.peer
@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("microsoft/resnet-50", "ConvNext"),
        ("google/vit-base-patch16-224", "ViT"),
        ("facebook/dinov2-small", "Bit"),
    ],
)
def test_published_models_on_photographs(model, family):
    data, folder = pytest.importorskip("skimage.data"), download(model, "*config.json")
    config = json.loads((folder / "preprocessor_config.json").read_text())
    photos = [data.chelsea(), data.astronaut(), data.rocket().swapaxes(0, 1)]
    ours = gq.Preprocessor.from_config(folder, like="pillow")(photos)
    assert_same_bits(ours, pixel_values(family, config, "Pil", photos))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    file = save(tmp_path, *CONFIGS["resnet"]) / "preprocessor_config.json"
    expected = gq.Preprocessor.from_config(file)(images())
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2), encoding, newline="\r\n")
    assert_same_bits(gq.Preprocessor.from_config(file)(images()), expected)


def test_what_is_no_config_says_what_to_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="hf download google/siglip-base-patch16-224 "):
        gq.Preprocessor.from_config("google/siglip-base-patch16-224")
    with pytest.raises(TypeError, match="expected a path, a dict or an image processor"):
        gq.Preprocessor.from_config(7)
    with pytest.raises(TypeError, match="mean is given"):
        gq.Preprocessor.from_config(NEWER, mean=0)
    with pytest.raises(ValueError, match="timm resizes only with pillow"):
        gq.Preprocessor.from_config({"input_size": [3, 8, 8]}, like="torchvision")


def named(family, **options):
    return {"image_processor_type": f"{family}ImageProcessor"} | options


SMALL = {"size": {"shortest_edge": 20, "longest_edge": 45}}
AREAS = {"size": {"shortest_edge": 400, "longest_edge": 3000}}


@pytest.mark.parametrize(
    "config",
    [
        named("Detr", **SMALL),
        named("Detr", **SMALL, do_pad=False),
        named("Qwen2VL", **AREAS, patch_size=6),
    ],
    ids=["padded", "ragged", "patches"],
)
def test_results_of_different_sizes_take_two_launches_and_can_be_streamed(config, emulator, rng):
    photos = [rng.integers(0, 256, (*size, 3), np.uint8) for size in ((50, 70), (90, 31), (33, 33))]
    floats = gq.Preprocessor.from_config(config)
    with gq.use_backend("reference"):
        expected = floats.inputs(photos)
        values = expected.pop("pixel_values")
        codes = [gq.affine.quantize(x, 0.02, 3, "int8") for x in values]
    prepare = gq.Preprocessor.from_config(config, 0.02, 3, "int8")
    ((inputs, label),) = prepare.stream([(photos, "label")], inputs=True)
    assert (len(emulator.launches), label) == (2, "label")
    found = inputs.pop("pixel_values")
    assert_same_bits(
        (*found,) if isinstance(found, list) else found,
        (*codes,) if isinstance(found, list) else np.stack(codes),
    )
    assert inputs.keys() == expected.keys()
    assert_same_bits((*inputs.values(),), (*expected.values(),))


@pytest.mark.parametrize("config", [named("Detr", **SMALL), named("Qwen2VL", **AREAS)])
def test_ever_new_sizes_get_their_own_results(config, rng):
    prepare, frame = gq.Preprocessor.from_config(config), rng.integers(0, 256, (99, 99, 3), "u1")
    for sizes in rng.integers(9, 99, (40, 2, 2)):
        boxes = [frame[:height, :width] for height, width in sizes]
        with gq.use_backend("reference"):
            expected = prepare([box.copy() for box in boxes]), prepare([boxes[0].copy()])
        assert_same_bits((prepare(boxes), prepare(boxes[0])), expected)


@pytest.mark.peer
def test_sizes_that_follow_the_image_stay_open_in_a_graph(tf, torch, rng):
    prepare = gq.Preprocessor.from_config(named("Detr", **SMALL))
    traced = tf.function(prepare, input_signature=[tf.TensorSpec((None, None, 3), tf.uint8)])
    assert traced.get_concrete_function().output_shapes == (1, 3, None, None)
    compiled = torch.compile(lambda x: prepare(x), backend="eager", dynamic=True)
    square = gq.Preprocessor.from_config(named("ViT", size=8))
    whole = torch.compile(lambda x: square(x), backend="eager", dynamic=True, fullgraph=True)
    for size in ((50, 70), (90, 31), (64, 33)):
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        assert_same_bits((traced(image), compiled(torch.tensor(image))), (prepare(image),) * 2)
        assert_same_bits(whole(torch.tensor(image)), square(image))


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("LlavaNext", {}, "'LlavaNextImageProcessor'.*into tiles"),
        ("DINOv3ViT", {}, "resizes in floats"),
        ("Unheard", {}, "lists the classes"),
        ("Gemma3", {"do_pan_and_scan": True}, "do_pan_and_scan"),
        ("Llava", {"do_pad": True}, "do_pad"),
        ("Qwen2VL", {"patch_size": 0}, "patch_size"),
        ("Detr", {"size": {"longest_edge": 800}}, "expected height and width, or"),
        ("ConvNext", {"do_center_crop": True, "crop_size": 9}, "crops to"),
        (None, {"input_size": [3, 8, 8], "interpolation": "hamming"}, "hamming"),
        (None, {"size": 224}, "names no class"),
        ("ViT", {"resample": 5}, "resample is 5"),
        ("ViT", {"do_normalize": "false"}, "do_normalize"),
        ("ViT", {"crop_pct": 0.9}, "crop_pct"),
        ("ViT", {"size": 0}, "size is 0"),
        ("ViT", {"image_mean": "0.5"}, "mean"),
        ("OwlViT", {"rescale": False, "do_rescale": True}, "rescale is False"),
        ("PoolFormer", {"crop_pct": None}, "crop_pct"),
    ],
)
def test_what_would_change_the_result_is_refused(family, config, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        gq.Preprocessor.from_config(save(tmp_path, family, config))


def test_images_that_do_not_suit_say_why():
    prepare, image = gq.Preprocessor.from_config(named("Detr", **SMALL)), every_colour_and_alpha()
    with pytest.raises(ValueError, match="Pass source='RGBA'"):
        prepare(image)
    with pytest.raises(ValueError, match="images are clips"):
        prepare.inputs([[image[..., :3]] * 2] * 2)


@pytest.mark.peer
def test_the_example():
    for package in ("transformers", "onnxruntime", "torch", "skimage"):
        pytest.importorskip(package)
    download("microsoft/resnet-50", "*config.json", "model.safetensors")
    example = ROOT / "examples" / "onnx_photos.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "cat" in done.stdout and "espresso" in done.stdout and "identical" in done.stdout
