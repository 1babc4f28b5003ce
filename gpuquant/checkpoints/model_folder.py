"""Reads and writes the folder of a Hugging Face model, whole or in shards."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CONFIG, _SINGLE, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_OTHER_WEIGHTS = (
    ".safetensors",
    ".bin",
    ".pt",
    ".pth",
    ".ckpt",
    ".h5",
    ".msgpack",
    ".ot",
    ".onnx",
    ".onnx_data",
    ".gguf",
    ".tflite",
    ".index.json",
)
"""Copies of the float weights in other formats, which are left behind."""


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
    ) -> None:
        """All but the shards. `places` gives each tensor's shard, and `size` all their bytes."""
        for folder, subfolders, files in os.walk(self.path):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for name in files:
                if not name.startswith(".") and not name.endswith(_OTHER_WEIGHTS):
                    copy = draft / Path(folder, name).relative_to(self.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(Path(folder, name), copy)
        _write_object(draft / _CONFIG, config)
        if self._is_sharded:
            _write_object(draft / _INDEX, {"metadata": {"total_size": size}, "weight_map": places})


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
