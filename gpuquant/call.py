"""One call of a public function: where its arrays live, and the trip to a backend and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuquant import backends
from gpuquant.arrays import Array, Library, locate, move
from gpuquant.arrays.span import Span
from gpuquant.backends.protocol import Parameter
from gpuquant.dtypes import FLOATS, DType, describe, float32, is_real, label_of
from gpuquant.geometry import Layout, check_axis, split
from gpuquant.scheme import Scheme


class Call:
    """Adopts the main input, which decides the device, the backend and the kind of the results.

    An input whose type is not `accepted` is converted to float32 if that is accepted. `view`
    first reads its bits as another type.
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
        self,
        argument: str,
        value: Any,
        accepted: tuple[DType, ...] = FLOATS,
        axis: Any = None,
        view: DType | None = None,
    ) -> None:
        home, given = locate(argument, value, float32 not in accepted)
        if view is not None:
            given = home.reinterpret(given, view)
        dtype = home.dtype(given)
        if view is None and (label := label_of(dtype)):
            raise TypeError(f"{argument} holds {label} codes; only affine.dequantize takes them")
        if dtype not in accepted:
            dtype = conversion(argument, dtype, accepted)
        self.shape = shape = given.shape
        if axis is None:
            self.layout, self.slices_shape = (1, 1, math.prod(shape)), ()
        else:
            self.slice_along(axis)
        self.backend, library = backends.select(home)
        dense = home.dense(given, dtype)
        self.input = dense if library is home else move(dense, home, library)
        self.home, self.library, self.dtype = home, library, dtype
        self._given = [(argument, home, given)]

    def slice_along(self, axis: Any) -> None:
        if axis is None:
            self.layout, self.slices_shape = (1, 1, math.prod(self.shape)), ()
        else:
            self.layout = split(self.shape, check_axis(axis, len(self.shape)))
            self.slices_shape = self.layout[1:2]

    def holds(self, argument: str, value: Any, dtype: DType) -> bool:
        """Whether a parameter is already what a backend takes, so that adopting it is free."""
        library = self.library
        is_alike = type(value) is type(self.input) and library is self.home
        if is_alike and library.holds(value, self.slices_shape, dtype):
            self._given.append((argument, library, value))
            return True
        return False

    def adopt_all(self, argument: str, arrays: Sequence[Array]) -> list[Array]:
        """As adopt, for many arrays of the caller's library, in the input's type."""
        home, dtype = self.home, self.dtype
        if self.library is home and {*map(home.dtype, arrays)} <= {dtype}:
            return [home.dense(array, dtype) for array in arrays]
        return [self.adopt(argument, array, dtype) for array in arrays]

    def adopt(self, argument: str, value: Any, dtype: DType) -> Array:
        """Another array of the call, dense and where the work is done."""
        source, array = locate(argument, value, dtype.kind in "iu")
        home, library = self.home, self.library
        shares_gpu = source is not home and None not in (source.device, home.device)
        # Nothing would order the work of another device or another library's stream.
        if shares_gpu and (source.device, source.stream()) != (home.device, home.stream()):
            raise ValueError(f"{argument} is in {source}; expected {home}, or the host")
        found = source.dtype(array)
        if found != dtype and not is_real(found):
            raise TypeError(f"{argument} has dtype {found}; expected real numbers")
        self._given.append((argument, source, array))
        dense = source.dense(array, dtype)
        if source is library or (shares_gpu and library is home):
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
        results = self.allocate(scheme, self.shape, out)
        if self.layout[1]:
            inputs = (self.input,) if other_input is None else (self.input, other_input)
            self.backend.run(scheme, self.layout, self.library, inputs, parameters, results)
        return results

    def allocate(self, scheme: Scheme, shape: tuple[int, ...], out: Any) -> list[Array]:
        """The output, of `shape`, and the reports."""
        library = self.library
        if scheme.output is None:
            results = []
        elif out is None:
            results = [library.empty_output(shape, scheme.output)]
        else:
            results = [self.writable(out, shape, scheme.output)]
        for dtype in scheme.reports:
            results.append(library.empty(self.slices_shape, dtype))
        return results

    def export(self, results: list[Array], out: Any = None) -> list[Array]:
        """Results as the caller's kind of array, the first of them in `out` if that is given."""
        home = self.home
        if self.library is not home:
            results = [move(result, self.library, home) for result in results]
        if out is not None:
            home.assign(out, results[0])
            results[0] = out
        return results if home.export is None else home.export(results)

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
        if self.library is home and target.is_dense and home.is_plain(out):
            return out
        return self.library.empty(shape, dtype)


def conversion(argument: str, dtype: DType, accepted: tuple[DType, ...]) -> DType:
    native = dtype.newbyteorder("=")
    if native in accepted:
        return accepted[accepted.index(native)]
    if float32 in accepted and is_real(dtype):
        return float32
    expected = "real numbers" if float32 in accepted else describe(accepted)
    raise TypeError(f"{argument} has dtype {dtype}; expected {expected}")
