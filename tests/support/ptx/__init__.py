"""Runs the PTX that NVRTC really emits on the CPU, behind a stand-in for CuPy.

It sees what the compiler does to the arithmetic. It also checks bounds, alignment, races in shared
memory and divergence, and counts instructions and memory traffic. It does not see ptxas, races in
global memory or reads of unwritten memory, and its results are never GPU results.

compiler.py gets the PTX, decoder.py turns it into instructions, and machine/ executes them.
"""

import weakref
from collections import defaultdict

from bench.machine_code import ADDED_BY_CUPY, with_line_table
from tests.support.cupy_stand_in import CupyStandIn, KernelFault
from tests.support.ptx.compiler import cached_ptx
from tests.support.ptx.kernel import Kernel

__all__ = ["KernelFault", "PtxCupy", "ptx_gpu"]

HOPPER_MULTIPROCESSORS = 132


class PtxCupy(CupyStandIn):
    def __init__(self, arch, multiprocessors, drop_option, edit_source, has_line_table):
        super().__init__("PTX executor (not a GPU)", arch, multiprocessors, memory=2**36)
        self._arch, self._drop_option, self._edit_source = arch, drop_option, edit_source
        self._has_line_table = has_line_table
        self._ranges_on_device = defaultdict(set)

    def _track(self, allocation):
        ranges = self._ranges_on_device[allocation.device]
        bounds = (allocation.address, allocation.address + allocation.values.nbytes)
        ranges.add(bounds)
        weakref.finalize(allocation, ranges.remove, bounds)

    def _build(self, source, options, name):
        options = [*options, *ADDED_BY_CUPY]
        if self._drop_option is not None:
            if self._drop_option not in options:
                raise ValueError(f"cannot drop {self._drop_option}; expected one of {options}")
            options.remove(self._drop_option)
        if self._edit_source is not None:
            source = self._edit_source(source)
        if self._has_line_table:
            kernel = Kernel(with_line_table(source)[0])
        else:
            kernel = Kernel(cached_ptx(source, (*options, f"-arch=compute_{self._arch}")))
        if kernel.name != name:
            raise KernelFault(f"the module holds {kernel.name}, not {name}")

        def run(launch):
            launch.counts, launch.executions = kernel.run(
                launch, self._ranges_on_device[launch.device]
            )

        return run


def ptx_gpu(
    arch,
    *,
    multiprocessors=HOPPER_MULTIPROCESSORS,
    drop_option=None,
    edit_source=None,
    has_line_table=False,
):
    """A context manager that makes the executor gpuquant's GPU, and yields its stand-in for CuPy.

    `arch` is 90 for compute_90. With few `multiprocessors`, small inputs loop within threads as
    large ones do on a GPU. The other two plant faults: `drop_option` is kept from NVRTC, and
    `edit_source` maps each kernel's source to the one that is compiled.

    Each of the stand-in's `launches` has the `counts` that interface.Counts describes, and the
    `executions` of each line. With `has_line_table`, those are the lines that bench.machine_code
    knows, for sm_90.
    """
    return PtxCupy(arch, multiprocessors, drop_option, edit_source, has_line_table).as_gpu()
