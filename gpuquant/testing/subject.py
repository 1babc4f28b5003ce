"""Calls a user's quantizer, and reads what it gives back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.core.codes import Code
from gpuquant.testing.compare import as_arrays, find_mismatch
from gpuquant.testing.probes import Layout


class NoCodes(Exception):
    """The function raised an error, or gave something that cannot be its codes."""

    def __init__(self, kind: str, actual: str, expected: str | None = None) -> None:
        self.kind, self.actual, self.expected = kind, actual, expected


class NoSuchView(Exception):
    """The function's kind of array cannot be viewed so, as torch cannot be reversed."""


class Subject:
    def __init__(
        self, function: Callable[..., Any], code: Code, to_array: Callable[[Any], Any] | None
    ) -> None:
        self._function, self._code, self._to_array = function, code, to_array or np.asarray
        self._packs = False
        self.other_dtype: str | None = None
        """Set if it gives its codes in another type than they should have."""
        self.changed_input: tuple[NDArray[Any], float, int] | None = None
        """The shortest arguments whose array it has written to."""

    def __call__(
        self, flat: NDArray[np.float32], scale: float, zero_point: int, layout: Layout | None = None
    ) -> NDArray[np.float64]:
        """The codes, flat. The view is made after the conversion, which would tidy it."""
        try:
            x = whole = self._to_array(flat.copy())
        except Exception as error:
            raise ValueError(f"to_array fails on a NumPy array: {describe(error)}") from error
        size = (layout.view(flat) if layout else flat).size
        try:
            x = layout.view(x) if layout else x
        except Exception as error:
            raise NoSuchView from error
        try:
            with np.errstate(all="ignore"):
                # On a GPU, an error may only show when the result is fetched.
                result = as_arrays(self._function(x, scale, zero_point))[0]
        except (Exception, SystemExit) as error:
            raise NoCodes("raises", describe(error)) from error
        is_shortest = not self.changed_input or flat.size < self.changed_input[0].size
        with suppress(TypeError):  # An array that we cannot read.
            if is_shortest and find_mismatch(whole, self._to_array(flat.copy())):
                self.changed_input = flat, scale, zero_point
        return self._read(result, size)

    def _read(self, result: NDArray[Any], size: int) -> NDArray[np.float64]:
        code, codes = self._code, np.ravel(result)
        if code.is_packed and size > 1:  # One code fills a byte either way.
            self._packs = codes.size != size and codes.itemsize == 1
        found = f"{result.dtype}{list(result.shape)}"
        if codes.size != ((size + 1) // 2 if self._packs else size) or codes.dtype.kind in "OSUc":
            raise NoCodes("wrong type or size", found, f"{size} codes of {code.dtype}")
        if self._packs:
            codes = unpack(codes, code, size)
        elif code.is_float8 and codes.dtype == np.uint8:
            codes = codes.view(code.dtype)
        elif code.is_packed and codes.dtype == np.uint8 and codes.max(initial=0) < 16:
            codes = codes.view(code.dtype)  # The four bits alone, with no sign before them.
        elif codes.dtype != code.dtype and not (code.is_packed and codes.dtype.kind in "iu"):
            self.other_dtype = str(codes.dtype)
        with np.errstate(invalid="ignore"):
            return codes.astype(np.float64)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()


def unpack(packed: NDArray[Any], code: Code, size: int) -> NDArray[Any]:
    halves = packed.view(np.uint8)
    return np.stack([halves & 15, halves >> 4], -1).ravel()[:size].view(code.dtype)
