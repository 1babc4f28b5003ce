"""Builds a Python function out of calls in a row.

A small operation is a dozen calls of about 0.1 microseconds each. A loop that interpreted them
would double that, so they are written out and compiled, as dataclasses does for __init__. The
source holds only generated names, and is compiled once for all the functions that share it.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from gpuquant.core.symbols import Trace

Call: TypeAlias = Callable[[Sequence[Any], tuple[Any, ...], Any], Any]
"""call(operands, options, out)."""
Specialize: TypeAlias = Callable[[Sequence[Any]], Call | None]
"""Gives the call for some sizes, or None if they need another lowering."""


class FunctionBuilder:
    """Its methods take and return the names of variables."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._lines: list[str] = []
        self.constant = trace.name_of

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {self.constant(function)}({', '.join(arguments)})")
        return name

    def build(self, operands: int, result: str, wrap: Callable[[Call], Call]) -> Specialize:
        """The variables x0, x1 and so on are the call's operands."""
        trace, wrapper = self._trace, self.constant(wrap)
        trace.is_open = False
        lines = (*self._lines, f"return {result}")
        bind = _compile(len(trace.constants), tuple(trace.lines), operands, lines, wrapper)
        return bind(*trace.constants)


@lru_cache(maxsize=512)
def _compile(
    constants: int, once: tuple[str, ...], operands: int, lines: tuple[str, ...], wrapper: str
) -> Callable[..., Specialize]:
    source = [
        f"def bind({', '.join(f'c{n + 1}' for n in range(constants))}):",
        "    def specialize(sizes):",
        *(f"        {line}" for line in once),
        "        def call(operands, options, out):",
        f"            {''.join(f'x{n}, ' for n in range(operands))}= operands",
        *(f"            {line}" for line in lines),
        f"        return {wrapper}(call)",
        "    return specialize",
    ]
    namespace: dict[str, Any] = {}
    exec(compile("\n".join(source), "<gpuquant plan>", "exec"), namespace)
    return namespace["bind"]  # type: ignore[no-any-return]
