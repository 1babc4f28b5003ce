"""What several commands print, and text from outside made safe to print."""

from collections.abc import Sequence

import gpuquant as gq

FASTEST_FIRST = ("cuda", "cpu", "reference")


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey."""
    return text if text.isprintable() else ascii(text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def announce_backend(chosen: str | None, candidates: Sequence[str] = FASTEST_FIRST) -> str:
    available = (name for name in candidates if gq.backend_status(name).available)
    status = gq.backend_status(chosen or next(available, candidates[-1]))
    if status.available:
        print(f"backend: {status.name} ({status.detail})")
    return status.name
