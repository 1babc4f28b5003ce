"""Every scheme a second time, in plain NumPy: the independent check on the kernels. Never tuned.

Functions take their options by keyword, inputs shaped (outer, channels, inner), and parameters
shaped (channels, 1). Float32 values arrive with subnormals already flushed.
"""
