"""The description of a card, from a stand-in for NVIDIA's library behind the real pynvml."""

import ctypes
import json

import pynvml
import pytest

from gpuquant.cli import main

# For each function of NVML, what it writes through its last pointer or into its buffer.
H100 = {
    "nvmlDeviceGetCount_v2": 1,
    "nvmlDeviceGetName": b"NVIDIA H100 80GB HBM3",
    "nvmlSystemGetDriverVersion": b"580.65.06",
    "nvmlSystemGetCudaDriverVersion": 13000,
    "nvmlDeviceGetMemoryBusWidth": 5120,
    "nvmlDeviceGetMaxClockInfo": 2619,
    "nvmlDeviceGetClockInfo": 1980,
    "nvmlDeviceGetCurrentClocksEventReasons": 0x5,
}


@pytest.fixture
def driver(monkeypatch):
    answers = dict(H100)

    def function(name):
        def call(*arguments):
            answer = answers.get(name)
            if isinstance(answer, bytes):
                next(a for a in arguments if isinstance(a, ctypes.Array)).value = answer
            elif answer:
                arguments[-1]._obj.value = answer
            return pynvml.NVML_ERROR_NOT_SUPPORTED if name in H100.keys() - answers else 0

        return call

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", function)
    return answers


def test_info_describes_a_card_even_if_it_answers_only_some_questions(driver, capsys):
    card = "card: NVIDIA H100 80GB HBM3, driver 580.65.06 for CUDA 13.0, "
    assert main(["info"]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == (
        f"{card}memory peak 3,352 GB/s, SMs at 1,980 MHz, throttled by power cap"
    )
    del driver["nvmlDeviceGetMemoryBusWidth"], driver["nvmlDeviceGetCurrentClocksEventReasons"]
    assert main(["info"]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == f"{card}SMs at 1,980 MHz"


def test_verify_records_the_card(driver, emulator, tmp_path, capsys):
    path = tmp_path / "report.json"
    assert main(["verify", "--only", "dequantize/SCALED/int8/float32", "--json", str(path)]) == 0
    assert json.loads(path.read_text())["card"]["driver"] == "580.65.06"
    assert "card: NVIDIA H100" in capsys.readouterr().out
