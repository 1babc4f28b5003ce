"""A small, sound kernel in which the tests of the emulator and the PTX executor plant bugs."""

import ctypes
import struct

import numpy as np

# Each block reverses its 64 values through shared memory, then swaps neighbouring lanes.
KERNEL = """
struct Arguments { const unsigned* input; unsigned* output; long long size; };
extern "C" __global__ void reverse(const Arguments a) {
  __shared__ unsigned staged[64];
  const unsigned lane = threadIdx.x;
  const long long index = blockIdx.x * 64 + lane;
  staged[lane] = a.input[index];
  __syncthreads();
  unsigned value = staged[63 - lane];
  value = __shfl_xor_sync(0xffffffff, value, 1);
  if (index < a.size) a.output[index] = value;
}
"""
SIZE = 126
EXPECTED = np.arange(128).reshape(2, 32, 2)[:, ::-1].ravel()[:SIZE].tolist()


def with_bug(sound, buggy):
    assert KERNEL.count(sound) == 1
    return KERNEL.replace(sound, buggy)


def run(cupy, source, blocks=2, is_cooperative=False):
    values = cupy.asarray(np.arange(128, dtype=np.uint32))
    output = cupy.ndarray((SIZE,), np.uint32)
    kernel = cupy.RawModule(source, ("--fmad=false",)).get_function("reverse")
    argument = struct.pack("3Q", values.data.ptr, output.data.ptr, SIZE)
    launch(cupy, kernel, blocks, 64, argument, is_cooperative)
    return output.get()


def launch(cupy, kernel, blocks, threads, argument, is_cooperative=False, stream=0):
    pointers = (ctypes.c_char_p * 1)(argument)
    shape = (blocks, 1, 1, threads, 1, 1, 0, stream, ctypes.addressof(pointers))
    if is_cooperative:
        cupy.cuda.driver.launchCooperativeKernel(kernel.kernel.ptr, *shape)
    else:
        cupy.cuda.driver.launchKernel(kernel.kernel.ptr, *shape, 0)
