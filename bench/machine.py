"""Describes what a run ran on. It only reads: no setting of a card is changed."""

import hashlib
import platform
import re
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pynvml

import gpuquant as gq
from gpuquant.backends.source import KERNELS

_PACKAGES = re.compile(r"numpy|cupy.*|torch|triton|tensorflow.*|onnxruntime|nvidia-cuda-nvrtc.*")
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


def kernel_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in KERNELS.rglob("*") if path.is_file()):
        digest.update(path.relative_to(KERNELS).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def describe(on_gpu: bool) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    # Without the vendor's prefix, so that only a run on a card has "NVIDIA" in its results.
    versions = {
        d.name.removeprefix("nvidia-"): d.version
        for d in metadata.distributions()
        if _PACKAGES.fullmatch(d.name or "")
    }
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "backend": gq.backend_status("cuda" if on_gpu else "cpu")._asdict(),
        "cpu": model[1] if model else platform.machine(),
        "threads": gq.get_num_threads(),
        "card": card() if on_gpu else None,
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
        "kernel_hash": kernel_hash(),
    }


def card() -> dict[str, Any]:
    """The current card with its clocks and throttling just now, or why that is unknown."""
    try:
        pynvml.nvmlInit()
        import cupy

        # By address, since NVML and CUDA may number the cards differently.
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        return {
            "name": pynvml.nvmlDeviceGetName(handle),
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "sm_mhz": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
            "memory_mhz": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
            "throttled_by": [name for bit, name in _THROTTLES.items() if reasons & bit],
        }
    except pynvml.NVMLError as error:
        return {"error": str(error)}
