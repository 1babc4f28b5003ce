"""JPEG files of mixed sizes into an int8 ResNet-50, with the logits of the model's own pipeline.

Needs the `peers` extra. It downloads microsoft/resnet-50, and quantizes it with ONNX Runtime.
Pass JPEG files, or none for scikit-image's photographs.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import snapshot_download
from onnxruntime import quantization
from PIL import Image
from skimage import data

import gpuquant as gq

MODEL = "microsoft/resnet-50"


def classify(files: list[Path], model: Path, scale: float, zero_point: int) -> Any:
    """All that a program needs."""
    configs = snapshot_download(MODEL, allow_patterns="*config.json")
    prepare = gq.Preprocessor.from_config(configs, scale, zero_point, "uint8", like="pillow")
    return run(model, prepare([Image.open(file) for file in files]))


def run(model: Path, batch: Any) -> Any:
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def quantize(network: Any, calibration_data: Any, path: Path) -> None:
    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        batches = iter([{"pixels": calibration_data}])

        def get_next(self) -> Any:
            return next(self.batches, None)

    names = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "N"}}}
    torch.onnx.export(network, torch.tensor(calibration_data[:1]), path, dynamo=False, **names)
    # Seven bits for the weights, because x86 without VNNI would saturate its sums with eight.
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(path, path, Reader(), per_channel=True, **options)


def cut_off_first_quantizer(path: Path, cut_path: Path) -> tuple[float, int]:
    """Saves the model with codes for its input. Returns their scale and zero point."""
    graph = onnx.load(path).graph
    (node,) = [node for node in graph.node if graph.input[0].name in node.input]
    onnx.utils.extract_model(path, cut_path, [node.output[0]], [graph.output[0].name])
    constants = {tensor.name: tensor for tensor in graph.initializer}
    scale, zero_point = (onnx.numpy_helper.to_array(constants[n]).item() for n in node.input[1:])
    return scale, zero_point


def main(folder: Path, files: list[Path]) -> None:
    for name in () if files else ("chelsea", "coffee", "astronaut", "rocket"):
        files.append(folder / f"{name}.jpg")
        Image.fromarray(getattr(data, name)()).save(files[-1], quality=95)
    network = transformers.AutoModelForImageClassification.from_pretrained(MODEL)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(MODEL)
    floats = np.stack(processor([Image.open(file).convert("RGB") for file in files]).pixel_values)
    model, cut_model = folder / "int8.onnx", folder / "int8-input.onnx"
    quantize(network, floats, model)

    logits = classify(files, cut_model, *cut_off_first_quantizer(model, cut_model))
    np.testing.assert_array_equal(logits, run(model, floats))
    for file, row in zip(files, logits, strict=True):
        print(f"{file.name}: {network.config.id2label[int(row.argmax())]}")
    print("the logits are identical to those of transformers' own preprocessing")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), [*map(Path, sys.argv[1:])])
