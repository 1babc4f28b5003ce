"""Builds the emulator's C++ runtime, and kernels that run on it."""

import ctypes
import hashlib
import threading
from functools import cache
from pathlib import Path

from gpuquant.backends.cpu.compiler import Compiler

HERE = Path(__file__).parent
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


class KernelFault(Exception):
    """A kernel did something that a GPU would not forgive, or not reliably."""


@cache
def runtime():
    library = Compiler((*COMMON_FLAGS, "-O2")).load(_versioned((HERE / "runtime.cpp").read_text()))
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
        ctypes.c_bool,
    ]
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def build_kernel(source, name):
    """Returns launch(blocks, threads, argument bytes, device)."""
    emulator = runtime()
    shim = (HERE / "shim.h").read_text()
    module = _kernel_compiler().load(_versioned(f"{shim}{source}\nEMULATOR_EXPORT({name})\n"))

    def launch(blocks, threads, argument, device, only_the_ends=False):
        with lock:
            fault = emulator.emulator_launch(
                module.describe_kernel,
                blocks,
                threads,
                argument,
                len(argument),
                device,
                only_the_ends,
            )
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")

    return launch


@cache
def _kernel_compiler():
    return Compiler(KERNEL_FLAGS)


def _versioned(source):
    """Makes the compile cache notice a change to an included header."""
    headers = [*sorted(HERE.glob("include/*.h")), HERE.parents[1] / "kernels/cpu/float_mode.h"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in headers))
    return f"{source}// {digest.hexdigest()}\n"
