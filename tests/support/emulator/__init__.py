"""Runs the unmodified CUDA kernels on the CPU, behind a stand-in for CuPy.

It checks bounds, alignment, unwritten reads, races, divergence, undefined arithmetic and argument
sizes. It knows nothing of speed, and its results are never GPU results.
"""

from functools import cache

from tests.support.cupy_stand_in import CupyStandIn, KernelFault
from tests.support.emulator.memory import track
from tests.support.emulator.runtime import build_kernel

__all__ = ["EmulatedCupy", "KernelFault", "emulated_gpu"]


class EmulatedCupy(CupyStandIn):
    def __init__(self):
        # Few multiprocessors, so that test-sized inputs loop within threads as large ones do.
        super().__init__("Emulator (not a GPU)", arch=90, multiprocessors=2, memory=2**30)

    def _track(self, allocation):
        track(allocation)

    def _build(self, source, options, name):
        assert "--fmad=false" in options, "the emulator never fuses, so the GPU must not either"
        return build_kernel(source, name)


_shared = cache(EmulatedCupy)


def emulated_gpu():
    """A context manager that makes the emulator gpuquant's GPU, and yields its stand-in."""
    return _shared().as_gpu()
