"""The description of a .tflite model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from gpuquant import affine
from gpuquant.core.spec import Array

_Input = TypeVar("_Input")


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


class Input(NamedTuple):
    """What a preprocessor needs to know of a model, in any format."""

    tensor: Tensor
    codes: list[Tensor]
    """What the model's first operators quantize the input to, each with one scale."""


@dataclass(frozen=True)
class Operator:
    """One kind of operator in a model. `problem` says why the stock runtime cannot run it."""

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
class Signature:
    """One way to call a model. Its inputs and outputs go by their keys."""

    key: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    """What `read` finds. The inputs and outputs are those of the first subgraph."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """Both of the first subgraph, in the interpreter's order."""
    operators: tuple[Operator, ...]
    """Of all subgraphs."""
    signatures: tuple[Signature, ...] = field(default=(), hash=False)
    weight_bytes: dict[str, int] = field(default_factory=dict, hash=False)
    """For each type, the size of the model's constants."""

    def input(self, index: int | str | None = None, signature: str | None = None) -> Tensor:
        """The input with an index, a name or a key. Either may be left out where there is one."""
        signatures = {one.key: one for one in self.signatures}
        if signature is None and len(signatures) <= 1:
            inputs = self.inputs
            keyed = next(iter(signatures.values())).inputs if signatures else {}
        elif signature in signatures:
            keyed = signatures[signature].inputs
            inputs = tuple(keyed.values())
        else:
            keys = " or ".join(map(repr, signatures)) or "None, since the model has none"
            raise ValueError(f"signature is {signature!r}; expected {keys}")
        if isinstance(index, str) and index in keyed:
            return keyed[index]
        return choose_input([(tensor.name, tensor) for tensor in inputs], index)

    @property
    def runs_on_stock_runtime(self) -> bool | None:
        """Whether the stock runtime has every operator, in the version that the model asks for.

        None if all that it lacks are operators newer than itself, which a later release may have.
        """
        kinds = {operator.kind for operator in self.operators if operator.problem}
        return None if kinds == {"unknown"} else not kinds


def choose_input(inputs: Sequence[tuple[str, _Input]], wanted: int | str | None) -> _Input:
    """Picks an input by its index or its name, which may be None if there is only one."""
    for index, (name, input) in enumerate(inputs):
        if wanted in (index, name) or (wanted is None and len(inputs) == 1):
            return input
    names = ", ".join(f"{index} for {name!r}" for index, (name, _) in enumerate(inputs))
    raise ValueError(f"input is {wanted!r}; expected {names or 'a model that has an input'}")
