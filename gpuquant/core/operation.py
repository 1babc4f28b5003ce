"""An operation: a planner, and what frameworks need to know beside its plans."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from gpuquant.core.plan import Plan
from gpuquant.core.spec import Array

Result = TypeVar("Result")
Gradient: TypeAlias = Callable[
    [Array, Sequence[Any], tuple[Any, ...], Sequence[bool]], Sequence[Array]
]
"""gradient(upstream, operands, options, wanted) gives one for each of the first few operands. The
others' are zero. It may leave out those that are not wanted."""


@dataclass(eq=False)
class Operation(ABC, Generic[Result]):
    """The planner takes the operands' specs by position, and the options by keyword.

    Operands are arrays and numbers, whose values are read at run time. Options are fixed in the
    plan. The first operand decides the kind and the device of the results.
    """

    planner: Callable[..., Plan]
    result_type: type | None = None
    """The tuple class of several results."""
    gradient: Gradient | None = None
    """The gradient of the first result. Without one, results count as constants."""
    repeated_operands: Sequence[str] = ()
    """For any number of operands, the names of the lists that they come from in turn."""
    has_quantized_results: bool = False
    """Whether TensorFlow's own operation gives its codes a type such as qint8."""
    is_traceable: bool = True
    """False if its caller hands it arrays that must be real, as when it changes them."""
    as_onnx: Callable[..., Array] | None = None
    """as_onnx(node, slicing, inputs, options) builds it from node(type, *inputs, **attributes)."""

    def __post_init__(self) -> None:
        code = self.planner.__code__
        self.option_names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        self.__module__, self.name = self.planner.__module__, self.planner.__name__.lstrip("_")
        OPERATIONS[self.name] = self

    def operand_name(self, position: int) -> str:
        if not self.repeated_operands:
            return self.planner.__code__.co_varnames[position]
        index, kind = divmod(position, len(self.repeated_operands))
        return f"{self.repeated_operands[kind]}[{index}]"

    # Three options describe the tensor, and mean the same in every planner that has them. Adapters
    # use these methods, and so need no option's name.

    def with_axis(self, options: Sequence[Any], axis: int | None) -> tuple[Any, ...]:
        """The options for a tensor whose slices lie along another axis."""
        pairs = zip(self.option_names, options, strict=True)
        return tuple(axis if name == "axis" else value for name, value in pairs)

    def with_shape(self, options: Sequence[Any], shape: Any) -> tuple[Any, ...]:
        """The options for a tensor of another shape, where the caller has stated one."""
        pairs = zip(self.option_names, options, strict=True)
        return tuple(shape if name == "shape" and old is not None else old for name, old in pairs)

    def stated_shape(self, options: Sequence[Any]) -> Any:
        return dict(zip(self.option_names, options, strict=True)).get("shape")

    def code_type(self, options: Sequence[Any]) -> Any:
        """The type that the caller named for the codes, or None. It is always the first option."""
        return options[0] if self.option_names[:1] == ("dtype",) else None

    def pack(self, results: Sequence[Array]) -> Any:
        """The results as `run` returns them: one array, or a tuple."""
        if self.result_type is None:
            return results[0]
        return tuple(results) if self.result_type is tuple else self.result_type(*results)

    def unpack(self, packed: Any) -> Sequence[Array]:
        return (packed,) if self.result_type is None else packed

    @abstractmethod
    def plan(self, signatures: Sequence[Any], options: Sequence[Any]) -> Plan:
        """Checks everything but the operands' values."""

    @abstractmethod
    def run(self, operands: Sequence[Any], options: tuple[Any, ...], out: Array = None) -> Result:
        """`options` are in the order of the planner's keywords. `out` takes the first result."""

    def __reduce__(self) -> str:
        """Pickled by name, as a function is, so that it can be sent to a worker."""
        return self.planner.__name__


OPERATIONS: dict[str, Operation[Any]] = {}


def not_twice(*arguments: Any) -> Sequence[Array]:
    """The gradient of an operation that is itself a gradient. Zero would be wrong."""
    raise RuntimeError("gpuquant cannot differentiate twice: its gradients have no gradient")
