"""quantize, dequantize and info."""

import gzip
import io
import json
import os
import pickle
import signal
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file

from gpuquant.checkpoints import workers
from gpuquant.cli import main
from gpuquant.testing import assert_same_bits
from tests.support.commands import MATRIX, start
from tests.support.hub import download
from tests.support.paths import DATA, ROOT


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def round_trip(source, *options, target="restored.safetensors"):
    assert main(["quantize", source, "small.safetensors", *options]) == 0
    assert main(["dequantize", "small.safetensors", target]) == 0
    return load_file(target) if target.endswith("safetensors") else np.load(target)


def axes():
    """The axis of each tensor that the last round trip quantized."""
    with safe_open("small.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["gpuquant"])
    assert header["format"] == 1
    return {name: entry["axis"] for name, entry in header["tensors"].items()}


def normal(*shape):
    return np.random.default_rng(2).standard_normal(shape, np.float32)


METADATA = {"format": "pt", "note": 'a "quoted"\nline \x1b\x7f é 😀'} | dict.fromkeys(
    "qwertyui", ""
)


def test_names_shapes_types_and_metadata_come_back(capsys):
    floats = {f"w.{t}": MATRIX.astype(t) for t in ("float16", "bfloat16", "float32", "float64")}
    exact = {
        "ids": np.arange(6).reshape(2, 3),
        "mask": np.array([True]),
        "zeros": np.zeros((32, 32), np.float32),
        "scalar \x1b[31m é": np.array(0.3, np.float32),
    }
    save_file(floats | exact, "in.safetensors", METADATA)
    restored = round_trip("in.safetensors", "--backend", "cpu")

    assert {k: (v.dtype, v.shape) for k, v in restored.items()} == {
        k: (v.dtype, v.shape) for k, v in (floats | exact).items()
    }
    assert_same_bits(tuple(restored[name] for name in exact), tuple(exact.values()))
    assert axes() == dict.fromkeys([*floats, "zeros"], 0)
    with safe_open("restored.safetensors", "numpy") as file:
        assert file.metadata() == METADATA
    printed = capsys.readouterr().out
    assert "backend: cpu" in printed and "\x1b" not in printed
    error = np.abs(restored["w.float32"] - MATRIX).max()
    assert f"8,192 ->         2,304 bytes  max error {error:.3g}, axis 0" in printed
    assert "quantized 5 of 8 tensors; kept: not floats (2), scalar (1)" in printed


def test_the_readmes_sample_shrinks():
    sample = ROOT / "examples/weights.npz"
    round_trip(str(sample))
    assert axes() == {"weight": 0}
    assert Path("small.safetensors").stat().st_size < sample.stat().st_size / 2


def masked(fill, dtype=np.float32):
    """An attention bias under a causal mask."""
    return np.where(np.tri(64, dtype=bool), normal(64, 64), fill).astype(dtype)[None, None]


KEPT = {
    "variances": (np.float32([0.01, 4]), "vector"),
    "long vector": (normal(4096), "vector"),
    "[1, C, 1, 1]": (normal(1, 4096, 1, 1), "vector"),
    "[C, 1, 1]": (normal(4096, 1, 1), "vector"),
    "scalar": (np.array(0.3, np.float32), "scalar"),
    "[1, 1]": (normal(1, 1), "scalar"),
    "empty": (normal(0, 3), "empty"),
    "tiny": (normal(31, 33), "tiny"),
    "complex": (MATRIX.astype(np.complex64), "not real floats"),
    "NaN": (masked(np.nan), "NaN or infinity"),
    "-inf": (masked(-np.inf, ml_dtypes.bfloat16), "NaN or infinity"),
    "+inf": (masked(np.inf, np.float16), "NaN or infinity"),
    "-NaN": (masked(-np.nan, np.float64), "NaN or infinity"),
    "-1e9": (masked(-1e9), "mask"),
    "+1e9": (masked(1e9), "mask"),
    "-1e4 added": (masked(-1e4) + normal(64, 64), "mask"),
    "-1e4 in bfloat16": (masked(-1e4, ml_dtypes.bfloat16), "mask"),
    "least float32": (masked(np.finfo(np.float32).min), "mask"),
    "least float16": (masked(np.finfo(np.float16).min, np.float16), "mask"),
    "least float64": (masked(np.finfo(np.float64).min, np.float64), "too large"),
    "beyond float32": (MATRIX.astype(np.float64) * 1e300, "too large"),
    "wider than float32": (np.tanh(MATRIX) * np.float32(3e38), "too large"),
    "below float32": (MATRIX.astype(np.float64) * 1e-300, "too small"),
    "subnormal": (MATRIX * np.float32(1e-40), "too small"),
    "depthwise": (normal(512, 1, 3, 3), "short rows"),
    "channels-last depthwise": (normal(3, 3, 512, 1) * np.exp(normal(512, 1) / 2), "short rows"),
    "pairs": (normal(4096, 2), "short rows"),
    "indices": (np.arange(4096, dtype=np.float32).reshape(64, 64), "whole numbers"),
    "second moments": (MATRIX**4, "scales or variances"),
    "layers.norm.scale": (1 + MATRIX / 10, "scales or variances"),
    "stacked.running_var": (np.abs(MATRIX), "scales or variances"),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_quantizing_would_harm_stays_and_is_listed(name, capsys):
    tensor, reason = KEPT[name]
    save_file({name: tensor, "weight": MATRIX}, "in.safetensors")
    restored = round_trip("in.safetensors")[name]
    assert (restored.dtype, restored.shape) == (tensor.dtype, tensor.shape)
    assert restored.tobytes() == tensor.tobytes()
    assert axes() == {"weight": 0}
    assert f"kept: {reason}".ljust(26) + f" {name} " in capsys.readouterr().out


GAINS = np.float32(10 ** np.linspace(-3, 0, 64))


@pytest.mark.parametrize(
    ("tensor", "axis"),
    [
        pytest.param(normal(64, 48) * GAINS[:, None], 0, id="matrix"),
        pytest.param(normal(64, 8, 3, 3) * GAINS[:, None, None, None], 0, id="kernel"),
        pytest.param(normal(64, 1, 7, 7), 0, id="wide depthwise kernel"),
        pytest.param(normal(1, 64, 48) * GAINS[:, None], 1, id="position embedding"),
        pytest.param(normal(48, 64) * GAINS, 1, id="channels-last matrix"),
        pytest.param(normal(3, 3, 8, 64) * GAINS, 3, id="channels-last kernel"),
        pytest.param(normal(64, 64) * GAINS * GAINS[:, None], 0, id="narrow rows and columns"),
        pytest.param(normal(64, 64) * (np.arange(64) > 0), 0, id="a column of zeros"),
        pytest.param(normal(2, 1024), 0, id="two rows"),
        pytest.param(np.random.default_rng(3).random((64, 64), np.float32), 0, id="positive"),
        pytest.param(np.tri(64, dtype=np.float32), 0, id="zeros and ones"),
    ],
)
def test_each_channel_is_within_half_its_own_step(tensor, axis):
    save_file({"w": tensor}, "in.safetensors")
    error = np.abs(round_trip("in.safetensors")["w"] - tensor)
    assert axes() == {"w": axis}
    others = tuple(n for n in range(tensor.ndim) if n != axis)
    assert (error.max(others) <= np.abs(tensor).max(others) / 254 * 1.0001).all()


@pytest.mark.parametrize("largest", [1e-35, 1e-30, 1e-4, 1, 12345.6, 8e37])
def test_the_default_error_is_half_a_step(largest):
    x = (np.linspace(-1, 1, 1001) * largest * np.float64([[1], [-1], [1e-3]])).astype(np.float32)
    np.save("in.npy", x)
    error = np.abs(round_trip("in.npy", target="restored.npy") - x.astype(np.float64)).max(1)
    assert axes() == {"in": 0}
    assert (error <= np.maximum(np.abs(x).max(1) / 127, 2.0**-124) / 2 * 1.0001).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"a.w": 0, "b.w": 0, "c[0]": 0}),
        ("--per-tensor", {"a.w": None, "b.w": None, "c[0]": None, "narrow": None}),
        ("--axis 0", {"a.w": 0, "b.w": 0, "c[0]": 0, "narrow": 0}),
        ("--axis -1", {"a.w": -1, "b.w": -1, "narrow": -1}),
        ("--axis 2", {"a.w": None, "b.w": None, "narrow": None}),
        ("--keep a.* --keep c[0]", {"b.w": 0}),
        ("--force bias --keep *.w", {"bias": None, "c[0]": 0}),
        ("--force * --keep [abc]*", {"narrow": 0}),
        ("--type qint32", {}),
    ],
)
def test_choosing_tensors_and_ranges(options, expected):
    tensors = {
        "a.w": MATRIX,
        "b.w": MATRIX,
        "c[0]": normal(2, 1, 1024),
        "narrow": normal(512, 4),
        "bias": normal(8),
        "nan": MATRIX * np.nan,
    }
    save_file(tensors, "in.safetensors")
    restored = round_trip("in.safetensors", *options.split())
    assert axes() == expected
    for name, tensor in tensors.items():
        assert (restored[name].tobytes() == tensor.tobytes()) == (name not in expected)


def test_a_file_with_nothing_to_quantize_says_so(capsys):
    np.save("in.npy", normal(4096))
    round_trip("in.npy")
    printed = capsys.readouterr().out
    assert "quantized 0 of 1 tensors; kept: vector (1)" in printed and "--force" in printed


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
    options = ("--mode", mode, "--type", type, "--axis", "0", "--force", "*")
    restored = round_trip("in.npz", *options, target="out.npz")
    assert axes() == {"file": 0, "bias": None}
    assert (np.abs(restored["file"] - tensors["file"]) <= scales / steps * 0.51).all()
    assert restored["bias"][2] == 65504


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_memory_order_and_byte_order_do_not_matter(form):
    x, ids = MATRIX, np.arange(6).reshape(2, 3)
    np.savez("clean.npz", x=x, ids=ids)
    np.savez_compressed("other.npz", x=form(x), ids=np.asfortranarray(ids).astype(">i8"))
    clean, other = round_trip("clean.npz"), round_trip("other.npz")
    assert_same_bits((other["x"], other["ids"]), (clean["x"], ids))


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["w", "w.bin", "w.npy", "w.npz", "w.safetensors"])
@pytest.mark.parametrize(
    "content",
    [npy(MATRIX), zipped({"w.npy": npy(MATRIX)}), save({"w": MATRIX})],
    ids=["npy", "npz", "safetensors"],
)
def test_an_input_is_known_by_its_content(name, content):
    Path(name).write_bytes(content)
    assert np.abs(round_trip(name)["w"] - MATRIX).max() <= np.abs(MATRIX).max() / 254


@pytest.mark.parametrize("signature", [b"\x80\x02", b"\x08\x08\x12"], ids=["pickle", "ONNX"])
def test_a_header_length_that_spells_a_signature(signature):
    length = int.from_bytes(signature, "little")
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})
    Path("in").write_bytes(length.to_bytes(8, "little") + header.ljust(length).encode() + b"\7")
    assert round_trip("in")["w"] == [7]


ONES = np.ones(100, np.float32)
BAD_INPUTS = {
    "truncated safetensors": ("in.safetensors", lambda: save({"w": ONES})[:-9], "truncated"),
    "truncated npy": ("in.npy", lambda: npy(ONES)[:-9], "truncated"),
    "truncated npz": ("in.npz", lambda: b"PK\x03\x04" + bytes(40), "truncated"),
    "empty": ("in.safetensors", bytes, "it is empty"),
    "noise": ("in.safetensors", lambda: bytes(range(99)), "does not begin as"),
    "GGUF": ("in.gguf", lambda: b"GGUF\3\0\0\0" + bytes(16), "a GGUF model"),
    "GGUF, renamed": ("in.safetensors", lambda: b"GGUF\3\0\0\0{" + bytes(15), "a GGUF model"),
    "ONNX": ("in.onnx", lambda: b"\x08\x0a\x12\x07pytorch", "an ONNX model"),
    "LiteRT": ("in.tflite", lambda: b"\x1c\0\0\0TFL3" + bytes(24), "a LiteRT model"),
    "HDF5": ("in.h5", lambda: b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    "Keras": ("in.keras", lambda: zipped({"config.json": "{}"}), "no .npz"),
    "gzip": ("in.npy.gz", lambda: gzip.compress(npy(ONES)), "gzip"),
    "pointer": ("in.safetensors", lambda: b"version https://git-lfs.github.com/spec/v1", "LFS"),
    "index": ("in.json", lambda: b'{\n  "weight_map": {}}', "it is JSON"),
    "torch": ("in.pt", lambda: zipped({"in/data.pkl": pickle.dumps({})}), "is a pickle"),
    "pickle": ("in.bin", lambda: pickle.dumps({"w": ONES}), "is a pickle"),
    "pickled array": ("in.npy", lambda: npy(np.array([{}])), "is a pickle"),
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
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}

    before = contents()
    assert main(arguments) == 1
    assert contents() == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(("name", "content", "cause"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_input_gets_one_line_and_changes_nothing(name, content, cause, capsys):
    Path(name).write_bytes(content())
    Path("out.safetensors").write_text("an earlier result")
    assert cause in refused(["quantize", name, "out.safetensors"], capsys)


@pytest.mark.peer
def test_files_that_onnx_and_torch_wrote_are_named(torch, capsys):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])), "a.onnx")
    torch.save({"w": torch.ones(3)}, "b.pt")
    assert "an ONNX model" in refused(["quantize", "a.onnx", "out"], capsys)
    assert "is a pickle" in refused(["quantize", "b.pt", "out"], capsys)


I32, I8, U8 = (np.ones((2, 2), dtype) for dtype in (np.int32, np.int8, np.uint8))
SCALES = np.float16([[0.0002, 0.06]])


@pytest.mark.parametrize(
    ("tool", "tensors"),
    [
        ("GPTQ or AWQ", {"qweight": I32, "scales": SCALES}),
        ("GPTQ or AWQ", {"qweight": I32}),
        ("GPTQ or AWQ", {"qzeros": I32, "scales": SCALES, "g_idx": I32[0]}),
        ("GPTQ or AWQ", {"scaled_zeros": SCALES}),
        ("bitsandbytes", {"weight": U8, "weight.absmax": ONES, "weight.quant_map": ONES}),
        ("bitsandbytes", {"weight": MATRIX, "weight.quant_state.bitsandbytes__nf4": U8[0]}),
        ("bitsandbytes", {"weight": I8, "SCB": ONES, "weight_format": U8[0]}),
        ("compressed-tensors", {"weight_packed": I32, "weight_scale": SCALES}),
        ("compressed-tensors", {"weight": I8, "weight_scale": SCALES}),
        ("compressed-tensors", {"weight_global_scale": ONES}),
        ("MLX", {"weight": I32.view(np.uint32), "scales": SCALES, "biases": SCALES}),
        ("HQQ", {"W_q": U8, "scale": SCALES, "zero": SCALES}),
        ("an MXFP4 quantizer", {"down_proj_blocks": U8, "down_proj_scales": U8}),
        ("another tool", {"weight": I8, "scale": SCALES}),
    ],
)
@pytest.mark.parametrize("prefix", ["", "layers.0."])
def test_what_another_tool_quantized_is_refused(tool, tensors, prefix, capsys):
    save_file({prefix + name: t for name, t in tensors.items()} | {"embed": MATRIX}, "in")
    assert f"already quantized, by {tool}" in refused(["quantize", "in", "out"], capsys)


def test_a_float_model_may_use_similar_names():
    matrices = ["a.weight", "b.qweight", "c.W_q", "upscale.weight"]
    others = ["scale", "a.scale", "a.scales", "a.weight_scale", "c.scale", "d.logit_scale"]
    tensors = dict.fromkeys(matrices, MATRIX) | dict.fromkeys(others, ONES)
    save_file(tensors | {"d.relative_position_index": I32}, "in")
    round_trip("in")
    assert axes() == dict.fromkeys(matrices, 0)


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
@pytest.mark.parametrize(
    ("target", "promised"),
    [
        ("x.gguf", "GGUF"),
        ("x.ONNX", "ONNX"),
        ("x.pt", "PyTorch"),
        ("x.safetensors.gz", "an archive"),
    ],
)
def test_a_misleading_output_name(command, target, promised, capsys):
    sources = {
        "quantize": ROOT / "examples/weights.npz",
        "dequantize": DATA / "format-1.safetensors",
    }
    assert f"means {promised}" in refused([command, str(sources[command]), target], capsys)


def test_bad_requests(capsys):
    save_file({"w": MATRIX}, "in.safetensors")
    Path("link").symlink_to("in.safetensors")
    Path("loop").symlink_to("loop")
    Path("in.gguf").write_bytes(b"GGUF\3\0\0\0")
    os.mkfifo("fifo")
    for arguments, cause in [
        ("quantize in.safetensors link", "is the input"),
        ("quantize in.safetensors out --type quint8", "would make zero"),
        ("quantize in.safetensors out.npy", "misleading name"),
        ("quantize in.safetensors no/out", "not a directory"),
        ("quantize in.safetensors .", "not a regular file"),
        ("quantize . out", "has no config.json"),
        ("quantize fifo out", "not a regular file"),
        ("quantize missing.npy out", "No such file"),
        ("quantize loop out", "symbolic links"),
        ("quantize in.safetensors loop", "symbolic links"),
        ("dequantize in.safetensors loop/out", "symbolic links"),
        ("quantize in.safetensors out --keep w --keep embed", "--keep 'embed' matches no tensor"),
        ("quantize in.safetensors out --force W", "--force 'W' matches no tensor"),
        ("dequantize in.gguf out", "a GGUF model"),
        ("dequantize in.safetensors out", "not written by gpuquant"),
    ]:
        assert cause in refused(arguments.split(), capsys)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ('{"format": 3}', "newer gpuquant"),
        ('{"format": 1}', "damaged"),
        pytest.param("[" * 100_000, "damaged", id="nested"),
    ],
)
def test_a_header_that_this_release_cannot_read(header, cause, capsys):
    save_file({"w": ONES}, "in.safetensors", {"gpuquant": header})
    assert cause in refused(["dequantize", "in.safetensors", "out"], capsys)


def test_a_failed_write_leaves_no_partial_file(monkeypatch, capsys):
    def fill_the_disk(tensors, path, metadata):
        path.write_text("half")
        raise OSError("No space left on device")

    np.save("in.npy", ONES)
    monkeypatch.setattr("safetensors.numpy.save_file", fill_the_disk)
    assert "No space left" in refused(["quantize", "in.npy", "out"], capsys)


SIGNAL_WHILE_WRITING = """
import signal, safetensors.numpy
signal.signal({number}, signal.{before})
save_file = safetensors.numpy.save_file
safetensors.numpy.save_file = lambda *given: (save_file(*given), signal.raise_signal({number}))
"""


@pytest.mark.parametrize(
    ("number", "before", "status"),
    [
        (signal.SIGTERM, "SIG_DFL", 143),
        (signal.SIGHUP, "SIG_DFL", 129),
        (signal.SIGINT, "default_int_handler", 130),
        pytest.param(signal.SIGHUP, "SIG_IGN", 0, id="nohup"),
    ],
)
def test_a_signal_leaves_nothing_behind(number, before, status):
    np.save("in.npy", MATRIX)
    prelude = SIGNAL_WHILE_WRITING.format(number=int(number), before=before)
    process = start("quantize", "in.npy", "out", prelude=prelude, stderr=subprocess.PIPE)
    assert (process.communicate()[1], process.returncode) == (b"", status)
    assert {path.name for path in Path().iterdir()} == {"in.npy", *["out"] * (status == 0)}


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_does_not_lose_the_output(unbuffered):
    save_file({f"{n}": MATRIX for n in range(200)}, "in")
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "stderr": subprocess.PIPE, "env": {"PYTHONUNBUFFERED": unbuffered}}
    process = start("quantize", "in", "small.safetensors", **options)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 0)
    assert len(axes()) == 200


def test_a_name_that_the_terminal_cannot_show():
    save_file({"é": MATRIX}, "in")
    options = {"stdout": subprocess.PIPE, "env": {"PYTHONIOENCODING": "ascii"}}
    process = start("quantize", "in", "out", **options)
    assert rb"\xe9 float32" in process.communicate()[0] and process.returncode == 0


def test_format_1_still_opens():
    assert main(["dequantize", str(DATA / "format-1.safetensors"), "out.safetensors"]) == 0
    restored = load_file("out.safetensors")
    assert_same_bits(restored["weight"], np.float16([[-127, 3], [254, 6]]))
    assert_same_bits(restored["bias"], np.float32([0.5, -63.5]))
    assert_same_bits(restored["steps"], np.int64([7]))
    with safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}


def test_peak_memory_is_the_output_and_a_few_tensors():
    tensor = normal(1024, 1024)
    save_file({str(n): tensor for n in range(48)}, "in.safetensors")
    np.save("tiny.npy", MATRIX)
    prelude = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"

    def peak(name):
        arguments = ("quantize", name, "out.safetensors", "--backend", "cpu")
        process = start(*arguments, prelude=prelude, stdout=subprocess.PIPE)
        status = process.communicate()[0]
        assert process.returncode == 0
        return 1024 * int(status.partition(b"VmHWM:")[2].split()[0])

    assert peak("in.safetensors") - peak("tiny.npy") < (48 / 4 + 6) * tensor.nbytes


def test_the_gpu_takes_the_jobs_that_repay_its_start(emulator, capsys, monkeypatch):
    monkeypatch.setattr(workers, "_SEARCHED_BYTES_PER_SECOND", 1)
    np.save("in.npy", MATRIX)
    assert main(["quantize", "in.npy", "plain.safetensors"]) == 0
    assert "backend: cpu" in capsys.readouterr().out and not emulator.launches
    assert (
        main(["quantize", "in.npy", "out.safetensors", "--format", "int4"]) == main(["info"]) == 0
    )
    printed = capsys.readouterr().out
    assert "backend: cuda (GPU 0: Emulator" in printed and "cuda       available: GPU 0" in printed
    assert emulator.launches


def test_each_tensor_is_uploaded_once(emulator, monkeypatch):
    uploads, downloads = [], []
    array_type = type(emulator.asarray(ONES))
    upload, download = emulator.cuda.runtime.memcpyAsync, array_type.get

    def noted_upload(target, *rest):
        uploads.append(emulator._allocations[target].values)
        upload(target, *rest)

    monkeypatch.setattr(emulator.cuda.runtime, "memcpyAsync", noted_upload)
    monkeypatch.setattr(array_type, "get", lambda x: downloads.append(x) or download(x))

    def tensors_among(transfers):
        """The types of those that were larger than a range for each row or column."""
        dtypes = sorted(x.dtype.name for x in transfers if x.size > max(MATRIX.shape))
        transfers.clear()
        return dtypes

    tensors = {"a": MATRIX.astype(np.float16), "b": MATRIX.astype(np.float64), "kept": normal(4096)}
    save_file(tensors, "in")
    assert main(["quantize", "in", "small", "--backend", "cuda"]) == 0
    assert tensors_among(uploads) == ["float16", "float32"]
    assert tensors_among(downloads) == ["int8", "int8"]
    assert main(["dequantize", "small", "out", "--backend", "cuda"]) == 0
    assert tensors_among(uploads) == ["int8", "int8"]
    assert tensors_among(downloads) == ["float16", "float32"]


@pytest.mark.parametrize("options", ["", "--per-tensor --mode MIN_FIRST --type quint8"])
@pytest.mark.variants
def test_every_backend_writes_the_same_bytes(options, device):
    tensors = {name: tensor for name, (tensor, _) in KEPT.items()} | {
        "rows": (normal(64, 48) * GAINS[:, None]).astype(ml_dtypes.bfloat16),
        "columns": normal(48, 64) * GAINS,
        "floor": MATRIX * np.float32(10 ** np.linspace(-44, -30, 32))[:, None],
        "zeros": -np.zeros((32, 32), np.float32),
    }
    save_file(tensors, "in", METADATA)
    files = set()
    for backend in ("cuda", "cpu", "reference"):
        assert main(["quantize", "in", "small", "--backend", backend, *options.split()]) == 0
        assert main(["dequantize", "small", "out", "--backend", backend]) == 0
        files.add((Path("small").read_bytes(), Path("out").read_bytes()))
    assert len(files) == 1


@pytest.mark.peer
def test_a_real_model_gets_tensorflows_codes_from_the_cuda_kernels(device, tf):
    folder = download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    path = str(folder / "model.safetensors")
    restored = round_trip(path, "--backend", "cuda", "--per-tensor")
    codes, weights = load_file("small.safetensors"), load_file(path)
    assert len(axes()) == 39
    for name in axes():
        x, options = weights[name], {"mode": "SCALED", "narrow_range": True}
        theirs = tf.quantization.quantize(
            x, x.min(), x.max(), tf.qint8, ensure_minimum_range=0, **options
        )
        assert_same_bits(codes[name], theirs.output)
        assert_same_bits(restored[name], tf.quantization.dequantize(*theirs, **options))
