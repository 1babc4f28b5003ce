"""A plan: the results of a call, and the steps that compute them. It holds no data.

Steps name their arrays by the values below, which a backend turns into memory and addresses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import Geometry, Slicing
from gpuquant.core.scheme import Scheme
from gpuquant.core.spec import Array, Order, Spec


class Dense(NamedTuple):
    """An operand's elements, dense and of one type. It is copied only if it is not so already."""

    operand: Spec
    dtype: DType
    order: Order = None
    repeated_to: tuple[int, ...] | None = None
    """The shape to fill, if the operand is one value."""


class Strided(NamedTuple):
    """An operand as it lies, for a geometry that holds its strides."""

    operand: Spec


class Scalar(NamedTuple):
    """An operand of one value on the host, which is passed to a kernel by value."""

    operand: Spec


@dataclass(eq=False, slots=True)
class Buffer:
    """An array that each call allocates: a result, or a temporary between two steps."""

    shape: tuple[int, ...]
    dtype: DType
    order: Order = None
    label: str | None = None
    """The type of the codes that its bytes hold, which the result is to carry."""
    returned_as: DType | None = None
    """A type to convert it to at the end."""
    has_gaps: bool = False
    """Whether the steps leave some of it unwritten."""
    is_zeroed: bool = False
    contents: Array = None
    """For a constant, its values in NumPy."""


class HostCall(NamedTuple):
    """Python on the host: a check of values, or a number derived from them.

    The function gets a float for each Scalar, and a NumPy array for each Dense and Buffer.
    """

    function: Callable[..., float | None]
    arguments: "Sequence[Parameter]"


Parameter: TypeAlias = float | Scalar | HostCall | Dense | Buffer
"""One value for all slices, or an array with one for each."""


class Step(NamedTuple):
    """A scheme, run over a geometry."""

    scheme: Scheme
    geometry: Geometry
    inputs: Sequence[Dense | Strided | Buffer]
    parameters: Sequence[Parameter]
    results: Sequence[Dense | Buffer]
    """The output, if the scheme has one, then the reports. An operand here is changed in place."""
    further_channels: Sequence[Sequence[float]] = ()
    """For images, the parameters of each channel after the first."""


Summary: TypeAlias = Callable[[Array, int | None], Sequence[Array]]


class Plan(NamedTuple):
    steps: Sequence[Step | HostCall]
    outputs: Sequence[Buffer]
    """The results that have a value for each element."""
    reports: Sequence[Buffer]
    """The results that have a value for each slice. They follow the outputs."""
    in_place: bool = True
    """Whether the first output may take the memory of an input."""

    # The rest says how the work divides into parts, for an array that is too large to be in one.
    slicing: Slicing | None = None
    """None if it does not divide."""
    whole_axes: int = 0
    """The number of trailing axes that must not be cut."""
    summary: Summary | None = None
    """For an operation that finds its range: summary(part, axis) gives a few values of each slice
    that stand for the whole part. The planner takes those of all parts as one more operand."""
    sums: bool = False
    """Whether the reports are sums over the parts. If not, every part gives the same."""

    @property
    def elementwise_operands(self) -> set[int]:
        """The positions of the operands that have a value for each element."""
        inputs = (value for step in self.steps if type(step) is Step for value in step.inputs)
        return {value.operand.position for value in inputs if not isinstance(value, Buffer)}


def in_memory(slicing: Slicing, operand: Spec) -> tuple[Slicing, Order]:
    """The slicing with its axes as they lie in a dense permuted operand, and their order."""
    order = operand.order
    permuted = order and slicing.permuted(order)
    return (permuted, order) if permuted else (slicing, None)


def sweep(
    scheme: Scheme, slicing: Slicing, inputs: Sequence[Spec], parameters: Sequence[Parameter] = ()
) -> Step:
    """One pass over inputs of the slicing's shape, into new buffers of the first one's layout."""
    walked, order = in_memory(slicing, inputs[0])
    # Blocks have an array of slices with the tensor's own axes, so it lies in the same order.
    slices, slice_order = slicing.slices, order if slicing.block_size else None
    if slice_order:
        parameters = [
            p._replace(order=order) if type(p) is Dense and math.prod(slices) > 1 else p
            for p in parameters
        ]
    results = [] if scheme.output is None else [Buffer(slicing.shape, scheme.output, order)]
    results += [Buffer(slices, dtype, slice_order) for dtype in scheme.reports]
    dense = [Dense(operand, scheme.input, order) for operand in inputs]
    return Step(scheme, walked.geometry, dense, parameters, results)


def plan_of(last: Step, slicing: Slicing, *before: Step | HostCall, **traits: Any) -> Plan:
    """The plan whose results are those of its last step."""
    results: Any = last.results
    count = last.scheme.output is not None
    return Plan((*before, last), results[:count], results[count:], slicing=slicing, **traits)
