"""What a backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gpuquant.arrays import Library
from gpuquant.core.geometry import Geometry
from gpuquant.core.scheme import Scheme


class Backend(ABC):
    on_gpu = False
    is_compiled = True

    @abstractmethod
    def bind(self, scheme: Scheme, geometry: Geometry, library: Library) -> Callable[..., None]:
        """The function that runs one step, on dense arrays of `library`.

        A compiled backend's takes the bytes of the step's Job (kernels/job.cuh). The reference's
        takes three lists: the inputs, the parameters and the results, as NumPy arrays and floats.
        """

    @abstractmethod
    def describe(self) -> str:
        """What it runs on."""

    def enter(self, function: Callable[..., object], library: Library) -> Callable[..., object]:
        """Wraps a whole call in whatever its allocations and steps need."""
        return function
