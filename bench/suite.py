"""Which workloads the published figures come from."""

from collections.abc import Iterator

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
