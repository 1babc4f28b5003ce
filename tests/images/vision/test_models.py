"""timm's transforms, Ultralytics' letterbox, and real models from JPEG files to their answers."""

import json

import numpy as np
import pytest
import skimage.data
import timm
import torch
import transformers
from PIL import Image

import gpuquant as gq
from gpuquant.testing import assert_same_bits
from tests.support.hub import download
from tests.support.live_resizers import noise, unchanged


def test_every_distinct_transform_of_timm(rng):
    keys = ("input_size", "interpolation", "crop_pct", "crop_mode")
    every = [timm.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained()]
    distinct = {tuple(config[key] for key in keys): config for config in every}
    images = [Image.fromarray(noise(rng, *size, 3)) for size in ((97, 131), (301, 150), (9, 13))]
    refused = 0
    for config in distinct.values():
        try:
            prepare = gq.Preprocessor.from_config({"pretrained_cfg": config})
        except ValueError:
            refused += sum(all(c[key] == config[key] for key in keys) for c in every)
            continue
        theirs = timm.data.create_transform(**timm.data.resolve_data_config(config))
        given = [x.convert("L") for x in images] if config["input_size"][0] == 1 else images
        assert_same_bits(prepare(given), torch.stack([*map(theirs, given)]))
    assert refused < len(every) / 100


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("interpolation", ["nearest", "lanczos"])
def test_timms_other_options(mode, interpolation, rng):
    config = {"input_size": (3, 40, 57), "crop_mode": mode, "interpolation": interpolation}
    processor = transformers.TimmWrapperImageProcessor(pretrained_cfg=config)
    images = [Image.fromarray(noise(rng, *size, 3)) for size in ((97, 131), (301, 150), (9, 13))]
    assert_same_bits(gq.Preprocessor.from_config(processor)(images), processor(images).pixel_values)


@pytest.mark.parametrize("stride", [32, 64])
def test_the_auto_letterbox(stride, rng, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    from ultralytics.data.augment import LetterBox

    resize = gq.Resize((640, 600), like="opencv", letterbox=114, stride=stride)
    images = [noise(rng, *size, 3) for size in ((1080, 1920), (500, 375), (427, 640), (9, 1))]
    theirs = [np.float32(LetterBox((640, 600), auto=True, stride=stride)(image=x)) for x in images]
    assert_same_bits((*unchanged(resize=resize)(images),), (*theirs,))


@pytest.fixture
def photos(tmp_path):
    for name in ("chelsea", "coffee", "astronaut"):
        Image.fromarray(getattr(skimage.data, name)()).save(tmp_path / f"{name}.jpg")
    return [Image.open(tmp_path / f"{name}.jpg") for name in ("chelsea", "coffee", "astronaut")]


def as_tensors(inputs):
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


@torch.inference_mode()
def test_a_timm_classifier(photos):
    folder = download("timm/resnet18.a1_in1k", "config.json", "model.safetensors")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(torch.from_numpy(gq.Preprocessor.from_config(folder)(photos)))
    assert_same_bits(logits, model(torch.stack([*map(theirs, photos)])))
    cat, espresso, _ = logits.argmax(1).tolist()
    assert cat in range(281, 286) and espresso == 967


@torch.inference_mode()
def test_a_detector(photos):
    folder = download("facebook/detr-resnet-50", "*config.json", "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"use_pretrained_backbone": False}
    model = transformers.DetrForObjectDetection.from_pretrained(
        folder, config=transformers.DetrConfig(**config)
    )
    inputs = as_tensors(gq.Preprocessor.from_config(folder).inputs(photos[::2]))
    theirs = transformers.AutoImageProcessor.from_pretrained(folder)(
        photos[::2], return_tensors="pt"
    )
    assert_same_bits((*map(inputs.get, theirs),), (*theirs.values(),))
    best = model(**inputs).logits.softmax(-1)[..., :-1].amax(1).argmax(1).tolist()
    assert [model.config.id2label[n] for n in best] == ["cat", "person"]


@torch.inference_mode()
def test_siglip(photos):
    try:
        folder = download("google/siglip-base-patch16-224", "*.json", "model.safetensors")
    except pytest.skip.Exception:  # Unlike the others, not every mirror of the Hub has it.
        pytest.skip("SigLIP is out of reach")
    model = transformers.AutoModel.from_pretrained(folder)
    captions = ["a photo of a cat.", "a photo of a cup of coffee.", "a photo of an astronaut."]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    text = tokenizer(captions, padding="max_length", max_length=64, return_tensors="pt").input_ids
    inputs = as_tensors(gq.Preprocessor.from_config(folder).inputs(photos))
    theirs = transformers.AutoImageProcessor.from_pretrained(folder)(photos, return_tensors="pt")
    assert_same_bits(inputs["pixel_values"], theirs.pixel_values)
    assert model(text, **inputs).logits_per_image.argmax(1).tolist() == [0, 1, 2]
