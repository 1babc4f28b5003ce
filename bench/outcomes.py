"""Records each test's outcome as it comes, so that a run that is stopped can still be counted."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

_OUTCOMES = ("not run", "passed", "skipped", "failed")
"""A test has a report for each of its phases. The one that is last in this order counts."""


class Recorder:
    """A pytest plugin. Under xdist every process appends to the same file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def pytest_collection_finish(self, session: Any) -> None:
        self._append([(item.nodeid, "not run", "") for item in session.items])

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._record(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._record(report)

    def _record(self, report: Any) -> None:
        if isinstance(report.longrepr, tuple | list):
            reason = report.longrepr[2].removeprefix("Skipped: ")
        else:
            lines = report.longreprtext.splitlines()
            errors = (line[1:].strip() for line in lines if line.startswith("E "))
            reason = next(errors, lines[-1] if lines else "")
        self._append([(report.nodeid, report.outcome, reason[:200])])

    def _append(self, entries: list[tuple[str, str, str]]) -> None:
        with self._path.open("ab", buffering=0) as file:  # One write, which no other can split.
            file.write(json.dumps(entries).encode() + b"\n")


def summarise(path: Path) -> dict[str, Any]:
    """How many tests had each outcome, why they were skipped, and the first failures."""
    # What follows the last newline was cut off.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    entries = [entry for line in lines for entry in json.loads(line)]
    entries.sort(key=lambda entry: _OUTCOMES.index(entry[1]))
    tests = {test: (outcome, reason) for test, outcome, reason in entries}
    counts = Counter(outcome for outcome, _ in tests.values())
    failures = [f"{test}: {why}" for test, (outcome, why) in tests.items() if outcome == "failed"]
    return {
        "counts": {name: counts[name] for name in ("passed", "failed", "skipped", "not run")},
        "skipped": dict(Counter(why for outcome, why in tests.values() if outcome == "skipped")),
        "failures": failures[:20],
    }
