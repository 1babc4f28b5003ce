"""An operation: a planner, and what frameworks need to know beside its plans."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from gpuquant.core.plan import Plan
from gpuquant.core.spec import Array

Result = TypeVar("Result")
Gradient: TypeAlias = Callable[[Array, Sequence[Any], tuple[Any, ...]], Sequence[Array]]
"""gradient(upstream, operands, options) gives one for each of the first few operands."""


class Operation(ABC, Generic[Result]):
    """The planner takes the operands' specs by position, and the options by keyword.

    Operands are arrays and numbers, whose values are read at run time. Options are fixed in the
    plan. The first operand decides the kind and the device of the results.
    """

    def __init__(
        self,
        planner: Callable[..., Plan],
        result_type: type | None,
        gradient: Gradient | None,
        repeated_operands: Sequence[str],
    ) -> None:
        self.planner, self.result_type, self.gradient = planner, result_type, gradient
        self.__module__, self.name = planner.__module__, planner.__name__
        code = planner.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._operand_names, self.option_names = (
            names[: code.co_argcount],
            names[code.co_argcount :],
        )
        self._repeated = repeated_operands

    def operand_name(self, position: int) -> str:
        if not self._repeated:
            return self._operand_names[position]
        index, kind = divmod(position, len(self._repeated))
        return f"{self._repeated[kind]}[{index}]"

    def pack(self, results: Sequence[Array]) -> Any:
        """The results as `run` returns them: one array, or a tuple."""
        return results[0] if self.result_type is None else tuple.__new__(self.result_type, results)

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
        return self.name
