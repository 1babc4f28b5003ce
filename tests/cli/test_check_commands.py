"""`gpuquant verify --function` and `gpuquant bench --function`."""

import json
import os
import select
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gpuquant.cli import main


def verify(function, *options):
    return main(["verify", "--backend", "cpu", "--function", function, "--type", "int8", *options])


def test_the_command_reports_on_a_users_function(kernels, capsys, tmp_path):
    assert verify("my_kernels:good", "--json", "good.json") == 0
    assert "rounding: divide_even" in capsys.readouterr().out
    assert json.loads((tmp_path / "good.json").read_text())["rounding"] == "divide_even"
    assert verify("my_kernels:wraps", "--junit", "report.xml") == 1
    (failed,) = ElementTree.parse("report.xml").findall("testcase[failure]")
    assert failed.attrib["name"] == "ends" and "gives -128, expected 127" in failed[0].text


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("my_kernels:absent", "no attribute 'absent'"),
        ("absent:good", "No module named 'absent'"),
        ("broken:good", "ZeroDivisionError"),
        ("my_kernels", "module:name"),
        ("my_kernels:exits", "SystemExit"),
        ("my_kernels:shouts", r"\x1b[2J\x00"),
    ],
)
def test_a_function_that_cannot_run_fails_with_a_report(function, cause, kernels, capsys):
    assert verify(function, "--junit", "report.xml") == 1
    assert cause in capsys.readouterr().out
    assert cause in ElementTree.parse("report.xml").find("testcase/failure").text


def verify_format(name, *options):
    return main(["verify", "--backend", "cpu", "--function", f"my_kernels:{name}", *options])


def test_a_format_is_checked_under_its_convention(kernels):
    options = "--format", "fp8", "--block", "128x128", "--dtype", "float16", "--json", "run.json"
    assert verify_format("tiles", *options) == 0
    assert json.loads((kernels / "run.json").read_text())["convention"]["scale"] == "peak / 448"
    assert verify_format("tiles", "--format", "fp8") == 1


def test_a_dequantizer_must_give_the_type_that_is_named(kernels, capsys):
    assert verify_format("restores", "--format", "int8", "--dequantize") == 0
    assert verify_format("restores", "--format", "int8", "--dequantize", "--dtype", "float16") == 1
    assert "expected float16[256, 512]" in capsys.readouterr().out


def test_a_crash_and_a_hang_are_faults_and_the_other_parts_still_run(kernels):
    options = "--format", "int8", "--timeout", "3", "--ignore", "hangs in many rows"
    assert verify_format("dies", *options, "--junit", "report.xml") == 1
    cases = {case.get("name"): [*case] for case in ElementTree.parse("report.xml").getroot()}
    (crash,), (hang,) = cases["strides"], cases["waived: hangs in many rows"]
    assert (
        crash.tag == "failure" and "Segmentation fault" in crash.text and "strides [" in crash.text
    )
    assert hang.tag == "skipped" and "no result after 3 s" in hang.text
    assert cases["values"] == cases["alignment"] == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_a_function_that_hangs_does_not_outlive_a_killed_command(kernels):
    source = "import os, time\ndef hangs(x): print(os.getpid(), flush=True); time.sleep(30)"
    (kernels / "slow.py").write_text(source)
    command = [sys.executable, "-m", "gpuquant", "verify", "--backend", "cpu", "--format", "int8"]
    with subprocess.Popen([*command, "--function", "slow:hangs"], stdout=subprocess.PIPE) as parent:
        child = int(next(line for line in parent.stdout if line.strip().isdigit()))
        parent.kill()
        # The pipe ends once no process holds it.
        if not (has_ended := select.select([parent.stdout], [], [], 10)[0]):
            os.kill(child, signal.SIGKILL)
    assert has_ended


def test_a_dequantizer_that_takes_bytes_is_timed_on_them(kernels, as_cold_as_before):
    (kernels / "of_bytes.py").write_text("""
import numpy as np
def restore(codes, scales):
    assert scales.dtype == np.uint8
    return np.float32(codes) * np.exp2(np.float32(scales) - 127).repeat(32, 1)
""")
    own = "--function", "of_bytes:restore", "--format", "mxfp8", "--dequantize"
    assert main(["bench", "--backend", "cpu", *own, "--shape", "8x64"]) == 0


def test_a_module_that_crashes_as_it_loads_is_named(kernels, capsys):
    (kernels / "fatal.py").write_text("import os; os._exit(0)")
    assert verify("fatal:quantize") == 1
    assert "cannot be loaded (the process ended with status 0)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--block", "32"], "--block needs --format"),
        (["--format", "int8", "--type", "int8"], "--type does not go with --format"),
        (["--format", "int8", "--block", "big"], "expected one like 32"),
        (["--format", "mxfp4", "--block", "16"], "mxfp4 has blocks of 32"),
        (["--ignore", "everything"], "a kind to ignore"),
        (["--timeout", "0"], "--timeout is 0"),
    ],
)
@pytest.mark.parametrize("command", ["verify", "bench"])
def test_a_bad_option_is_named(command, options, cause, kernels, capsys, as_cold_as_before):
    assert main([command, "--backend", "cpu", "--function", "my_kernels:good", *options]) == 1
    assert cause in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("name", "options", "workload"),
    [
        (
            "tiles",
            ["--format", "fp8", "--block", "128x128"],
            "format fp8 by 128x128/blocks/bfloat16",
        ),
        ("swizzles", ["--format", "nvfp4", "--dtype", "float32"], "format nvfp4/blocks/float32"),
        ("restores", ["--format", "int8", "--dequantize"], "format int8 dequantize/blocks/float32"),
    ],
)
@pytest.mark.variants
def test_a_format_is_checked_and_then_timed(name, options, workload, kernels, as_cold_as_before):
    own = ["--function", f"my_kernels:{name}", *options, "--shape", "200x176"]
    assert main(["bench", "--backend", "cpu", *own, "--json", "run.json"]) == 0
    (row,) = json.loads((kernels / "run.json").read_text())["rows"]
    assert (row["name"], [*row["peers"]]) == (f"{workload}/200x176", [f"my_kernels:{name}"])
