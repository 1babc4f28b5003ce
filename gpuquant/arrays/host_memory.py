"""Memory for large results on the host, where touching fresh pages costs more than the work."""

import ctypes
import math
import mmap
import resource
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 16 << 20
"""Results of this many bytes or more are large. malloc reuses smaller allocations by itself."""
_HUGE_PAGE = 2 << 20
_KEPT_WHOLE = 64 << 20
"""As much as malloc may keep. Offering pages back and then using them again costs a tenth of the
work, so only larger mappings are offered."""
_spare: list[mmap.mmap] = []
"""The last two mappings whose arrays died."""


def recycled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """As numpy.empty, in a spare mapping of the same size if there is one."""
    size = math.prod(shape) * dtype.itemsize
    size_in_pages = size + -size % _HUGE_PAGE
    spare = _take_spare(size_in_pages)
    lease = _Lease(spare or _map(size_in_pages), size)
    if spare is None:
        prefer_huge_pages(lease.address, size_in_pages)
    return np.asarray(lease).view(dtype).reshape(shape)


def _take_spare(size: int) -> mmap.mmap | None:
    for mapping in _spare.copy():
        if len(mapping) == size:
            with suppress(ValueError):  # Another thread was quicker.
                _spare.remove(mapping)
                return mapping
    return None


def _map(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        if not _spare:
            raise MemoryError(f"cannot allocate {size:,} bytes") from error
    _spare.clear()
    return _map(size)


def _is_address_space_limited() -> bool:
    """Under such a limit, spare mappings could make the program's other allocations fail."""
    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def prefer_huge_pages(address: int, size: int) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        start = address + -address % mmap.PAGESIZE
        _madvise()(start, size - (start - address), mmap.MADV_HUGEPAGE)


@cache
def _madvise() -> Any:
    function = ctypes.CDLL(None).madvise
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return function


class _Lease:
    """The base of an array and all its views. When they have gone, the mapping is spare."""

    def __init__(self, mapping: mmap.mmap, size: int) -> None:
        # Held here, because modules are cleared before the last arrays die at exit.
        self._mapping = mapping
        self._advice = mmap.MADV_FREE if len(mapping) > _KEPT_WHOLE else mmap.MADV_NORMAL
        self._spare = [] if _is_address_space_limited() else _spare
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
        }

    def __del__(self) -> None:
        try:
            self._mapping.madvise(self._advice)
        except OSError:  # The pages could not be taken back, so the mapping is not kept.
            return
        self._spare.append(self._mapping)
        del self._spare[:-2]
