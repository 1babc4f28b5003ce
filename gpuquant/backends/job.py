"""The bytes of a kernel's one argument: a Job (kernels/job.cuh), then the traversal's fields."""

import struct
from functools import cache

from gpuquant.core.scheme import Scheme


@cache
def job_struct(scheme: Scheme) -> struct.Struct:
    """The addresses of inputs and results, then an address or a value for each parameter."""
    addresses = scheme.inputs + (scheme.output is not None) + len(scheme.reports)
    return struct.Struct(f"={addresses}Q" + ("Qd" * len(scheme.parameters) or "16x"))


def pack_words(*words: int) -> bytes:
    """Packs 64-bit words, each of which may be signed or unsigned."""
    return struct.pack(f"={len(words)}Q", *[word % 2**64 for word in words])
