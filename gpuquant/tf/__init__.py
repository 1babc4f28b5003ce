"""The operations of tf.quantization: signatures and planners. TensorFlow is never imported here."""
