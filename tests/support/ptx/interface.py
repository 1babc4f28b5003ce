"""Builds the C++ machine, and repeats the structs of machine/state.h through which it is driven."""

import ctypes
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int32, c_int64, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path

from gpuquant.backends.cpu.compiler import FLAGS, Compiler
from tests.support.cupy_stand_in.headers import with_digest_of

MACHINE = Path(__file__).with_name("machine")

SPECIAL_REGISTERS = ("%tid.x", "%ctaid.x", "%nctaid.x", "%ntid.x", "%envreg1", "%envreg2", "_")
NO_GUARD = -1
MOST_OPERANDS = 6


class Control(IntEnum):
    NONE = 0
    BRANCH = 1
    RETURN = 2
    BARRIER = 3
    POLL = 4


class Opcode(Structure):
    _fields_ = (("handler", c_void_p), ("operand_count", c_int32))


class Instruction(Structure):
    _fields_ = (
        ("handler", c_void_p),
        ("control", c_int32),
        ("operands", c_int32 * MOST_OPERANDS),
        ("address_offset", c_int64),
        ("branch_target", c_int32),
        ("guard", c_int32),
        ("guard_is_negated", c_bool),
        ("starts_basic_block", c_bool),
        ("rank", c_int32),
        ("line", c_int32),
    )


class AddressRange(Structure):
    _fields_ = (("begin", c_uint64), ("end", c_uint64))


class Span(Structure):
    _fields_ = (("items", c_void_p), ("size", c_uint64))

    @classmethod
    def of(cls, item_type, items):
        """A copy of the items, which lives as long as the span or a struct that holds it."""
        array = (item_type * len(items))(*items)
        return cls(ctypes.cast(array, c_void_p), len(items))


class Traffic(Structure):
    """A transaction is a 32-byte sector of global memory, or a pass over the shared banks."""

    _fields_ = (
        ("requests", c_uint64),  # One for each access by a warp.
        ("bytes", c_uint64),  # Lanes with the same address count once.
        ("transactions", c_uint64),
        ("fewest_transactions", c_uint64),  # What each request's bytes would need side by side.
    )


class Counts(Structure):
    """What one launch did with memory."""

    _fields_ = (
        ("global_atomics", c_uint64),
        ("wavefronts", c_uint64),  # Cycles of L1's data path: passes over its banks, and shuffles.
        ("loads", Traffic),
        ("stores", Traffic),
        ("shared", Traffic),
    )


class Launch(Structure):
    _fields_ = (
        ("code", Span),
        ("initial_registers", Span),
        ("shared_variables", Span),
        ("allocations", Span),
        ("argument", Span),
        ("blocks", c_uint64),
        ("threads", c_uint64),
        ("workspace", c_uint64),
        ("only_the_ends", c_bool),
        ("executions", POINTER(c_uint64)),
    )


@cache
def machine():
    flags = (*FLAGS, "-std=c++20", "-fexceptions", "-fno-strict-aliasing", f"-I{MACHINE}")
    source = with_digest_of(MACHINE.glob("*.h"), (MACHINE / "machine.cpp").read_text())
    library = Compiler(flags).load(source)
    library.find_opcode.argtypes = [c_char_p]
    library.find_opcode.restype = POINTER(Opcode)
    library.run.argtypes = [POINTER(Launch), POINTER(Counts)]
    library.run.restype = c_char_p
    return library


@cache
def find_opcode(name):
    """None for an unknown one."""
    found = machine().find_opcode(name.encode())
    return found.contents if found else None
