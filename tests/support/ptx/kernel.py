"""Launches a decoded kernel on the C++ machine."""

from ctypes import c_uint8, c_uint64

import numpy as np

from tests.support.cupy_stand_in import KernelFault
from tests.support.ptx.decoder import decode
from tests.support.ptx.interface import AddressRange, Counts, Instruction, Launch, Span, machine

MOST_BLOCKS = 2**31 - 1


class Kernel:
    def __init__(self, ptx):
        program = decode(ptx)
        self.name = program.name
        self._argument_bytes, self._most_threads = program.argument_bytes, program.most_threads
        self._lines = [instruction.line for instruction in program.code]
        self._code = Span.of(Instruction, program.code)
        self._initial_registers = Span.of(c_uint64, program.initial_registers)
        self._program = program

    def run(self, launch, allocations):
        """Returns the Counts, and how often a warp ran each line.

        `allocations` has the (begin, end) of all that it may access.
        """
        if len(launch.argument) != self._argument_bytes:
            raise KernelFault(
                f"{self.name}: the parameter ({self._argument_bytes} bytes) and the argument "
                f"({len(launch.argument)}) differ in size"
            )
        if not (0 < launch.blocks <= MOST_BLOCKS and 0 < launch.threads <= self._most_threads):
            raise KernelFault(
                f"{self.name}: invalid launch of {launch.blocks} blocks of {launch.threads} threads"
            )
        executions = (c_uint64 * len(self._lines))()
        shared, start = [*self._program.shared_variables], self._program.dynamic_shared
        if start is not None:
            shared.append(AddressRange(start, start + launch.shared_bytes))
        workspace = np.zeros(8, np.uint8)
        own = [(x.ctypes.data, x.ctypes.data + x.size) for x in (workspace, *self._program.tables)]
        request = Launch(
            code=self._code,
            initial_registers=self._initial_registers,
            shared_variables=Span.of(AddressRange, shared),
            allocations=Span.of(AddressRange, sorted([*allocations, *own])),
            argument=Span.of(c_uint8, launch.argument),
            blocks=launch.blocks,
            threads=launch.threads,
            workspace=workspace.ctypes.data if launch.is_cooperative else 0,
            only_the_ends=launch.only_the_ends,
            executions=executions,
        )
        counts = Counts()
        if fault := machine().run(request, counts):
            raise KernelFault(f"{self.name}: {fault.decode()}")
        return counts, dict(zip(self._lines, executions[:], strict=True))
