"""Compiles kernels with NVRTC and reads their machine code. Needs no GPU."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from shutil import which
from statistics import median_high
from typing import NamedTuple

from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc

from gpuquant.backends.cuda.driver import COMPILE_OPTIONS

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
_LINE_OF_PTX = re.compile(r'\s*//## File ".nv_debug_ptx_txt", line (\d+)')
_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)(.*)")

ALU = (
    r"(BMSK|F2FP|F2IP|FMNMX|FSEL|FSETP?|HMNMX2|I2FP|I2IP|I?ABS|IADD3|IMNMX|ISETP|LEA|LOP3|MOV|P2R"
    r"|PLOP3|PRMT|R2P|SEL|SGXT|SHF|VIADDMNMX|VIMNMX)\b"
)
CONVERSION = r"(F2F|F2I|FRND|I2F|MUFU|POPC|FLO|BREV)\b"
"""The opcodes that go to Hopper's two slower units."""


class Instruction(NamedTuple):
    opcode: str
    operands: str
    line: int
    """Of the PTX that it came from."""

    @property
    def width(self) -> int:
        """Of an access to memory, in bytes."""
        bits = re.search(r"\.[US]?(8|16|64|128)(\.|$)", self.opcode)
        return int(bits[1]) // 8 if bits else 4


@dataclass(frozen=True)
class MachineCode:
    basic_blocks: list[list[Instruction]]
    """Without the subroutines, which hold the slow paths of divisions."""
    registers: int
    local_bytes: int
    shared_bytes: int

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.basic_blocks for instruction in block]

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, one.opcode)) for one in self.instructions)

    def widest(self, access: str) -> int:
        """In bytes, among the LDG or STG instructions."""
        return max((i.width for i in self.instructions if i.opcode.startswith(access)), default=0)

    @property
    def before_first_load(self) -> int:
        """How many instructions stand before the first of the widest loads."""
        widths = [i.width * i.opcode.startswith("LDG") for i in self.instructions]
        return widths.index(max(widths))

    def executed(self, executions: Mapping[int, int], pattern: str = "") -> int:
        """By warps, given how often each line of the PTX ran. `pattern` picks opcodes."""
        return sum(
            runs * sum(bool(re.match(pattern, one.opcode)) for one in block)
            for block, runs in self._runs(executions)
        )

    def _runs(self, executions: Mapping[int, int]) -> Iterator[tuple[list[Instruction], int]]:
        for block in self.basic_blocks:
            # The compiler moves some instructions far from their lines, so the majority decides.
            counts = [executions[one.line] for one in block if one.line in executions]
            if counts and not block[-1].opcode.startswith("CALL"):
                yield block, median_high(counts)

    def bytes_in_a_batch(self, executions: Mapping[int, int]) -> int:
        """The most that a thread loads, in the code that it usually runs, before it uses any."""
        blocks = [*self._runs(executions)]
        loads = [
            (i.width, n) for block, n in blocks for i in block if n and i.opcode.startswith("LDG")
        ]
        usual = max(loads, key=lambda load: load[0] ** 2 * load[1])[1] / 4  # Not of parameters.
        most, size, pending = 0, 0, set[int]()
        for one in (one for block, runs in blocks if runs >= usual for one in block):
            target, *sources = [*map(int, re.findall(r"\bR(\d+)", one.operands)), -1]
            if pending & {*sources} or one.opcode.startswith("STG"):
                most, size, pending = max(most, size), 0, set()
            if one.opcode.startswith("LDG"):
                pending |= {*range(target, target + -(-one.width // 4))}
                size += one.width
        return most


@contextmanager
def _compiled(source: str, options: Sequence[str]) -> Iterator[int]:
    """Yields NVRTC's handle of the program. A warning is an error."""
    headers = f"-I{find_nvidia_header_directory('cudart')}"
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        try:
            nvrtc.compileProgram(program, (*options, headers))
        finally:
            if log := nvrtc.getProgramLog(program).strip():
                raise RuntimeError(log)
        yield program
    finally:
        nvrtc.destroyProgram(program)


def compile_ptx(source: str, options: Sequence[str]) -> str:
    """With exactly these options. Given -arch=compute_90 and not sm_90, NVRTC stops at the PTX."""
    with _compiled(source, options) as program:
        return str(nvrtc.getPTX(program).decode())


def compile_kernel(source: str, architecture: int, *more: str) -> tuple[str, bytes]:
    """The PTX and the cubin that RawModule would get."""
    options = (*COMPILE_OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{architecture}", *more)
    with _compiled(source, options) as program:
        # CuPy cuts off the last byte.
        return nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0"


@lru_cache(8)
def with_line_table(source: str) -> tuple[str, bytes]:
    """For sm_90. The PTX keeps the numbers of its lines, but not its own debugging directives."""
    ptx, cubin = compile_kernel(source, 90, "-lineinfo")
    return re.sub(r"\t\.loc\b.*", "", re.split(r"\s\.(file|section)\s", ptx)[0]), cubin


def _run_on(cubin: bytes, tool: str, *options: str) -> str:
    wheels = [str(path) for entry in sys.path for path in Path(entry).glob("nvidia/cu*/bin")]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [which(tool, path=":".join(wheels)) or tool, *options, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def analyse(source: str) -> MachineCode:
    cubin = with_line_table(source)[1]
    resources = _run_on(cubin, "cuobjdump", "--dump-resource-usage")
    usage = {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", resources)}
    listing = _run_on(cubin, "nvdisasm", "--print-code", "--print-line-info-ptx")
    blocks: list[list[Instruction]] = [[]]
    line = 0
    for text in listing.partition(".weak")[0].splitlines():
        if match := _LINE_OF_PTX.match(text):
            line = int(match[1])
        elif (match := _INSTRUCTION.match(text)) and match[1] != "NOP":
            blocks[-1].append(Instruction(match[1], match[2], line))
        if text.startswith(".L_") or re.search(r" (BRA|EXIT|CALL)\b", text):
            blocks.append([])
    local_bytes = usage["STACK"] + usage["LOCAL"]
    return MachineCode([*filter(None, blocks)], usage["REG"], local_bytes, usage["SHARED"])
