"""What a user's own kernel needs of CuPy, on the emulator: RawKernel, and a few constructors."""

import re
from types import SimpleNamespace

import numpy as np

from tests.support.cupy_stand_in.sample_kernel import launch

_INTRINSICS = """
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float fmaxf(float a, float b) { return max(a, b); }
inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  return __uint_as_float(__shfl_xor_sync(mask, __builtin_bit_cast(unsigned, value), distance));
}
"""


def as_module(cupy):
    """To put in sys.modules, or to give to a module that imported cupy."""

    def zeros(shape, dtype):
        return cupy.asarray(np.zeros(shape, dtype))

    def ascontiguousarray(array):
        return array if array.flags.c_contiguous else cupy.asarray(array.get())

    return SimpleNamespace(
        RawKernel=lambda code, name: _raw_kernel(cupy, code, name),
        ndarray=object,
        empty=cupy.ndarray,
        zeros=zeros,
        asarray=cupy.asarray,
        ascontiguousarray=ascontiguousarray,
        cuda=cupy.cuda,
    )


def _raw_kernel(cupy, code, name):
    """The emulator passes one struct, so an entry of that form calls the user's kernel."""
    parameters = re.search(rf"{name}\((.*?)\)", code, re.DOTALL)[1].split(",")
    members = ", ".join(f"all.{parameter.split()[-1]}" for parameter in parameters)
    source = f"""{_INTRINSICS}{code}
struct All {{ {";".join(parameters)}; }};
extern "C" __global__ void entry(const All all) {{ {name}({members}); }}
"""
    kernel = cupy.RawModule(source, ("--fmad=false",)).get_function("entry")

    def call(grid, block, arguments, stream=None):
        values = [a if isinstance(a, np.generic) else np.uint64(a.data.ptr) for a in arguments]
        layout = np.dtype([("", value.dtype) for value in values], align=True)
        packed = np.array(tuple(values), layout).tobytes()
        stream = cupy.cuda.get_current_stream().ptr if stream is None else stream
        launch(cupy, kernel, grid[0], block[0], packed, stream=stream)

    return call
