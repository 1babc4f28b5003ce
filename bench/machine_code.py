"""Compiles kernels with NVRTC and reads their machine code. Needs no GPU."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import which

from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc

from gpuquant.backends.cuda.driver import COMPILE_OPTIONS

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)


@dataclass(frozen=True)
class MachineCode:
    opcodes: list[str]
    registers: int
    local_bytes: int

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, opcode)) for opcode in self.opcodes)

    def widest(self, access: str) -> int:
        """In bytes, among the LDG or STG instructions."""
        widths = [
            re.search(r"\.[US]?(8|16|64|128)(\.|$)", op)
            for op in self.opcodes
            if op.startswith(access)
        ]
        return max((int(width[1]) // 8 if width else 4 for width in widths), default=0)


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


def compile_kernel(source: str, architecture: int) -> tuple[str, bytes]:
    """The PTX and the cubin that RawModule would get."""
    options = (*COMPILE_OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{architecture}")
    with _compiled(source, options) as program:
        # CuPy cuts off the last byte.
        return nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0"


def disassemble(cubin: bytes) -> str:
    wheels = [str(path) for entry in sys.path for path in Path(entry).glob("nvidia/cu*/bin")]
    tool = which("cuobjdump", path=":".join(wheels)) or "cuobjdump"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [tool, "--dump-sass", "--dump-resource-usage", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def analyse(source: str, architecture: int = 90) -> MachineCode:
    listing = disassemble(compile_kernel(source, architecture)[1])
    usage = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", listing)}
    opcodes = [opcode for opcode in _INSTRUCTION.findall(listing) if opcode != "NOP"]
    return MachineCode(opcodes, usage["REG"], usage["STACK"] + usage["LOCAL"])
