"""Image normalisation, then any scheme of a scale and a zero point."""

from collections.abc import Callable

from gpuquant.reference.arithmetic import Values, divide, multiply, subtract, to_float32


def normalize(
    quantize: Callable[..., tuple[Values]] | None,
    pixels: Values,
    factor: Values,
    divisor: Values,
    mean: Values,
    deviation: Values,
    *affine: Values,
) -> tuple[Values]:
    x = divide(subtract(divide(multiply(to_float32(pixels), factor), divisor), mean), deviation)
    return quantize(x, *affine) if quantize else (x,)


def rescale_and_normalize(
    quantize: Callable[..., tuple[Values]] | None,
    pixels: Values,
    factor: Values,
    offset: Values,
    mean: Values,
    deviation: Values,
    second_deviation: Values,
    *affine: Values,
) -> tuple[Values]:
    """The factor is a float64."""
    x = subtract(subtract(to_float32(pixels * factor), offset), mean)
    x = divide(divide(x, deviation), second_deviation)
    return quantize(x, *affine) if quantize else (x,)
