"""What a backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gpuquant.arrays import Library
from gpuquant.backends.straight_line import Call
from gpuquant.backends.views import View
from gpuquant.core.geometry import Geometry
from gpuquant.core.scheme import Scheme


class Finder(NamedTuple):
    """A reduction of the whole input, done in the same kernel as the step after it."""

    scheme: Scheme
    first_parameter: int | None
    """Where its reports begin among the parameters of that step, if that step takes them."""


class Task(NamedTuple):
    """A step, with all that is known of its memory before the call."""

    scheme: Scheme
    geometry: Geometry
    view: View | None = None
    """How the inputs lie, if they are not dense."""
    input_offset: int = 0
    output_offset: int = 0
    """On a GPU, the addresses modulo 16."""
    finder: Finder | None = None


class Backend(ABC):
    on_gpu = False
    is_compiled = True

    @abstractmethod
    def bind(self, task: Task, library: Library) -> Callable[..., None]:
        """The function that runs one task, on arrays of `library`. Its sizes may be Symbols.

        A compiled backend's takes the bytes of the Job (kernels/job.cuh), after the finder's if
        there is one. The reference's takes three lists: the inputs, the parameters and the
        results, as NumPy arrays and floats.
        """

    @abstractmethod
    def describe(self) -> str:
        """Says what the backend runs on."""

    def accepts(self, task: Task, library: Library) -> bool:
        """Whether it can do a task that has a view or a finder. It must do any other."""
        return False

    def enter(self, library: Library, call: Call) -> Call:
        """Wraps a whole call in whatever its allocations and steps need."""
        return call
