"""Workloads as array expressions, for NumPy, CuPy, torch and torch.compile alike.

They are what a user would write for speed, with the cheapest rounding, so they are right only to
within a step.
"""

from collections.abc import Callable
from typing import Any

from gpuquant.benchmark.workloads import MEAN, STD, Workload


def expression(
    w: Workload, xp: Any, cast: Callable[[Any, str], Any], constant: Callable[[Any], Any]
) -> Callable[..., Any]:
    """`constant` makes a float32 array on the right device."""
    shape, axis, dtype = w.shape, w.axis, w.dtype
    spread: tuple[int, ...] = tuple(-1 if n == axis else 1 for n in range(len(shape)))
    view, over = shape, tuple(n for n in range(len(shape)) if n != axis)
    if w.block_size and axis is not None:
        view = (*shape[:axis], shape[axis] // w.block_size, w.block_size, *shape[axis + 1 :])
        spread, over = (*view[: axis + 1], 1, *view[axis + 2 :]), (axis + 1,)
    mean, std = constant(MEAN), constant(STD)

    def wide(x: Any) -> Any:
        return cast(x, "float32").reshape(view)

    def per_slice(*values: Any) -> list[Any]:
        return [v if isinstance(v, float) else v.reshape(spread) for v in values]

    def larger(a: Any, b: Any) -> Any:
        return max(a, b) if isinstance(a, float) else xp.maximum(a, b)

    def rounded(v: Any) -> Any:
        return float(round(v)) if isinstance(v, float) else xp.round(v)

    def codes(steps: Any, least: int = -128, most: int = 127) -> Any:
        return cast(xp.clip(xp.round(steps), least, most), "int8" if least else "uint8").reshape(
            shape
        )

    def scaled_step(low: Any, high: Any) -> Any:
        low, high = per_slice(low, high)
        return larger(low / -128, high / 127)

    def affine_step(low: Any, high: Any) -> tuple[Any, Any]:
        """The step, and the value of the lowest code."""
        low, high = per_slice(low, high)
        return (high - low) / 255, low

    def quantize_affine(x: Any, low: Any, high: Any) -> Any:
        step, start = affine_step(low, high)
        return codes(wide(x) * (1 / step) - (start / step + 128))

    def dequantize_affine(q: Any, low: Any, high: Any) -> Any:
        step, start = affine_step(low, high)
        return cast(wide(q) * step + (start + 128 * step), dtype)

    def extremes(x: Any) -> tuple[Any, Any]:
        return xp.amin(x, over), xp.amax(x, over)

    def used_range(q: Any, low: float, high: float) -> tuple[Any, Any]:
        least, most = (cast(end, "float32") * (high / 2**31) for end in extremes(q))
        return xp.clip(least, None, 0), most

    def requantize(q: Any, high: float, start: Any, end: Any) -> Any:
        scale = 255 / (end - start)
        return codes(wide(q) * (high / 2**31 * scale) - start * scale, 0, 255)

    def round_trip(x: Any, low: Any, high: Any) -> Any:
        step = scaled_step(low, high)
        return cast(xp.clip(xp.round(wide(x) * (1 / step)), -128, 127) * step, dtype)

    def nudged(low: Any, high: Any) -> tuple[Any, Any]:
        step, start = affine_step(low, high)
        return step, rounded(start / step) * step

    def fake_quant(x: Any, low: Any, high: Any) -> Any:
        step, start = nudged(low, high)
        return cast(xp.clip(xp.round((wide(x) - start) * (1 / step)), 0, 255) * step + start, dtype)

    def masked(g: Any, x: Any, low: Any, high: Any) -> Any:
        return g * ((low <= x) & (x <= high))

    def fake_gradient(g: Any, x: Any, low: Any, high: Any) -> Any:
        step, start = nudged(low, high)
        end, x = start + 255 * step, wide(x)
        inside = masked(g, x, start, end)
        if "args" in w.operation:
            return inside
        return inside, xp.sum(g * (x < start), over), xp.sum(g * (x > end), over)

    def concat(a: Any, b: Any) -> Any:
        # From [-1, 3] and [-2, 2] to [-2, 3].
        moved = [
            cast(xp.round(cast(q, "float32") * 0.8 + shift), "uint8")
            for q, shift in ((a, 51), (b, 0))
        ]
        return xp.concatenate(moved, axis or 0)

    def int4(x: Any, scale: Any) -> Any:
        pairs = cast(codes(wide(x) / per_slice(scale)[0], -8, 7) & 15, "uint8").reshape(-1, 2)
        return pairs[:, 0] | pairs[:, 1] << 4

    def fp8_codes(steps: Any) -> Any:
        return cast(xp.clip(steps, -448, 448), "float8_e4m3fn").reshape(shape)

    def dynamic(x: Any, encode: Callable[[Any], Any], largest: int) -> Any:
        values = wide(x)
        scale = xp.amax(xp.abs(values), over) / largest
        return encode(values / scale.reshape(spread)), scale

    def dynamic_uint8(x: Any) -> Any:
        low, high = extremes(wide(x))
        scale = (high - low) / 255
        return codes(wide(x) / scale + xp.round(-low / scale), 0, 255), scale

    def images(x: Any) -> Any:
        result = codes((wide(x) / 255 - mean) / std / 0.0187 - 14)
        # Flattening makes the transposition real.
        return xp.moveaxis(result, 3, 1).reshape(-1) if w.form == "NCHW" else result

    def resized(x: Any) -> Any:
        """Only for torch, which on a GPU cannot resize bytes."""
        planes, antialias = x.permute(0, 3, 1, 2), "opencv" not in w.operation
        planes = planes.float() if x.is_cuda else planes
        planes = xp.nn.functional.interpolate(
            planes, (224, 224), mode="bilinear", antialias=antialias
        )
        steps = (cast(planes.permute(0, 2, 3, 1), "float32") / 255 - mean) / std / 0.0187 - 14
        return cast(xp.clip(xp.round(steps), -128, 127), "int8").moveaxis(3, 1).reshape(-1)

    def ragged(*tensors: Any) -> Any:
        scales = [xp.maximum(xp.amin(x) / -128, xp.amax(x) / 127) for x in tensors]
        return [
            cast(xp.round(cast(x, "float32") / s), "int8")
            for x, s in zip(tensors, scales, strict=True)
        ]

    table: dict[str, Callable[..., Any]] = {
        "quantize MIN_COMBINED": quantize_affine,
        "quantize MIN_FIRST": quantize_affine,
        "quantize SCALED": lambda x, low, high: codes(wide(x) * (1 / scaled_step(low, high))),
        "dequantize MIN_COMBINED": dequantize_affine,
        "dequantize MIN_FIRST": dequantize_affine,
        "dequantize SCALED": lambda q, low, high: cast(wide(q) * scaled_step(low, high), dtype),
        "min_max": extremes,
        "requantization_range": used_range,
        "requantize": lambda q, low, high: requantize(q, high, -1.0, 1.0),
        "shrink": lambda q, low, high: requantize(q, high, *used_range(q, low, high)),
        "round trip": round_trip,
        "round trip, found range": lambda x, *_: round_trip(x, *extremes(wide(x))),
        "round trip gradient": masked,
        "fake_quant args": fake_quant,
        "fake_quant vars": fake_quant,
        "fake_quant args gradient": fake_gradient,
        "fake_quant vars gradient": fake_gradient,
        "concat": concat,
        "affine quantize": lambda x, scale: codes(wide(x) / per_slice(scale)[0]),
        "affine quantize int4": int4,
        "affine quantize fp8": lambda x, scale: fp8_codes(wide(x) / scale),
        "affine dequantize": lambda q, scale: cast(wide(q) * per_slice(scale)[0], dtype).reshape(
            shape
        ),
        "affine dynamic": lambda x: dynamic(x, codes, 127),
        "affine dynamic fp8": lambda x: dynamic(x, fp8_codes, 448),
        "affine dynamic uint8": dynamic_uint8,
        "calibrate": lambda x: xp.histogram(wide(x), 2048),
        "images": images,
        "resize torchvision": resized,
        "resize pillow": resized,
        "resize opencv": resized,
        "ragged batch": ragged,
    }
    return table[w.operation]
