"""What the two compiled backends share: a variant's source, and the bytes of its job."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuquant.arrays import Library
from gpuquant.backends.protocol import Parameter
from gpuquant.dtypes import DType, bfloat16
from gpuquant.scheme import Scheme

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

_LOCAL_INCLUDE = re.compile(r'#include "(.+)"')


@dataclass(frozen=True)
class Variant:
    """One traversal, instantiated for one scheme."""

    file: str
    traversal: str
    scheme: Scheme
    arguments: tuple[str | int, ...]
    """The traversal's template arguments after the job."""

    @property
    def name(self) -> str:
        return f"{self.traversal}_{self.scheme.name}"

    def source(self) -> str:
        scheme = self.scheme
        job = instance(
            "Job",
            instance(scheme.name, *scheme.template_arguments),
            scheme.input,
            scheme.inputs,
            "Nothing" if scheme.output is None else scheme.output,
            len(scheme.reports),
            *scheme.parameters,
        )
        entry = f"GQ_ENTRY({self.name}, {instance(self.traversal, job, *self.arguments)})"
        headers = join_sources(self.file, f"schemes/{scheme.header}.cuh")
        return f"{headers}using namespace gq;\n{entry}\n"


def instance(template: str, *arguments: DType | str | int) -> str:
    return f"{template}<{', '.join(map(_spell, arguments))}>" if arguments else template


def _spell(argument: DType | str | int) -> str:
    if isinstance(argument, bool):
        return str(argument).lower()
    if isinstance(argument, str | int):
        return str(argument)
    if argument.shape:
        return f"Pair<{_spell(argument.base)}>"
    return "bf16" if argument == bfloat16 else f"{argument.kind}{8 * argument.itemsize}"


@cache
def join_sources(*files: str) -> str:
    """The files with our includes written out, since compile caches do not look into headers."""
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        name = path.relative_to(KERNELS).as_posix()
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if include := _LOCAL_INCLUDE.fullmatch(line):
                included = expand((path.parent / include[1]).resolve())
                lines.append(f'{included}#line {number + 1} "{name}"')
            else:
                lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines) + "\n"

    return "".join(expand(KERNELS / file) for file in files)


def pack_job(
    scheme: Scheme, library: Library, addresses: list[int], parameters: Sequence[Parameter]
) -> bytes:
    """`addresses` are the inputs' and results'. Several sets of parameters give as many jobs."""
    if len(parameters) > (count := len(scheme.parameters)):
        sets = [parameters[start : start + count] for start in range(0, len(parameters), count)]
        return b"".join([pack_job(scheme, library, addresses, one) for one in sets])
    words: list[float] = [*addresses]
    for parameter in parameters:
        words += (0, parameter) if type(parameter) is float else (library.address(parameter), 0.0)
    return scheme.job.pack(*words)


def pack_words(*words: int) -> bytes:
    return struct.pack(f"={len(words)}Q", *words)


def list_pieces(addresses: Sequence[int], parts: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    """One Piece of kernels/job.cuh for each whole tensor."""
    return np.array([addresses, *zip(*parts, strict=True), range(len(parts))], np.int64).T.copy()
