"""Turns a plan into one function, which checks host values, allocates, packs bytes and launches.

For quantize on NumPy it is, in effect:

    def run(operands, out):
        x0, x1, x2 = operands
        check(x1, x2)
        codes, low, high = empty_codes(), empty_low(), empty_high()
        launch(pack(address(x0), address(codes), address(low), address(high), 0, x1, 0, x2, ...))
        return QuantizeV2(codes, low, high)
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller, setitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY, Library
from gpuquant.backends.job import job_struct
from gpuquant.backends.out import check_out, check_outside_list, overlap_checks
from gpuquant.backends.protocol import Backend
from gpuquant.backends.straight_line import FunctionBuilder
from gpuquant.core.dtypes import is_from_ml_dtypes, quint8
from gpuquant.core.geometry import Layout
from gpuquant.core.plan import Buffer, Dense, HostCall, Parameter, Plan, Scalar, Step, Strided
from gpuquant.core.spec import Array, Spec


def lower(
    plan: Plan,
    operands: Sequence[Spec],
    out: Spec | None,
    result_type: type | None,
    backend: Backend,
    library: Library,
) -> Callable[..., Any]:
    """run(operands, out). The work is done in `library`, which is on the backend's side."""
    lowering = _Lowering(backend, library, operands[0].library)
    if out is not None:
        lowering.write_to(out, plan, operands)
    for step in plan.steps:
        if type(step) is HostCall:
            lowering.number(step)
        elif type(step) is Step:
            lowering.launch(step)
    results = [lowering.result(buffer) for buffer in (*plan.outputs, *plan.reports)]
    code = lowering.code
    if result_type is not None:
        results = [
            code.call(
                tuple.__new__, code.constant(result_type), f"({''.join(r + ', ' for r in results)})"
            )
        ]
    return backend.enter(code.build(len(operands), results[0]), library)


class _Lowering:
    """Its methods add the code that makes a value, once, and return the name of its variable."""

    def __init__(self, backend: Backend, library: Library, caller: Library) -> None:
        self.code = FunctionBuilder()
        self._backend, self._library, self._caller = backend, library, caller
        self._arrays: dict[Any, tuple[str, Library]] = {}
        self._addresses: dict[str, str] = {}
        self._numbers: dict[int, str] = {}
        self._out: tuple[Buffer, Spec] | None = None

    def write_to(self, out: Spec, plan: Plan, operands: Sequence[Spec]) -> None:
        output = plan.outputs[0]
        check_out(out, output, self._caller)
        for operand, check in overlap_checks(out, operands, plan.in_place):
            first = self._address(f"x{operand.position}", operand.library)
            self.code.call(check, f"{self._address('out', out.library)} - {first}")
        if operands[0].pieces:
            self.code.call(
                partial(check_outside_list, out), self._address("out", out.library), "x0"
            )
        if self._library is self._caller and out.is_plain and out.is_dense(output.order):
            self._arrays[output] = "out", self._library
        self._out = output, out

    def launch(self, step: Step) -> None:
        if type(step.geometry) is Layout and not step.geometry.channels:
            return  # There is no slice, and so neither an element nor a report.
        run = self._backend.bind(step.scheme, step.geometry, self._library)
        parameter_sets = (step.parameters, *step.further_channels)
        if self._backend.is_compiled:
            addresses = [self._address(*self._array(a)) for a in (*step.inputs, *step.results)]
            pack = job_struct(step.scheme).pack
            jobs = [self.code.call(pack, *addresses, *map(self._words, p)) for p in parameter_sets]
            self.code.call(run, " + ".join(jobs))
        else:
            groups = (step.inputs, [p for one in parameter_sets for p in one], step.results)
            self.code.call(run, *(f"[{', '.join(map(self._in_numpy, g))}]" for g in groups))
        for result in step.results:
            if type(result) is Dense:
                self._write_back(f"x{result.operand.position}", self._for_caller(result))

    def number(self, value: Parameter) -> str:
        """A value for all slices, as a Python number."""
        if type(value) is Scalar:
            operand = value.operand
            name = f"x{operand.position}"
            if operand.scalar_type in (float, int, bool):
                return name
            if id(value) not in self._numbers:
                self._numbers[id(value)] = self.code.call(
                    int if operand.dtype.kind in "iu" else float, f"{name}.item()"
                )
        elif type(value) is not HostCall:
            return self.code.constant(value)
        elif id(value) not in self._numbers:
            arguments = map(self._on_host, value.arguments)
            self._numbers[id(value)] = self.code.call(value.function, *arguments)
        return self._numbers[id(value)]

    def result(self, buffer: Buffer) -> str:
        name, code, caller = self._for_caller(buffer), self.code, self._caller
        label = buffer.label
        if self._out is not None and self._out[0] is buffer:
            out = self._out[1]
            if label and out.dtype != quint8 and name != "out":
                name = code.call(caller.labelled, name, code.constant(label))
            self._write_back("out", name)
            name, label = "out", label if out.dtype == quint8 and not out.label else None
        if label:
            return code.call(caller.labelled, name, code.constant(label))
        if buffer.returned_as is not None:
            return f"{name}.astype({code.constant(buffer.returned_as)})"
        return name

    def _words(self, parameter: Parameter) -> str:
        """Parameter in kernels/job.cuh: an address, or else a value."""
        if type(parameter) is Dense or type(parameter) is Buffer:
            return f"{self._address(*self._array(parameter))}, 0"
        return f"0, {self.number(parameter)}"

    def _address(self, name: str, library: Library) -> str:
        if name not in self._addresses:
            self._addresses[name] = self.code.call(library.address, name)
        return self._addresses[name]

    def _array(self, value: Dense | Strided | Buffer) -> tuple[str, Library]:
        """Memory on the backend's side, and the library that it belongs to."""
        if isinstance(value, Strided):
            return self._as_it_lies(value.operand)
        key = value if isinstance(value, Buffer) else (value.operand.position, *value[1:])
        if key not in self._arrays:
            make = self._allocate if isinstance(value, Buffer) else self._make_dense
            self._arrays[key] = make(value)  # type: ignore[arg-type]
        return self._arrays[key]

    def _allocate(self, buffer: Buffer) -> tuple[str, Library]:
        library = self._library
        if buffer.contents is not None:
            return self.code.call(library.from_numpy, self.code.constant(buffer.contents)), library
        name = self.code.call(library.allocator(buffer.shape, buffer.dtype, buffer.order))
        # Gaps are copied back too, where the work is not done in the caller's library.
        if buffer.is_zeroed or (buffer.has_gaps and library is not self._caller):
            self.code.call(setitem, name, "...", "0")
        return name, library

    def _as_it_lies(self, operand: Spec) -> tuple[str, Library]:
        name, source, library = f"x{operand.position}", operand.library, self._library
        if (
            source is library
            or source.device is library.device is None
            or not self._backend.is_compiled
        ):
            return name, source
        return self.code.call(partial(_move_with_strides, operand, library), name), library

    def _make_dense(self, value: Dense) -> tuple[str, Library]:
        operand, dtype, order, repeated_to = value
        name, source, library = f"x{operand.position}", operand.library, self._library
        stays = source is library or source.device is library.device is None
        if operand.pieces:
            name = name if stays else self.code.call(methodcaller("to", library), name)
            if self._backend.is_compiled:
                name = self.code.call(library.from_numpy, f"{name}.table()")
            return name, library
        is_ready = operand.dtype == dtype and operand.is_plain and operand.is_dense(order)
        if stays and is_ready and not (operand.scalar_type or repeated_to):
            return name, source
        if not stays and source is not NUMPY:
            name, source = self.code.call(source.to_numpy, name), NUMPY
            if operand.label:  # As FP8, the copy below would convert the codes' values.
                name = f"{name}.view({self.code.constant(operand.dtype)})"
        # An upload needs this copy too: it may still be reading when the caller changes the array.
        copy = self.code.call(source.allocator(repeated_to or operand.shape, dtype, order))
        self.code.call(source.assign, copy, f"{name}.reshape(())" if repeated_to else name)
        if library.device is None or stays:
            return copy, source
        return self.code.call(partial(_upload, library), copy), library

    def _on_host(self, value: Parameter) -> str:
        """An argument of a HostCall."""
        if type(value) is Dense:
            operand = value.operand
            name = f"x{operand.position}"
            if operand.scalar_type:
                return self.code.call(np.asarray, name)
            return (
                name if operand.library is NUMPY else self.code.call(operand.library.to_numpy, name)
            )
        return self._in_numpy(value)

    def _in_numpy(self, value: Parameter | Strided) -> str:
        if not isinstance(value, Dense | Strided | Buffer):
            return self.number(value)
        name, library = self._array(value)
        is_list = type(value) is Dense and value.operand.pieces
        return name if library is NUMPY or is_list else self.code.call(library.to_numpy, name)

    def _for_caller(self, value: Dense | Buffer) -> str:
        """An array that a step wrote, in the library of the operand or result that it is for."""
        name, library = self._array(value)
        wanted = value.operand.library if isinstance(value, Dense) else self._caller
        return name if library is wanted else self.code.call(partial(_move, library, wanted), name)

    def _write_back(self, target: str, source: str) -> None:
        if target != source:
            self.code.call(self._caller.assign, target, source)
        elif self._caller.note_write:
            self.code.call(self._caller.note_write, target)


def _upload(library: Library, dense: NDArray[Any]) -> Array:
    """Memory as it lies. FP8 and 4-bit codes go as uint8, since CuPy has no type for them."""
    memory = dense if dense.flags.c_contiguous else dense.ravel("K")
    is_small = memory.itemsize == 1 and is_from_ml_dtypes(memory.dtype)
    return library.from_numpy(memory.view(quint8) if is_small else memory)


def _move_with_strides(operand: Spec, library: Library, array: Array) -> Array:
    """A copy of the memory that bytes span, from their first element on."""
    begin, end = operand.extent
    memory = np.zeros(end - begin, quint8)
    copy = np.ndarray(operand.shape, quint8, memory, -begin, operand.strides)
    copy[...] = operand.library.to_numpy(array)
    return library.from_numpy(memory)[-begin:]


def _move(source: Library, target: Library, array: Array) -> Array:
    return target.from_numpy(np.array(source.to_numpy(array), order="C"))
