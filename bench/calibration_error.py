"""python -m bench.calibration_error: the error that each calibrator leaves on real activations.

The model is Xenova/all-MiniLM-L6-v2 in ONNX Runtime, on paragraphs of Python's own help text.
Ranges come from half of them, and the error is measured on the other half.
"""

import contextlib
import io
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import gpuquant as gq
from bench.peers.onnx_ops import collect
from gpuquant import machine
from gpuquant.benchmark import report

_MODEL = "Xenova/all-MiniLM-L6-v2"
_BATCHES, _BATCH_SIZE, _TOKENS = 16, 4, 64


def activations() -> list[list[NDArray[Any]]]:
    """The batches of each tensor that enters a matrix product with a weight."""
    model = onnx.load(hf_hub_download(_MODEL, "onnx/model.onnx"))
    weights = {tensor.name for tensor in model.graph.initializer}
    products = [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    names = list(dict.fromkeys(node.input[0] for node in products))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString())

    # Whole words only, which spares a tokenizer and leaves ordinary English nearly as it is.
    tokenizer = json.loads(Path(hf_hub_download(_MODEL, "tokenizer.json")).read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    words = re.findall(r"[a-z]+|[.,]", " ".join(text for _, text in sorted(topics.items())).lower())
    stream = [vocabulary[word] for word in words if word in vocabulary]
    texts = np.reshape(stream[: _BATCHES * _BATCH_SIZE * _TOKENS], (-1, _TOKENS))
    texts[:, 0], texts[:, -1] = vocabulary["[CLS]"], vocabulary["[SEP]"]
    outputs = [
        session.run(
            names,
            {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            },
        )
        for ids in np.reshape(texts, (_BATCHES, _BATCH_SIZE, _TOKENS))
    ]
    return [list(batches) for batches in zip(*outputs, strict=True)]


def ours(make: Callable[[], gq.calibrate.Calibrator], batches: list[NDArray[Any]]) -> Any:
    calibrator = make()
    for batch in batches:
        calibrator.update(batch)
    return calibrator.range()


def theirs(method: str, batches: list[NDArray[Any]]) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        return collect(batches, method).compute_collection_result()["x"][:2]


def signal_to_noise(x: NDArray[Any], low: Any, high: Any) -> float:
    parameters = gq.affine.from_range(low, high, gq.qint8)
    restored = gq.affine.dequantize(gq.affine.quantize(x, *parameters, gq.qint8), *parameters)
    return float(10 * np.log10(np.mean(x**2) / np.mean((restored - x) ** 2)))


def main() -> None:
    tensors = activations()
    calibrators = {
        "MinMax (the same in both)": partial(ours, gq.calibrate.MinMax),
        "MSE": partial(ours, gq.calibrate.MSE),
        "Percentile(99.995)": partial(ours, partial(gq.calibrate.Percentile, 99.995)),
        "ONNX Runtime, percentile 99.99 (0.005% off each end)": partial(theirs, "percentile"),
        "Entropy": partial(ours, gq.calibrate.Entropy),
        "ONNX Runtime, entropy": partial(theirs, "entropy"),
    }
    rows = []
    for name, find_range in calibrators.items():
        ratios = [
            signal_to_noise(np.stack(batches[1::2]), *find_range(batches[::2]))
            for batches in tensors
        ]
        rows.append(
            {
                "name": name,
                "mean_db": round(float(np.mean(ratios)), 1),
                "worst_db": round(min(ratios), 1),
            }
        )
        print(rows[-1])
    content = {"machine": machine.describe(False), "tensors": len(tensors), "rows": rows}
    report.save(Path(__file__).parent / "results" / "calibration.json", content)


if __name__ == "__main__":
    main()
