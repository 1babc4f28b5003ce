"""Turns a plan into one function, which checks host values, allocates, packs bytes and launches.

For quantize on NumPy it is, in effect:

    def call(operands, options, out):
        x0, x1, x2 = operands
        check(x1, x2)
        codes, low, high = empty_codes(), empty_low(), empty_high()
        launch(pack(address(x0), address(codes), address(low), address(high), 0, x1, 0, x2, ...))
        return QuantizeV2(codes, low, high)
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import methodcaller, or_, setitem
from typing import Any

import numpy as np

from gpuquant.arrays import NUMPY, Library, Targets
from gpuquant.backends.job import job_struct
from gpuquant.backends.out import check_out, check_outside_list, overlap_checks
from gpuquant.backends.protocol import Backend, Finder, Task
from gpuquant.backends.straight_line import FunctionBuilder, Specialize
from gpuquant.backends.transfers import move, move_with_strides, uploader
from gpuquant.backends.views import view_of
from gpuquant.core.dtypes import quint8
from gpuquant.core.geometry import Layout
from gpuquant.core.plan import Buffer, Dense, HostCall, Parameter, Plan, Scalar, Step, Strided
from gpuquant.core.spec import Spec
from gpuquant.core.symbols import Trace


def lower(
    plan: Plan,
    operands: Sequence[Spec],
    out: Spec | None,
    result_type: type | None,
    backend: Backend,
    library: Library,
    trace: Trace,
) -> Specialize:
    """The work is done in `library`, which is on the backend's side."""
    code = FunctionBuilder(trace)
    lowering = _Lowering(code, plan, backend, library, operands[0].library)
    if out is not None and out.dtype is Targets:  # type: ignore[comparison-overlap]
        lowering.write_to_targets(out)
    elif out is not None:
        lowering.write_to(out, operands)
    steps = [*plan.steps]
    while steps:
        step = steps.pop(0)
        if type(step) is HostCall:
            lowering.number(step)
        elif type(step) is Step and steps and lowering.launch_together(step, steps[0]):
            steps.pop(0)
        elif type(step) is Step:
            lowering.launch(step)
    results = [lowering.result(buffer) for buffer in (*plan.outputs, *plan.reports)]
    if result_type is not None:
        items = f"({''.join(result + ', ' for result in results)})"
        results = [code.call(tuple.__new__, code.constant(result_type), items)]
    return code.build(len(operands), results[0], partial(backend.enter, library))


class _Lowering:
    """Its methods add the code that makes a value, once, and return the name of its variable."""

    def __init__(
        self, code: FunctionBuilder, plan: Plan, backend: Backend, library: Library, caller: Library
    ) -> None:
        self.code, self._plan = code, plan
        self._backend, self._library, self._caller = backend, library, caller
        self._arrays: dict[Any, tuple[str, Library]] = {}
        self._addresses: dict[str, str] = {}
        self._numbers: dict[int, str] = {}
        self._typed: set[Buffer] = set()
        """FP8 results that were allocated as such, and so need no label."""
        self._out: Spec | None = None
        self._targets: dict[Buffer, str] = {}
        """The caller's own arrays for results."""

    def write_to(self, out: Spec, operands: Sequence[Spec]) -> None:
        output = self._plan.outputs[0]
        check_out(out, output, self._caller)
        for operand, check in overlap_checks(out, operands, self._plan.in_place):
            first = self._address(f"x{operand.position}", operand.library)
            self.code.call(check, f"{self._address('out', out.library)} - {first}")
        if operands[0].pieces:
            self.code.call(
                partial(check_outside_list, out), self._address("out", out.library), "x0"
            )
        self._out, self._targets[output] = out, "out"
        if self._library is self._caller and out.is_plain and out.is_dense(output.order):
            self._arrays[output] = "out", self._library

    def write_to_targets(self, first: Spec) -> None:
        self._out = first
        for n, buffer in enumerate((*self._plan.outputs, *self._plan.reports)):
            self._targets[buffer] = target = f"out[{n}]"
            if self._library is self._caller and not (buffer.is_zeroed or buffer.order):
                self._arrays[buffer] = target, self._library

    def launch(self, step: Step) -> None:
        if type(step.geometry) is Layout and not step.geometry.channels:
            return  # There is no slice, and so neither an element nor a report.
        task = self._task(step)
        run = self._backend.bind(task, self._library)
        if self._backend.is_compiled:
            self.code.call(run, self._jobs(step, task))
        else:
            parameters = [p for one in (step.parameters, *step.further_channels) for p in one]
            groups = (step.inputs, parameters, step.results)
            self.code.call(run, *(f"[{', '.join(map(self._in_numpy, g))}]" for g in groups))
        self._write_back_operands(step)

    def launch_together(self, first: Step, second: Step | HostCall) -> bool:
        """Launches two steps as one kernel, and returns whether it could.

        The first must only reduce the second's whole input, and the backend must accept the pair.
        """
        if type(second) is not Step or [*first.inputs] != [*second.inputs]:
            return False
        is_whole = type(first.geometry) is Layout and first.geometry.channels == 1
        if not is_whole or first.scheme.output is not None:
            return False
        taken = [n for n, value in enumerate(second.parameters) if value is first.results[0]]
        task = self._task(second, Finder(first.scheme, taken[0] if taken else None))
        if not self._backend.accepts(task, self._library):
            return False
        # The kernel hands the range over by itself. It needs memory only if the caller gets it.
        found: Any = first.results if taken else ()
        unwanted = [buffer for buffer in found if buffer not in self._plan.reports]
        jobs = self._jobs(first, task, unwanted), self._jobs(second, task, found)
        self.code.call(self._backend.bind(task, self._library), " + ".join(jobs))
        self._write_back_operands(first)
        self._write_back_operands(second)
        return True

    def _task(self, step: Step, finder: Finder | None = None) -> Task:
        task = Task(step.scheme, step.geometry, finder=finder)
        output: Any = step.results[0]
        if self._out and type(output) is Buffer and self._is_in_target(output):
            task = task._replace(output_offset=self._out.misalignment)
        usable = [x for x in step.inputs if type(x) is Dense and self._is_usable(x)]
        if len(usable) == len(step.inputs) and (view := view_of(usable, step.scheme.input)):
            in_place = task._replace(view=view, input_offset=_common_offset(usable))
            if self._backend.accepts(in_place, self._library):
                return in_place
        dense = [x for x in usable if x.operand.is_dense(x.order)]
        return task._replace(input_offset=_common_offset(dense))

    def _is_in_target(self, buffer: Buffer) -> bool:
        return buffer in self._arrays and self._arrays[buffer][0] == self._targets.get(buffer)

    def _jobs(self, step: Step, task: Task, absent: Sequence[Buffer] = ()) -> str:
        """The bytes of the step's Job, or of one for each channel. `absent` buffers are null."""

        def address(value: Dense | Strided | Buffer) -> str:
            return "0" if value in absent else self._address(*self._array(value))

        def words(parameter: Parameter) -> str:
            """Parameter in kernels/job.cuh: an address, or else a value."""
            if type(parameter) is Dense or type(parameter) is Buffer:
                return f"{address(parameter)}, 0"
            return f"0, {self.number(parameter)}"

        inputs: Any = step.inputs
        inputs = [Strided(value.operand) for value in inputs] if task.view else inputs
        addresses, pack = [*map(address, (*inputs, *step.results))], job_struct(step.scheme).pack
        channels = (step.parameters, *step.further_channels)
        return " + ".join(self.code.call(pack, *addresses, *map(words, p)) for p in channels)

    def _write_back_operands(self, step: Step) -> None:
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
        label = None if buffer in self._typed else buffer.label
        if (out := self._out) is not None and buffer in self._targets:
            if (target := self._targets[buffer]) != "out":
                self._write_back(target, name)
                return target
            if label and out.dtype != quint8 and name != "out":
                name = code.call(caller.labelled, name, code.constant(label))
            self._write_back("out", name)
            name, label = "out", label if out.dtype == quint8 and not out.label else None
        if label:
            return code.call(caller.labelled, name, code.constant(label))
        if buffer.returned_as is not None:
            return f"{name}.astype({code.constant(buffer.returned_as)})"
        return name

    def _address(self, name: str, library: Library) -> str:
        if name not in self._addresses:
            self._addresses[name] = self.code.call(library.address, name)
        return self._addresses[name]

    def _array(self, value: Dense | Strided | Buffer) -> tuple[str, Library]:
        """Memory on the backend's side, and the library that it belongs to."""
        if isinstance(value, Strided):
            return self._as_it_lies(value.operand)
        key: Any = value
        if isinstance(value, Dense):
            key = value.operand.position, value.dtype, value.order, value.repeated_to is None
        if key not in self._arrays:
            make = self._allocate if isinstance(value, Buffer) else self._make_dense
            self._arrays[key] = make(value)  # type: ignore[arg-type]
        return self._arrays[key]

    def _allocate(self, buffer: Buffer) -> tuple[str, Library]:
        library = self._library
        if buffer.contents is not None:
            return self.code.call(library.from_numpy, self.code.constant(buffer.contents)), library
        # Gaps are copied back too, where the work is not done in the caller's library.
        is_zeroed = buffer.is_zeroed or (buffer.has_gaps and library is not self._caller)
        dtype, is_float8 = buffer.dtype, buffer.label and buffer.label.startswith("float8")
        is_final = library is self._caller and self._backend.is_compiled and not self._out
        if is_float8 and is_final and library.has_float8 and not is_zeroed:
            dtype = np.dtype(str(buffer.label))  # A view would cost as much as the allocation.
            self._typed.add(buffer)
        name = self.code.call(library.allocator(buffer.shape, dtype, buffer.order))
        if is_zeroed:
            self.code.call(setitem, name, "...", "0")
        return name, library

    def _stays(self, operand: Spec) -> bool:
        """Whether the operand is already where the backend works, and so needs no transfer."""
        library = self._library
        return operand.library is library or operand.library.device is library.device is None

    def _is_usable(self, value: Dense) -> bool:
        """Whether a kernel could read the operand's own memory, its strides aside."""
        return self._stays(value.operand) and _needs_no_conversion(value)

    def _as_it_lies(self, operand: Spec) -> tuple[str, Library]:
        name, library = f"x{operand.position}", self._library
        if self._stays(operand) or not self._backend.is_compiled:
            return name, operand.library
        return self.code.call(partial(move_with_strides, operand, library), name), library

    def _make_dense(self, value: Dense) -> tuple[str, Library]:
        operand, dtype, order, repeated_to = value
        name, source, library = f"x{operand.position}", operand.library, self._library
        stays = self._stays(operand)
        if operand.pieces:
            name = name if stays else self.code.call(methodcaller("to", library), name)
            if self._backend.is_compiled:
                name = self.code.call(library.from_numpy, f"{name}.table()")
            return name, library
        is_ready = _needs_no_conversion(value) and operand.is_dense(order)
        if stays and is_ready:
            return name, source
        if not stays and source is not NUMPY:
            name, source = self.code.call(source.to_numpy, name), NUMPY
            if operand.label:  # As FP8, the copy below would convert the codes' values.
                name = f"{name}.view({self.code.constant(operand.dtype)})"
        shape = repeated_to or operand.shape
        if not is_ready or library.device is None:
            copy = self.code.call(source.allocator(shape, dtype, order))
            self.code.call(source.assign, copy, f"{name}.reshape(())" if repeated_to else name)
            name = copy
        if library.device is None or stays:
            return name, source
        upload = uploader(library, shape, dtype, order, is_ours=not is_ready)
        return self.code.call(upload, name), library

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
        return name if library is wanted else self.code.call(partial(move, library, wanted), name)

    def _write_back(self, target: str, source: str) -> None:
        if target != source:
            self.code.call(self._caller.assign, target, source)
        elif self._caller.note_write:
            self.code.call(self._caller.note_write, target)


def _needs_no_conversion(value: Dense) -> bool:
    operand = value.operand
    is_array = not (operand.scalar_type or operand.pieces or value.repeated_to)
    return is_array and operand.dtype == value.dtype and operand.is_plain


def _common_offset(inputs: Sequence[Dense]) -> int:
    """An offset from 16-byte alignment that is as bad as that of the worst input."""
    return reduce(or_, (value.operand.misalignment for value in inputs), 0)
