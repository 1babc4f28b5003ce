"""Takes host batches to a GPU through a ring of pinned buffers."""

from collections.abc import Callable, Generator, Iterable
from itertools import cycle
from typing import Any

from gpuquant import arrays, backends, frameworks
from gpuquant.core.dtypes import DType
from gpuquant.core.operands import value_type
from gpuquant.core.spec import Array

_SLOTS = 3
"""One being filled by the host, one being copied, and one being read by a kernel."""


def stream(
    process: Callable[[Array], Array], accepted: tuple[DType, ...], batches: Iterable[Any]
) -> Generator[Array, None, None]:
    """Nothing waits for the GPU until the ring is full, so no batch is read ahead."""
    if not backends.prefers_gpu():
        yield from map(process, batches)
        return
    from gpuquant.backends.cuda.uploads import Copier, Slot  # The CUDA backend is slow to import.

    copier = Copier()
    slots = [Slot(copier) for _ in range(_SLOTS)]
    try:
        for slot, batch in zip(cycle(slots), batches, strict=False):
            spec, array = frameworks.locate("batch", batch)
            if spec.library.device is not None:
                yield process(batch)
                continue
            library = arrays.gpu_library_for(spec.library, copier.device)
            yield slot.feed(
                process, library, spec.library.to_numpy(array), value_type(spec, accepted)
            )
    finally:
        for slot in slots:
            slot.release()
