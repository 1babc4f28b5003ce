"""Turns a timm model's data config into the parts of its evaluation transform."""

import math
from typing import Any

from gpuquant.core.options import check_choice, check_count, check_number
from gpuquant.images.recipe import Recipe, per_channel, rows_of
from gpuquant.images.resize import LONGEST_RESULT, Framing, Resize

_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "crop_pct": 0.875,
    "crop_mode": "center",
}
"""All that timm's transform reads. The other keys describe the weights."""


def timm_recipe(given: dict[str, Any], like: str) -> Recipe:
    config: Any = {key: given.get(key) or default for key, default in _DEFAULTS.items()}
    shape = config["input_size"]
    if not isinstance(shape, list | tuple) or len(shape) != 3 or shape[0] not in (1, 3):
        raise ValueError(f"input_size is {shape!r}; expected (C, H, W) with 1 or 3 channels")
    height, width = (check_count("a side of input_size", n, 1, LONGEST_RESULT) for n in shape[1:])
    if not 1e-3 <= (share := check_number("crop_pct", config["crop_pct"])) <= 1e3:
        raise ValueError(f"crop_pct is {share}; expected a positive number near 1")
    mean, std = (per_channel(key, config[key], shape[0]) for key in ("mean", "std"))
    rows, columns = math.floor(height / share), math.floor(width / share)
    rules = {
        "center": ("shortest", rows) if rows == columns else ("by ratio", rows, columns, False),
        "squash": ("stretched", rows, columns),
        "border": ("by ratio", rows, columns, True),
    }
    check_choice("crop_mode", config["crop_mode"], rules)
    colour = [round(255 * n) for n in mean] if config["crop_mode"] == "border" else [0]
    padding = tuple(check_count("255 times mean", n, 0, 255) for n in colour)
    framing = Framing(rules[config["crop_mode"]], None, "even", padding)
    options = {"filter": config["interpolation"], "_given_framing": (*framing,)}
    return Recipe(
        Resize((height, width), like=like, **options), rows_of(1 / 255, 0, mean, (std, 1))
    )
