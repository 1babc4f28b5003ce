"""Makes `fork` wait for work that it must not interrupt.

A child has only the thread that forked. A lock that another thread held stays locked for ever, a
half-made update stays half-made, and the child keeps the compiler's pipes open, so that the parent
waits for them to close. Data loaders fork at any moment.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_working: list[int] = []
"""A thread's identity for each `fork_waits` that it is inside."""
_forking: list[int] = []


@contextmanager
def fork_waits() -> Iterator[None]:
    """A fork in another thread waits until this has ended. Any number may run at once."""
    me = threading.get_ident()
    with _changed:
        # New work lets a waiting fork go first, or a busy loop could hold it up for ever.
        _changed.wait_for(lambda: not _forking or me in _working or me in _forking)
        _working.append(me)
    try:
        yield
    finally:
        with _changed:
            _working.remove(me)
            _changed.notify_all()


def _before_fork() -> None:
    me = threading.get_ident()
    with _changed:
        _forking.append(me)
        _changed.wait_for(lambda: set(_working) <= {me})


def _in_parent() -> None:
    with _changed:
        _forking.remove(threading.get_ident())
        _changed.notify_all()


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _forking.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
