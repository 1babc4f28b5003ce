"""One clear message for a framework that is older than any that gpuquant is tested with."""

import re

from gpuquant.core.errors import BackendError


def require_version(package: str, version: str, oldest: tuple[int, int]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise BackendError(
            f"{package} is {version}; gpuquant needs {oldest[0]}.{oldest[1]} or later. "
            "Upgrade it, or pass NumPy or CuPy arrays"
        )
