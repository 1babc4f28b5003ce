"""The inspect command: describes a .tflite model."""

import json
from dataclasses import asdict
from pathlib import Path

from gpuquant import litert
from gpuquant.cli.terminal import printable
from gpuquant.models.litert_runtime import stock_runtime

_KINDS = {
    "builtin": "built-in operators",
    "select_tf": "Select TF (Flex) operators",
    "custom": "custom operators",
    "unknown": "operators newer than the runtime",
}
_VERDICTS = {True: "yes", False: "no", None: "only a later release may"}


def inspect(path: Path, as_json: bool) -> None:
    model = litert.read(path)
    release, verdict = stock_runtime().release, model.runs_on_stock_runtime
    if as_json:
        report = asdict(model) | {"runs_on_stock_runtime": verdict, "stock_runtime": release}
        print(json.dumps(report, indent=1))
        return
    for side, tensors in (("input", model.inputs), ("output", model.outputs)):
        for index, tensor in enumerate(tensors):
            print(f"{side} {index}: {_described(tensor)}")
    for signature in model.signatures:
        print(f"signature {printable(signature.key)}:")
        for side, keyed in (("input", signature.inputs), ("output", signature.outputs)):
            for key, tensor in keyed.items():
                print(f"  {side} {printable(key)}: {_described(tensor)}")
    if model.weight_bytes:
        sizes = (f"{size:,} bytes of {dtype}" for dtype, size in model.weight_bytes.items())
        print(f"weights: {', '.join(sizes)}")
    for kind, title in _KINDS.items():
        if operators := [operator for operator in model.operators if operator.kind == kind]:
            print(f"{title}:")
        for operator in operators:
            flag = " (experimental)" * operator.is_experimental
            print(f"{operator.count:>6}  {printable(operator.name)}{flag}")
    print(f"runs on the stock LiteRT runtime: {_VERDICTS[verdict]} (LiteRT {release})")
    for operator in model.operators:
        if operator.problem:
            print(f"  {printable(operator.name)} {operator.problem}")


def _described(tensor: litert.Tensor) -> str:
    return f"{printable(tensor.name)} {tensor.dtype}{list(tensor.shape)}, {_quantization(tensor)}"


def _quantization(tensor: litert.Tensor) -> str:
    if not tensor.is_quantized:
        return "not quantized"
    along = "" if tensor.axis is None else f", along axis {tensor.axis}"
    return f"scale {tensor.scale}, zero point {tensor.zero_point}{along}"
