"""A tensor in a block format."""

from dataclasses import dataclass, replace
from typing import Any

from gpuquant.arrays.moving import move
from gpuquant.core.geometry import ceil_div
from gpuquant.core.spec import Array
from gpuquant.formats.presets import format_of
from gpuquant.frameworks import is_compiling
from gpuquant.frameworks.containers import as_bytes, from_state, in_own_type, introduce, to_state

_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Quantized:
    """All that `dequantize` needs. A value is (code - zero_point) * (scale * global_scale).

    Parameters
    ----------
    codes : array
        In the shape of the values, with the last axis halved for 4 bits.
    scales : array
        One for each block.
    global_scale : array or None
        A float32 scalar, for "nvfp4".
    zero_points : array or None
        One uint8 for each block, for "uint4".
    format : str
    shape : tuple of int
        That of the values.
    block : int, str or (int, int)
    is_swizzled : bool
        Whether the scales lie as tensor cores read them.
    has_column_major_scales : bool
        Whether they lie as torch's `scaled_mm` takes those of FP8.

    Notes
    -----
    `q[start:stop]` gives some rows, as views. Where rows share scales, as in tiles or when they are
    swizzled, the slice must start with such a group.
    """

    codes: Array
    scales: Array
    global_scale: Array
    zero_points: Array
    format: str
    shape: tuple[int, ...]
    block: Any
    is_swizzled: bool = False
    has_column_major_scales: bool = False

    def to(self, device: Any) -> "Quantized":
        """Move all its arrays to a device.

        Parameters
        ----------
        device
            "cpu", "cuda" or one like "cuda:1". For torch and JAX, also whatever their own arrays
            take.

        Examples
        --------
        >>> gq.formats.quantize([[1, 2], [3, 4]], "int8")[1:].to("cpu").shape
        (1, 2)
        """
        arrays = {name: array for name in ARRAYS if (array := getattr(self, name)) is not None}
        return replace(self, **{name: move(array, device) for name, array in arrays.items()})

    def __getstate__(self) -> dict[str, Any]:
        return to_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(from_state(state))

    def __getitem__(self, index: Any) -> "Quantized":
        parts = self._leading(index)
        codes, scales = as_bytes(self.codes)[parts], self.scales
        group = self.block[0] if isinstance(self.block, tuple) else 128 if self.is_swizzled else 1
        if self.is_swizzled or (group > 1 and len(parts) == len(self.shape) - 1):
            scales = self._scales_of_groups(parts, group)
        elif self.block != "tensor":
            scales = scales[parts]
        return replace(
            self,
            codes=in_own_type(codes, format_of(self.format).code == "e2m1"),
            scales=scales,
            zero_points=None if self.zero_points is None else self.zero_points[parts],
            shape=(*codes.shape[:-1], self.shape[-1]),
            has_column_major_scales=self.has_column_major_scales and codes.ndim > 1,
        )

    def _leading(self, index: Any) -> tuple[Any, ...]:
        """The index for the axes before the last, which must be taken whole since blocks cut it."""
        parts = [*index] if isinstance(index, tuple) else [index]
        if dots := [n for n, part in enumerate(parts) if part is ...]:
            parts[dots[0] : dots[0] + 1] = [_ALL] * (len(self.shape) + 1 - len(parts))
        while len(parts) > 1 and isinstance(parts[-1], slice) and parts[-1] == _ALL:
            parts.pop()
        if len(parts) >= len(self.shape) or any(part is None or part is ... for part in parts):
            raise IndexError(
                f"the index is {index!r}; expected one of the axes before the last, and no None"
            )
        return (*parts,)

    def _scales_of_groups(self, parts: tuple[Any, ...], group: int) -> Array:
        rows = parts[-1]
        if isinstance(rows, slice) and not (self.is_swizzled and len(self.shape) > 2):
            start, stop, step = rows.indices(self.shape[-2])
            if step == 1 and start % group == 0:
                first, end = start // group, ceil_div(stop, group) * (stop > start)
                if self.is_swizzled:
                    return self.scales[first * group : end * group]
                skipped = (slice(None),) * self.has_column_major_scales
                return self.scales[(*parts[:-1], *skipped, slice(first, end))]
        raise IndexError(
            f"the rows are {rows!r}; since {group} rows share their scales, expected a slice of a "
            f"matrix that starts at a multiple of {group}"
        )


ARRAYS = ("codes", "scales", "global_scale", "zero_points")


def quantized(**fields: Any) -> Quantized:
    """Builds Quantized(**fields) quickly: its own constructor costs as much as a small call."""
    if is_compiling():
        return Quantized(**fields)
    result = object.__new__(Quantized)
    vars(result).update(fields)
    return result


introduce(Quantized, ARRAYS)
