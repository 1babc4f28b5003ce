"""from_config gives the pixel_values of transformers, or says why it cannot.

transformers' default backend needs torchvision, which is no dependency, so its results are stored
as digests. Where it is installed, `python -m tests.test_image_configs` records them again.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits

DIGESTS = Path(__file__).parent / "data" / "transformers-digests.json"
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
}
SIZES = ((300, 451), (500, 333), (227, 224), (97, 1003), (31, 30), (400, 407))


def images():
    """From a hash, which unlike a generator cannot change with NumPy's version."""
    noise = np.frombuffer(hashlib.shake_128(b"pixels").digest(2**20), np.uint8)
    return [noise[: height * width * 3].reshape(height, width, 3).copy() for height, width in SIZES]


def save(folder, family, config, key="image_processor_type"):
    named = {key: f"{family}ImageProcessor"} if family else {}
    (folder / "preprocessor_config.json").write_text(json.dumps(named | config))
    return folder


def pixel_values(family, config, suffix, given):
    processor = getattr(pytest.importorskip("transformers"), f"{family}ImageProcessor{suffix}")
    return np.stack(processor(**config)(given).pixel_values)


def digest(values):
    return hashlib.sha256(
        repr((values.shape, values.dtype)).encode() + values.tobytes()
    ).hexdigest()


@pytest.mark.parametrize("name", CONFIGS)
def test_the_default_backend(name, tmp_path):
    prepare = gq.Preprocessor.from_config(save(tmp_path, *CONFIGS[name]))
    assert digest(prepare(images())) == json.loads(DIGESTS.read_text())[name]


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
@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("microsoft/resnet-50", "ConvNext"),
        ("google/vit-base-patch16-224", "ViT"),
        ("facebook/dinov2-small", "Bit"),
    ],
)
def test_published_models_on_photographs(model, family):
    hub, data = pytest.importorskip("huggingface_hub"), pytest.importorskip("skimage.data")
    folder = Path(hub.snapshot_download(model, allow_patterns="*config.json"))
    config = json.loads((folder / "preprocessor_config.json").read_text())
    photos = [data.chelsea(), data.astronaut(), data.rocket().swapaxes(0, 1)]
    ours = gq.Preprocessor.from_config(folder, like="pillow")(photos)
    assert_same_bits(ours, pixel_values(family, config, "Pil", photos))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    file = save(tmp_path, *CONFIGS["resnet"]) / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2), encoding, newline="\r\n")
    assert (
        digest(gq.Preprocessor.from_config(file)(images()))
        == json.loads(DIGESTS.read_text())["resnet"]
    )


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("Detr", {}, "its class is 'DetrImageProcessor'"),
        (None, {"size": 224}, "names no class"),
        ("ViT", {"resample": 1}, "resample is 1"),
        ("ViT", {"do_resize": False}, "do_resize"),
        ("ViT", {"do_pad": True}, "do_pad"),
        ("ViT", {"do_normalize": "false"}, "do_normalize"),
        ("ViT", {"rescale_factor": 0.5}, "rescale_factor"),
        ("ViT", {"crop_pct": 0.9}, "crop_pct"),
        ("ViT", {"size": {"shortest_edge": 224}}, "does not crop"),
        ("ViT", {"size": 0}, "size is 0"),
        ("ViT", {"image_mean": "0.5"}, "mean"),
        ("CLIP", {"use_square_size": True}, "use_square_size"),
        ("CLIP", {"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        ("CLIP", {"size": {"height": 256, "width": 256}}, "crops to"),
        ("CLIP", {"do_normalize": None}, "do_normalize"),
    ],
)
def test_what_would_change_the_result_is_refused(family, config, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        gq.Preprocessor.from_config(save(tmp_path, family, config))


@pytest.mark.peer
def test_the_example():
    for package in ("transformers", "onnxruntime", "torch", "skimage"):
        pytest.importorskip(package)
    example = Path(__file__).parents[1] / "examples" / "onnx_photos.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "cat" in done.stdout and "espresso" in done.stdout and "identical" in done.stdout


if __name__ == "__main__":
    import torchvision  # noqa: F401 (without it, transformers would quietly use its PIL backend)

    digests = {name: digest(pixel_values(*case, "", images())) for name, case in CONFIGS.items()}
    DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")
