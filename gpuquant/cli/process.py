"""Keeps signals and closed pipes from costing a command its output or its cleanup."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import FrameType
from typing import TextIO


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Turns the first SIGINT, SIGTERM or SIGHUP into an exception, so that drafts are removed."""
    # Under nohup, SIGHUP is ignored, and must stay so.
    handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler)
    }
    is_ending = False

    def unwind(number: int, frame: FrameType | None) -> None:
        nonlocal is_ending
        if not is_ending:  # A second signal would interrupt the cleanup.
            is_ending = True
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in handlers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        # Python's own handler would answer one more Ctrl-C with a traceback as the process ends.
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if is_ending else handler)


@contextmanager
def surviving_a_closed_pipe() -> Iterator[None]:
    """Lets a command finish, with its own status, after the reader of its output has gone."""
    with redirect_stdout(_Output(sys.stdout or io.StringIO())):
        yield


class _Output(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except OSError as error:
            # Python flushes again as it exits, and would fail again.
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise
        return len(text)
