"""Quantizes many tensors at once, each to its own range."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuquant import arrays, frameworks
from gpuquant.arrays import NUMPY, TensorList
from gpuquant.core.dtypes import float32
from gpuquant.core.geometry import Pieces
from gpuquant.core.operands import value_type
from gpuquant.core.plan import Buffer, Dense, HostCall, Plan, Step
from gpuquant.core.spec import Array, Spec
from gpuquant.dispatch import operation
from gpuquant.schemes import min_max
from gpuquant.tf.quantize import QuantizeV2, least_width, quantize_scheme


class QuantizedBatch(Sequence[QuantizeV2]):
    """What `quantize` returns, for each tensor. The triples are views, made when asked for.

    `output_min` and `output_max` hold the bounds of all the tensors, as two float32 vectors.
    """

    def __init__(
        self, tensors: TensorList, results: Sequence[Array], give_back: Callable[..., Any] | None
    ) -> None:
        self._results, self._give_back = results, give_back
        self.output_min, self.output_max = (give_back or tuple)(results[1:])
        self._library, self._offsets, self._shapes = (
            tensors.library,
            tensors.offsets,
            tensors.shapes,
        )

    def __len__(self) -> int:
        return len(self._shapes)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        return (
            self._triples(position) if isinstance(position, range) else self._triples([position])[0]
        )

    def __iter__(self) -> Iterator[QuantizeV2]:
        return iter(self._triples(range(len(self))))

    def _triples(self, positions: Sequence[int]) -> list[QuantizeV2]:
        views, (codes, *bounds) = self._library.views, self._results
        starts, shapes = self._offsets[positions].tolist(), map(self._shapes.__getitem__, positions)
        columns = (
            views(codes, starts, shapes),
            *(views(b, positions, [()] * len(positions)) for b in bounds),
        )
        triples: Any = zip(*columns, strict=True)
        triples = map(self._give_back, triples) if self._give_back else triples
        return [*map(partial(tuple.__new__, QuantizeV2), triples)]


@frameworks.eager_only
def quantize_batch(
    tensors: Iterable[Any],
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    *,
    narrow_range: bool = False,
    ensure_minimum_range: float = 0,
) -> QuantizedBatch:
    """Quantize each tensor over the range of its finite values, in three launches on a GPU.

    Parameters
    ----------
    tensors : iterable of arrays
        Of any shapes, in one library and on one device. Those that are not contiguous are copied
        first, and if their types differ, all become float32.
    T, mode, round_mode, narrow_range, ensure_minimum_range
        As in `quantize`. A range is also widened as far as keeps its step at 2^-125 or more.

    Returns
    -------
    QuantizedBatch
        A sequence of (output, output_min, output_max), whose outputs are views of one allocation.
        Its own `output_min` and `output_max` are the bounds of all the tensors.

    Raises
    ------
    TypeError
        If the tensors are not all in one place, or one does not hold real values.
    ValueError
        For a bad option, or a tensor on the host whose range is too wide for float32.

    Examples
    --------
    >>> batch = gq.quantize_batch([np.float32([0, 1]), np.float32([[2, 10]])], gq.quint8)
    >>> batch[1].output, batch.output_max
    (array([[ 51, 255]], dtype=uint8), array([ 1., 10.], dtype=float32))
    """
    given = list(tensors)
    borrowed, operand = _gather(given)
    options = (T, mode, round_mode, narrow_range, ensure_minimum_range)
    results: Sequence[Array] = _quantize_batch.run((operand,), options)
    give_back = None if borrowed is given else partial(frameworks.give_back, given[0], borrowed[0])
    return QuantizedBatch(operand, results, give_back)


def _gather(tensors: list[Any]) -> tuple[list[Array], TensorList]:
    """The tensors as NumPy, CuPy or torch arrays, and all of them as one operand."""
    if not tensors:
        return tensors, TensorList(NUMPY, float32, [], [])
    signatures = arrays.signatures(tensors)
    if {*map(type, signatures)} != {tuple}:
        tensors = [frameworks.locate(f"tensors[{n}]", x)[1] for n, x in enumerate(tensors)]
        signatures = arrays.signatures(tensors)
    libraries, kinds, shapes, layouts = zip(*signatures, strict=True)
    library = libraries[0]
    if len({*libraries}) > 1:
        stray = next(n for n, other in enumerate(libraries) if other is not library)
        raise TypeError(f"tensors[{stray}] is in {libraries[stray]}; expected {library}")
    examples = dict(zip(kinds, range(len(kinds)), strict=True)).values()
    specs = [arrays.to_spec(signatures[n], f"tensors[{n}]") for n in examples]
    types = {*map(value_type, specs)}
    dtype = types.pop() if len(types) == 1 else float32
    dense = tensors
    if any(layouts) or any(spec.dtype != dtype for spec in specs):
        dense = [library.dense(x, s, dtype) for x, s in zip(tensors, signatures, strict=True)]
    return tensors, TensorList(library, dtype, dense, shapes)


@operation(tuple, is_traceable=False)
def _quantize_batch(
    tensors: Spec, *, T: Any, mode: str, round_mode: str, narrow_range: Any, minimum_width: Any
) -> Plan:
    dtype, pieces = tensors.dtype, tensors.pieces
    scheme, options = quantize_scheme(dtype, T, mode, round_mode, narrow_range, minimum_width)
    assert isinstance(pieces, Pieces) and scheme.output is not None
    options[0] = max(options[0], least_width(scheme.output))
    codes, table = Buffer((pieces.size,), scheme.output, has_gaps=True), (Dense(tensors, dtype),)
    found, used = ([Buffer((pieces.tensors,), float32) for _ in range(2)] for _ in range(2))
    steps: list[Step | HostCall] = [
        Step(min_max.find(dtype, True), pieces, table, (0.0,), found),
        Step(scheme, pieces, table, (*found, *options), (codes, *used)),
    ]
    if tensors.library.device is None:
        steps.append(HostCall(_check_ranges, used[:1]))
    return Plan(steps if pieces.tensors else [], (codes,), used)


def _check_ranges(lows: NDArray[Any]) -> None:
    if (is_faulty := np.isnan(lows)).any():
        raise ValueError(
            f"tensors[{is_faulty.argmax()}] has too wide a range; expected a float32 width"
        )
