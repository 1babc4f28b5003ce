"""Cases for the block formats, and for blocks with two sides."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import affine, formats, testing
from gpuquant.checkpoints import round_trip_error
from gpuquant.core.dtypes import DType, bfloat16, float32
from gpuquant.formats.presets import FORMATS
from gpuquant.frameworks.containers import as_bytes
from gpuquant.verify.case import Defined, Rng, Trial, cases, noise

_TILES = (
    ((256, 384), (128, 128)),
    ((2, 70, 45), (32, 10)),
    ((5, 2000), (3, 1024)),
    ((700, 8), (600, 8)),
)


def both_ways(x: Any, format: str, **options: Any) -> tuple[Any, ...]:
    q = formats.quantize(x, format, **options)
    parts = (as_bytes(q.codes), q.scales, q.global_scale, q.zero_points)
    return *(part for part in parts if part is not None), formats.dequantize(q)


def _hard_blocks(rng: Rng, dtype: DType) -> NDArray[Any]:
    """Rows of 64: ties and their neighbours beside a peak, every magnitude, and special values."""
    peaks = np.repeat([1, 1.75, 1.9375, 6, 7, 7.5, 15, 127.5, 448, 57344], 8)[:, None]
    grid = (rng.integers(-32, 33, (80, 64)) * peaks / 32).astype(dtype)
    ties = testing.neighbours(grid, 1).reshape(80, 64, 3).swapaxes(1, 2).reshape(240, 64)
    ties = np.where(np.arange(64) % 16, ties, peaks.repeat(3, 0))
    ties[::5, ::16] = np.nextafter(ties[::5, ::16].astype(dtype), dtype.type(np.inf))
    spread = noise(rng, (250, 64), float32) * 2.0 ** np.arange(-130, 120)[:, None]
    specials = testing.special_values(dtype)
    mixed = np.where(
        rng.random((40, 64)) < 0.1, rng.choice(specials, (40, 64)), noise(rng, (40, 64), dtype)
    )
    return np.concatenate(
        [a.astype(dtype) for a in (ties, spread, mixed, specials[:, None].repeat(64, 1))]
    )


@cases(format=tuple(FORMATS), rule=(None,), dtype=(float32,))
@cases(format=("mxfp8", "mxfp4"), rule=("rceil", "even"), dtype=(bfloat16,))
@cases(format=("fp8",), rule=("rceil",), dtype=(float32,))
@cases(format=("mxfp4", "nvfp4", "int4", "uint4", "nf4"), rule=("search",), dtype=(bfloat16,))
def block_format(rng: Rng, format: str, rule: str | None, dtype: DType) -> Iterator[Trial]:
    preset = FORMATS[format]
    options: dict[str, Any] = {"scale_rule": rule, "block": 32 if preset.has_any_block else None}
    if dtype in preset.scale_types:
        options["scale_dtype"] = dtype
    hard = _hard_blocks(rng, dtype)
    for x in (hard, hard[:240], noise(rng, (3, 5, 70), dtype), noise(rng, (0, 32), dtype)):
        yield partial(both_ways, x, format, **options)
    yield partial(
        formats.fake_quantize, hard if format != "nvfp4" else hard[:240], format, **options
    )


@cases()
def block_format_layouts(rng: Rng) -> Iterator[Trial]:
    for format in ("mxfp8", "nvfp4"):
        for shape in ((256, 128), (3, 50, 200)):
            yield partial(both_ways, noise(rng, shape, bfloat16), format, swizzle=True)
    rows = noise(rng, (5, 9000), bfloat16)
    yield partial(both_ways, rows, "int8", scale_dtype="float16")
    yield partial(both_ways, rows, "int4", block="row", scale_rule="search")
    yield partial(both_ways, rows, "fp8", block="tensor")
    for shape, tile in _TILES:
        yield partial(both_ways, noise(rng, shape, bfloat16), "fp8", block=tile)


@cases()
def scales_for_products(rng: Rng) -> Iterator[Trial]:
    by_columns = partial(both_ways, format="fp8", column_major_scales=True, scale_rule="rceil")
    for shape, block in (((200, 384), 128), ((3, 5, 70), 16), ((130, 300), (128, 128))):
        yield partial(by_columns, noise(rng, shape, bfloat16), block=block)
    x = noise(rng, (50, 64), bfloat16)
    for scale in (2.0**-12, np.array(0.003, float32)):
        yield partial(_with_global_scale, x, scale)


def _with_global_scale(x: Any, scale: Any) -> tuple[Any, ...]:
    codes, scales, _, values = both_ways(x, "nvfp4", global_scale=scale)
    return codes, scales, values


@cases(dtype=(float32, bfloat16))
def error_of_a_round_trip(rng: Rng, dtype: DType) -> Iterator[Trial]:
    """The inputs are small whole numbers, whose sums are exact in any order."""
    for shape in ((7,), (300, 257)):
        yield partial(round_trip_error.sums, *rng.integers(-4, 5, (2, *shape)).astype(dtype))


def _codes_and_scale(*arguments: Any, **options: Any) -> tuple[Any, ...]:
    return affine.quantize_dynamic(*arguments, **options)[:2]


@cases()
def definition_of_tiles(rng: Rng) -> Iterator[Defined]:
    for shape, (rows, columns) in _TILES[:2]:
        x = noise(rng, shape, float32)
        peaks = np.maximum.reduceat(abs(x), range(0, shape[-2], rows), -2)
        scale = np.maximum.reduceat(peaks, range(0, shape[-1], columns), -1) / np.float32(127)
        each = scale.repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]
        codes, tiles = np.rint(x / each).astype(np.int8), {"block_size": (rows, columns)}
        yield Defined(partial(_codes_and_scale, x, "int8", **tiles), (codes, scale))
        yield Defined(partial(affine.dequantize, codes, scale, 0, **tiles), (codes * each,))  # type: ignore[arg-type]
        nibbles = codes.clip(-8, 7).view(np.uint8).reshape(-1, 2) & 15
        packed = nibbles[:, 0] | nibbles[:, 1] << 4
        yield Defined(partial(affine.quantize, x, scale, 0, "int4", **tiles), (packed,))  # type: ignore[arg-type]
