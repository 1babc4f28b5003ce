"""The verify command: runs our cases, or checks a user's function, and reports."""

import json
import shlex
from argparse import Namespace
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tqdm import tqdm

import gpuquant as gq
from gpuquant import machine
from gpuquant.cli.functions import Trial, check_options, flag
from gpuquant.cli.isolation import check_in_isolation
from gpuquant.cli.terminal import announce_backend, printable_lines
from gpuquant.verify import CASES, EXHAUSTIVE_CASES, Case, Outcome, run_cases

_Findings = tuple[list[Outcome], dict[str, Any]]
"""The outcomes, and the other fields of the JSON report."""


def verify(options: Namespace) -> int:
    """Passes if something was compared, and all of it agreed. Reports are written either way."""
    _check_options(options)
    if options.list:
        print(*(case.name for case in _cases(options)), sep="\n")
        return 0
    for path in filter(None, (options.json, options.junit)):
        path.parent.mkdir(parents=True, exist_ok=True)
    status = gq.backend_status(announce_backend(options.backend, ("cuda", "cpu")))
    card = machine.current_card() if status.name == "cuda" and status.available else None
    if card:
        print(machine.card_line(card))
    try:
        # A user's function on the host needs no compiler of ours.
        if not status.available and (status.name == "cuda" or not options.function):
            raise ValueError(status.detail)
        outcomes, details = (_check_function if options.function else _run)(options, status.name)
    except ValueError as error:
        outcomes, details = [Outcome("setup", 0, 0.0, printable_lines(str(error)))], {}
        print(f"FAILED: {outcomes[0].failure}")

    failed = sum(outcome.failure is not None for outcome in outcomes)
    if options.json:
        report = {
            "version": gq.__version__,
            "backend": status._asdict(),
            "card": card,
            "seed": options.seed,
            "passed": not failed,
            **details,
            "cases": [asdict(outcome) for outcome in outcomes],
        }
        options.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    if options.junit:
        name = f"gpuquant.verify.{printable_lines(options.function or status.name)}"
        _write_junit(options.junit, name, outcomes, details)
    return int(failed > 0)


def _check_options(options: Namespace) -> None:
    if options.seed < 0:
        raise ValueError(f"--seed is {options.seed}; expected 0 or more")
    check_options(options)
    for name in ("list", "exhaustive", "only", "seed") if options.function else ("dtype",):
        if getattr(options, name):
            verb = "does not go with" if options.function else "needs"
            raise ValueError(f"{flag(name)} {verb} --function")


def _cases(options: Namespace) -> list[Case]:
    cases = CASES + EXHAUSTIVE_CASES * options.exhaustive
    if not (chosen := [case for case in cases if fnmatchcase(case.name, options.only or "*")]):
        raise ValueError(f"no case matches {options.only!r}; --list names them")
    return chosen


def _run(options: Namespace, backend: str) -> _Findings:
    outcomes, cases = [], _cases(options)
    found = run_cases(cases, backend, options.seed)
    for outcome in tqdm(found, total=len(cases), unit="case", leave=False, disable=None):
        if outcome.failure:
            command = ["gpuquant", "verify", "--backend", backend, "--seed", str(options.seed)]
            command += ["--exhaustive"] * options.exhaustive + ["--only", outcome.name]
            outcome = replace(
                outcome, failure=f"{outcome.failure}\nreproduce: {shlex.join(command)}"
            )
            tqdm.write(f"FAILED {outcome.name}: {outcome.failure}")
        outcomes.append(outcome)
    failed = sum(outcome.failure is not None for outcome in outcomes)
    compared = sum(outcome.compared for outcome in outcomes)
    print(f"{len(outcomes) - failed} passed, {failed} failed; {compared:,} values agree")
    return outcomes, {}


def _check_function(options: Namespace, backend: str) -> _Findings:
    report = check_in_isolation(Trial.of(options, backend == "cuda"), options.timeout)
    print(printable_lines(str(report)))
    outcomes = []
    for part in dict.fromkeys([*report.compared, *(fault.check for fault in report.faults)]):
        faults = "\n".join(str(fault) for fault in report.faults if fault.check == part)
        compared = report.compared.get(part, 0)
        if faults or compared:
            outcomes.append(Outcome(part, compared, 0.0, printable_lines(faults) or None))
    return outcomes, {
        "function": options.function,
        "type": report.dtype,
        "rounding": report.rounding,
        "convention": report.convention,
        "faults": [fault.name for fault in report.faults],
        "waived": {fault.name: printable_lines(str(fault)) for fault in report.waived},
        "nan": report.nan,
        "not_tried": report.not_tried,
    }


def _write_junit(path: Path, name: str, outcomes: list[Outcome], details: dict[str, Any]) -> None:
    """Waived faults, and what could not be tried, are skipped cases."""
    skipped = dict.fromkeys(details.get("not_tried", ()), "not tried")
    skipped |= {f"waived: {kind}": text for kind, text in details.get("waived", {}).items()}
    counts = {
        "tests": len(outcomes) + len(skipped),
        "failures": sum(outcome.failure is not None for outcome in outcomes),
        "skipped": len(skipped),
    }
    suite = ElementTree.Element("testsuite", {k: str(n) for k, n in counts.items()}, name=name)

    def add(title: str, seconds: float, tag: str, text: str | None) -> None:
        attributes = {"classname": name, "name": title, "time": f"{seconds:.3f}"}
        case = ElementTree.SubElement(suite, "testcase", attributes)
        if text:
            ElementTree.SubElement(case, tag, message=text.splitlines()[0]).text = text

    for outcome in outcomes:
        add(outcome.name, outcome.seconds, "failure", outcome.failure)
    for title, reason in skipped.items():
        add(title, 0, "skipped", reason)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)
