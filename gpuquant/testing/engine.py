"""What all checks share: their parts, waivers, and the trials of shapes, views, streams and size.

A check first learns the function's convention on one plain shape. Every later input is drawn from
values that the function got right there, and is compared with its own earlier answers. So only
the place of a value can be to blame, and one fault does not show up as many.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import NUMPY
from gpuquant.arrays.gpu_library import GpuLibrary
from gpuquant.core.dtypes import FLOATS
from gpuquant.testing import graphs, views
from gpuquant.testing.compare import find_mismatch, largest_difference, show
from gpuquant.testing.faults import Fault, Report, check_waivers
from gpuquant.testing.subject import (
    Arguments,
    NoResult,
    NoSuchView,
    Results,
    Subject,
    fetch,
    type_and_shape,
)
from gpuquant.testing.views import Shape, View

Fields: TypeAlias = dict[str, NDArray[Any]]
"""A function's results as numbers, each in its logical order, by name."""
Part: TypeAlias = tuple[str, Callable[[], None]]

INDEX_LIMIT = 2**31
MANY_ROWS = 2**16 + 128
_REPEATS = 4
_SMALL = 2**18
"""Inputs up to this size are tried twice, the second time with junk in the results' memory."""


class Draw(NamedTuple):
    arguments: Arguments
    expected: Fields


class NotTried(Exception):
    """A part of a check cannot run, as when the function has no correct answers to draw from."""


class Check(ABC):
    def __init__(
        self, subject: Subject, role: str, dtype: str, ignore: Iterable[str], large: bool
    ) -> None:
        self.subject, self._role, self._dtype = subject, role, dtype
        self._waivers, self._large = check_waivers(ignore), large
        self.rng = np.random.default_rng(0)
        self.convention: dict[str, str] = {}
        self.faults: list[Fault] = []
        self.compared: dict[str, int] = {}
        self.not_tried: list[str] = []
        self.floats = subject.dtype
        self.nan = self.part = ""
        self.lost_device_in: str | None = None
        """The part in which a fault made the GPU unusable for this process."""

    @abstractmethod
    def value_parts(self) -> Iterable[Part]:
        """The parts that find the convention, judge values, and keep right answers for `draw`."""

    @abstractmethod
    def shape_parts(self) -> Iterable[Part]:
        """The parts that try the shapes which are special to this kind of function."""

    @abstractmethod
    def plain_shape(self, rows: int, columns: int) -> Shape:
        """A shape of at least this size that avoids whatever the function has already failed on."""

    @abstractmethod
    def draw(self, shape: Shape) -> Draw:
        """An input and its expected results, from values that the function got right before.

        Raises NotTried if there are no such values.
        """

    @abstractmethod
    def read(self, results: Results, shape: Shape) -> Fields:
        """The results as numbers. Raises NoResult if they have the wrong type or size."""

    def run(self, known: Sequence[Fault] = (), timed: Sequence[Shape] = ()) -> Report:
        """Runs the check, without the parts in which `known` faults ended an earlier process.

        With shapes that are to be `timed`, it tries those in place of its own.
        """
        self.faults = [*known]
        skipped = {fault.check for fault in known}
        for name, attempt in self._parts(timed):
            try:
                if self.lost_device_in:
                    raise NotTried
                if name not in skipped:
                    self.part = name
                    attempt()
            except NotTried:
                self.note_not_tried(name)
            except NoResult as error:
                self.note_no_result(error)
            has_failed = any(fault.check == name for fault in self.faults[len(known) :])
            if has_failed and not self.lost_device_in and not self.subject.device_works():
                self.lost_device_in = name
        if changed := self.subject.changed_input:
            example = f"for {describe_call(changed)}"
            actual = "it holds other values after the call"
            self.note(Fault("changes its input", "values", example, changed, actual=actual))
        return self.report()

    def report(self) -> Report:
        # Nothing can be waived for a function that gave nothing to compare.
        waivers = self._waivers if any(self.compared.values()) else frozenset()
        waived = [fault for fault in self.faults if waivers & {fault.kind, fault.name}]
        faults = [fault for fault in self.faults if fault not in waived]
        found = self.convention, faults, waived, self.nan, self.compared, self.not_tried
        return Report(f"{self._dtype} {self._role}", self._dtype, self.floats.name, *found)

    def _parts(self, timed: Sequence[Shape]) -> Iterator[Part]:
        yield from self.value_parts()
        if timed:
            yield "timed shapes", partial(self.try_shapes, "wrong", timed)
        else:
            yield from self.shape_parts()
            yield "repeats", self._try_repeats
            yield "wide rows", self._try_wide_rows
            yield "many rows", self._try_many_rows
            yield "strides", self._try_strides
            if self._large:
                yield "large", self._try_large
        # These come last, since a failure in them can leave a GPU unusable.
        if self.subject.on_gpu:
            yield "graph", self._try_graph
        if not timed:
            yield "alignment", self._try_alignment

    def has(self, *kinds: str) -> bool:
        return any(fault.kind in kinds for fault in self.faults)

    def failed_in(self, *parts: str) -> bool:
        return any(fault.check in parts for fault in self.faults)

    def count(self, compared: int) -> None:
        self.compared[self.part] = self.compared.get(self.part, 0) + compared

    def note(self, fault: Fault) -> None:
        """One cause may show in every call, so only the first fault of a name counts."""
        if all(earlier.name != fault.name for earlier in self.faults):
            self.faults.append(fault)

    def note_not_tried(self, name: str) -> None:
        self.not_tried += [name] * (name not in self.not_tried)

    def note_no_result(self, error: NoResult) -> None:
        call = self.subject.last_call
        example = f"for {describe_call(call)}"
        if self.subject.library is NUMPY and error.kind == "raises" and not self.compared:
            example += "\n  it gets NumPy arrays, unless to_array converts them"
        fault = Fault(error.kind, self.part, example, call)
        self.note(replace(fault, actual=error.actual, expected=error.expected))

    def try_shapes(
        self, kind: str, shapes: Iterable[Shape], ways: Sequence[View | None] = (None,)
    ) -> None:
        """Reports the first shape that fails, so the smallest should come first."""
        for shape in shapes:
            for view in ways:
                try:
                    if fault := self.try_shape(kind, shape, view):
                        return self.note(fault)
                except NoSuchView:
                    self.note_not_tried(view.name if view else self.part)
                except NoResult as error:
                    # It may refuse one shape or view, and still be wrong on the next.
                    self.note_no_result(error)
        return None

    def try_shape(self, kind: str, shape: Shape, view: View | None = None) -> Fault | None:
        arguments, expected = self.draw(shape)
        results = self.subject(arguments, view)
        if math.prod(shape) <= _SMALL:
            results = self.subject(arguments, view, _junk_like(results, 0x55))
        found = self.read(results, shape)
        self.count(sum(array.size for array in expected.values()))
        for name, wanted in expected.items():
            if (wrong := differs(found[name], wanted)).any():
                call = self.subject.last_call
                kind = "unwritten padding" if name == "padding" else kind
                fault = fault_at(kind, self.part, call, name, found[name], wanted, wrong)
                again = self.read(self.subject(arguments, view, _junk_like(results, 0x2A)), shape)
                return replace(fault, example=fault.example + _symptom(found, again, name, wrong))
        return None

    def _try_wide_rows(self) -> None:
        # Some kernels take only powers of two. The widths just past those catch a fixed limit.
        widths = (1024, 1025, 2048, 4096, 4097, 8192, 16385, 65536)
        self.try_shapes("wrong in wide rows", [self.plain_shape(4, width) for width in widths])

    def _try_many_rows(self) -> None:
        self.try_shapes("wrong in many rows", [self.plain_shape(n, 1) for n in (4096, MANY_ROWS)])

    def _small_shapes(self) -> list[Shape]:
        return [*dict.fromkeys([self.plain_shape(2, 2), self.plain_shape(66, 130)])]

    def _try_strides(self) -> None:
        self.try_shapes("ignores strides", self._small_shapes(), views.STRIDED + views.OF_MATRICES)

    def _try_alignment(self) -> None:
        self.try_shapes("wrong when misaligned", self._small_shapes(), views.MISALIGNED)

    def _try_repeats(self) -> None:
        arguments, _ = self.draw(shape := self.plain_shape(256, 512))
        first = self.read(results := self.subject(arguments), shape)
        for junk in range(1, _REPEATS):
            again = self.read(
                self.subject(arguments, stale=_junk_like(results, 0x15 * junk)), shape
            )
            self.count(math.prod(shape))
            for name in first.keys() - {"padding"}:
                if (wrong := differs(again[name], first[name])).any():
                    found = name, again[name], first[name], wrong
                    return self.note(fault_at("varies between runs", "repeats", arguments, *found))
        return None

    def _try_graph(self) -> None:
        """Replays a CUDA graph on two inputs.

        Work on another stream is not captured. It runs at once, and so sees only the first input.
        """
        library, subject = self.subject.library, self.subject
        if not isinstance(library, GpuLibrary) or self.has("varies between runs"):
            raise NotTried
        shape = self.plain_shape(128, 512)
        first, (x, *others) = self.draw(shape).arguments, self.draw(shape).arguments
        # The second input is halved, which exposes a peak left over from the first replay.
        second = ((x / 2).astype(x.dtype) if x.dtype in FLOATS else x, *others)
        expected = [subject(first), subject(second)]
        sent = [*map(subject.send, first)]
        work = partial(subject.function, *sent)
        capture = partial(graphs.capture, library.gpus.cupy, work, library.name == "torch")

        def replay_on(arguments: Arguments) -> Results:
            library.wait()
            for target, source in zip(sent, arguments, strict=True):
                if isinstance(source, np.ndarray):
                    library.assign(target, subject.send(source))
            return fetch(replay())

        kind, example = "fails under graph replay", f"for {describe_call(second)}"
        try:
            library.wait()
            replay = subject.guarded(capture)
            found = [subject.guarded(partial(replay_on, given)) for given in (first, second)]
        except NoResult as error:
            self.note_not_tried("the current stream")
            return self.note(Fault(kind, "graph", example, second, actual=error.actual))
        self.count(2 * math.prod(shape))
        for actual, wanted in zip(found, expected, strict=True):
            if mismatch := find_mismatch(tuple(actual), tuple(wanted)):
                if not find_mismatch(tuple(found[1]), tuple(expected[0])):
                    kind = "ignores the current stream"
                return self.note(Fault(kind, "graph", example, second, actual=mismatch.description))
        return None

    def _try_large(self) -> None:
        """Tries more than 2^31 elements. The input repeats a few rows, so the results must too."""
        # The period is no power of two, so that an index that wraps finds other data.
        rows, columns = shape = self.plain_shape(384, 1 if self.failed_in("wide rows") else 65536)
        times = INDEX_LIMIT // (rows * columns) + 2
        arguments, _ = self.draw(shape)
        once = self.subject(arguments)
        arrays = [array for array in (*arguments, *once) if isinstance(array, np.ndarray)]
        needed = times * (2 * sum(array.nbytes for array in arrays) + rows * columns)
        if (self.failed_in("many rows") and rows * times > 65535) or needed > _free_memory():
            raise NotTried
        repeated = tuple(np.tile(a, (times, 1)) if np.ndim(a) == 2 else a for a in arguments)
        try:
            results = self.subject(repeated)
        except NoResult as error:
            if error.actual.partition(":")[0].endswith("MemoryError"):
                raise NotTried from error
            raise
        self.count(times * rows * columns)
        for whole, period in zip(results, once, strict=True):
            if (turn := _first_departure(whole, period, times)) is not None:
                actual = f"the results differ from row {turn * rows:,} or soon after"
                example = f"for {describe_call(repeated)}, which repeats its first {rows} rows"
                kind = "wrong past 2^31 elements"
                return self.note(Fault(kind, "large", example, arguments, actual=actual))
        return None


def _free_memory() -> int:
    """What Linux could hand out now, including the page cache that it gives up on demand."""
    _, _, rest = Path("/proc/meminfo").read_text().partition("MemAvailable:")
    return int(rest.split()[0]) * 1024


def _first_departure(whole: NDArray[Any], period: NDArray[Any], times: int) -> int | None:
    if whole.shape == period.shape:  # This result is per tensor, as a global scale is.
        return 0 if find_mismatch(whole, period) else None
    if whole.size != times * period.size:
        raise NoResult(
            "wrong type or size", type_and_shape(whole), f"{times * period.size} results"
        )
    turns = np.split(whole, times, int(np.argmax(np.not_equal(whole.shape, period.shape))))
    return next((n for n, turn in enumerate(turns) if turn.tobytes() != period.tobytes()), None)


def _junk_like(results: Results, byte: int) -> Results:
    return [np.full(array.nbytes, byte, np.uint8) for array in results]


def _symptom(found: Fields, again: Fields, name: str, wrong: NDArray[np.bool_]) -> str:
    if looks_unwritten(found[name][wrong]):
        return "\n  the wrong ones are nearly all alike, as if never written"
    return "\n  another run gives others" if differs(found[name], again[name]).any() else ""


def looks_unwritten(wrong: NDArray[Any]) -> bool:
    """Whether nearly all wrong values are one of two, since a byte of junk may hold two codes."""
    counts = np.sort(np.unique(wrong[:100_000], return_counts=True)[1])
    return wrong.size >= 16 and bool(counts[-2:].sum() > 0.9 * counts.sum())


def differs(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    if not (wrong := np.asarray(actual != expected)).any():
        return wrong
    return np.asarray(wrong & ((actual == actual) | (expected == expected)))


def fault_at(
    kind: str,
    part: str,
    arguments: Arguments,
    name: str,
    actual: NDArray[Any],
    expected: NDArray[Any],
    wrong: NDArray[np.bool_],
) -> Fault:
    """A Fault whose example is the first wrong element of a result."""
    index = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    got, wanted, x = plain_number(actual[index]), plain_number(expected[index]), arguments[0]
    if name == "codes" and x.shape == actual.shape:
        place = "" if x.size == 1 else f" at {list(index)} of {_describe_array(x)}"
        where = ", ".join([f"x = {show(x[index])}{place}", *_describe_others(arguments)])
    else:
        where = f"{name}{list(index) if index else ''} for {describe_call(arguments)}"
    example = f"{where}: gives {got}, expected {wanted}"
    extent = int(wrong.sum()), wrong.size, largest_difference(actual[wrong], expected[wrong])
    return Fault(kind, part, example, arguments, name, index, got, wanted, *extent)


def plain_number(value: Any) -> int | float:
    number = float(str(value)) if np.asarray(value).dtype == np.float32 else float(value)
    return int(number) if number.is_integer() and abs(number) <= 2**32 else number


def describe_call(arguments: Arguments) -> str:
    if not arguments:
        return "no input"
    x = arguments[0]
    text = _describe_array(x)
    if x.size == 1:
        text += f" holding {show(x.ravel()[0])}"
    elif x.size and x.dtype in FLOATS and (values := _few_values(x)):
        text += f" holding {values}"
    return ", ".join([text, *_describe_others(arguments)])


def _few_values(x: NDArray[Any]) -> str:
    """Describes an array of zeros and a few other values, or of one value. Others give ""."""
    if x.size > _SMALL:
        return ""
    values = x.astype(np.float32)
    if len(places := np.argwhere(values != 0)) <= 3:
        listed = [f"{plain_number(values[tuple(at)])} at {at.tolist()}" for at in places]
        return " and ".join([*listed, "zeros"])
    return f"{plain_number(values.flat[0])} throughout" if (values == values.flat[0]).all() else ""


def _describe_array(x: NDArray[Any]) -> str:
    if not x.flags.c_contiguous:
        return f"{type_and_shape(x)} with strides {[step // x.itemsize for step in x.strides]}"
    offset = x.ctypes.data % 16
    return type_and_shape(x) + f" that starts {offset} bytes past a multiple of 16" * bool(offset)


def _describe_others(arguments: Arguments) -> list[str]:
    _, *others = arguments
    if others and not isinstance(others[0], np.ndarray):
        return [f"scale {others[0]!r}", f"zero point {others[1]}"]
    return [f"{plain_number(a.ravel()[0])}" if a.size == 1 else type_and_shape(a) for a in others]
