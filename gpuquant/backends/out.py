"""Checks of the `out` argument. Only those for overlap need addresses, and run on every call."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpuquant.arrays import Library, signature, to_spec
from gpuquant.arrays.tensor_list import ArrayList
from gpuquant.core.operands import check_same_shape
from gpuquant.core.plan import Buffer
from gpuquant.core.spec import Spec


def check_out(out: Spec, output: Buffer, library: Library) -> None:
    if out.library is not library or out.scalar_type:
        found = f"a {out.scalar_type.__name__}" if out.scalar_type else f"in {out.library}"
        raise TypeError(f"out is {found}; expected an array in {library}")
    # Plain bytes can take FP8 or 4-bit codes. Packed codes cannot go to an array of one to a byte.
    is_typed = output.label and output.label.startswith("float8") and out.dtype == output.label
    if not (is_typed or (out.dtype == output.dtype and out.label in (None, output.label))):
        raise TypeError(f"out has dtype {out.label or out.dtype}; expected {output.dtype}")
    check_same_shape(out, output.shape)
    if not out.is_writable or (out.strides and out.size and 0 in [s for _, s in out.steps]):
        raise ValueError("out is read-only or broadcast; expected writable")


def overlap_checks(
    out: Spec, operands: Sequence[Spec], in_place: bool
) -> Iterator[tuple[Spec, Callable[[int], None]]]:
    """For each array that `out` could overlap, a check of the bytes from its address to out's."""
    for operand in operands:
        is_beside = not operand.scalar_type and operand.library.device == out.library.device
        if is_beside and not operand.pieces and operand.size and out.size:
            yield operand, _overlap_check(out, operand, in_place)


def check_outside_list(out: Spec, address: int, listed: ArrayList) -> None:
    for index, array in enumerate(listed.arrays if out.size else ()):
        check = _overlap_check(out, to_spec(signature(array), f"item {index} of the list"), False)
        check(address - listed.library.address(array))


def _overlap_check(out: Spec, operand: Spec, in_place: bool) -> Callable[[int], None]:
    (out_begin, out_end), (begin, end) = out.extent, operand.extent
    is_alike = (out.dtype.itemsize, out.steps) == (operand.dtype.itemsize, operand.steps)
    least, most = begin - out_end, end - out_begin
    return partial(_check_distance, operand.name, least, most, in_place, is_alike)


def _check_distance(
    name: str, least: int, most: int, in_place: bool, is_alike: bool, distance: int
) -> None:
    if not least < distance < most:
        return
    if distance == 0 and not in_place:
        raise ValueError(f"out is the input, {name}; expected another array")
    if distance or not is_alike:
        raise ValueError(f"out overlaps {name} in part; expected the very same elements, or none")
