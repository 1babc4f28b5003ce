"""python -m bench.exhaustive: all 2^32 float32 inputs on the host, against live TensorFlow."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

import gpuquant as gq
from gpuquant import machine
from gpuquant.benchmark import report
from gpuquant.schemes.quantize import MODES
from gpuquant.verify.exhaustive import RANGE, every_float32


def sweep(tf: Any, code: str, mode: str, round_mode: str) -> dict[str, Any]:
    compared = mismatches = 0
    for x in every_float32(1 << 21):
        ours = gq.quantize(x, *RANGE, code, mode, round_mode).output
        theirs = tf.quantization.quantize(x, *RANGE, tf.as_dtype(code), mode, round_mode).output
        # TensorFlow's code for NaN depends on its position. Ours is always 0.
        expected = np.where(np.isnan(x), 0, np.asarray(theirs).view(ours.dtype))
        compared, mismatches = (
            compared + x.size,
            mismatches + int(np.count_nonzero(ours != expected)),
        )
    return {
        "type": code,
        "mode": mode,
        "round_mode": round_mode,
        "compared": compared,
        "mismatches": mismatches,
    }


def main() -> int:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    import tensorflow as tf

    roundings = [*((mode, "HALF_AWAY_FROM_ZERO") for mode in MODES), ("SCALED", "HALF_TO_EVEN")]
    rows = []
    with gq.use_backend("cpu"):
        for code in ("qint8", "quint8"):
            for rounding in roundings:
                rows.append(sweep(tf, code, *rounding))
                print(rows[-1])
    content = {"machine": machine.describe(False), "range": RANGE, "rows": rows}
    report.save(Path(__file__).parent / "results" / "exhaustive.json", content)
    return any(row["mismatches"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
