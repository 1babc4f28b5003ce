"""Tells what a file is from its first bytes, and what its name would make others expect."""

import re
from pathlib import Path

_PICKLE = "a pickle, which can run code; save it as safetensors"
_ACCEPTED = "expected safetensors, .npy or .npz"
_UNREADABLE = {
    rb"\Z": "empty",
    rb"\x80[\x02-\x05]|PK\x03\x04.*data\.pkl": _PICKLE,
    rb"GGUF": f"a GGUF model; {_ACCEPTED}",
    rb"....TFL3": f"a LiteRT model; {_ACCEPTED}",
    # A protobuf has no magic number. These are the IR version and the tag of the next field.
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": f"an ONNX model; {_ACCEPTED}",
    rb"\x89HDF": f"an HDF5 file; {_ACCEPTED}",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with git lfs pull",
    rb'\s*\{\s*"': "JSON, such as a model's config; give its folder, or one file of weights",
}
_LARGEST_SAFETENSORS_HEADER = 100_000_000

_OTHER_SUFFIXES = {
    "GGUF": (".gguf", ".ggml"),
    "ONNX": (".onnx", ".ort"),
    "PyTorch": (".pt", ".pth", ".pte", ".ckpt", ".bin"),
    "a pickle": (".pkl", ".pickle", ".joblib"),
    "LiteRT": (".tflite",),
    "TensorFlow": (".pb", ".keras"),
    "HDF5": (".h5", ".hdf5"),
    "MessagePack": (".msgpack",),
    "Core ML": (".mlmodel", ".mlpackage"),
    "TensorRT": (".engine", ".plan"),
    "MATLAB": (".mat",),
    "an archive": (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst"),
    "text": (".json", ".txt", ".csv", ".yaml", ".yml"),
}


def input_type(path: Path) -> str:
    """Returns "safetensors", "npy" or "npz", whatever the name, or says what else the file is."""
    with path.open("rb") as file:
        start = file.read(512)
    # safetensors is tested first, since its header's length can spell another format's signature.
    header_length = int.from_bytes(start[:8], "little")
    if start[8:9] == b"{" and header_length <= _LARGEST_SAFETENSORS_HEADER:
        return "safetensors"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    for signature, description in _UNREADABLE.items():
        if re.match(signature, start, re.DOTALL):
            raise ValueError(f"cannot read {path}: it is {description}")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    raise ValueError(f"cannot read {path}: it does not begin as safetensors, .npy or .npz files do")


def output_type(path: Path, *, allow_numpy: bool) -> str:
    """Returns "safetensors", or "npy" or "npz" by the suffix. Refuses another format's suffix."""
    suffix = path.suffix.lower()
    if allow_numpy and suffix in (".npy", ".npz"):
        return suffix[1:]
    for promised, suffixes in (_OTHER_SUFFIXES | {"NumPy": (".npy", ".npz")}).items():
        if suffix in suffixes:
            written = "safetensors, .npy or .npz" if allow_numpy else "safetensors"
            raise ValueError(
                f"{path} is a misleading name: {suffix} means {promised}, "
                f"and the output is {written}"
            )
    return "safetensors"
