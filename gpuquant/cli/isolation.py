"""Checks a user's function in a process of its own, so that a crash or a hang is only a fault.

The child announces each call before it makes it. If it then dies or falls silent, that call is
the example, and a new child does the other parts of the check.
"""

import ctypes
import multiprocessing
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

from gpuquant.cli.functions import Trial
from gpuquant.core.errors import BackendError
from gpuquant.testing.engine import describe_call
from gpuquant.testing.faults import Fault, Report

DEFAULT_TIMEOUT = 60.0
_PR_SET_PDEATHSIG = 1
_PATIENCE = 10
"""Loading and the call on 2^31 elements get this many timeouts. An import may compile code."""


class _Call(NamedTuple):
    part: str
    example: str


class _Ending(NamedTuple):
    report: Report
    fatal: list[Fault]
    """The faults that left the GPU unusable, so that later parts were not tried."""


def check_in_isolation(trial: Trial, timeout: float | None) -> Report:
    """Raises ValueError if the function cannot be loaded, or the options do not suit."""
    known: list[Fault] = []
    while isinstance(found := _run_child(trial, known, timeout or DEFAULT_TIMEOUT), list):
        known += found
    return found


def _run_child(trial: Trial, known: list[Fault], timeout: float) -> Report | list[Fault]:
    """The report, or else the faults that cut this process short."""
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_check, args=(trial, known, theirs))
    child.start()
    theirs.close()
    call: _Call | None = None
    try:
        while True:
            seconds = timeout * (_PATIENCE if not call or call.part == "large" else 1)
            if not ours.poll(seconds):
                kind, actual = "hangs", f"no result after {seconds:g} s; --timeout allows more"
                break
            match message := ours.recv():
                case _Call():
                    call = message
                case _Ending(report, fatal):
                    return fatal or report
                case _:
                    raise ValueError(message)
    except EOFError:
        child.join(timeout)
        kind, actual = "crashes", _cause_of_death(child.exitcode)
    finally:
        child.kill()
        child.join()
        ours.close()
    if not call:
        raise ValueError(f"--function {trial.function} cannot be loaded ({actual})")
    return [Fault(kind, call.part, f"for {call.example}", actual=actual)]


def _cause_of_death(status: int | None) -> str:
    if status and status < 0:
        return f"the process ended with signal {-status}: {signal.strsignal(-status)}"
    return f"the process ended with status {status}"


def _check(trial: Trial, known: Sequence[Fault], parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    if sys.platform == "linux":
        # Linux kills this process with its parent, or a hung kernel would hold the GPU for good.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    try:
        check = trial.check()
    except (ValueError, TypeError, BackendError) as error:
        return parent.send(str(error))
    check.subject.before_call = lambda call: parent.send(_Call(check.part, describe_call(call)))
    report = check.run(known, trial.timed)
    # Inputs may be large, and the command line prints only their descriptions.
    for faults in (report.faults, report.waived):
        faults[:] = [replace(fault, arguments=()) for fault in faults]
    fatal = [f for f in report.faults + report.waived if f.check == check.lost_device_in]
    sys.stdout.flush()
    return parent.send(_Ending(report, fatal))
