"""Turns the options of a transformers processor into the general parts of a Preprocessor."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.dtypes import float32
from gpuquant.core.options import check_count, check_flag, check_number
from gpuquant.core.pictures import Patches
from gpuquant.images.processors import Processor
from gpuquant.images.recipe import Recipe, per_channel, rows_of
from gpuquant.images.resize import LONGEST_RESULT, Framing, Resize

Config = dict[str, Any]
Size = tuple[int, ...]
_NO_OPTIONS = (
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class"),
    *("_valid_processor_keys", "image_seq_length", "disable_grouping", "return_tensors"),
    "auto_map",
    # A model that also takes sound keeps the options for that in the same file.
    *("chunk_length", "dither", "feature_size", "fft_*", "frame_length", "hop_length", "n_fft"),
    *("input_scale_factor", "*_frequency", "mel_floor", "n_samples", "nb_max_frames"),
    *("padding_side", "padding_value", "per_bin_*", "preemphasis*", "return_attention_mask"),
    "sampling_rate",
)
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_SIZE_KINDS = {
    ("height", "width"): "exact",
    ("shortest_edge",): "shortest",
    ("shortest_edge", "longest_edge"): "capped",
    ("longest_edge",): "longest",
    ("max_height", "max_width"): "within",
}
_MOST_PIXELS = 2**40


def recipe_for(processor: Processor, given: Config, like: str) -> Recipe:
    config = _with_defaults(processor, given)
    if like != "torchvision":
        config |= {key: processor.defaults[key] for key in processor.unread_by_pil}
    is_bgr, resize = _is_on(config, "do_flip_channel_order"), _resize(processor, config, like)
    has_mask = _is_on(config, "do_pad")
    return Recipe(
        resize,
        _normalization(config, like)[:: -1 if is_bgr else 1],
        is_bgr,
        _is_on(config, "do_convert_rgb"),
        _patches(processor, config),
        tuple(name for name in processor.extras if has_mask or name != "pixel_mask"),
        processor.is_for_clips,
    )


def _with_defaults(processor: Processor, given: Config) -> Config:
    defaults, given = processor.defaults, dict(given)
    # If an old and a new name disagree, the old one stays, and is refused below.
    for old, new in processor.renamed.items():
        if old in given and given.setdefault(new, given[old]) == given[old]:
            del given[old]
    for key, default in defaults.items():  # transformers takes a null for a flag that is off.
        if given.get(key, default) is None and (default is True or key in processor.nullable):
            given[key] = False if default is True else default
    off = (*processor.off, *["do_pad"] * (processor.padding is None))
    for key, value in given.items():
        is_known = not value if key in off else key in defaults
        is_known |= (key, value) == ("data_format", "channels_first") or value is None
        if not (is_known or any(fnmatchcase(key, p) for p in (*_NO_OPTIONS, *processor.ignored))):
            raise ValueError(f"{key} is {value!r}, an option that gpuquant does not reproduce")
    # A null in place of a number is kept so that it is refused later, since transformers gives it
    # no consistent meaning.
    chosen = {k: v for k, v in given.items() if k in defaults and (v is not None or defaults[k])}
    if "size" not in chosen and chosen.get("max_size", 1333) != 1333:
        raise ValueError("max_size is given without a size; expected both or neither")
    return defaults | chosen | processor.always


def _is_on(config: Config, key: str) -> bool:
    return check_flag(key, config.get(key, False))


def _count(config: Config, key: str, most: int = LONGEST_RESULT) -> int:
    return check_count(key, config.get(key, 1), 1, most)


def _normalization(config: Config, like: str) -> NDArray[Any]:
    rescales, normalizes = _is_on(config, "do_rescale"), _is_on(config, "do_normalize")
    factor = check_number("rescale_factor", config["rescale_factor"]) if rescales else 1.0
    offset = rescales and (_is_on(config, "rescale_offset") or _is_on(config, "offset"))
    mean, std = (
        per_channel(key, config[key] if normalizes else neutral).astype(float32)
        for key, neutral in (("image_mean", 0), ("image_std", 1))
    )
    again = per_channel("image_std", config["image_std"]) if _is_on(config, "include_top") else 1
    if like != "torchvision":
        return rows_of(factor, offset, mean, (std, again))
    with np.errstate(over="ignore"):
        if normalizes and factor and not offset:  # This backend folds the factor into mean and std.
            factor, mean, std = 1, mean * np.float32(1 / factor), std * np.float32(1 / factor)
        return rows_of(float(np.float32(factor)), offset, mean, (std, again))


def _patches(processor: Processor, config: Config) -> Patches | None:
    if not processor.patches:
        return None
    order, merges, is_flat = processor.patches
    side, merge = _count(config, "patch_size", 1024), _count(config, "merge_size")
    frames = _count(config, "temporal_patch_size", 64)
    return Patches(side, merge if merges else 1, frames, order, is_flat)


def _resize(processor: Processor, config: Config, like: str) -> Resize:
    resample = config["resample"]
    if isinstance(resample, bool) or not isinstance(resample, int) or resample not in _FILTERS:
        known = ", ".join(f"{number} ({name})" for number, name in _FILTERS.items())
        raise ValueError(f"resample is {resample!r}; expected one of {known}")
    framing, crops = Framing(("unchanged",)), []
    if _is_on(config, "do_resize"):
        framing = Framing(_rule(processor, config), _multiples(processor, config))
        crops = [_own_size(config)[1] * 2] * _is_on(config, "crops_to_size")
    if _is_on(config, "do_center_crop"):
        crops.append(_sides("crop_size", config["crop_size"]))
    if len({*crops}) > 1:
        raise ValueError(f"it crops to {crops[0]} and then to {crops[1]}; expected one crop")
    is_stretched = framing.rule[0] == "stretched" and not framing.multiples
    size, stride = framing.rule[1:] if is_stretched else None, None
    if crops:
        size, start = crops[0], "toward_zero" if like == "torchvision" else "down"
        framing = framing._replace(start=start)
    if _is_on(config, "do_pad"):
        padded, stride, changes = PADDINGS[str(processor.padding)](config)
        if crops and padded not in (None, size):
            raise ValueError(f"it crops to {size} and then pads to {padded}; expected one size")
        if not crops:
            size, framing = padded or (None if stride else size), framing._replace(**changes)
    options: Any = {"filter": _FILTERS[resample], "stride": stride}
    return Resize(size, like=like, _given_framing=(*framing,), **options)


def _rule(processor: Processor, config: Config) -> tuple[Any, ...]:
    kind, size = ("any", ()) if "any" in processor.rules else _own_size(config)
    if kind not in processor.rules:
        kinds = [
            " and ".join(keys) for keys, kind in _SIZE_KINDS.items() if kind in processor.rules
        ]
        raise ValueError(f"size is {config['size']!r}; expected {', or '.join(kinds)}")
    if not processor.patches and max(size, default=0) > LONGEST_RESULT:
        raise ValueError(f"size is {config['size']!r}; expected sides of at most {LONGEST_RESULT}")

    def numbers(term: Any) -> tuple[Any, ...]:
        if term == "size" or not isinstance(term, str):
            return size if term == "size" else (term,)
        if term == "unit":
            keys = ("patch_size", "merge_size", "patch_expand_factor")
            return (int(np.prod([_count(config, key) for key in keys])),)
        if isinstance(default := processor.defaults[term], int):
            return (_is_on(config, term) if default is False else _count(config, term, 2**30),)
        if not 1e-3 <= check_number(term, config[term]) <= 1e3:
            raise ValueError(f"{term} is {config[term]}; expected a positive number near 1")
        return (config[term],)

    name, *terms = processor.rules[kind]
    return name, *(number for term in terms for number in numbers(term))


def _multiples(processor: Processor, config: Config) -> tuple[str, int, int] | None:
    if not processor.multiples:
        return None
    way, key = processor.multiples
    down, across = _sides(key, config[key] or 1)
    return way, down, across


def _own_size(config: Config) -> tuple[str, Size]:
    """The kind and numbers of the size, of which older files give parts as separate options."""
    size = config["size"]
    if side := config.get("image_size"):
        size = side, side
    elif _is_on(config, "use_square_size"):
        size = 224, 224  # CLIP squares its default, whatever size the file gives.
    elif isinstance(size, int) and config.get("max_size"):
        size = {"shortest_edge": size, "longest_edge": config["max_size"]}
    for key, part in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        if config.get(key) is not None and isinstance(size, dict):
            size = {name: n for name, n in size.items() if name != key} | {part: config[key]}
    return _size("size", size, _is_on(config, "default_to_square"))


def _size(key: str, value: Any, is_square: bool) -> tuple[str, Size]:
    """The kind of a size, as in _SIZE_KINDS, and its numbers."""
    sides = value
    if isinstance(value, list | tuple) and len(value) == 2:
        sides = {"height": value[0], "width": value[1]}
    elif not isinstance(value, dict):
        sides = dict.fromkeys(("height", "width") if is_square else ("shortest_edge",), value)
    given = {name for name, length in sides.items() if length is not None} or {*sides}
    for names, kind in _SIZE_KINDS.items():
        if given == {*names}:
            return kind, tuple(check_count(key, sides[name], 1, _MOST_PIXELS) for name in names)
    raise ValueError(f"{key} is {value!r}, which is no size that transformers takes")


def _sides(key: str, value: Any) -> Size:
    kind, sides = _size(key, value, True)
    if kind not in ("exact", "shortest"):
        raise ValueError(f"{key} is {value!r}; expected a height and a width")
    return (sides * 2)[:2]


_Padding = tuple[Size | None, int | None, dict[str, Any]]
"""The size to pad to, or else a stride, and what changes in the Framing."""


def _to_the_batch(config: Config) -> _Padding:
    size = config["pad_size"] and _sides("pad_size", config["pad_size"])
    return size, None, {"padding": None, "pads_batch": not size}


def _to_multiples(config: Config) -> _Padding:
    return None, _count(config, "size_divisor"), {"padding": None, "start": "toward_zero"}


def _square(config: Config) -> Size:
    kind, size = _own_size(config)
    if kind not in ("exact", "capped") or size[0] != size[1] or not config["do_resize"]:
        raise ValueError(f"size is {config['size']!r}; with do_pad, expected a resize to a square")
    return size


def _to_a_square_of_the_mean(config: Config) -> _Padding:
    mean = per_channel("image_mean", config["image_mean"])
    colour = tuple(check_count("255 times image_mean", int(255 * n), 0, 255) for n in mean)
    return _square(config), None, {"padding": colour, "start": "toward_zero"}


PADDINGS: dict[str, Callable[[Config], _Padding]] = {
    "batch": _to_the_batch,
    "to multiples": _to_multiples,
    "square of the mean": _to_a_square_of_the_mean,
    "square of zeros": lambda config: (_square(config), None, {}),
}
