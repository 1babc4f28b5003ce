"""One call of a public function: where its arrays live, and the trip to a backend and back."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuquant import backends
from gpuquant.arrays import Array, Library, locate, move
from gpuquant.arrays.span import Span
from gpuquant.backends.protocol import Parameter
from gpuquant.dtypes import FLOATS, DType, describe, float32, is_real
from gpuquant.scheme import Layout, Scheme


class Call:
    """Adopts the main input, which decides the device, the backend and the kind of the results.

    An input whose type is not `accepted` is converted to float32 if that is accepted.
    """

    __slots__ = (
        "_given",
        "backend",
        "dtype",
        "home",
        "input",
        "layout",
        "library",
        "shape",
        "slices_shape",
    )
    home: Library
    """The caller's library."""
    library: Library
    """Where the work is done: `home`, unless use_backend sends it to the other side."""
    layout: Layout
    slices_shape: tuple[int, ...]
    """The shape of parameters and reports."""

    def __init__(
        self, argument: str, value: Any, accepted: tuple[DType, ...] = FLOATS, axis: Any = None
    ) -> None:
        home, given = locate(argument, value)
        dtype = home.dtype(given)
        if dtype not in accepted:
            dtype = _conversion(argument, dtype, accepted)
        shape = given.shape
        if axis is None:
            self.layout, self.slices_shape = (1, 1, math.prod(shape)), ()
        else:
            self.layout = split(shape, check_axis(axis, len(shape)))
            self.slices_shape = self.layout[1:2]
        self.backend, library = backends.select(home)
        dense = home.dense(given, dtype)
        self.input = dense if library is home else move(dense, home, library)
        self.home, self.library, self.dtype, self.shape = home, library, dtype, shape
        self._given = [(argument, home, given)]

    def adopt(self, argument: str, value: Any, dtype: DType) -> Array:
        """Another array of the call, dense and where the work is done."""
        source, array = locate(argument, value)
        home, library = self.home, self.library
        is_foreign = source is not home and None not in (source.device, home.device)
        # Nothing would order the work of another device or another library's stream.
        if is_foreign and (source.device, source.stream()) != (home.device, home.stream()):
            raise ValueError(f"{argument} is in {source}; expected {home}, or the host")
        found = source.dtype(array)
        if found != dtype and not is_real(found):
            raise TypeError(f"{argument} has dtype {found}; expected real numbers")
        self._given.append((argument, source, array))
        dense = source.dense(array, dtype)
        if source is library or None not in (source.device, library.device):
            return dense
        return move(dense, source, library)

    def run(
        self,
        scheme: Scheme,
        parameters: Sequence[Parameter] = (),
        out: Any = None,
        other_input: Array = None,
    ) -> list[Array]:
        """The output, if the scheme has one, then the reports. `export` finishes them."""
        library, layout = self.library, self.layout
        if scheme.output is None:
            results = []
        elif out is None:
            results = [library.empty(self.shape, scheme.output)]
        else:
            results = [self.writable(out, self.shape, scheme.output)]
        for dtype in scheme.reports:
            results.append(library.empty(self.slices_shape, dtype))
        if layout[1]:
            inputs = (self.input,) if other_input is None else (self.input, other_input)
            self.backend.run(scheme, layout, library, inputs, parameters, results)
        return results

    def export(self, results: list[Array], out: Any = None) -> list[Array]:
        """Results as the caller's kind of array, the first of them in `out` if that is given."""
        home = self.home
        if self.library is not home:
            results = [move(result, self.library, home) for result in results]
        if out is not None:
            home.assign(out, results[0])
            results[0] = out
        if home.export is None:
            return results
        return home.export(results, [array for _, _, array in self._given])

    def writable(self, out: Any, shape: tuple[int, ...], dtype: DType) -> Array:
        """Checks `out`, and returns it, or a stand-in if a kernel cannot write to it."""
        home = self.home
        if home.export is not None:
            raise TypeError(f"out is given, but {home.name} arrays cannot be written to")
        library, array = locate("out", out)
        if library is not home or (array is not out and not isinstance(out, np.ndarray)):
            raise TypeError(
                f"out is a {type(out).__name__} in {library}; expected an array in {home}"
            )
        if home.dtype(out) != dtype:
            raise TypeError(f"out has dtype {home.dtype(out)}; expected {dtype}")
        if out.shape != shape:
            raise ValueError(f"out has shape {tuple(out.shape)}; expected {tuple(shape)}")
        target = Span(home, out)
        if not home.is_writable(out) or target.repeats:
            raise ValueError(
                "out is read-only, broadcast or tracked by autograd; expected writable"
            )
        for argument, source, given in self._given:
            if source.device == home.device and target.collides_with(Span(source, given)):
                raise ValueError(
                    f"out overlaps {argument} in part; expected the very same elements, or none"
                )
        if self.library is home and target.is_dense:
            return out
        return self.library.empty(shape, dtype)


def check_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis is {axis!r}; expected an integer or None")
    if not -rank <= axis < rank:
        accepted = f"{-rank} to {rank - 1}, or None" if rank else "None"
        raise ValueError(f"axis is {axis} for an input of rank {rank}; expected {accepted}")
    return operator.index(axis) % rank


def split(shape: tuple[int, ...], axis: int) -> Layout:
    if shape[axis] == 1:
        return 1, 1, math.prod(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _conversion(argument: str, dtype: DType, accepted: tuple[DType, ...]) -> DType:
    native = dtype.newbyteorder("=")
    if native in accepted:
        return accepted[accepted.index(native)]
    if float32 in accepted and is_real(dtype):
        return float32
    expected = "real numbers" if float32 in accepted else describe(accepted)
    raise TypeError(f"{argument} has dtype {dtype}; expected {expected}")
