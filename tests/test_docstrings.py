"""Every public function says how to call it, and its example runs."""

import doctest
import inspect

import numpy as np
import pytest

import gpuquant as gq
from docs import make_api

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (gq, gq.affine, gq.calibrate, gq.formats, gq.testing)
    for name in module.__all__
    if inspect.isfunction(value := getattr(module, name))
}
CLASSES = [gq.Preprocessor, *(getattr(gq.calibrate, name) for name in gq.calibrate.__all__)]


def run_examples(documented):
    tests = doctest.DocTestFinder().find(documented, globs={"gq": gq, "np": np})
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert not any(result.failed for result in results)
    return sum(result.attempted for result in results)


@pytest.mark.parametrize("function", PUBLIC.values(), ids=PUBLIC)
def test_a_function_describes_each_parameter_and_has_an_example(function):
    section = inspect.getdoc(function).partition("Parameters\n")[2].partition("\n\n")[0]
    headings = [line.partition(" :")[0] for line in section.splitlines()[1:] if line[0] != " "]
    described = {name for heading in headings for name in heading.split(", ")}
    assert described == set(inspect.signature(function).parameters)
    assert run_examples(function)


def test_the_examples_of_classes_and_raw_operations():
    assert sum(map(run_examples, [*CLASSES, gq.raw_ops])) > 10


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text() == make_api.page(), "run python -m docs.make_api"
