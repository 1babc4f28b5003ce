"""Builds the emulator's C++ runtime, and kernels that run on it."""

import ctypes
import re
import threading
from functools import cache
from pathlib import Path

from gpuquant.backends.cpu.compiler import Compiler
from tests.support.cupy_stand_in import KernelFault
from tests.support.cupy_stand_in.headers import with_digest_of

HERE = Path(__file__).parent
HEADERS = [*HERE.glob("include/*.h"), HERE.parents[2] / "kernels/cpu/float_mode.h"]
COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", f"-I{HERE}")
KERNEL_FLAGS = (
    *COMMON_FLAGS,
    f"-I{HERE / 'include'}",
    "-O1",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fsanitize=thread,alignment,bounds,signed-integer-overflow,shift-exponent,float-cast-overflow",
    "-nostdlib",  # Keeps the sanitizers' own libraries out.
)

# The runtime has one launch in progress at a time. Reentrant, for arrays that are collected.
lock = threading.RLock()


@cache
def runtime():
    source = with_digest_of(HEADERS, (HERE / "runtime.cpp").read_text())
    library = Compiler((*COMMON_FLAGS, "-O2")).load(source)
    ctypes.CDLL(library._name, ctypes.RTLD_GLOBAL)  # Kernels find their hooks by name.
    word, number = ctypes.c_size_t, ctypes.c_uint
    library.emulator_register.argtypes = [word, word, word, word, ctypes.c_int]
    library.emulator_release.argtypes = [word]
    library.emulator_launch.argtypes = [
        ctypes.c_void_p,
        number,
        number,
        ctypes.c_char_p,
        word,
        number,
        word,
        ctypes.c_bool,
        ctypes.c_bool,
        ctypes.c_bool,
    ]
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def build_kernel(source, name):
    """Returns a function that runs a Launch."""
    emulator = runtime()
    shim = (HERE / "shim.h").read_text()
    exported = f"{shim}{source}\nEMULATOR_EXPORT({name})\n"
    module = _kernel_compiler().load(with_digest_of(HEADERS, exported))
    # A GPU flushes only float32, but the host has one switch, so a job on float64 turns it off.
    flushes = not re.search(r">, f64, [12], ", source.splitlines()[-1])

    def run(launch):
        with lock:
            fault = emulator.emulator_launch(
                module.describe_kernel,
                launch.blocks,
                launch.threads,
                launch.argument,
                len(launch.argument),
                launch.device,
                launch.shared_bytes,
                launch.is_cooperative,
                launch.only_the_ends,
                flushes,
            )
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")

    return run


@cache
def _kernel_compiler():
    return Compiler(KERNEL_FLAGS)
