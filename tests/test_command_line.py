"""quantize, dequantize and info."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file

from gpuquant.cli import main
from gpuquant.testing import assert_same_bits

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def round_trip(source, *options, target="restored.safetensors"):
    assert main(["quantize", source, "small.safetensors", *options]) == 0
    assert main(["dequantize", "small.safetensors", target]) == 0
    return load_file(target) if target.endswith("safetensors") else np.load(target)


def test_names_shapes_types_and_metadata_come_back(rng, capsys):
    weights = rng.standard_normal((8, 5))
    floats = {f"w.{t}": weights.astype(t) for t in ("float16", "bfloat16", "float32", "float64")}
    exact = {
        "ids": np.arange(6).reshape(2, 3),
        "mask": np.array([True]),
        "zeros": np.zeros(4, np.float32),
        "empty": np.zeros((0, 3), np.float32),
        "scalar \x1b[31m é": np.array(127, np.float32),
    }
    save_file(floats | exact, "in.safetensors", {"format": "pt", "note": 'a "quoted"\nline'})
    restored = round_trip("in.safetensors", "--backend", "cpu")

    assert {k: (v.dtype, v.shape) for k, v in restored.items()} == {
        k: (v.dtype, v.shape) for k, v in (floats | exact).items()
    }
    assert_same_bits(tuple(restored[name] for name in exact), tuple(exact.values()))
    with safe_open("restored.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt", "note": 'a "quoted"\nline'}
    printed = capsys.readouterr().out
    assert "backend: cpu" in printed and "\x1b" not in printed
    error = np.abs(restored["w.float32"] - floats["w.float32"]).max()
    assert f"160 ->            48 bytes  max error {error:.3g}" in printed


@pytest.mark.parametrize("largest", [1.01e-36, 1e-30, 1e-4, 1, 3e38, np.finfo(np.float32).max])
def test_the_default_error_is_half_a_step(largest):
    x = (np.linspace(-1, 1, 1001) * float(largest)).astype(np.float32)
    np.save("in.npy", x)
    error = np.abs(round_trip("in.npy", target="restored.npy") - x.astype(np.float64)).max()
    assert error <= max(float(largest) / 127, 2.0**-124) / 2 * 1.0001


@pytest.mark.parametrize("mode", ["SCALED", "MIN_COMBINED", "MIN_FIRST"])
@pytest.mark.parametrize(("type", "steps"), [("qint8", 127), ("quint16", 65535)])
def test_modes_types_and_an_axis(mode, type, steps, rng):
    scales = np.float32([[1e-3], [1], [65504]])
    tensors = {
        "file": (rng.random((3, 50), np.float32) * scales),
        "bias": np.float16([0, 1, 65504]),
    }
    with zipfile.ZipFile("in.npz", "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, tensor)
    restored = round_trip("in.npz", "--mode", mode, "--type", type, "--axis", "0", target="out.npz")
    assert (np.abs(restored["file"] - tensors["file"]) <= scales / steps * 0.51).all()
    assert restored["bias"][2] == 65504
    assert load_file("small.safetensors")["bias:max"].shape == ()


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_memory_order_and_byte_order_do_not_matter(form, rng):
    x, ids = rng.standard_normal((4, 6), np.float32), np.arange(6).reshape(2, 3)
    np.savez("clean.npz", x=x, ids=ids)
    np.savez_compressed("other.npz", x=form(x), ids=np.asfortranarray(ids).astype(">i8"))
    clean, other = round_trip("clean.npz"), round_trip("other.npz")
    assert_same_bits((other["x"], other["ids"]), (clean["x"], ids))


def npy(array):
    np.save("scratch.npy", array)
    content = Path("scratch.npy").read_bytes()
    Path("scratch.npy").unlink()
    return content


ONES = np.ones(100, np.float32)
BAD_INPUTS = {
    "truncated safetensors": ("in.safetensors", lambda: save({"w": ONES})[:-9], "truncated"),
    "truncated npy": ("in.npy", lambda: npy(ONES)[:-9], "truncated"),
    "truncated npz": ("in.npz", lambda: b"PK\x03\x04" + bytes(40), "truncated"),
    "empty": ("in.safetensors", bytes, "truncated"),
    "pickle": ("in.bin", lambda: pickle.dumps({"w": ONES}), "is a pickle"),
    "pickled array": ("in.npy", lambda: npy(np.array([{}])), "is a pickle"),
    "NaN": ("in.npy", lambda: npy(ONES * np.nan), "'in': it holds NaN or infinite"),
    "infinity": (
        "in.safetensors",
        lambda: save({"a": ONES, "b": ONES * np.inf}),
        "'b': it holds NaN",
    ),
    "huge float64": ("in.npy", lambda: npy(np.array([1e300])), "beyond float32"),
    "text": ("in.npy", lambda: npy(np.array(["a"])), "its dtype is <U1"),
    "quantized": (
        "in.safetensors",
        (DATA / "format-1.safetensors").read_bytes,
        "already quantized",
    ),
    "float8": (
        "in.safetensors",
        lambda: save({"w": ONES.astype(ml_dtypes.float8_e4m3fn)}),
        "already quantized",
    ),
    "collision": ("in.safetensors", lambda: save({"w": ONES, "w:min": ONES}), "name collision"),
}


def refused(arguments, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(arguments) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(("name", "content", "cause"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_input_gets_one_line_and_changes_nothing(name, content, cause, capsys):
    Path(name).write_bytes(content())
    Path("out.safetensors").write_text("an earlier result")
    assert cause in refused(["quantize", name, "out.safetensors"], capsys)


def test_bad_requests(capsys):
    save_file({"w": -ONES}, "in.safetensors")
    Path("link").symlink_to("in.safetensors")
    for arguments, cause in [
        ("quantize in.safetensors link", "is the input"),
        ("quantize in.safetensors out --type quint8", "would make zero"),
        ("quantize in.safetensors out.npy", "misleading name"),
        ("quantize in.safetensors no/out", "not a directory"),
        ("quantize in.safetensors .", "not a regular file"),
        ("quantize missing.npy out", "No such file"),
        ("dequantize in.safetensors out", "not written by gpuquant"),
    ]:
        assert cause in refused(arguments.split(), capsys)


@pytest.mark.parametrize(
    ("header", "cause"), [({"format": 2}, "newer gpuquant"), ({"format": 1}, "damaged")]
)
def test_a_header_that_this_release_cannot_read(header, cause, capsys):
    save_file({"w": ONES}, "in.safetensors", {"gpuquant": json.dumps(header)})
    assert cause in refused(["dequantize", "in.safetensors", "out"], capsys)


def test_a_failed_write_leaves_no_partial_file(monkeypatch, capsys):
    def fill_the_disk(tensors, path, metadata):
        path.write_text("half")
        raise OSError("No space left on device")

    np.save("in.npy", ONES)
    monkeypatch.setattr("safetensors.numpy.save_file", fill_the_disk)
    assert "No space left" in refused(["quantize", "in.npy", "out"], capsys)


def test_format_1_still_opens():
    assert main(["dequantize", str(DATA / "format-1.safetensors"), "out.safetensors"]) == 0
    restored = load_file("out.safetensors")
    assert_same_bits(restored["weight"], np.float16([[-127, 3], [254, 6]]))
    assert_same_bits(restored["bias"], np.float32([0.5, -63.5]))
    assert_same_bits(restored["steps"], np.int64([7]))
    with safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}


def test_peak_memory_is_the_output_and_a_few_tensors():
    tensor = np.ones(1 << 20, np.float32)
    save_file({str(n): tensor for n in range(48)}, "in.safetensors")
    np.save("tiny.npy", ONES)
    script = """
import re, sys
from gpuquant.cli import main
main(["quantize", sys.argv[1], "out.safetensors", "--backend", "cpu"])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

    def peak(name):
        root = Path(__file__).parents[1]
        command = [
            sys.executable,
            "-c",
            f"import sys; sys.path.insert(0, {str(root)!r})" + script,
            name,
        ]
        return 1024 * int(subprocess.check_output(command).split()[-1])

    assert peak("in.safetensors") - peak("tiny.npy") < (48 / 4 + 6) * tensor.nbytes


def test_the_gpu_is_the_default_and_info_shows_it(emulator, capsys):
    np.save("in.npy", ONES)
    assert main(["quantize", "in.npy", "out.safetensors"]) == main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "backend: cuda (GPU 0: Emulator" in printed and "cuda       available: GPU 0" in printed
    assert emulator.launches


@pytest.mark.peer
def test_a_real_model_gets_tensorflows_codes_from_the_cuda_kernels(device, tf):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    restored = round_trip(path, "--backend", "cuda")
    codes, weights = load_file("small.safetensors"), load_file(path)
    floats = [name for name, tensor in weights.items() if tensor.dtype == np.float32]
    assert len(floats) == 103
    for name in floats:
        x, options = weights[name], {"mode": "SCALED", "narrow_range": True}
        theirs = tf.quantization.quantize(
            x, x.min(), x.max(), tf.qint8, ensure_minimum_range=0, **options
        )
        assert_same_bits(codes[name], theirs.output)
        assert_same_bits(restored[name], tf.quantization.dequantize(*theirs, **options))
