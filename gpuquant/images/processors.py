"""The image processors of transformers that gpuquant reproduces, each as a row of data."""

from typing import Any, NamedTuple

Rule = tuple[Any, ...]
"""A name in SIZE_RULES, and then the rule's arguments.

"size" stands for the numbers in the config's size, "unit" for the side of a group of patches, and
any other text for the option of that name.
"""
_USUAL_RULES: dict[str, Rule] = {
    "exact": ("stretched", "size"),
    "shortest": ("shortest", "size"),
    "capped": ("capped", "size"),
    "within": ("within", "size"),
}


class Processor(NamedTuple):
    defaults: dict[str, Any]
    """Its options, with the values that they have where a file is silent."""
    rules: dict[str, Rule] = _USUAL_RULES
    """The rule for each kind of size that it accepts. "any" is for a class that reads no size."""
    multiples: tuple[str, str] | None = None
    """Which way the resized sides are rounded, and the option that holds their unit."""
    padding: str | None = "batch"
    """What do_pad means: a name in transformers_options.PADDINGS."""
    patches: tuple[str, bool, bool] | None = None
    """The order within a patch, whether groups stay together, and whether each patch is flat."""
    extras: tuple[str, ...] = ()
    """What it gives beside the pixels: names in model_extras.EXTRAS."""
    off: tuple[str, ...] = ()
    """Options that are refused if they are on, since gpuquant does not reproduce them."""
    always: dict[str, Any] = {}  # noqa: RUF012 (a NamedTuple's field)
    """Option values that hold whatever the config says."""
    unread_by_pil: tuple[str, ...] = ()
    """Options that its PIL backend leaves at their defaults."""
    ignored: tuple[str, ...] = ()
    """Options for labels, masks or text, and those of older files that it no longer reads. A *
    stands for any characters."""
    renamed: dict[str, str] = {}  # noqa: RUF012
    """The older names of options that it still reads, and their present ones."""
    nullable: tuple[str, ...] = ()
    """Options for which a null stands for the default."""
    backends: tuple[str, ...] = ("torchvision", "pillow")
    is_for_clips: bool = False

    def but(self, *option_sets: dict[str, Any], **fields: Any) -> "Processor":
        """A copy of this row, with some defaults and fields replaced."""
        merged = {key: value for options in option_sets for key, value in options.items()}
        return self._replace(defaults=self.defaults | merged, **fields)


def _size(*sides: int, **named: int) -> dict[str, Any]:
    return {"size": named or {"height": sides[0], "width": sides[-1]}}


def _edge(length: int) -> dict[str, Any]:
    return _size(shortest_edge=length) | _OBLONG


def _area(least: int, most: int, patch: int = 14, frames: int = 2) -> dict[str, Any]:
    sides = {"patch_size": patch, "temporal_patch_size": frames}
    return _size(shortest_edge=least, longest_edge=most) | sides


def _crop(side: int) -> dict[str, Any]:
    return {"do_center_crop": True, "crop_size": side}


_OBLONG, _BILINEAR = {"default_to_square": False}, {"resample": 2}
_RGB, _PAD, _RAW = {"do_convert_rgb": True}, {"do_pad": True}, {"do_normalize": False}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_NO_PIL, _NO_CROP = ("torchvision",), ("do_center_crop",)
_LABELS = ("do_reduce_labels", "reduce_labels", "ignore_index", "num_labels")

_PLAIN = Processor(
    {
        **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "default_to_square"), True),
        **dict.fromkeys(("do_center_crop", "do_convert_rgb", "do_pad"), False),
        **{"crop_size": None, "pad_size": None, "resample": 3, "rescale_factor": 1 / 255},
        **_size(224),
        **_HALVES,
    }
)
_UNPADDED = _PLAIN.but(padding=None, ignored=_LABELS)
_UNCROPPED = _UNPADDED.but(off=_NO_CROP)
_CLIP = _PLAIN.but(_edge(224), _crop(224), _RGB, _OPENAI)
_MOBILENET = _PLAIN.but(_edge(256), _crop(224), _BILINEAR)
_TIPS = _PLAIN.but(_size(448), _RGB, _BILINEAR, _RAW, backends=_NO_PIL)
_SAM2 = _PLAIN.but(
    *(_size(1024), _RGB, _BILINEAR, _IMAGENET),
    extras=("original_sizes",),
    ignored=("mask_size", "mask_pad_size"),
    backends=_NO_PIL,
)
_OCR = ("apply_ocr", "ocr_lang", "tesseract_config")
_UNTILED = _UNCROPPED.but(
    *(_size(384), _RGB, _OPENAI),
    off=(*_NO_CROP, "crop_to_patches"),
    ignored=("min_patches", "max_patches", "use_covering_area_grid"),
)
_DPT = _UNCROPPED.but(
    _size(384),
    {"keep_aspect_ratio": False, "ensure_multiple_of": 1, "size_divisor": None},
    rules={"exact": ("least change", "size", "keep_aspect_ratio")},
    multiples=("nearest", "ensure_multiple_of"),
    padding="to multiples",
)
_JANUS = _UNCROPPED.but(
    *(_size(384), _PAD, _OPENAI, {"min_size": 14}),
    rules={"exact": ("within, rounded", "size", "min_size")},
    padding="square of the mean",
    ignored=("background_color",),
)
_DETECTOR = _UNCROPPED.but(
    *(_size(shortest_edge=800, longest_edge=1333), _OBLONG, _BILINEAR, _PAD, _IMAGENET),
    rules={kind: rule for kind, rule in _USUAL_RULES.items() if kind != "shortest"},
    padding="batch",
    extras=("pixel_mask",),
    ignored=("format", "do_convert_annotations", "return_segmentation_masks", "masks_path"),
)
_DETR = _DETECTOR.but({"max_size": 1333}, renamed={"pad_and_return_pixel_mask": "do_pad"})
_MASKFORMER = _DETR.but(
    {"size_divisor": 32},
    multiples=("up", "size_divisor"),
    always=_PAD,
    ignored=(*_LABELS, "_max_size", "size_divisibility"),
)
_VILT = _UNCROPPED.but(
    *(_edge(384), _PAD, {"size_divisor": 32}),
    rules={"shortest": ("capped by ratio", "size")},
    multiples=("down", "size_divisor"),
    padding="batch",
    extras=("pixel_mask",),
    always={"pad_size": None},
    ignored=(*_LABELS, "pad_and_return_pixel_mask", "max_text_len"),
)
_VIDEO = _UNPADDED.but(_edge(224), _crop(224), _BILINEAR, is_for_clips=True)

_PATCHED = _UNCROPPED.but(
    *(_area(3136, 1003520), _OBLONG, _RGB, _OPENAI, {"merge_size": 2}),
    rules={"capped": ("area", "size", "unit")},
    patches=("CTHW", True, True),
    extras=("image_grid_thw",),
    nullable=("size",),
)
_QWEN = _PATCHED.but({"min_pixels": None, "max_pixels": None})
_GLM = _PATCHED.but(
    _area(12544, 11760000),
    rules={"capped": ("area, as GLM", "size", "unit", "temporal_patch_size")},
)
_ERNIE = _PATCHED.but(_area(3136, 4842768, frames=1))
_HUNYUAN = _QWEN.but(
    _area(262144, 4194304, 16, 1), patches=("CTHW", False, True), always={"resample": 3}
)

PROCESSORS = {
    "Beit": _UNPADDED.but({"crop_size": 224}),
    "Bit": _CLIP,
    "Blip": _PLAIN.but(_size(384), _RGB, _OPENAI, ignored=("size_divisor",)),
    "BridgeTower": _VILT.but(_edge(288), _crop(288), _OPENAI, off=()),
    "CHMv2": _DPT.but(
        {
            "do_resize": False,
            "keep_aspect_ratio": True,
            "ensure_multiple_of": 16,
            "size_divisor": 16,
        },
        {"image_mean": (0.42, 0.411, 0.296), "image_std": (0.213, 0.156, 0.143)},
        _PAD,
        backends=_NO_PIL,
    ),
    "CLIP": _CLIP.but({"use_square_size": False}),
    "Chameleon": _CLIP.but(
        *(_edge(512), _crop(512)),
        {"resample": 1, "rescale_factor": 0.0078, "image_mean": 1.0, "image_std": 1.0},
    ),
    "ChineseCLIP": _CLIP,
    "CohereCompass": _QWEN,
    "ConditionalDetr": _DETR,
    "ConvNext": _UNPADDED.but(
        *(_edge(384), {"crop_pct": 0.875}),
        rules={"shortest": ("to crop if small", "size", "crop_pct")},
        always={"crops_to_size": True},
        nullable=("crop_pct",),
    ),
    "Cosmos3Edge": _GLM.but(_area(65536, 16777216, 16, 1), _HALVES, patches=("HWCT", True, True)),
    "DPT": _DPT,
    "DeepseekVL": _JANUS,
    "DeformableDetr": _DETR,
    "DeiT": _PLAIN.but(_size(256), _crop(224)),
    "Detr": _DETR,
    "EfficientNet": _UNPADDED.but(
        _size(346), {"crop_size": 289, "rescale_offset": False, "include_top": True}
    ),
    "Eomt": _UNCROPPED.but(
        *(_size(shortest_edge=640, longest_edge=640), _OBLONG, _BILINEAR, _IMAGENET),
        padding="square of zeros",
        off=(*_NO_CROP, "do_split_image"),
    ),
    "Ernie4_5_VLMoe": _ERNIE,
    "Ernie4_5_VL_Moe": _ERNIE,
    "Flava": _UNPADDED.but(
        *(_crop(224), _OPENAI),
        off=("return_image_mask", "return_codebook_pixels"),
        ignored=("codebook_*", "mask_group_*", "input_size_patches", "total_mask_patches"),
    ),
    "GLPN": _UNCROPPED.but(
        *(_BILINEAR, _RAW, {"size_divisor": 32}),
        rules={"any": ("unchanged",)},
        multiples=("down", "size_divisor"),
    ),
    "Gemma3": _UNCROPPED.but(
        *(_RGB, _BILINEAR),
        extras=("num_crops",),
        off=(*_NO_CROP, "do_pan_and_scan"),
        ignored=("pan_and_scan_*",),
    ),
    "Glm46V": _GLM,
    "Glm4v": _GLM,
    "GlmImage": _QWEN.but(rules={"capped": ("half of edges", "size", "unit")}),
    "Glmga": _GLM.but({"patch_expand_factor": 1}, unread_by_pil=("patch_expand_factor",)),
    "GotOcr2": _UNTILED.but(extras=("num_patches",)),
    "GroundingDino": _DETR,
    "HYV4VL": _HUNYUAN,
    "HunYuanVL": _HUNYUAN,
    "Idefics": _PLAIN.but(_RGB, _OPENAI, {"image_size": None}, ignored=("image_num_channels",)),
    "Janus": _JANUS,
    "LayoutLMv2": _UNCROPPED.but(
        _BILINEAR, always=_RAW | {"do_rescale": False, "do_flip_channel_order": True}, ignored=_OCR
    ),
    "LayoutLMv3": _UNPADDED.but(_BILINEAR, ignored=_OCR),
    "Levit": _PLAIN.but(
        *(_edge(224), _crop(224), _IMAGENET),
        rules={"exact": ("stretched", "size"), "shortest": ("shortest, times", "size", 256 / 224)},
    ),
    "Llava": _CLIP.but(padding=None),
    "Mask2Former": _MASKFORMER,
    "MaskFormer": _MASKFORMER,
    "MiniMaxM3VL": _QWEN.but(_area(3136, 451584), backends=_NO_PIL),
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET.but(padding=None, ignored=_LABELS),
    "MobileViT": _UNPADDED.but(
        *(_edge(224), _crop(256), {"do_flip_channel_order": True}),
        always=_RAW,
        ignored=(*_LABELS, "do_flip_channels"),
    ),
    "MuseGlimmer": _PATCHED.but(
        *(_HALVES, {"resample": 1, "max_image_tokens": 4096}),
        rules={"any": ("tokens", "max_image_tokens", "unit")},
        patches=("TCHW", False, True),
        backends=_NO_PIL,
    ),
    "OneFormer": _DETECTOR.but(
        _RGB,
        rules=_USUAL_RULES,
        always=_PAD | {"pad_size": None},
        ignored=(*_LABELS, "*max_size", "repo_path", "class_*", "num_text", "metadata"),
    ),
    "Ovis2": _UNTILED.but(extras=("grids",), off=("crop_to_patches",)),
    "Ovis2_5": _PATCHED.but(
        *(_area(200704, 2408448, 16, 1), _BILINEAR, _HALVES),
        rules={"capped": ("area, as Ovis", "size", "unit")},
    ),
    "OwlViT": _PLAIN.but(
        _size(768), _RGB, _OPENAI, {"crop_size": 768}, renamed={"rescale": "do_rescale"}
    ),
    "PI0": _PLAIN.but(
        *(_size(max_height=224, max_width=224), _OBLONG, _RGB, _PAD, {"pad_size": 224}),
        backends=_NO_PIL,
    ),
    "PPChart2Table": _PLAIN.but(_size(1024), _OPENAI),
    "PPLCNet": _UNPADDED.but(
        *(_crop(224), _BILINEAR, {"resize_short": 256, "size_divisor": 1}),
        {"image_mean": (0.406, 0.456, 0.485), "image_std": (0.225, 0.224, 0.229)},
        rules={"any": ("shortest, rounded", "resize_short")},
        multiples=("up", "size_divisor"),
        always={"do_flip_channel_order": True},
        backends=_NO_PIL,
    ),
    "PaddleOCRVL": _QWEN.but(
        _area(147456, 2359296, frames=1),
        rules={"capped": ("area, as PaddleOCR", "size", "unit")},
        patches=("CTHW", False, False),
    ),
    "Pixtral": _UNCROPPED.but(
        *(_size(longest_edge=1024), _RGB, _PAD, _OPENAI, {"patch_size": 16}),
        rules=dict.fromkeys(("exact", "longest"), ("shrunk to", "size")),
        multiples=("up", "patch_size"),
        padding="batch",
        extras=("image_sizes",),
        always={"pad_size": None},
    ),
    "PoolFormer": _PLAIN.but(
        *(_edge(224), _crop(224), _IMAGENET, {"crop_pct": 0.9}),
        rules={
            "exact": ("to crop", "size", "crop_pct"),
            "shortest": ("shortest, over", "size", "crop_pct"),
        },
        ignored=("do_resize_and_center_crop",),
    ),
    "PromptDepthAnything": _DPT.but(
        always={"do_convert_rgb": False}, ignored=("prompt_scale_to_meter",)
    ),
    "Pvt": _PLAIN.but(_IMAGENET),
    "Qwen2VL": _QWEN,
    "RTDetr": _DETECTOR.but(_size(640), _RAW, {"do_pad": False}),
    "Sam": _SAM2.but(
        *(_size(longest_edge=1024), _PAD, {"pad_size": 1024}),
        rules={"longest": ("longest", "size")},
        extras=("original_sizes", "reshaped_input_sizes"),
        backends=_PLAIN.backends,
    ),
    "Sam2": _SAM2,
    "Sam3": _SAM2.but(_size(1008), _HALVES),
    "Sapiens2": _UNPADDED.but(
        *(_size(1024, 768), _BILINEAR, _IMAGENET, {"crop_size": 224}),
        ignored=(*_LABELS, "keypoint_heatmap_*"),
        backends=_NO_PIL,
    ),
    "SegGpt": _UNCROPPED.but(_size(448), _IMAGENET, always={"do_convert_rgb": False}),
    "Segformer": _UNCROPPED.but(_size(512), _BILINEAR, _IMAGENET),
    "Siglip": _PLAIN.but(_OBLONG, _RGB),
    "SuperPoint": _UNCROPPED.but(
        _size(480, 640), _OBLONG, _BILINEAR, always=_RAW, off=(*_NO_CROP, "do_grayscale")
    ),
    "TextNet": _UNPADDED.but(
        *(_edge(640), _RGB, _BILINEAR, _IMAGENET, {"crop_size": 224, "size_divisor": 32}),
        rules={"shortest": ("shortest", "size")},
        multiples=("up", "size_divisor"),
    ),
    "Tipsv2": _TIPS,
    "Tipsv2Dpt": _TIPS,
    "ViT": _PLAIN.but(_BILINEAR),
    "VideoLlama3": _QWEN.but(
        *(_area(3136, 1003520, frames=1), _HALVES, {"merge_size": 1}),
        extras=("image_grid_thw", "image_merge_sizes"),
    ),
    "VideoMAE": _VIDEO,
    "Vilt": _VILT,
    "Vivit": _VIDEO.but(
        *(_edge(256), {"rescale_factor": 1 / 127.5, "offset": True}),
        rules={kind: _USUAL_RULES[kind] for kind in ("exact", "shortest")},
        ignored=(*_LABELS, "do_zero_centering"),
        backends=("pillow",),
    ),
    "Yolos": _DETR.but(
        rules=_DETR.rules | {"capped": ("capped, as YOLOS", "size")},
    ),
}

_IN_FLOATS = "it resizes in floats, whose last bits depend on how torch was built"
REFUSED = {
    **dict.fromkeys(("DINOv3ViT", "DepthPro", "Owlv2", "RfDetr", "ZoeDepth"), _IN_FLOATS),
    **dict.fromkeys(("Donut", "Nougat"), "it resizes twice"),
    **dict.fromkeys(
        ("Idefics3", "LlavaNext", "LlavaOnevision", "Mllama", "SmolVLM"),
        "it cuts images into tiles",
    ),
}
"""Well-known classes that have no row, and why."""
