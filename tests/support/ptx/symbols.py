"""Gives every name and constant of a kernel a register, and every shared variable an address."""

import re

import numpy as np

from tests.support.cupy_stand_in import KernelFault
from tests.support.cupy_stand_in.memory import aligned_junk
from tests.support.ptx.interface import SPECIAL_REGISTERS, AddressRange

JUNK = 0xCDCD_CDCD_CDCD_CDCD
SHARED_GAP = 128  # Bytes. One word in each bank.
DYNAMIC_SHARED = (64 << 10) + 16  # Past all static variables.

_FLOAT_BITS = re.compile(r"0[fF][0-9A-Fa-f]{8}|0[dD][0-9A-Fa-f]{16}")
_INTEGER = re.compile(r"-?(0|[1-9]\d*|0x[0-9A-Fa-f]+)U?")


class Symbols:
    def __init__(self, parameter):
        self.initial_registers = [JUNK] * len(SPECIAL_REGISTERS)
        self.shared_variables = []
        self.tables = []
        self._addresses = {parameter: 0}
        self._constant_registers = {}
        # From a name to its register, or to None until its first use: most are never used.
        self._scopes = [{name: number for number, name in enumerate(SPECIAL_REGISTERS)}]

    def open_scope(self):
        self._scopes.append({})

    def close_scope(self):
        self._scopes.pop()

    def declare_registers(self, declaration):
        """Takes "a, b", or "%r<3>" for %r0, %r1 and %r2."""
        for item in declaration.replace(" ", "").split(","):
            stem, _, count = item.rstrip(">").partition("<")
            names = [f"{stem}{n}" for n in range(int(count))] if count else [stem]
            self._scopes[-1].update(dict.fromkeys(names))

    def declare_shared(self, name, alignment, size):
        # After a gap, and aligned no better than declared, so that stray accesses show.
        taken = self.shared_variables[-1].end if self.shared_variables else 0
        start = (taken // SHARED_GAP + 2) * SHARED_GAP + alignment % SHARED_GAP
        self._addresses[name] = start
        self.shared_variables.append(AddressRange(start, start + size))

    def declare_dynamic_shared(self, name):
        self._addresses[name] = DYNAMIC_SHARED

    def declare_table(self, name, size, values):
        """Constants in global memory. PTX leaves out the zeros at their end."""
        self.tables.append(table := aligned_junk(size, np.uint8))
        table[:] = values + [0] * (size - len(values))
        self._addresses[name] = table.ctypes.data

    def register_of(self, operand):
        for scope in reversed(self._scopes):
            if operand in scope:
                if scope[operand] is None:
                    scope[operand] = self._new_register(JUNK)
                return scope[operand]
        value = self._value_of(operand)
        if value not in self._constant_registers:
            self._constant_registers[value] = self._new_register(value)
        return self._constant_registers[value]

    def _new_register(self, initial_value):
        self.initial_registers.append(initial_value)
        return len(self.initial_registers) - 1

    def _value_of(self, constant):
        if constant in self._addresses:
            return self._addresses[constant]
        if _FLOAT_BITS.fullmatch(constant):
            return int(constant[2:], 16)
        if _INTEGER.fullmatch(constant):
            return int(constant.rstrip("U"), 0) % 2**64
        raise KernelFault(f"unknown operand: {constant}")
