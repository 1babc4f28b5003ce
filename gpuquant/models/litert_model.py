"""The description of a .tflite model."""

from dataclasses import dataclass
from typing import Any

from gpuquant import affine
from gpuquant.core.spec import Array


@dataclass(frozen=True)
class Tensor:
    """An input or output. `scale` is 0 if it is not quantized."""

    name: str
    shape: tuple[int, ...]
    """-1 where the model takes any size."""
    dtype: str
    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None

    @property
    def is_quantized(self) -> bool:
        return self.scale != 0

    @property
    def rounding(self) -> str:
        """That of LiteRT's default interpreter."""
        return "reciprocal_even" if self.axis is None else "divide_away"

    def quantize(self, x: Any) -> Array:
        """Codes for this tensor, or x itself if the tensor is not quantized."""
        if not self.is_quantized:
            return x
        return affine.quantize(
            x, self.scale, self.zero_point, self.dtype, axis=self.axis, rounding=self.rounding
        )

    def dequantize(self, codes: Any) -> Array:
        """The values of this tensor's codes, or the array itself if the tensor is not quantized."""
        if not self.is_quantized:
            return codes
        return affine.dequantize(
            codes, self.scale, self.zero_point, axis=self.axis, code_type=self.dtype
        )


@dataclass(frozen=True)
class Operator:
    name: str
    kind: str
    """"builtin", "select_tf", "custom", or "unknown" for a built-in newer than the runtime."""
    count: int
    """0 for one that the model declares and never uses."""
    is_experimental: bool
    versions: tuple[int, ...]
    problem: str | None
    """Why the stock runtime refuses the model on account of this operator, or None."""


@dataclass(frozen=True)
class Model:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """Both of the first subgraph, in the interpreter's order."""
    operators: tuple[Operator, ...]
    """Of all subgraphs."""

    def input(self, index: int | None = None) -> Tensor:
        """The input at an index, which may be left out if there is only one."""
        if index is None and len(self.inputs) == 1:
            return self.inputs[0]
        if index is None or not 0 <= index < len(self.inputs):
            names = ", ".join(f"{n} for {tensor.name!r}" for n, tensor in enumerate(self.inputs))
            raise ValueError(f"input is {index}; expected {names}")
        return self.inputs[index]

    @property
    def runs_on_stock_runtime(self) -> bool | None:
        """Whether the stock runtime has every operator, in the version that the model asks for.

        None if all that it lacks are operators newer than itself, which a later release may have.
        """
        kinds = {operator.kind for operator in self.operators if operator.problem}
        return None if kinds == {"unknown"} else not kinds
