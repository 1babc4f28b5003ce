"""Views of an input. In each, a kernel that reads on from the first element stays in its memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
_GAP = 16
"""The elements between rows of a sliced view. Rows stay aligned, so only the pitch is tested."""


class View(NamedTuple):
    name: str
    room: Callable[[Shape], int]
    """Gives the size of the flat array that a view of some shape is made from."""
    of: Callable[[Any, Shape], Any]
    """Makes the view from a flat array of any library, and a shape."""

    def memory_for(self, values: NDArray[Any]) -> NDArray[Any]:
        """A flat array whose view equals `values`. Its gaps hold the same values, out of order."""
        flat = np.resize(values.ravel()[::-1], self.room(values.shape))
        self.of(flat, values.shape)[...] = values
        return flat


def _twice(shape: Shape) -> int:
    return 2 * math.prod(shape)


def _shifted(by: int) -> View:
    return View(
        "misaligned views", lambda s: math.prod(s) + by, lambda flat, s: flat[by:].reshape(s)
    )


STRIDED = [
    View("strided views", _twice, lambda flat, s: flat.reshape((*s[:-1], -1))[..., ::2]),
    View("reversed views", _twice, lambda flat, s: flat.reshape((-1, *s[1:]))[s[0] - 1 :: -1]),
]
OF_MATRICES = [
    View("transposed views", math.prod, lambda flat, s: flat.reshape(s[::-1]).T),
    View(
        "sliced views",
        lambda s: s[0] * (s[1] + _GAP),
        lambda flat, s: flat.reshape((s[0], -1))[:, : s[1]],
    ),
]
MISALIGNED = [*map(_shifted, (1, 2, 3))]
