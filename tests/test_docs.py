"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from gpuquant.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PEERS = r"\b(dask|torch)\b(?=[.\n])"
EXAMPLES = [
    pytest.param(code, id=page.name, marks=[pytest.mark.peer] * bool(re.search(PEERS, code)))
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code):
    for peer in re.findall(PEERS, code):
        pytest.importorskip(peer)
    exec(code, {})


def test_the_readmes_first_command(tmp_path):
    arguments = shlex.split(re.search(r"bin/gpuquant (quantize .*)", PAGES[0].read_text())[1])
    assert main([arguments[0], str(ROOT / arguments[1]), str(tmp_path / arguments[2])]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        assert (page.parent / file).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target


def test_each_difference_from_tensorflow_has_its_test():
    rows = re.findall(r"^\| (\d+) \|", (ROOT / "docs/tensorflow.md").read_text(), re.MULTILINE)
    tests = re.findall(r"def test_(\d+)_", (ROOT / "tests/test_tensorflow_faults.py").read_text())
    assert [*map(int, rows)] == [*map(int, tests)] == [*range(1, 32)]
