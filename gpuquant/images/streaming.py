"""Takes host batches to a GPU through a ring of pinned buffers."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple

from gpuquant import arrays, backends
from gpuquant.arrays import Library
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.core.dtypes import DType
from gpuquant.core.operands import value_type
from gpuquant.core.plan import Buffer
from gpuquant.core.spec import Array
from gpuquant.images.lists import Borrowed, is_list_of_clips, is_list_of_images
from gpuquant.images.pil import is_pil
from gpuquant.images.video import Planes

_SLOTS = 3
"""The host fills one slot while a second is copied and a kernel reads the third."""
_IMAGE_KEYS = ("image", "images", "pixel_values")
_FEWEST_RESIZING_THREADS, _LEAST_SHRINKING = 12, 2
"""With this many threads, and a result this many times smaller, the host resizes before uploading.

Copies into pinned memory stop gaining at about eight threads, but a resize does not.
"""


class Pipeline(NamedTuple):
    """What a stream needs of its preprocessor."""

    process: Callable[..., Array]
    """It is called as process(images, out=None)."""
    borrow: Callable[[Sequence[Any]], Borrowed]
    accepted: tuple[DType, ...]
    resized: Callable[[Borrowed, bool], Buffer] | None
    """resized(images, is_list) describes the result. It is None unless the size is fixed."""


def stream(pipeline: Pipeline, batches: Iterable[Any], key: Any) -> Generator[Any, None, None]:
    """Nothing waits for the GPU's kernels until the ring is full, so no batch is read ahead."""
    if not backends.prefers_gpu():
        yield from (_with_images_replaced(batch, key, pipeline.process) for batch in batches)
        return
    ring = _Ring(pipeline)
    try:
        yield from (_with_images_replaced(batch, key, ring.process) for batch in batches)
    finally:
        ring.release()


class _Ring:
    def __init__(self, pipeline: Pipeline) -> None:
        from gpuquant.backends.cuda.uploads import Copier, Slot  # The backend is slow to import.

        self._pipeline, self._copier = pipeline, Copier()
        self._slots = [Slot(self._copier) for _ in range(_SLOTS)]
        self._turns = cycle(self._slots)

    def process(self, images: Any) -> Array:
        process, borrow, accepted, _ = self._pipeline
        clips = [*map(len, images)] if is_list_of_clips(images) else []
        listed = [frame for clip in images for frame in clip] if clips else images
        is_list, is_planes = is_list_of_images(listed), isinstance(images, Planes)
        borrowed = borrow(listed if is_list else [images])
        kinds = {signature[:2]: signature for signature in borrowed.signatures}
        specs = [arrays.to_spec(signature, "batch") for signature in kinds.values()]
        types = {(spec.library, value_type(spec, accepted)) for spec in specs}
        if len(types) != 1 or specs[0].library.device is not None:
            # There is nothing to upload, or the mixed batch will be refused.
            return process(images)
        ((source, dtype),) = types
        library, slot = arrays.gpu_library_for(source, self._copier.device), next(self._turns)
        on_host = [*map(source.to_numpy, borrowed.arrays)]

        # Stacked planes have become a list of frames.
        is_list |= is_planes and len(images.y.shape) > 2

        def process_all(arrays: list[Array], **out: Array) -> Array:
            images = borrowed.regrouped(arrays)
            if clips:
                frames = iter(images)
                images = [[*islice(frames, length)] for length in clips]
            return process(images if is_list else images[0], **out)

        if not clips and (result := self._made_on_host(borrowed, is_list or is_planes, on_host)):
            return slot.fill_and_feed(
                lambda targets: process_all(on_host, out=targets[0]),
                lambda uploaded: _copy_of(uploaded[0], result, library),
                *(library, [result.shape], result.dtype),
            )
        return slot.feed(process_all, library, on_host, dtype)

    def _made_on_host(self, images: Borrowed, is_list: bool, on_host: list[Any]) -> Buffer | None:
        """Describes the result if resizing on the host is quicker. The bits are the same."""
        resized, is_forced = self._pipeline.resized, backends.forced.get() is not None
        if resized is None or is_forced or get_num_threads() < _FEWEST_RESIZING_THREADS:
            return None
        if not is_list and self._copier.is_pinned(on_host[0]):
            return None
        result, size = resized(images, is_list), sum([image.nbytes for image in on_host])
        shrinks = size >= _LEAST_SHRINKING * math.prod(result.shape) * result.dtype.itemsize
        return result if shrinks and self._has_compiler else None

    @cached_property
    def _has_compiler(self) -> bool:
        return backends.backend_status("cpu").available

    def release(self) -> None:
        for slot in self._slots:
            slot.release()
        self._copier.on_host.close()


def _copy_of(uploaded: Array, form: Buffer, library: Library) -> Array:
    """Copies a result out of its slot, which a later batch will overwrite."""
    result = library.empty(form.shape, form.dtype)
    library.assign(result, uploaded)
    return library.labelled(result, form.label) if form.label else result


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
    """The key or index of a batch's images, or None if the batch holds nothing else."""
    if isinstance(batch, Mapping):
        if len(found := [key for key in _IMAGE_KEYS if key in batch]) != 1:
            raise ValueError(f"a batch has the keys {[*batch]}; pass the key of its images")
        return found[0]
    if not isinstance(batch, list | tuple) or not batch:
        return None
    ranks = [
        3 if is_pil(item) or isinstance(item, Planes) else len(getattr(item, "shape", ()))
        for item in batch
    ]
    # The first item is a list of images or clips, or else nested lists of numbers.
    if not ranks[0]:
        return 0 if is_list_of_images(batch[0]) or is_list_of_clips(batch[0]) else None
    if ranks[0] >= 4 or min(ranks) < 2:
        return 0
    if len({*ranks}) > 1 or (isinstance(batch, tuple) and is_pil(batch[0])):
        raise ValueError(
            "a batch may be several images, or an image and its mask; "
            "pass the key of its image, or wrap its images as ([...],)"
        )
    return None
