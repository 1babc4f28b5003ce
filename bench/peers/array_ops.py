"""Array expressions in NumPy, or in CuPy on a GPU."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import numpy as np

from bench.peers import Setting
from bench.peers.expressions import expression
from gpuquant.benchmark.data import Inputs, native_library
from gpuquant.benchmark.measure import Peer


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    # CuPy has no FP8, and NumPy's bfloat16 and FP8 are scalar loops that nobody would use.
    if "fp8" in w.operation or (w.dtype == "bfloat16" and not setting.on_gpu):
        return
    if w.form == "photographs" or w.operation.startswith("format"):  # Only torch has these.
        return
    xp = import_module("cupy") if setting.on_gpu else np
    function = expression(
        w, xp, lambda x, dtype: x.astype(dtype, copy=False), partial(xp.asarray, dtype=np.float32)
    )
    library = native_library(setting.on_gpu)
    arguments = inputs.on(library)
    yield Peer(library.name, partial(function, *arguments), library.name, arguments, is_fused=False)
