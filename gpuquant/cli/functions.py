"""A user's function, as the command line names and describes it."""

import pkgutil
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from gpuquant.arrays import cupy_arrays
from gpuquant.testing.dequantizer import DequantizerCheck
from gpuquant.testing.engine import Check
from gpuquant.testing.format import FormatCheck
from gpuquant.testing.quantizer import QuantizerCheck
from gpuquant.testing.subject import describe
from gpuquant.testing.views import Shape

_NEEDS = {
    **dict.fromkeys(("type", "to_array", "symmetric", "format"), "function"),
    **dict.fromkeys(("ignore", "large", "timeout"), "function"),
    **dict.fromkeys(("block", "dequantize"), "format"),
    "scale_dtype": "dequantize",
}
_CLASHES = {"type": "format", "symmetric": "format"}


def check_options(options: Namespace) -> None:
    given = {name for name, value in vars(options).items() if value not in (None, [])}
    given -= {name for name, value in vars(options).items() if value is False}
    for name in sorted(given):
        if name in _NEEDS and _NEEDS[name] not in given:
            raise ValueError(f"{flag(name)} needs {flag(_NEEDS[name])}")
        if _CLASHES.get(name) in given:
            raise ValueError(f"{flag(name)} does not go with {flag(_CLASHES[name])}")
    if options.timeout is not None and not 0 < options.timeout <= 10**5:
        raise ValueError(f"--timeout is {options.timeout}; expected up to 100,000 seconds")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Trial:
    """All that another process needs to check the function."""

    on_gpu: bool
    function: str
    to_array: str | None
    type: str | None
    format: str | None
    block: Any
    dtype: str | None
    scale_dtype: str | None
    dequantize: bool
    ignore: Sequence[str]
    symmetric: bool = False
    large: bool = False
    timed: Sequence[Shape] = ()
    parameters: Sequence[tuple[float, int]] = ()
    """A benchmark's shapes, and its scale and zero point, in place of the check's own."""

    @classmethod
    def of(cls, options: Namespace, on_gpu: bool) -> "Trial":
        given = {f.name: getattr(options, f.name) for f in fields(cls) if f.name in options}
        given["block"] = _block(options.block)
        return cls(on_gpu, **given)

    def load(self) -> tuple[Callable[..., Any], Callable[[Any], Any] | None]:
        """The function, and what makes its arrays."""
        function = load_function("--function", self.function)
        if self.to_array:
            return function, load_function("--to-array", self.to_array)
        return function, cupy_arrays.library().from_numpy if self.on_gpu else None

    def check(self) -> Check:
        function, to_array = self.load()
        shared = to_array, self.ignore, self.large
        if not self.format:
            codes, floats = self.type or "int8", self.dtype or "float32"
            return QuantizerCheck(function, codes, self.symmetric, floats, *shared, self.parameters)
        if self.dequantize:
            types = self.format, self.block, self.scale_dtype, self.dtype
            return DequantizerCheck(function, *types, to_array, self.ignore, self.large)
        return FormatCheck(function, self.format, self.block, self.dtype or "bfloat16", *shared)


def _block(text: str | None) -> int | str | tuple[int, ...] | None:
    if text in (None, "row", "tensor"):
        return text
    if not re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})?", text or ""):
        raise ValueError(f"--block is {text!r}; expected one like 32, 128x128, row or tensor")
    sides = tuple(map(int, str(text).split("x")))
    return sides if len(sides) == 2 else sides[0]


def load_function(option: str, name: str) -> Callable[..., Any]:
    """As with `python -m`, modules in the current directory are found."""
    sys.path.insert(0, str(Path.cwd()))
    expected = "expected a function as module:name"
    try:
        function = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        cause = describe(error)
        raise ValueError(f"{option} {name} cannot be loaded ({cause}); {expected}") from error
    if not callable(function):
        raise ValueError(f"{option} {name} is a {type(function).__name__}; {expected}")
    return function  # type: ignore[no-any-return]
