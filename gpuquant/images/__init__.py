"""Turns images into the tensor that a quantized model expects."""
