"""`gpuquant verify` and gpuquant.testing must be able to fail."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

import gpuquant as gq
from gpuquant import backends, testing
from gpuquant.arrays import devices
from gpuquant.backends.cpu import CpuBackend
from gpuquant.backends.cpu.compiler import Compiler
from gpuquant.cli import main
from gpuquant.verify import Case, run_case
from gpuquant.verify.exhaustive import every_float32


@pytest.fixture
def sabotage(monkeypatch):
    """Builds the cpu backend from changed sources."""

    def sabotage(sound, broken):
        class Saboteur(Compiler):
            def load(self, source):
                assert sound in source
                return super().load(source.replace(sound, broken))

        backend = CpuBackend(Saboteur())
        monkeypatch.setattr(backends, "_cpu_backend", lambda: backend)

    return sabotage


def verify(*options):
    return main(["verify", "--backend", "cpu", *map(str, options)])


def test_a_sound_backend_passes_and_reports(tmp_path):
    reports = ["--json", tmp_path / "report.json", "--junit", tmp_path / "report.xml"]
    assert verify("--only", "dequantize/SCALED/*int8/*", "--seed", 7, *reports) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["passed"], report["seed"], len(report["cases"])) == (True, 7, 2)
    assert ElementTree.parse(tmp_path / "report.xml").getroot().attrib["tests"] == "2"


@pytest.mark.parametrize(
    ("sound", "broken"),
    [("round<kTies>(x * scale)", "round<Ties::kEven>(x * scale)"), ("0x1.fffffep-2f", "0.5f")],
)
def test_a_wrong_rounding_is_caught_and_can_be_reproduced(
    sound, broken, sabotage, capsys, tmp_path
):
    sabotage(sound, broken)
    assert verify("--only", "quantize/SCALED/int8/float32", "--junit", tmp_path / "report.xml") == 1
    _, answers, inputs, reproduce, _ = capsys.readouterr().out.splitlines()
    assert "expected" in answers and answers.count("(0x") == 2
    assert "holding" in inputs and "(0x" in inputs
    assert ElementTree.parse(tmp_path / "report.xml").find("testcase/failure") is not None
    assert main(shlex.split(reproduce)[2:]) == 1
    assert answers in capsys.readouterr().out


def test_a_fused_multiply_add_is_caught(sabotage):
    sum_of_product = "(f32(code) - f32(Codes<Code>::kLowest)) * step + low"
    sabotage(sum_of_product, "__builtin_fmaf(f32(code) - f32(Codes<Code>::kLowest), step, low)")
    assert verify("--only", "dequantize/MIN_COMBINED/uint8/float32") == 1


def test_a_listed_case_can_be_run_by_its_name(capsys):
    assert verify("--list", "--only", "min_max*") == 0
    first, *_ = names = capsys.readouterr().out.splitlines()
    assert all(name.startswith("min_max") for name in names) and verify("--only", first) == 0
    assert "1 passed" in capsys.readouterr().out


def test_comparing_nothing_never_passes(capsys):
    assert verify("--only", "no such case") == 1
    assert run_case(Case("empty", lambda rng: iter(())), "cpu", 0).failure == "nothing was compared"
    with pytest.raises(ValueError, match="backend is 'reference'"):
        run_case(Case("any", lambda rng: iter(())), "reference", 0)


def test_cuda_fails_without_a_gpu_and_still_reports(monkeypatch, tmp_path, capsys):
    def no_gpu():
        raise gq.BackendError("no GPU here")

    monkeypatch.setattr(devices, "load", no_gpu)
    assert main(["verify", "--backend", "cuda", "--json", str(tmp_path / "report.json")]) == 1
    assert "no GPU here" in capsys.readouterr().out
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False


def test_the_exhaustive_sweep_leaves_out_no_float():
    ends = np.array([x.view(np.uint32)[[0, -1]] for x in every_float32(1 << 22)], np.int64)
    assert (ends[0, 0], ends[-1, 1]) == (0, 2**32 - 1)
    assert (ends[1:, 0] == ends[:-1, 1] + 1).all()


def test_ties_are_where_a_function_steps():
    assert {0.5, 1.5, 2.5, np.nextafter(np.float32(2.5), 0)} <= set(testing.ties(np.rint, 0, 3, 7))


@pytest.mark.parametrize(
    "other",
    [
        np.float32([-0.0, 1]),
        np.float64([0, 1]),
        np.float32([[0, 1]]),
        np.float32([0, np.nan]),
        (np.float32([0, 1]),) * 2,
    ],
)
def test_the_assertion_sees_signs_types_shapes_and_nan(other):
    testing.assert_same_bits(np.float32([np.nan]), -np.float32([np.nan]))
    with pytest.raises(AssertionError):
        testing.assert_same_bits(np.float32([0, 1]), other)
