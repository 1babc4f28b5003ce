"""Finds the description of a model's images, in a folder, a file, a dict or a processor."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from gpuquant.core.options import check_choice
from gpuquant.images.processors import PROCESSORS, REFUSED
from gpuquant.images.recipe import Recipe
from gpuquant.images.resizers import PILLOWS
from gpuquant.images.timm_options import timm_recipe
from gpuquant.images.transformers_options import recipe_for

_PROCESSOR_FILE, _IMAGE_PROCESSOR_FILE = "processor_config.json", "preprocessor_config.json"
_MODEL_FILE = "config.json"
_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
_MODEL_TYPES = {
    "vit": "ViT",
    "convnext": "ConvNext",
    "resnet": "ConvNext",
    "clip": "CLIP",
    "dinov2": "Bit",
}
"""The processor for each model_type, used if no config names a processor's class."""


def read_config(config: Any, like: str | None) -> Recipe:
    if like is not None:
        check_choice("like", like, ("torchvision", *PILLOWS))
    if isinstance(config, str | PathLike):
        file, given = _find(Path(config))
        with _naming(file):
            return _recipe(given, file.with_name(_MODEL_FILE), like)
    # A processor of text and images holds its image processor in this attribute.
    config = getattr(config, "image_processor", config)
    if hasattr(config, "to_dict"):
        like = like or ("pillow" if getattr(config, "backend", None) == "pil" else None)
        config = config.to_dict()
        # A processor object keeps this older option, but resizes by `size` alone.
        config.pop("image_size", None)
    if not isinstance(config, Mapping):
        raise TypeError(f"config is {config!r}; expected a path, a dict or an image processor")
    return _recipe(_image_part(dict(config)), None, like)


def _recipe(given: dict[str, Any], model_file: Path | None, like: str | None) -> Recipe:
    for key in ("pretrained_cfg", "data_config"):
        if key in given:
            given = _check_object(key, given[key]) | {"architecture": None}
    if "architecture" in given or ("input_size" in given and "image_processor_type" not in given):
        return timm_recipe(given, _backend("timm", ("pillow",), like))
    family = _family(given, model_file)
    processor = PROCESSORS[family]
    return recipe_for(processor, given, _backend(family, processor.backends, like))


def _backend(family: str, backends: tuple[str, ...], like: str | None) -> str:
    if like and ("pillow" if like in PILLOWS else like) not in backends:
        raise ValueError(f"like is {like!r}, but {family} resizes only with {backends[0]}")
    return like or backends[0]


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{file}: {error}") from None


def _find(path: Path) -> tuple[Path, dict[str, Any]]:
    """The file that describes the image processor, and that description."""
    if (
        not path.exists()
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(path))
        and not path.parent.exists()
    ):
        command = [
            "hf",
            "download",
            str(path),
            "--include",
            "*config.json",
            "--local-dir",
            path.name,
        ]
        raise FileNotFoundError(
            f"{path} is no file or folder. If it is a model on the Hugging Face Hub, download it "
            f"with `{shlex.join(command)}`, and pass that folder"
        )
    # transformers looks for them in this order.
    names = _PROCESSOR_FILE, _IMAGE_PROCESSOR_FILE, _MODEL_FILE
    for file in filter(Path.exists, (path / name for name in names)) if path.is_dir() else [path]:
        with _naming(file):
            given = _image_part(whole := _load(file))
        is_timm = bool({"pretrained_cfg", "architecture"} & given.keys())
        if given is not whole or is_timm or file.name not in (_PROCESSOR_FILE, _MODEL_FILE):
            return file, given
    raise FileNotFoundError(
        f"{path} describes no image processor; expected a {_IMAGE_PROCESSOR_FILE}, a "
        f"{_PROCESSOR_FILE} that has an image_processor, or timm's {_MODEL_FILE}"
    )


def _image_part(given: dict[str, Any]) -> dict[str, Any]:
    nested = given.get("image_processor")
    return given if nested is None else _check_object("image_processor", nested)


def _load(file: Path) -> dict[str, Any]:
    return _check_object("its content", json.loads(file.read_bytes()))


def _check_object(what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is a {type(value).__name__}; expected a JSON object")
    return value


def _family(given: dict[str, Any], model_config: Path | None) -> str:
    if name := given.get("image_processor_type") or given.get("feature_extractor_type"):
        return _family_named(name)
    if not (model_config and model_config.exists()):
        raise ValueError(
            "it names no class; expected an image_processor_type, "
            "or the model's config.json beside it"
        )
    with _naming(model_config):
        model = _load(model_config)
        if name := model.get("image_processor_type"):
            return _family_named(name)
        check_choice("model_type", model.get("model_type"), _MODEL_TYPES)
        return _MODEL_TYPES[model["model_type"]]


def _family_named(name: Any) -> str:
    family, suffixes = _SUFFIX.subn("", str(name))
    if suffixes and family in PROCESSORS:
        return family
    reason = REFUSED.get(family, "docs/preprocessing.md lists the classes that it does")
    raise ValueError(f"its class is {name!r}, which gpuquant does not reproduce: {reason}")
