"""Refuses a system that has no fork or mmap, before a module that needs them is imported."""

import sys

if sys.platform == "win32":
    raise ImportError("gpuquant does not run on Windows; use it under WSL 2")
