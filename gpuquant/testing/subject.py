"""Calls a user's function on its own kind of array, and fetches what it gives back."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import Library, is_native, signature
from gpuquant.core.dtypes import FLOATS, DType, float16, float32, is_from_ml_dtypes, quint8
from gpuquant.frameworks import locate
from gpuquant.testing.compare import as_arrays
from gpuquant.testing.views import View

Arguments = tuple[Any, ...]
Results = list[NDArray[Any]]
_SAMPLE = np.array([1.2345678, -0.3456789, 77.654321, 0], float32)
"""Each of the three float types rounds these differently."""


class NoResult(Exception):
    """The function raised an error, or gave something that cannot be its result."""

    def __init__(self, kind: str, actual: str, expected: str | None = None) -> None:
        self.kind, self.actual, self.expected = kind, actual, expected


class NoSuchView(Exception):
    """The function's kind of array has no such view. A torch tensor cannot be reversed."""


class Subject:
    """The function under test, with the means to make its inputs and to fetch its results.

    `dtype` is the float type whose values the function really gets, which `to_array` may change.
    With no `input_dtype`, as for a dequantizer, every array keeps its type.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        to_array: Callable[[Any], Any] | None,
        input_dtype: DType | None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is {function!r}; expected a function")
        self.function, self._to_array = function, to_array or np.asarray
        try:
            sample = self._to_array(_SAMPLE.copy())
        except Exception as error:
            raise ValueError(f"to_array fails on a NumPy array: {describe(error)}") from error
        self.library: Library | None = None
        """The library of its arrays, or None unless that is NumPy, CuPy or torch."""
        self.dtype, self.on_gpu, self._casts = input_dtype or float32, False, False
        with suppress(TypeError):  # gpuquant may not know this kind of array.
            library = locate("x", sample)[0].library
            self.library = library if is_native(signature(sample)) else None
            self.on_gpu = library.device is not None
            if input_dtype:
                self._follow_any_cast(as_arrays(sample)[0])
        if self.library and self.on_gpu:
            # Without CuPy every upload fails. It fails here, so that the function gets no blame.
            self.library.from_numpy(_SAMPLE)
        self._keeps_types = input_dtype is None
        self.as_bytes: DType | None = None
        """A type of 8 bits that the function takes as uint8."""
        self.last_call: Arguments = ()
        self.changed_input: Arguments | None = None
        """The smallest arguments that the function has been seen to overwrite."""
        self.before_call: Callable[[Arguments], None] = lambda arguments: None

    def _follow_any_cast(self, sample: NDArray[Any]) -> None:
        held = [t for t in FLOATS if np.array_equal(sample.ravel(), _SAMPLE.astype(t))]
        if not held:
            raise ValueError(
                f"to_array turns {_SAMPLE} into {sample}; expected those values in a float type"
            )
        self._casts = held[0] != float32
        if not self._casts and self.dtype != float32:
            self._casts = True  # This holds unless `to_array` takes float16 and keeps it.
            with suppress(Exception):
                self._casts = as_arrays(self._to_array(float16.type(_SAMPLE)))[0].dtype != float16
        self.dtype = held[0] if self._casts else self.dtype

    def send(self, value: Any) -> Any:
        """Copies a value into the function's kind of array, which it may keep or change."""
        if not isinstance(value, np.ndarray):
            return value
        if value.ndim == 2 and not len(value):
            # NumPy gives an empty array strides of 0, which torch would keep and kernels refuse.
            return self.send(np.zeros((1, value.shape[1]), value.dtype))[:0]
        if self.as_bytes is not None and value.dtype == self.as_bytes:
            value = value.view(quint8)
        if self._casts:
            return self._to_array(value.astype(float32, "C"))
        # torch.from_numpy, for one, takes no bfloat16 or FP8.
        if self.library and (self._keeps_types or is_from_ml_dtypes(value.dtype)):
            is_bytes = "float8" in value.dtype.name and not self.library.has_float8
            return self.library.from_numpy((value.view(quint8) if is_bytes else value).copy())
        return self._to_array(value.copy())

    def __call__(
        self, arguments: Arguments, view: View | None = None, stale: Sequence[Any] = ()
    ) -> Results:
        """Calls the function. `view` is applied to the first argument after `to_array` copies it.

        Arrays like those in `stale` are made and freed first, so that results reuse their memory.
        """
        first, *others = arguments
        memory = view.memory_for(first) if view else first
        self.last_call = (view.of(memory, first.shape), *others) if view else arguments
        self.before_call(self.last_call)
        sent = self.guarded(lambda: [self.send(value) for value in (memory, *others)])
        try:
            x = view.of(sent[0], first.shape) if view else sent[0]
        except Exception as error:
            raise NoSuchView from error
        self.guarded(lambda: self._leave_behind(stale))
        # On a GPU, an error may only show when the result is fetched.
        results: Results = self.guarded(lambda: fetch(self.function(x, *sent[1:])))
        if not self.changed_input or first.size < self.changed_input[0].size:
            with suppress(TypeError):
                if any(map(self._has_changed, sent, (memory, *others))):
                    self.changed_input = self.last_call
        return results

    def guarded(self, call: Callable[[], Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return call()
        except (Exception, SystemExit) as error:
            raise NoResult("raises", describe(error)) from error

    def device_works(self) -> bool:
        """After an illegal access, CUDA fails every later call of the process."""
        try:
            if self.library:
                self.library.wait()
        except Exception:
            return False
        return True

    def _has_changed(self, sent: Any, original: Any) -> bool:
        if not isinstance(original, np.ndarray):
            return False
        now = as_arrays(sent)[0].ravel()
        if self._casts:
            return not np.array_equal(np.float32(now), np.float32(original.ravel()), equal_nan=True)
        return not np.array_equal(now.view(quint8), original.ravel().view(quint8))

    def _leave_behind(self, stale: Sequence[NDArray[Any]]) -> None:
        if library := self.library:
            sources = [*map(library.from_numpy, stale)]
            targets = [library.empty(array.shape, array.dtype) for array in stale]
            for target, source in zip(targets, sources, strict=True):
                library.assign(target, source)


def fetch(result: Any) -> Results:
    parts = (
        tuple(result) if isinstance(result, list) and result and _is_array(result[0]) else result
    )
    return as_arrays(tuple(p for p in parts if p is not None) if type(parts) is tuple else parts)


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def describe(error: BaseException) -> str:
    """Describes an error. One with no text, as from a bare assert, shows its line of code."""
    frames = traceback.extract_tb(error.__traceback__)
    text = str(error) or (frames[-1].line if frames else "")
    return f"{type(error).__name__}: {text}".strip()


def type_and_shape(array: NDArray[Any]) -> str:
    return f"{array.dtype}{list(array.shape)}"
