"""Photographs through calibration, preprocessing, the LiteRT interpreter and dequantization.

Needs the `peers` extra: TensorFlow to make a model, ai-edge-litert to run it, and scikit-image for
its sample photographs.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from skimage import data

import gpuquant as gq

SIZE = 224
# Normalising to [-1, 1] puts every pixel on a rounding tie, so the arithmetic has to be exact.
NORMALISATION: dict[str, Any] = {"divisor": 127.5, "mean": 1}


def convert(calibration_data: NDArray[Any], ends: Any) -> bytes:
    """A small int8 network with random weights, whose input and output have type `ends`."""
    rng = np.random.default_rng(0)
    filters = [rng.normal(0, 0.3, (3, 3, *depth)).astype(np.float32) for depth in ((3, 8), (8, 10))]

    def network(x: Any) -> Any:
        x = tf.nn.relu(tf.nn.conv2d(x, filters[0], 2, "SAME"))
        return tf.nn.conv2d(x, filters[1], 2, "SAME")

    function = tf.function(network, autograph=False)
    signature = function.get_concrete_function(tf.TensorSpec([1, SIZE, SIZE, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signature], function)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration_data)
    converter.inference_input_type = converter.inference_output_type = ends
    return bytes(converter.convert())


def infer(model: bytes, batch: NDArray[Any]) -> NDArray[Any]:
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], batch)
    interpreter.invoke()
    return np.array(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))


def main() -> None:
    originals = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())
    photos = np.stack([photo[50 : 50 + SIZE, 100 : 100 + SIZE] for photo in originals])
    normalised = photos / np.float32(127.5) - 1

    calibrator = gq.calibrate.MinMax()
    for image in normalised:
        calibrator.update(image)
    scale, zero_point = gq.affine.from_range(*calibrator.range(), gq.qint8)

    int8_model, float_model = convert(normalised, tf.int8), convert(normalised, tf.float32)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.tflite")
        path.write_bytes(int8_model)
        model, prepare = gq.litert.read(path), gq.Preprocessor.for_litert(path, **NORMALISATION)
    assert (model.inputs[0].scale, model.inputs[0].zero_point) == (scale, zero_point)
    print(f"calibrated scale {scale} and zero point {zero_point}, as the converter chose")

    for photo, floats in zip(photos, normalised, strict=True):
        result = model.outputs[0].dequantize(infer(int8_model, prepare(photo[None])))
        np.testing.assert_array_equal(result, infer(float_model, floats[None]))
    print(f"{len(photos)} photographs: outputs identical to the model with float input and output")


if __name__ == "__main__":
    main()
