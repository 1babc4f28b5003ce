"""The C++ source of a kernel: our headers, and one line that names a template instance."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuquant.core.dtypes import DType
from gpuquant.core.geometry import ScaleOrder
from gpuquant.core.pictures import ResizeBatch
from gpuquant.core.scheme import Scheme

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

_LOCAL_INCLUDE = re.compile(r'#include "(.+)"')
_TYPE_NAMES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
    "int4": "i4",
    "uint4": "u4",
}


class Variant(NamedTuple):
    """One traversal, instantiated for one scheme."""

    file: str
    traversal: str
    scheme: Scheme
    arguments: tuple[str, ...]
    """The traversal's template arguments after the job, as `spell` gives them."""
    job_wrappers: tuple[str, ...] = ()
    """Templates that the job goes into first, from the innermost out. "{}" is its place."""
    finder: Scheme | None = None
    """A reduction in the same kernel. Its job is the traversal's last template argument."""

    @property
    def name(self) -> str:
        return f"{self.traversal}_{self.scheme.name}"

    def source(self) -> str:
        job = _job_of(self.scheme)
        for wrapper in self.job_wrappers:
            job = wrapper.format(job)
        schemes = [self.scheme, *filter(None, [self.finder])]
        traversal = instance(self.traversal, job, *self.arguments, *map(_job_of, schemes[1:]))
        headers = [f"schemes/{scheme.header}.cuh" for scheme in schemes]
        return (
            f"{join_sources(self.file, *headers)}using namespace gq;\n"
            f"static_assert({' && '.join(map(_traits_of, schemes))});\n"
            f"GQ_ENTRY({self.name}, {traversal})\n"
        )


def _job_of(scheme: Scheme) -> str:
    output = "Nothing" if scheme.output is None else scheme.output
    own = len(scheme.parameters) - scheme.shared_parameters
    shared = [instance("Shared", dtype) for dtype in scheme.parameters[own:]]
    types = (scheme.input, scheme.inputs, output, len(scheme.reports))
    return instance("Job", scheme, *types, *scheme.parameters[:own], *shared)


def _traits_of(scheme: Scheme) -> str:
    traits = scheme.accumulator_bytes, scheme.finds_range, scheme.searches
    return instance("kHasTraits", scheme, *traits)


def instance(template: str, *arguments: Scheme | DType | str | int) -> str:
    return f"{template}<{', '.join(map(spell, arguments))}>" if arguments else template


def spelled(order: ScaleOrder) -> str:
    return f"ScaleOrder::k{order.kind}"


def sampler_of(batch: ResizeBatch) -> str:
    """The C++ class of the batch's sampler, in kernels/samplers.cuh."""
    kernel, radius, _ = batch.sampler
    return (
        instance("Antialiased", kernel, radius, batch.like == "torchvision") if radius else kernel
    )


def colours_of(batch: ResizeBatch) -> str:
    """The C++ class of the batch's colours, in kernels/pictures.cuh."""
    return instance("YuvColours", *batch.yuv) if batch.yuv else "StoredColours"


def arrangement_of(batch: ResizeBatch) -> str:
    name = "kPatches" if batch.patches else "kPlanar" if batch.planar else "kInterleaved"
    return f"Arrangement::{name}"


def spell(argument: Scheme | DType | str | int) -> str:
    """Writes a template argument as C++."""
    if isinstance(argument, Scheme):
        return instance(argument.name, *argument.template_arguments)
    if not isinstance(argument, np.dtype):
        return str(argument).lower() if isinstance(argument, bool) else str(argument)
    if argument.shape:
        return f"Pair<{spell(argument.base)}>"
    return _TYPE_NAMES.get(argument.name, f"{argument.kind}{8 * argument.itemsize}")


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
