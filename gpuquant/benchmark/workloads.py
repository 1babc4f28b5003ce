"""What is measured: each operation on each form of input, described without allocating anything."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant.benchmark.shapes import (
    BLOCK_SIZES,
    Size,
    axis_of,
    elements,
    shape_of,
    size_name,
    suits,
)
from gpuquant.core.codes import resolve_code
from gpuquant.formats.presets import FORMATS, SWIZZLED, cut
from gpuquant.formats.quantized import Quantized
from gpuquant.frameworks.containers import as_bytes

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SAMPLE_SIZE = 11 * 32 * 4096
"""This is whole blocks of whole rows, and no power of two, so a wrapped index finds other data."""


@dataclass(frozen=True)
class Tensor:
    """Random data: normal for floats and uniform for integers, unless it is a `span` of floats."""

    shape: tuple[int, ...]
    dtype: str
    span: tuple[float, float] | None = None
    form: str = ""
    layout: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Workload:
    operation: str
    form: str
    size: Size
    dtype: str = "float32"
    """The type of its floats, if it has any."""
    code_type: str = "int8"
    """Only "affine quantize" can have a code type other than int8."""
    layout: str = ""
    """One of LAYOUTS, if its data is not contiguous."""
    own_recipe: "Operation | None" = None
    """For an operation that OPERATIONS does not list."""

    @property
    def recipe(self) -> "Operation":
        return self.own_recipe or OPERATIONS[self.operation]

    @property
    def name(self) -> str:
        codes = "" if self.code_type == "int8" else f" to {self.code_type}"
        form = f"{self.form}, {self.layout}" if self.layout else self.form
        return f"{self.operation}{codes}/{form}/{self.dtype}/{size_name(self.size)}"

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.form, self.size)

    @property
    def axis(self) -> int | None:
        return axis_of(self.form, len(self.shape))

    @property
    def block_size(self) -> int | None:
        return BLOCK_SIZES.get(self.form)

    @property
    def reads(self) -> int:
        """How often the algorithm must read its data."""
        is_spread = self.operation == "affine dynamic" and self.form in ("last axis", "huge blocks")
        return self.recipe.reads + is_spread

    @property
    def can_be_captured(self) -> bool:
        """A list's table is uploaded on each call, which no CUDA graph can hold."""
        return self.operation != "ragged batch"

    @property
    def zero_point(self) -> int:
        points = resolve_code("code_type", self.code_type).zero_points
        return points[len(points) // 2]

    @property
    def sample(self) -> "Workload":
        """A shorter workload, whose inputs and results this one repeats along their first axis."""
        rows, *rest = self.shape
        # A sample keeps whole blocks down the first axis, and whole bytes of 4-bit codes.
        unit = 32 if self.form == "blocks down" else 2
        kept = SAMPLE_SIZE // math.prod(rest) // unit * unit
        joins_ends = self.operation == "concat" and self.axis is None
        if joins_ends or not self.recipe.has_sample or not 0 < kept < rows:
            return self
        return replace(self, size=(kept, *rest))

    def data(self, dtype: str | None = None) -> Tensor:
        return Tensor(self.shape, dtype or self.dtype, form=self.form, layout=self.layout)

    def parameter(self, least: float, most: float) -> Tensor | float:
        if self.axis is None:
            return most
        shape = [self.shape[self.axis]]
        if block_size := self.block_size:
            shape = [n // block_size if a == self.axis else n for a, n in enumerate(self.shape)]
        return Tensor(tuple(shape), "float32", (least, most))

    @property
    def range(self) -> tuple[Tensor | float, Tensor | float]:
        return self.parameter(-3, -2.5), self.parameter(2, 3.0)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.recipe.arguments(self)

    def call(self) -> Callable[..., Any]:
        """gpuquant's way, as a function of the arguments."""
        return self.recipe.call(self)


@dataclass(frozen=True)
class Operation:
    arguments: Callable[[Workload], tuple[Any, ...]]
    call: Callable[[Workload], Callable[..., Any]]
    forms: tuple[str, ...] = ("tensor",)
    variations: tuple[str, ...] = ()
    """Further forms, which test a traversal more than they stand for a use."""
    has_floats: bool = True
    reads: int = 1
    has_sample: bool = True
    """False where a result depends on the input's length, as a sum does."""
    suits: Callable[[Workload], bool] = lambda workload: True

    @property
    def every_form(self) -> tuple[str, ...]:
        return self.forms + self.variations


_AXES = ("tensor", "first axis", "last axis")
_AWKWARD = ("middle axis", "3 channels", "100000 channels", "odd", "misaligned")


def _floats(w: Workload) -> tuple[Any, ...]:
    return w.data(), *w.range


def _gradients(w: Workload) -> tuple[Any, ...]:
    return Tensor(w.shape, w.dtype, form="eighths"), w.data(), *w.range


def _wide_codes(w: Workload) -> tuple[Any, ...]:
    return w.data("int32"), -3.0, 3.0


def _alone(w: Workload) -> tuple[Any, ...]:
    return (w.data(),)


def _scaled(w: Workload) -> tuple[Any, ...]:
    return w.data(), w.parameter(0.02, 0.03)


def _quantize(mode: str, forms: tuple[str, ...], variations: tuple[str, ...] = ()) -> Operation:
    def call(w: Workload) -> Callable[..., Any]:
        axis = w.axis
        return lambda x, low, high: gq.quantize(x, low, high, gq.qint8, mode, axis=axis)

    return Operation(_floats, call, forms, variations)


def _dequantize(mode: str, forms: tuple[str, ...], variations: tuple[str, ...] = ()) -> Operation:
    def call(w: Workload) -> Callable[..., Any]:
        axis, dtype = w.axis, w.dtype
        return lambda q, low, high: gq.dequantize(q, low, high, mode, axis=axis, dtype=dtype)

    return Operation(lambda w: (w.data("int8"), *w.range), call, forms, variations)


def _with_slicing(
    function: Callable[..., Any], *fixed: Any, **options: Any
) -> Callable[[Workload], Callable[..., Any]]:
    def call(w: Workload) -> Callable[..., Any]:
        slicing = (
            {"axis": w.axis} | ({"block_size": w.block_size} if w.block_size else {}) | options
        )
        return lambda *arguments: function(*arguments, *fixed, **slicing)

    return call


def _fake_quant(suffix: str) -> Callable[[Workload], Callable[..., Any]]:
    name = "fake_quant_with_min_max_vars{}" + suffix
    return lambda w: getattr(gq, name.format("" if w.axis is None else "_per_channel"))


def _halves(w: Workload) -> tuple[Any, ...]:
    half = Tensor((*w.shape[:-1], w.shape[-1] // 2), "uint8")
    return half, half


def _ragged(w: Workload) -> tuple[Any, ...]:
    size = elements(w.size)
    count = 8 if w.form == "8 tensors" else min(1000, size // 128)
    shares = np.random.default_rng(0).uniform(0.1, 1.9, count)
    return tuple(Tensor((int(share * size / count),), w.dtype) for share in shares)


def _calibrate(w: Workload) -> Callable[..., Any]:
    return gq.calibrate.Percentile(99.9).update


def preprocessor(w: Workload, resize: gq.Resize | None = None) -> gq.Preprocessor:
    return gq.Preprocessor(
        0.0187, -14, gq.qint8, divisor=255, mean=MEAN, std=STD, layout=w.form, resize=resize
    )


def _resize(like: str) -> Operation:
    def call(w: Workload) -> gq.Preprocessor:
        return preprocessor(replace(w, form="NCHW"), gq.Resize((224, 224), like=like))

    return Operation(
        lambda w: (w.data("uint8"),), call, (), ("photographs",), has_floats=False, has_sample=False
    )


def format_quantize(name: str, block: Any = None, is_swizzled: bool = False) -> Operation:
    def quantize(x: Any) -> tuple[Any, Any]:
        q = gq.formats.quantize(x, name, block=block, swizzle=is_swizzled)
        return as_bytes(q.codes), q.scales

    is_tile = isinstance(block, tuple)
    return Operation(
        _alone,
        lambda w: quantize,
        variations=("blocks",),
        forms=(),
        reads=1 + (FORMATS[name].has_global_scale or block == "tensor"),
        has_sample=not (is_tile or is_swizzled),
        # The sides must be whole blocks, as those of a model's weights are.
        suits=lambda w: not any(n % 128 for n in w.shape[-1 - is_tile :]),
    )


def format_dequantize(
    name: str, block: Any = None, is_swizzled: bool = False, scale_dtype: Any = None
) -> Operation:
    preset = FORMATS[name]
    block = preset.default_block if block is None else block

    def arguments(w: Workload) -> tuple[Any, ...]:
        blocks = cut(name, w.shape, block, SWIZZLED if is_swizzled else None)
        return (
            Tensor(blocks.codes_shape, "uint8" if preset.is_packed else preset.code),
            Tensor(blocks.scales_shape, preset.scale_type(scale_dtype).name, (0.5, 2)),
            *[Tensor((), "float32", (0.01, 0.1))] * preset.has_global_scale,
            *[Tensor(blocks.scales_shape, "uint8", (0, 16))] * preset.has_zero_points,
        )

    def call(w: Workload) -> Callable[..., Any]:
        settings, dtype = (name, w.shape, block, is_swizzled), w.dtype

        def dequantize(codes: Any, scales: Any, third: Any = None) -> Any:
            whole, points = (third, None) if preset.has_global_scale else (None, third)
            return gq.formats.dequantize(Quantized(codes, scales, whole, points, *settings), dtype)

        return dequantize

    return Operation(
        arguments,
        call,
        variations=("blocks",),
        forms=(),
        has_sample=not (isinstance(block, tuple) or is_swizzled),
        suits=lambda w: w.shape[-1] % 128 == 0,
    )


OPERATIONS = {
    "quantize MIN_COMBINED": _quantize("MIN_COMBINED", _AXES),
    "quantize MIN_FIRST": _quantize("MIN_FIRST", ("tensor",)),
    "quantize SCALED": _quantize("SCALED", _AXES, (*_AWKWARD, "mostly zero")),
    "dequantize MIN_COMBINED": _dequantize("MIN_COMBINED", _AXES, _AWKWARD),
    "dequantize MIN_FIRST": _dequantize("MIN_FIRST", ("tensor",)),
    "dequantize SCALED": _dequantize("SCALED", ("tensor",)),
    "min_max": Operation(_alone, _with_slicing(gq.min_max), _AXES, _AWKWARD),
    "requantization_range": Operation(
        _wide_codes, lambda w: gq.requantization_range, has_floats=False
    ),
    "requantize": Operation(
        _wide_codes,
        lambda w: lambda q, low, high: gq.requantize(q, low, high, -1.0, 1.0, gq.quint8),
        has_floats=False,
    ),
    "shrink": Operation(
        _wide_codes,
        lambda w: lambda q, low, high: gq.quantize_down_and_shrink_range(q, low, high, gq.quint8),
        has_floats=False,
        reads=2,
    ),
    "round trip": Operation(
        _floats, _with_slicing(gq.quantize_and_dequantize_v2, range_given=True), _AXES
    ),
    "round trip, found range": Operation(
        _floats, _with_slicing(gq.quantize_and_dequantize_v2), reads=2
    ),
    "round trip gradient": Operation(
        _gradients,
        lambda w: (
            lambda g, x, low, high: gq.raw_ops.QuantizeAndDequantizeV4Grad(
                gradients=g, input=x, input_min=low, input_max=high
            )
        ),
    ),
    "fake_quant args": Operation(_floats, lambda w: gq.fake_quant_with_min_max_args),
    "fake_quant vars": Operation(
        _floats, _fake_quant(""), ("tensor", "last axis"), ("mostly zero",)
    ),
    "fake_quant args gradient": Operation(
        _gradients, lambda w: gq.fake_quant_with_min_max_args_gradient
    ),
    "fake_quant vars gradient": Operation(
        _gradients, _fake_quant("_gradient"), ("tensor", "last axis"), has_sample=False
    ),
    "concat": Operation(
        _halves,
        lambda w: (
            lambda *halves: gq.quantized_concat(w.axis or 0, halves, (-1.0, -2.0), (3.0, 2.0))
        ),
        ("tensor", "last axis"),
        has_floats=False,
        suits=lambda w: w.shape[-1] > 1,
    ),
    "affine quantize": Operation(
        _scaled,
        lambda w: _with_slicing(gq.affine.quantize, w.zero_point, w.code_type)(w),
        (*_AXES, "blocks"),
        ("middle axis", "blocks down", "misaligned", "mostly zero"),
    ),
    "affine quantize int4": Operation(
        _scaled, _with_slicing(gq.affine.quantize, 0, "int4"), ("blocks",)
    ),
    "affine quantize fp8": Operation(
        _scaled, _with_slicing(gq.affine.quantize, 0, "float8_e4m3fn")
    ),
    "affine dequantize": Operation(
        lambda w: (w.data("int8"), w.parameter(0.02, 0.03)),
        lambda w: _with_slicing(gq.affine.dequantize, 0, output_dtype=w.dtype)(w),
        (*_AXES, "blocks"),
    ),
    "affine dynamic": Operation(
        _alone,
        _with_slicing(gq.affine.quantize_dynamic, gq.qint8),
        ("first axis", "blocks"),
        ("last axis", "blocks down"),
    ),
    "affine dynamic fp8": Operation(
        _alone,
        _with_slicing(gq.affine.quantize_dynamic, "float8_e4m3fn"),
        ("first axis",),
        ("blocks of 128",),
    ),
    "affine dynamic uint8": Operation(
        _alone, _with_slicing(gq.affine.quantize_dynamic, gq.quint8, symmetric=False), reads=2
    ),
    **{f"format {n}": format_quantize(n) for n in ("mxfp8", "mxfp4", "nvfp4", "int4", "nf4")},
    "format fp8 tiles": format_quantize("fp8", (128, 128)),
    "format fp8 blocks": format_quantize("fp8", 128),
    **{f"format {name} dequantize": format_dequantize(name) for name in ("mxfp4", "nf4")},
    "calibrate": Operation(
        _alone, _calibrate, variations=("mostly zero", "tiny", "masked"), reads=2, has_sample=False
    ),
    "images": Operation(
        lambda w: (w.data("uint8"),), preprocessor, ("NHWC", "NCHW"), has_floats=False
    ),
    "resize torchvision": _resize("torchvision"),
    "resize pillow": _resize("pillow13"),
    "resize opencv": _resize("opencv"),
    "ragged batch": Operation(
        _ragged,
        lambda w: lambda *tensors: gq.quantize_batch(tensors, gq.qint8, "SCALED"),
        variations=("8 tensors",),
        reads=2,
        has_sample=False,
        suits=lambda w: elements(w.size) >= 1024,
    ),
}


def workloads_for(size: Size, dtype: str) -> Iterator[Workload]:
    """Every operation, in each form that this size can take."""
    for name, operation in OPERATIONS.items():
        for form in operation.every_form:
            workload = Workload(name, form, size, dtype if operation.has_floats else "float32")
            shape = workload.shape
            if isinstance(size, tuple) and not suits(form, shape):
                continue
            if min(shape) > 0 and operation.suits(workload):
                yield workload
