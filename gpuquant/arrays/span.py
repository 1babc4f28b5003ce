"""Where in memory an array lies."""

from gpuquant.arrays.library import Array, Library


class Span:
    """The stretch of memory in which an array's elements lie."""

    def __init__(self, library: Library, array: Array) -> None:
        first, self._itemsize = library.address(array), library.dtype(array).itemsize
        steps = zip(array.shape, library.strides(array), strict=True)
        self._steps = [(length, stride) for length, stride in steps if length != 1]
        self._begin = self._end = first
        self.is_dense, self.repeats = first % self._itemsize == 0, False
        if 0 in array.shape:
            return
        self._end += self._itemsize
        for length, stride in reversed(self._steps):
            self.is_dense &= stride == self._end - first
            self.repeats |= stride == 0
            self._begin += min((length - 1) * stride, 0)
            self._end += max((length - 1) * stride, 0)

    def collides_with(self, other: "Span") -> bool:
        overlaps = max(self._begin, other._begin) < min(self._end, other._end)
        return overlaps and vars(self) != vars(other)
