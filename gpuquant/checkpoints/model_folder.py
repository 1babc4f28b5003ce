"""Reads and writes the folder of a Hugging Face model, whole or in shards."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CONFIG, _SINGLE, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_FLOAT_COPIES = re.compile(
    r"(pytorch_model|tf_model|flax_model|rust_model|consolidated|model).*"
    r"\.(bin|h5|msgpack|ot|pth?|safetensors|index\.json)|.*\.(onnx(_data)?|gguf|tflite)"
    r"|original|onnx|openvino|coreml"
)
"""Names at the top of a folder that hold the same weights in another format."""


def folder_named_by(path: Path) -> Path | None:
    """The path itself, or the folder of a shard index. None for any other file."""
    return path if path.is_dir() else path.parent if path.name == _INDEX else None


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / _CONFIG).is_file():
            raise ValueError(f"{path} has no {_CONFIG}; expected a Hugging Face model, or one file")
        self.config = _read_object(path / _CONFIG)
        # The order in which transformers looks.
        self._is_sharded = not (path / _SINGLE).exists() and (path / _INDEX).exists()
        self.shards = [path / name for name in self._listed_shards()]
        if missing := [shard.name for shard in self.shards if not shard.is_file()]:
            raise ValueError(f"{path} has no {missing[0]}; expected all its weights as safetensors")

    def _listed_shards(self) -> list[str]:
        if not self._is_sharded:
            return [_SINGLE]
        places = _read_object(self.path / _INDEX).get("weight_map")
        names = [*places.values()] if isinstance(places, dict) else []
        # A name with a folder in it would also be written outside the output.
        if not names or not all(isinstance(n, str) and Path(n).name == n for n in names):
            raise ValueError(
                f"{self.path / _INDEX} is damaged; expected a weight_map to files beside it"
            )
        return sorted({*names})

    @property
    def size(self) -> int:
        """Of the weights."""
        return sum(shard.stat().st_size for shard in self.shards)

    def write_the_rest(
        self, draft: Path, config: dict[str, Any], places: dict[str, str], size: int
    ) -> list[str]:
        """All but the shards. `places` gives each tensor's shard, and `size` all their bytes.

        Returns the names of what it left behind, hidden files apart.
        """
        written = {_CONFIG, *[_INDEX] * self._is_sharded, *(shard.name for shard in self.shards)}
        others = {p.name for p in self.path.iterdir() if p.name[0] != "."} - written
        left = {n for n in others if _FLOAT_COPIES.fullmatch(n) or _is_quantized(self.path / n)}
        for name in others - left:
            _copy(self.path / name, draft / name, {self.path.resolve()})
        _write_object(draft / _CONFIG, config)
        if self._is_sharded:
            _write_object(draft / _INDEX, {"metadata": {"total_size": size}, "weight_map": places})
        return sorted(left)


def _is_quantized(folder: Path) -> bool:
    """Such as the output of an earlier run."""
    return (folder / _CONFIG).is_file() and b"quantization_config" in (
        folder / _CONFIG
    ).read_bytes()


def _copy(source: Path, target: Path, above: set[Path]) -> None:
    """Follows links, as a snapshot from the hub consists of them. Hidden files stay behind."""
    if not source.is_dir():
        shutil.copyfile(source, target)
        return
    if any(folder.is_relative_to(source.resolve()) for folder in above):
        raise ValueError(f"{source} is a link to a folder that holds it")
    target.mkdir()
    for path in source.iterdir():
        if not path.name.startswith("."):
            _copy(path, target / path.name, above | {source.resolve()})


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft, which gets this name only if all goes well."""
    path = Path(os.path.realpath(path))
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists and is not an empty folder; remove it, or choose another")
    if not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a directory")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpuquant-") as temporary:
        (draft := Path(temporary, "draft")).mkdir()
        yield draft
        draft.rename(path)  # It fails if the folder has gained a file meanwhile.


def _read_object(path: Path) -> dict[str, Any]:
    try:
        loaded = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(loaded, dict):
        raise ValueError(f"{path} holds a {type(loaded).__name__}; expected a JSON object")
    return loaded


def _write_object(path: Path, fields: dict[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=2, sort_keys=True) + "\n")
