"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
import sys

import pytest

from gpuquant.cli import main
from tests.support.paths import ROOT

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
        file = file or page.name
        assert (page.parent / file).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
            ], target


def test_the_readmes_session_prints_what_it_shows(tmp_path, monkeypatch, capsys, as_cold_as_before):
    text = PAGES[0].read_text()
    module, session = re.search(
        r"`mine.py`.*?python\n(.*?)```.*?\$ (.*?)```", text, re.DOTALL
    ).groups()
    (tmp_path / "mine.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    command, *shown = session.splitlines()
    assert main([*shlex.split(command)[1:], "--backend", "cpu"]) == 1
    assert set(shown) <= set(capsys.readouterr().out.splitlines())
    clamped = module.replace("zero_point).astype", "zero_point).clip(-128, 127).astype")
    (tmp_path / "mine.py").write_text(clamped)
    timing = re.search(r"`gpuquant (bench .*)--shape", text)[1]
    assert main([*shlex.split(timing), "--shape", "64x64", "--backend", "cpu"]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_option_in_the_docs_exists(page, capsys):
    for command, rest in re.findall(r"gpuquant (\w+)([^`\n]* --[^`\n]*)", page.read_text()):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        known = re.findall(r"--[a-z-]+", capsys.readouterr().out)
        assert set(re.findall(r"--[a-z-]+", rest)) <= set(known), command
