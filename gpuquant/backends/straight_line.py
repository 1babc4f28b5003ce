"""Builds a Python function out of calls in a row.

A small operation is a dozen calls of about 0.1 microseconds each. A loop that interpreted them
would double that, so they are written out and compiled, as dataclasses does for __init__. The
source holds only generated names, and is compiled once for all the functions that share it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


class FunctionBuilder:
    """Its methods take and return the names of variables."""

    def __init__(self) -> None:
        self._constants: list[Any] = []
        self._lines: list[str] = []

    def constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants)}"

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        self._constants.append(function)
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = c{len(self._constants)}({', '.join(arguments)})")
        return name

    def build(self, operands: int, result: str) -> Callable[..., Any]:
        """run(operands, out). Its variables x0, x1 and so on are the operands."""
        body = "\n        ".join([*self._lines, f"return {result}"])
        return _factory(len(self._constants), operands, body)(*self._constants)


@lru_cache(maxsize=512)
def _factory(constants: int, operands: int, body: str) -> Callable[..., Callable[..., Any]]:
    source = f"""
def bind({", ".join(f"c{n + 1}" for n in range(constants))}):
    def run(operands, out):
        {"".join(f"x{n}, " for n in range(operands))}= operands
        {body}
    return run"""
    namespace: dict[str, Any] = {}
    exec(compile(source, "<gpuquant plan>", "exec"), namespace)
    return namespace["bind"]  # type: ignore[no-any-return]
