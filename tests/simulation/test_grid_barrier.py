"""The emulator and the PTX executor run a grid whose blocks wait for each other."""

import struct

import numpy as np
import pytest

from gpuquant.backends.cuda.driver import COMPILE_OPTIONS
from gpuquant.backends.cuda.launches.kernel import BOTH_PHASES
from gpuquant.backends.source import join_sources
from tests.support.cupy_stand_in import KernelFault
from tests.support.cupy_stand_in.sample_kernel import launch
from tests.support.emulator import emulated_gpu
from tests.support.ptx import ptx_gpu

# Each block leaves its number, and after the barrier adds the next block's to one that it kept.
KERNEL = """
struct Arguments { unsigned* left; unsigned* sums; gq::Phases phases; };
extern "C" __global__ void neighbours(const Arguments a) {
  __shared__ unsigned kept[2];
  if (threadIdx.x == 1) kept[blockIdx.x % 2] = 10 * blockIdx.x, a.left[blockIdx.x] = blockIdx.x;
  if (!a.phases.enter_second()) return;
  const unsigned next = a.left[(blockIdx.x + 1) % gridDim.x];
  if (threadIdx.x == 2) a.sums[blockIdx.x] = kept[blockIdx.x % 2] + next;
}
"""


@pytest.fixture(params=[emulated_gpu, lambda: ptx_gpu(90)], ids=["emulator", "executor"])
def cupy(request):
    with request.param() as stand_in:
        yield stand_in


def run(cupy, source, is_cooperative=True):
    left, sums = cupy.ndarray((3,), np.uint32), cupy.ndarray((3,), np.uint32)
    module = cupy.RawModule(join_sources("cuda/grid.cuh") + source, COMPILE_OPTIONS)
    argument = struct.pack("3Q", left.data.ptr, sums.data.ptr, BOTH_PHASES)
    launch(cupy, module.get_function("neighbours"), 3, 64, argument, is_cooperative)
    return sums.get().tolist()


def test_blocks_see_each_others_results_and_keep_their_own_memory(cupy):
    assert run(cupy, KERNEL) == [1, 12, 20]


def test_the_barrier_needs_a_cooperative_launch(cupy):
    with pytest.raises(KernelFault):
        run(cupy, KERNEL, is_cooperative=False)


def test_a_block_that_never_arrives_is_a_fault_and_no_hang(cupy):
    with pytest.raises(KernelFault, match=r"never|forever"):
        run(cupy, KERNEL.replace("if (!a.phases", "if (blockIdx.x == 1 || !a.phases"))


def test_the_emulator_notices_a_missing_barrier(emulator):
    with pytest.raises(KernelFault, match=r"unwritten|race in global"):
        run(emulator, KERNEL.replace("if (!a.phases.enter_second()) return;", "__syncthreads();"))
