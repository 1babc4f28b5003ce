"""Reads a kernel's argument as the driver does, for the stand-ins that take its place."""

import ctypes


def argument_at(pointers: int) -> bytes:
    """`pointers` is the address of an array with the address of each argument.

    The driver takes the size from the kernel. Here it comes from the bytes object that the argument
    lies in, so that a test can compare the two.
    """
    start = ctypes.c_uint64.from_address(pointers).value
    owner = ctypes.cast(start - (bytes.__basicsize__ - 1), ctypes.py_object).value
    return ctypes.string_at(start, len(owner))
