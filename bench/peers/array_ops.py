"""Array expressions in NumPy, or in CuPy on a GPU."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import numpy as np

from bench.data import Inputs, native_library
from bench.peers import Peer, Setting
from bench.peers.expressions import expression


def peers(inputs: Inputs, setting: Setting) -> Iterator[Peer]:
    w = inputs.workload
    # CuPy has no FP8, and NumPy's bfloat16 and FP8 are scalar loops that nobody would use.
    if "fp8" in w.operation or (w.dtype == "bfloat16" and not setting.on_gpu):
        return
    if w.form == "photographs":  # They have no resize.
        return
    xp = import_module("cupy") if setting.on_gpu else np
    function = expression(
        w, xp, lambda x, dtype: x.astype(dtype, copy=False), partial(xp.asarray, dtype=np.float32)
    )
    run = partial(function, *inputs.on(native_library(setting.on_gpu)))
    yield Peer("CuPy" if setting.on_gpu else "NumPy", run, setting.on_gpu)
