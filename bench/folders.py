"""python -m bench.folders: the time and memory of quantizing a model's folder, beside a copy."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bench import tables
from gpuquant.checkpoints.compressed_tensors import FOLDER_FORMATS

_WIDTH, _INNER, _RUNS = 2048, 5632, 3
_LAYERS = {
    **{f"self_attn.{name}_proj": (_WIDTH, _WIDTH) for name in "qo"},
    **{f"self_attn.{name}_proj": (256, _WIDTH) for name in "kv"},
    **{f"mlp.{name}_proj": (_INNER, _WIDTH) for name in ("gate", "up")},
    "mlp.down_proj": (_WIDTH, _INNER),
}
_TIMED = """
import re, sys, time
from gpuquant.cli import main
start = time.perf_counter()
assert main(sys.argv[1:]) == 0
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _write_model(folder: Path, blocks: int) -> None:
    """With 22 blocks, these are TinyLlama's shapes: 2.2 GB of bfloat16 in one shard."""
    shapes = {f"layers.{n}.{name}": shape for n in range(blocks) for name, shape in _LAYERS.items()}
    shapes |= dict.fromkeys(("embed_tokens", "lm_head"), (32000, _WIDTH))
    values = np.random.default_rng(0).normal(0, 0.02, 32000 * _WIDTH).astype("bfloat16")
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "llama"}')
    tensors = {f"model.{n}.weight": values[: r * c].reshape(r, c) for n, (r, c) in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def _copy(source: Path, target: Path) -> tuple[float, int]:
    start = time.perf_counter()
    shutil.copytree(source, target)
    return time.perf_counter() - start, 0


def _quantize(source: Path, target: Path, format: str) -> tuple[float, int]:
    command: list[Any] = [
        sys.executable,
        "-c",
        _TIMED,
        "quantize",
        source,
        target,
        "--format",
        format,
    ]
    *_, seconds, kibibytes = subprocess.check_output(command, text=True).split()
    return float(seconds), int(kibibytes) * 1024


def _best(scratch: Path, job: Any, *arguments: str) -> tuple[float, int]:
    runs: list[tuple[float, int]] = []
    for _ in range(_RUNS):
        runs.append(job(scratch / "float", scratch / "out", *arguments))
        shutil.rmtree(scratch / "out")
    return min(runs)


def measure() -> Iterator[dict[str, Any]]:
    for blocks, formats in ((22, FOLDER_FORMATS), (44, ("nvfp4",))):
        with tempfile.TemporaryDirectory() as name:
            _write_model((scratch := Path(name)) / "float", blocks)
            size = (scratch / "float" / "model.safetensors").stat().st_size
            for format in formats:
                (copy, _), (seconds, peak) = (
                    _best(scratch, _copy),
                    _best(scratch, _quantize, format),
                )
                yield {
                    "name": f"{format}, {size / 1e9:.1f} GB",
                    "seconds": round(seconds, 2),
                    "copy": round(copy, 2),
                    "copies": round(seconds / copy, 1),
                    "megabytes": round(peak / 1e6),
                }


if __name__ == "__main__":
    tables.record("folders", __doc__, measure)
