"""What differs between the libraries that a `Resize` can follow."""

from collections.abc import Callable
from typing import NamedTuple


class Resizer(NamedTuple):
    arithmetic: str
    """Its key in SAMPLERS, which lists its filters."""
    crop_rounding: str = "down"
    unusual_channels: tuple[int, ...] = ()
    """Counts of channels that the library does not resize one by one, as the kernels do."""
    is_vertical_first: Callable[[int, int, int, int], bool] = lambda *sides: False
    """It takes the old and the new height and width. The order matters, since each pass rounds."""


def _is_shrunk_strip(height: int, width: int, new_height: int, new_width: int) -> bool:
    return height > max(100 * width, new_height)


def _loses_mostly_rows(height: int, width: int, new_height: int, new_width: int) -> bool:
    return height - new_height > max(2 * (width - new_width), 0)


# With 2 or 4 channels, Pillow takes the last for alpha and weights the others by it. OpenCV rounds
# images of 2 channels in a way of its own.
_PILLOW = Resizer("pillow", unusual_channels=(2, 4))
RESIZERS = {
    "pillow11": _PILLOW,
    "pillow12": _PILLOW._replace(is_vertical_first=_is_shrunk_strip),
    "pillow13": _PILLOW._replace(is_vertical_first=_loses_mostly_rows),
    "torchvision": Resizer("torchvision", crop_rounding="even"),
    "opencv": Resizer("opencv", unusual_channels=(2,)),
    "tensorflow": Resizer("tensorflow"),
}
_PILLOW_SINCE = {"pillow13": (13, 0), "pillow12": (12, 2), "pillow11": (0, 0)}
"""The first release of Pillow that gives each resizer's bits, from the newest back."""
PILLOWS = ("pillow", *sorted(_PILLOW_SINCE))


def pinned(like: str) -> str:
    """A key of RESIZERS. "pillow" stands for the installed release, or else the newest."""
    if like != "pillow":
        return like
    try:
        from PIL import __version__
    except ImportError:
        return next(iter(_PILLOW_SINCE))
    release = tuple(map(int, __version__.split(".")[:2]))
    return next(name for name, since in _PILLOW_SINCE.items() if release >= since)
