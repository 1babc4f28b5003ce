"""The verify command: runs the cases and reports on them."""

import json
import shlex
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

from tqdm import tqdm

import gpuquant as gq
from gpuquant.verify import CASES, EXHAUSTIVE_CASES, Outcome, run_case


def verify(
    backend: str, seed: int, exhaustive: bool, only: str, json_path: Path | None, junit: Path | None
) -> bool:
    """Whether something was compared, and all of it agreed. Reports are written either way."""
    status = gq.backend_status(backend)
    cases = [c for c in CASES + EXHAUSTIVE_CASES * exhaustive if fnmatchcase(c.name, only)]
    outcomes = []
    if not status.available or not cases:
        cause = f"no case matches {only!r}" if status.available else status.detail
        outcomes.append(Outcome("setup", 0, 0.0, cause))
        print(f"FAILED: {cause}")
        cases = []
    for case in tqdm(cases, unit="case", leave=False, disable=None):
        outcome = run_case(case, backend, seed)
        if outcome.failure:
            command = ["gpuquant", "verify", "--backend", backend, "--seed", str(seed)]
            command += ["--exhaustive"] * exhaustive + ["--only", case.name]
            outcome = replace(
                outcome, failure=f"{outcome.failure}\nreproduce: {shlex.join(command)}"
            )
            tqdm.write(f"FAILED {case.name}: {outcome.failure}")
        outcomes.append(outcome)

    failed = sum(outcome.failure is not None for outcome in outcomes)
    compared = sum(outcome.compared for outcome in outcomes)
    print(f"{len(outcomes) - failed} passed, {failed} failed; {compared:,} values agree")
    if json_path:
        report = {
            "version": gq.__version__,
            "backend": status._asdict(),
            "seed": seed,
            "passed": not failed,
            "cases": [asdict(outcome) for outcome in outcomes],
        }
        json_path.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    if junit:
        _write_junit(junit, backend, outcomes, failed)
    return not failed


def _write_junit(path: Path, backend: str, outcomes: list[Outcome], failed: int) -> None:
    name = f"gpuquant.verify.{backend}"
    suite = ElementTree.Element(
        "testsuite", name=name, tests=str(len(outcomes)), failures=str(failed)
    )
    for outcome in outcomes:
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=outcome.name, time=f"{outcome.seconds:.3f}"
        )
        if outcome.failure:
            message = outcome.failure.splitlines()[0]
            ElementTree.SubElement(case, "failure", message=message).text = outcome.failure
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)
