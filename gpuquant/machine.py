"""Describes what a run ran on. It only reads: no setting of a card is changed."""

import hashlib
import platform
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pynvml

from gpuquant.arrays import devices
from gpuquant.backends import backend_status
from gpuquant.backends.cpu.threads import get_num_threads
from gpuquant.backends.source import KERNELS

_PACKAGES = re.compile(r"numpy|cupy.*|torch|triton|tensorflow.*|onnxruntime|nvidia-cuda-nvrtc.*")
_LAUNCH_PATH = (
    "dispatch.py",
    "core/symbols.py",
    "arrays/*.py",
    "backends/*.py",
    "backends/cuda/**/*.py",
)
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}

Card = dict[str, Any]


def source_hashes() -> dict[str, str]:
    """Hashes of the code that a GPU figure depends on: the kernels and their launch path."""
    package = Path(__file__).parent
    launch_path = [path for pattern in _LAUNCH_PATH for path in package.glob(pattern)]
    return {
        "kernel_hash": _hash_of(KERNELS, KERNELS.rglob("*")),
        "launch_hash": _hash_of(package, launch_path),
    }


def _hash_of(root: Path, paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in paths if path.is_file()):
        digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def describe(on_gpu: bool) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    # The vendor's prefix is dropped, so that only a run on a card has "NVIDIA" in its results.
    versions = {
        d.name.removeprefix("nvidia-"): d.version
        for d in metadata.distributions()
        if _PACKAGES.fullmatch(d.name or "")
    }
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "backend": backend_status("cuda" if on_gpu else "cpu")._asdict(),
        "cpu": model[1] if model else platform.machine(),
        "threads": get_num_threads(),
        "card": current_card() if on_gpu else None,
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
        **source_hashes(),
    }


def cards() -> list[Card]:
    """Every card that the driver sees, or why that is unknown. It needs no CuPy."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        return [_card(pynvml.nvmlDeviceGetHandleByIndex(n)) for n in range(count)]
    except pynvml.NVMLError as error:
        return [{"error": str(error)}]


def current_card() -> Card:
    """The card that CuPy works on, with its clocks and throttling just now."""
    gpus = devices.load()
    try:
        pynvml.nvmlInit()
        # The card is found by its PCI address, since NVML and CUDA may number the cards
        # differently.
        address = gpus.cupy.cuda.runtime.deviceGetPCIBusId(gpus.current())
        return _card(pynvml.nvmlDeviceGetHandleByPciBusId(address))
    except pynvml.NVMLError as error:
        return {"error": str(error)}


def _card(handle: Any) -> Card:
    def ask(query: Any, *arguments: Any) -> Any:
        """A shared or virtual card answers only some questions."""
        try:
            return query(handle, *arguments)
        except pynvml.NVMLError:
            return None

    cuda = pynvml.nvmlSystemGetCudaDriverVersion()
    bus_bits = ask(pynvml.nvmlDeviceGetMemoryBusWidth)
    top_mhz = ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM)
    reasons = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
    return {
        "name": pynvml.nvmlDeviceGetName(handle),
        "driver": pynvml.nvmlSystemGetDriverVersion(),
        "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
        # Two transfers in each cycle of the memory's clock.
        "peak_gb_per_s": bus_bits and top_mhz and round(2 * top_mhz * bus_bits / 8000),
        "sm_mhz": ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        "memory_mhz": ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        "throttled_by": [name for bit, name in _THROTTLES.items() if reasons & bit],
    }


def card_line(card: Card) -> str:
    if "error" in card:
        return f"card: unknown ({card['error']})"
    parts = (
        f"{card['name']}, driver {card['driver']} for CUDA {card['cuda']}",
        card["peak_gb_per_s"] and f"memory peak {card['peak_gb_per_s']:,} GB/s",
        card["sm_mhz"] and f"SMs at {card['sm_mhz']:,} MHz",
        card["throttled_by"] and f"throttled by {' and '.join(card['throttled_by'])}",
    )
    return f"card: {', '.join(filter(None, parts))}"
