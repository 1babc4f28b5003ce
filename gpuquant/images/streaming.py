"""Takes host batches to a GPU through a ring of pinned buffers."""

import copy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from gpuquant import arrays, backends
from gpuquant.core.dtypes import DType
from gpuquant.core.operands import value_type
from gpuquant.core.spec import Array
from gpuquant.images.pil import is_pil
from gpuquant.images.sources import is_list_of_images

_SLOTS = 3
"""One being filled by the host, one being copied, and one being read by a kernel."""
_IMAGE_KEYS = ("image", "images", "pixel_values")


def stream(
    process: Callable[[Any], Array],
    borrow: Callable[[Sequence[Any]], list[Array]],
    accepted: tuple[DType, ...],
    batches: Iterable[Any],
    key: Any,
) -> Generator[Any, None, None]:
    """Nothing waits for the GPU until the ring is full, so no batch is read ahead."""
    if not backends.prefers_gpu():
        yield from (_with_images_replaced(batch, key, process) for batch in batches)
        return
    from gpuquant.backends.cuda.uploads import Copier, Slot  # The CUDA backend is slow to import.

    copier = Copier()
    slots = [Slot(copier) for _ in range(_SLOTS)]
    ring = cycle(slots)

    def upload_and_process(images: Any) -> Array:
        is_list = is_list_of_images(images)
        borrowed = borrow(images if is_list else [images])
        specs = [arrays.to_spec(s, "batch") for s in dict.fromkeys(map(arrays.signature, borrowed))]
        types = {(spec.library, value_type(spec, accepted)) for spec in specs}
        if len(types) != 1 or specs[0].library.device is not None:
            return process(images)  # There is nothing to upload, or else it will be refused.
        ((source, dtype),) = types
        return next(ring).feed(
            process if is_list else lambda uploaded: process(*uploaded),
            arrays.gpu_library_for(source, copier.device),
            [*map(source.to_numpy, borrowed)],
            dtype,
        )

    try:
        yield from (_with_images_replaced(batch, key, upload_and_process) for batch in batches)
    finally:
        for slot in slots:
            slot.release()


def _with_images_replaced(batch: Any, key: Any, process: Callable[[Any], Array]) -> Any:
    if key is None and (key := _find_images(batch)) is None:
        return process(batch)
    if isinstance(batch, tuple):
        items = _with_images_replaced([*batch], key, process)
        return getattr(batch, "_make", tuple)(items)
    replaced = copy.copy(batch)
    replaced[key] = process(batch[key])
    return replaced


def _find_images(batch: Any) -> Any:
    """Their key or index, or None if they are all that there is."""
    if isinstance(batch, Mapping):
        if len(found := [key for key in _IMAGE_KEYS if key in batch]) != 1:
            raise ValueError(f"a batch has the keys {[*batch]}; pass the key of its images")
        return found[0]
    if not isinstance(batch, list | tuple) or not batch:
        return None
    ranks = [3 if is_pil(item) else len(getattr(item, "shape", ())) for item in batch]
    if not ranks[0]:  # A list of images, or else nested lists of numbers.
        return 0 if is_list_of_images(batch[0]) else None
    if ranks[0] == 4 or min(ranks) < 2:
        return 0
    if len({*ranks}) > 1 or (isinstance(batch, tuple) and is_pil(batch[0])):
        raise ValueError(
            "a batch may be several images, or an image and its mask; "
            "pass the key of its image, or wrap its images as ([...],)"
        )
    return None
