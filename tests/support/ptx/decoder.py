"""Turns the text of one PTX kernel into instructions. What is not understood is an error."""

import re
from dataclasses import dataclass

import numpy as np

from tests.support.cupy_stand_in import KernelFault
from tests.support.ptx.flow import rank_basic_blocks
from tests.support.ptx.interface import NO_GUARD, AddressRange, Control, Instruction, find_opcode
from tests.support.ptx.symbols import DYNAMIC_SHARED, Symbols

MOST_THREADS_IN_A_BLOCK = 1024

_ENTRY = re.compile(
    r"\.entry (?P<name>\w+)\("
    r"\s*\.param \.align \d+ \.b8 (?P<parameter>\w+)\[(?P<bytes>\d+)\]\s*\)"
    r"\s*(?:\.maxntid (?P<most_threads>\d+)(?:, 1, 1)?)?(?:\s*\.minnctapersm \d+)?\s*\{"
)
# A brace, a label, or anything up to a semicolon.
_STATEMENT = re.compile(r"\s*([{}]|[$\w]+:(?!:)|[^;]+;)")
_REGISTERS = re.compile(r"\.reg\s+\.\w+\s+(?P<names>.+)")
_SHARED = re.compile(r"\.shared \.align (?P<alignment>\d+) \.b8 (?P<name>\w+)\[(?P<bytes>\d+)\]")
_DYNAMIC_SHARED = re.compile(r"\.extern \.shared \.align 16 \.b8 (?P<name>\w+)\[\]")
_TABLE = re.compile(r"\.global \.align \d+ \.b8 (\w+)\[(\d+)\] = \{([^}]*)\}")
_INSTRUCTION = re.compile(
    r"(?:@(?P<negation>!?)(?P<guard>\S+)\s+)?(?P<opcode>\S+)\s*(?P<operands>.*)", re.DOTALL
)
_ADDRESS = re.compile(r"\[(?P<base>[^+\]]+)(?:\+(?P<offset>-?\d+))?\]")
_OPERAND = re.compile(r"[^\s,{}]+")


@dataclass(frozen=True)
class Program:
    name: str
    argument_bytes: int
    most_threads: int
    code: list[Instruction]
    initial_registers: list[int]
    shared_variables: list[AddressRange]
    dynamic_shared: int | None
    """Its address, if the kernel has any."""
    tables: list[np.ndarray]


def decode(ptx):
    text = re.sub(r"//.*", "", ptx)
    entry = _ENTRY.search(text)
    if not entry or re.search(r"\.func\b", text):
        raise KernelFault("expected one kernel with one struct parameter, and no functions")
    symbols, code, labels, branches = Symbols(entry["parameter"]), [], {}, []
    for name, size, values in _TABLE.findall(text):
        symbols.declare_table(name, int(size), [*map(int, values.split(","))])
    if dynamic := _DYNAMIC_SHARED.search(text):
        symbols.declare_dynamic_shared(dynamic["name"])
    for line, statement in _statements(text, entry.end()):
        if statement == "{":
            symbols.open_scope()
        elif statement == "}":
            symbols.close_scope()
        elif statement.endswith(":"):
            labels[statement[:-1]] = len(code)
        elif statement.startswith("."):
            _declare(statement, symbols)
        else:
            parts = _INSTRUCTION.fullmatch(statement)
            code.append(instruction := _decode_instruction(parts, symbols, line))
            if instruction.control == Control.BRANCH:
                branches.append((instruction, parts["operands"]))
    for branch, label in branches:
        branch.branch_target = labels[label]
    rank_basic_blocks(code)
    return Program(
        entry["name"],
        int(entry["bytes"]),
        int(entry["most_threads"] or MOST_THREADS_IN_A_BLOCK),
        code,
        symbols.initial_registers,
        symbols.shared_variables,
        DYNAMIC_SHARED if dynamic else None,
        symbols.tables,
    )


def _statements(text, start):
    """Yields each with its line number."""
    line, counted_to = 1, 0
    for match in _STATEMENT.finditer(text, start):
        line += text.count("\n", counted_to, match.start(1))
        counted_to = match.start(1)
        yield line, match[1].rstrip(";")


def _declare(directive, symbols):
    if match := _REGISTERS.fullmatch(directive):
        symbols.declare_registers(match["names"])
    elif match := _SHARED.fullmatch(directive):
        symbols.declare_shared(match["name"], int(match["alignment"]), int(match["bytes"]))
    elif not directive.startswith(".pragma "):  # Hints to ptxas.
        raise KernelFault(f"unknown directive: {directive}")


def _decode_instruction(parts, symbols, line):
    instruction = Instruction(
        control=_control_of(parts["opcode"], parts["operands"]),
        guard=symbols.register_of(parts["guard"]) if parts["guard"] else NO_GUARD,
        guard_is_negated=bool(parts["negation"]),
        line=line,
    )
    if instruction.control in (Control.NONE, Control.POLL):
        name, operands, instruction.address_offset = _normalize(parts["opcode"], parts["operands"])
        opcode = find_opcode(name)
        # A further operand changes what some opcodes mean, such as min and setp.
        if opcode is None or opcode.operand_count != len(operands):
            raise KernelFault(f"unknown instruction: {' '.join(parts[0].split())}")
        instruction.handler = opcode.handler
        instruction.operands = tuple(map(symbols.register_of, operands))
    return instruction


def _control_of(opcode, operands):
    if opcode in ("bra", "bra.uni"):
        return Control.BRANCH
    if (opcode, operands) == ("bar.sync", "0"):
        return Control.BARRIER
    if opcode.startswith("ld.acquire."):
        return Control.POLL
    return Control.RETURN if opcode == "ret" else Control.NONE


def _normalize(opcode, text):
    """The opcode, the flat list of operands and the address offset that the machine expects."""
    offset = 0
    if address := _ADDRESS.search(text):  # It goes first, in loads as in stores.
        text = f"{address['base']},{text.replace(address[0], '')}"
        offset = int(address["offset"] or 0)
    if opcode.startswith("shfl."):  # Its second result is optional.
        text = text.replace("|", ",") if "|" in text else text.replace(",", ",_,", 1)
    operands = _OPERAND.findall(text)
    if opcode.startswith("mov.") and "{" in text:
        direction = "unpack" if text.startswith("{") else "pack"
        opcode = opcode.replace("mov", f"{direction}{len(operands) - 1}")
    return opcode, operands, offset
