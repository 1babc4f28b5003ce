"""Image normalisation, then any scheme of a scale and a zero point."""

from collections.abc import Callable

from gpuquant.reference.arithmetic import Values, divide, subtract, to_float32


def normalize(
    quantize: Callable[..., tuple[Values]] | None,
    pixels: Values,
    divisor: Values,
    mean: Values,
    deviation: Values,
    *affine: Values,
) -> tuple[Values]:
    x = divide(subtract(divide(to_float32(pixels), divisor), mean), deviation)
    return quantize(x, *affine) if quantize else (x,)
