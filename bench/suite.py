"""Which workloads the published figures come from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gpuquant as gq
from gpuquant.benchmark.shapes import Size, elements
from gpuquant.benchmark.workloads import OPERATIONS, Workload, workloads_for


def suite(sizes: list[Size]) -> Iterator[Workload]:
    """Each operation in its usual forms. Above 1M elements, also its variations and bfloat16."""
    for size in sizes:
        is_large = elements(size) > 1 << 20
        for workload in workloads_for(size, "float32"):
            operation = OPERATIONS[workload.operation]
            # The block formats are for weights, which come in bfloat16.
            is_format = workload.operation.startswith("format")
            if workload.form in operation.forms or (is_large and not is_format):
                yield workload
            if is_large and operation.has_floats and workload.form == operation.every_form[0]:
                yield Workload(workload.operation, workload.form, size, "bfloat16")


def headline(size: Size) -> list[Workload]:
    """The workloads that matter most, in that order."""
    return [
        Workload("quantize MIN_COMBINED", "tensor", size),
        Workload("dequantize MIN_COMBINED", "tensor", size),
        Workload("shrink", "tensor", size),
        Workload("affine dynamic", "first axis", size, "bfloat16"),
        Workload("affine dynamic fp8", "blocks of 128", size, "bfloat16"),
        Workload("images", "NCHW", size),
        Workload("quantize MIN_COMBINED", "tensor", 1 << 10),
        Workload("affine dynamic fp8", "first axis", size, "bfloat16"),
        Workload("format mxfp8", "blocks", size, "bfloat16"),
        Workload("format nvfp4", "blocks", size, "bfloat16"),
        Workload("affine dynamic", "blocks", size, "bfloat16"),
        Workload("affine quantize fp8", "tensor", size, "bfloat16"),
        Workload("images", "NHWC", size),
        Workload("resize torchvision", "photographs", size),
        Workload("affine quantize int4", "blocks", size, "bfloat16"),
        Workload("affine dequantize", "first axis", size, "bfloat16"),
        Workload("quantize SCALED", "last axis", size, "bfloat16"),
        Workload("min_max", "tensor", size),
    ]


def model_workloads() -> Iterator[Workload]:
    """On the shapes and types that models have, and on some that are hard for a GPU."""
    weights, wide, table, features = (
        (8192, 4096),
        (4096, 14336),
        (1_000_000, 384),
        (64, 256, 56, 56),
    )
    odd, points = (8191, 4099), (8_000_000, 3)
    bfloat16: dict[str, list[tuple[str, Size]]] = {
        "affine dynamic": [
            *((form, weights) for form in ("first axis", "blocks", "blocks of 128", "blocks down")),
            ("first axis", wide),
            ("first axis", table),
            ("first axis", odd),
            ("first axis", points),
            ("huge blocks", (4, 7_000_000)),
        ],
        "affine dynamic fp8": [("first axis", weights), ("blocks of 128", wide)],
        "affine quantize": [
            *((form, weights) for form in ("tensor", "first axis", "last axis", "blocks")),
            ("blocks down", weights),
            ("last axis", wide),
            ("middle axis", features),
            ("misaligned", weights),
            ("first axis", odd),
            ("last axis", odd),
            ("middle axis", (256, 2048, 7, 7)),
        ],
        "affine quantize fp8": [("tensor", weights)],
        "affine quantize int4": [("blocks", weights)],
        "affine dequantize": [(form, weights) for form in ("first axis", "last axis", "blocks")],
        "quantize SCALED": [("last axis", weights)],
        "quantize MIN_FIRST": [("tensor", weights)],
        "fake_quant vars": [("tensor", weights)],
        "fake_quant vars gradient": [("tensor", weights)],
        "min_max": [
            *((form, weights) for form in ("tensor", "first axis", "last axis")),
            ("middle axis", features),
            ("first axis", points),
        ],
        "calibrate": [(form, weights) for form in ("tensor", "tiny", "masked")],
        **{name: [("blocks", weights)] for name in OPERATIONS if name.startswith("format")},
    }
    others: dict[str, list[tuple[str, Size]]] = {
        "quantize MIN_COMBINED": [("tensor", weights), ("misaligned", weights)],
        "dequantize MIN_COMBINED": [("tensor", weights), ("middle axis", features)],
        "affine dynamic": [("first axis", (1024, 32768))],
        "min_max": [("tensor", weights)],
        "shrink": [("tensor", weights)],
        "concat": [("last axis", weights), ("last axis", odd)],
        "images": [(form, (256, n, n, 3)) for form in ("NHWC", "NCHW") for n in (224, 299)],
        "resize torchvision": [("photographs", (64, 400, 500, 3))],
        "resize opencv": [("photographs", (64, 400, 500, 3))],
    }
    for dtype, operations in (("bfloat16", bfloat16), ("float32", others)):
        for operation, forms in operations.items():
            yield from (Workload(operation, form, shape, dtype) for form, shape in forms)
    yield from _further_resizes()


def _further_resizes() -> Iterator[Workload]:
    """Filters, sources and results that the suite has no peer for."""

    def to_224(like: str, filter: str = "bilinear", **options: Any) -> gq.Preprocessor:
        resize = gq.Resize((224, 224), like=like, filter=filter)
        return gq.Preprocessor(1, -128, "int8", layout="NCHW", resize=resize, **options)

    def of_class(name: str, **options: Any) -> gq.Preprocessor:
        config = options | {"image_processor_type": f"{name}ImageProcessor"}
        return gq.Preprocessor.from_config(config, dtype="bfloat16")

    photographs = (64, 400, 500, 3)
    for name, prepare, shape in (
        ("lanczos", to_224("torchvision", "lanczos"), photographs),
        ("area", to_224("opencv", "area"), photographs),
        ("nearest", to_224("opencv", "nearest"), photographs),
        ("NV12", to_224("torchvision", source="NV12"), (64, 600, 500)),
        ("to patches", of_class("Qwen2VL"), (16, *photographs[1:])),
        ("and pad", of_class("Sam"), (4, *photographs[1:])),
    ):
        recipe = replace(OPERATIONS["resize opencv"], call=partial(_given, prepare))
        yield Workload(f"resize {name}", "photographs", shape, own_recipe=recipe)


def _given(prepare: gq.Preprocessor, workload: Workload) -> gq.Preprocessor:
    return prepare


def views() -> Iterator[Workload]:
    matrix, features = (12288, 5120), (64, 256, 56, 56)
    for operation, form, shape, layout in (
        ("format fp8 blocks", "blocks", matrix, "transposed"),
        ("format mxfp4", "blocks", matrix, "transposed"),
        ("affine quantize", "middle axis", features, "channels last"),
        ("affine dynamic fp8", "first axis", (8192, 4096), "column slice"),
        ("format mxfp4", "blocks", (8192, 4096), "column slice"),
    ):
        yield Workload(operation, form, shape, "bfloat16", layout=layout)


def kernel_workloads() -> Iterator[Workload]:
    """Those above, and the sizes at which a launch or L2 matters more than memory does."""
    yield from views()
    for kib in (64, 512, 4 << 10, 16 << 10, 48 << 10):
        yield Workload("shrink", "tensor", kib << 8)
        yield Workload("affine dynamic uint8", "tensor", kib << 9, "bfloat16")
    for rows in (1, 16, 128):
        yield Workload("affine dynamic fp8", "first axis", (rows, 4096), "bfloat16")
        yield Workload("format fp8 blocks", "blocks", (rows, 4096), "bfloat16")
    for shape in ((256, 375, 500, 3), (32, 1080, 1920, 3)):
        for like in ("torchvision", "pillow"):
            yield Workload(f"resize {like}", "photographs", shape)
    yield from model_workloads()
