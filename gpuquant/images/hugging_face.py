"""Reads a Hugging Face image processor's config as transformers would, for the classes we know."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from gpuquant.core.options import check_choice, check_count, check_flag, check_number
from gpuquant.images.resize import LONGEST_RESULT, Resize
from gpuquant.images.resizers import PILLOWS

_COMMON = {
    "do_resize": True,
    "do_center_crop": False,
    "do_rescale": True,
    "do_normalize": True,
    "do_convert_rgb": False,
    "do_pad": False,
    "crop_size": None,
    "rescale_factor": 1 / 255,
    "default_to_square": False,
    "data_format": "channels_first",
    "resample": 3,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_LIKE_CLIP = _COMMON | {
    "size": {"shortest_edge": 224},
    "crop_size": 224,
    "do_center_crop": True,
    "do_convert_rgb": True,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CLASSES: dict[str, dict[str, Any]] = {
    "ViT": _COMMON | {"size": [224, 224], "default_to_square": True, "resample": 2},
    "ConvNext": _COMMON | {"size": {"shortest_edge": 384}, "crop_pct": 0.875},
    "CLIP": _LIKE_CLIP | {"use_square_size": False},
    "Bit": _LIKE_CLIP,
}
"""Each class's options, with the values that it has where a file is silent.

No size here is one number, which a file's default_to_square would give another meaning.
"""
_PROCESSOR_FILE, _IMAGE_PROCESSOR_FILE = "processor_config.json", "preprocessor_config.json"
_SUFFIXES = ("ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor")
_NAMES = {f"{family}{suffix}": family for family in _CLASSES for suffix in _SUFFIXES}
_MODEL_TYPES = {
    "vit": "ViT",
    "convnext": "ConvNext",
    "resnet": "ConvNext",
    "clip": "CLIP",
    "dinov2": "Bit",
}
"""For a config that names no class, where the model's config.json names none either."""
_NO_OPTIONS = {
    "image_processor_type",
    "feature_extractor_type",
    "processor_class",
    "_processor_class",
    "_valid_processor_keys",
}
_FIXED = ("do_pad", "data_format", "use_square_size")
_FILTERS = {2: "bilinear", 3: "bicubic"}
_WARPED_FROM = 384
"""From this size on, ConvNeXt's processor stretches and does not crop."""


def read_config(path: str | PathLike[str], like: str) -> tuple[dict[str, Any], bool]:
    """Preprocessor's options, and whether transparent pixels go on a white background."""
    check_choice("like", like, ("torchvision", *PILLOWS))
    file, given = _find(Path(path))
    with _naming(file):
        config = _with_defaults(given, _family(given, file.with_name("config.json")))
        options = _normalization(config, like) | {"resize": _resize(config, like)}
        return options, check_flag("do_convert_rgb", config["do_convert_rgb"])


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{file}: {error}") from None


def _find(path: Path) -> tuple[Path, dict[str, Any]]:
    """The file that describes the image processor, and that description."""
    files = [path]
    if path.is_dir():  # In transformers' order of preference.
        files = [*filter(Path.exists, (path / _PROCESSOR_FILE, path / _IMAGE_PROCESSOR_FILE))]
    for file in files:
        with _naming(file):
            given = _load(file)
            if (nested := given.get("image_processor")) is not None:
                return file, _check_object("image_processor", nested)
        if file.name != _PROCESSOR_FILE:
            return file, given
    raise FileNotFoundError(
        f"{path} describes no image processor; expected a {_IMAGE_PROCESSOR_FILE}, "
        f"or a {_PROCESSOR_FILE} that has an image_processor"
    )


def _load(file: Path) -> dict[str, Any]:
    return _check_object("its content", json.loads(file.read_bytes()))


def _check_object(what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is a {type(value).__name__}; expected a JSON object")
    return value


def _family(given: dict[str, Any], model_config: Path) -> str:
    if name := given.get("image_processor_type") or given.get("feature_extractor_type"):
        return _family_named(name)
    if not model_config.exists():
        raise ValueError("it names no class; expected the model's config.json beside it")
    with _naming(model_config):
        model = _load(model_config)
        if name := model.get("image_processor_type"):
            return _family_named(name)
        check_choice("model_type", model.get("model_type"), _MODEL_TYPES)
        return _MODEL_TYPES[model["model_type"]]


def _family_named(name: Any) -> str:
    if name not in _NAMES:
        known = ", ".join(f"{family}ImageProcessor" for family in _CLASSES)
        raise ValueError(f"its class is {name!r}; expected one of {known}")
    return _NAMES[name]


def _with_defaults(given: dict[str, Any], family: str) -> dict[str, Any]:
    defaults = _CLASSES[family]
    for key, value in given.items():
        is_known = key in defaults and (key not in _FIXED or value == defaults[key])
        if not (is_known or key in _NO_OPTIONS or value is None):
            raise ValueError(f"{key} is {value!r}, an option that gpuquant does not reproduce")
    # A null for an option that is on stays, and is refused: transformers does not read it one way.
    return defaults | {
        key: value
        for key, value in given.items()
        if key in defaults and (value is not None or defaults[key])
    }


def _normalization(config: dict[str, Any], like: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if check_flag("do_normalize", config["do_normalize"]):
        for name in ("mean", "std"):
            values = config[key := f"image_{name}"]
            options[name] = [
                check_number(key, n)
                for n in (values if isinstance(values, list | tuple) else [values])
            ]
    if check_flag("do_rescale", config["do_rescale"]):
        if config["rescale_factor"] != 1 / 255:
            raise ValueError(f"rescale_factor is {config['rescale_factor']!r}; expected {1 / 255}")
        rescale = "divide" if like in PILLOWS else "fold" if options else "multiply"
        options |= {"divisor": 255, "rescale": rescale}
    return options


def _resize(config: dict[str, Any], like: str) -> Resize:
    if not check_flag("do_resize", config["do_resize"]):
        raise ValueError("do_resize is false; expected a processor that gives images one size")
    if config["resample"] not in _FILTERS:
        raise ValueError(
            f"resample is {config['resample']!r}; expected 2 (bilinear) or 3 (bicubic)"
        )
    size, edge = _size(
        "size", config["size"], check_flag("default_to_square", config["default_to_square"])
    )
    if "crop_pct" in config:
        if edge is None:
            raise ValueError(f"size is {config['size']!r}; expected a shortest_edge")
        share = check_number("crop_pct", config["crop_pct"])
        if not share > 0:
            raise ValueError(f"crop_pct is {share}; expected a positive number")
        size, edge = (edge, edge), int(edge / share) if edge < _WARPED_FROM else None
    if check_flag("do_center_crop", config["do_center_crop"]):
        crop, _ = _size("crop_size", config["crop_size"], True)
        if size not in (None, crop):
            raise ValueError(
                f"it crops to {crop} after a resize to {size}; expected a shortest_edge"
            )
        size = crop
    if size is None:
        raise ValueError("it keeps each image's aspect and does not crop; expected one size")
    rounding = "down" if like in PILLOWS else "toward_zero"
    filter = _FILTERS[config["resample"]]
    return Resize(size, like=like, filter=filter, shortest_edge=edge, crop_rounding=rounding)


def _size(key: str, value: Any, is_square: bool) -> tuple[Any, int | None]:
    """Either a height and a width, or a shortest edge."""
    if isinstance(value, dict):
        sides = {name: length for name, length in value.items() if length is not None}
        if sides.keys() == {"height", "width"}:
            return (sides["height"], sides["width"]), None
        if sides.keys() != {"shortest_edge"}:
            raise ValueError(f"{key} is {value}; expected a height and a width, or a shortest_edge")
        value, is_square = sides["shortest_edge"], False
    elif isinstance(value, list):
        return tuple(value), None
    length = check_count(key, value, 1, LONGEST_RESULT)
    return ((length, length), None) if is_square else (None, length)
