"""Benchmarks, static analysis and the GPU check. None of it ships in the wheel."""
