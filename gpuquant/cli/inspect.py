"""The inspect command: describes a .tflite model."""

import json
from dataclasses import asdict
from pathlib import Path

from gpuquant import litert
from gpuquant.cli.terminal import printable

_KINDS = {
    "builtin": "built-in operators",
    "select_tf": "Select TF (Flex) operators",
    "custom": "custom operators",
    "unknown": "operators newer than the schema",
}
_VERDICTS = {
    True: "yes",
    False: "no: it needs the Flex delegate or custom kernels for the operators above",
    None: "only a version that knows the newer operators",
}


def inspect(path: Path, as_json: bool) -> None:
    model = litert.read(path)
    if as_json:
        print(
            json.dumps(
                asdict(model) | {"runs_on_stock_runtime": model.runs_on_stock_runtime}, indent=1
            )
        )
        return
    for side, tensors in (("input", model.inputs), ("output", model.outputs)):
        for index, tensor in enumerate(tensors):
            described = f"{printable(tensor.name)} {tensor.dtype}{list(tensor.shape)}"
            print(f"{side} {index}: {described}, {_quantization(tensor)}")
    for kind, title in _KINDS.items():
        if operators := [operator for operator in model.operators if operator.kind == kind]:
            print(f"{title}:")
        for operator in operators:
            flag = " (experimental)" * operator.is_experimental
            print(f"{operator.count:>6}  {printable(operator.name)}{flag}")
    print(f"runs on the stock LiteRT runtime: {_VERDICTS[model.runs_on_stock_runtime]}")


def _quantization(tensor: litert.Tensor) -> str:
    if not tensor.is_quantized:
        return "not quantized"
    along = "" if tensor.axis is None else f", along axis {tensor.axis}"
    return f"scale {tensor.scale}, zero point {tensor.zero_point}{along}"
