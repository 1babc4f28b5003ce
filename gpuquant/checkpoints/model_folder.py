"""The folder of a Hugging Face model: its config, and the files that hold its weights."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuquant.checkpoints.tensor_files import TensorFile, open_tensors

CONFIG = "config.json"
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_INDEX_SUFFIX = ".safetensors.index.json"
_WEIGHTS_KEY = "transformers_weights"
"""This key of a config names the file of weights or the shard index, in place of the usual ones."""
_DEEPEST_JSON = 100
"""Real configs have a few levels. Python's own limit differs between reading and writing."""


def names_a_model(path: Path) -> bool:
    """Whether it is a folder, or a shard index, which stands for its folder."""
    return path.is_dir() or path.name.endswith(_INDEX_SUFFIX)


class ModelFolder:
    def __init__(self, named: Path) -> None:
        """`named` is a shard index, or a folder, whose weights are found as transformers would."""
        self.path = path = named if named.is_dir() else named.parent
        if not (path / CONFIG).is_file():
            raise ValueError(f"{path} has no {CONFIG}; expected a Hugging Face model, or one file")
        self.config = _read_object(path / CONFIG)
        if "configuration_files" in self.config:
            raise ValueError(
                f"{path / CONFIG} has configuration_files, which transformers may read in its "
                f"place; make the one that you use the {CONFIG}, without that key"
            )
        self._weights = self._loaded_weights() if named.is_dir() else named.name
        """The name of the one file, or of the index."""
        self._is_sharded = self._weights.endswith(_INDEX_SUFFIX)
        self._places = self._read_index() if self._is_sharded else {}
        self.shards = [*map(self._file, sorted({*self._places.values()}) or [self._weights])]
        self.own_names = {CONFIG, self._weights, *(shard.name for shard in self.shards)}

    def _loaded_weights(self) -> str:
        """The name of the file or index that transformers would load from this folder."""
        name = self.config.get(_WEIGHTS_KEY)
        if name is None:
            return next((n for n in (_SINGLE, _INDEX) if (self.path / n).is_file()), _SINGLE)
        if not (_is_plain_name(name) and name.endswith((".safetensors", _INDEX_SUFFIX))):
            raise ValueError(
                f"{_WEIGHTS_KEY} is {name!r} in {self.path / CONFIG}; "
                "expected a safetensors file or a shard index beside it"
            )
        return str(name)

    def _file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise ValueError(f"{self.path} has no {name}; expected all its weights as safetensors")
        return self.path / name

    def _read_index(self) -> dict[str, str]:
        index = self._file(self._weights)
        places = _read_object(index).get("weight_map")
        if not (isinstance(places, dict) and places and all(map(_is_plain_name, places.values()))):
            raise ValueError(f"{index} is damaged; expected a weight_map to files beside it")
        return places

    @property
    def size(self) -> int:
        """The total size of the files of weights, in bytes."""
        return sum(shard.stat().st_size for shard in self.shards)

    def find_tensors(self, check: Callable[[TensorFile], object] = id) -> dict[str, Path]:
        """The shard of each tensor. Refuses shards that disagree with each other or the index."""
        owners: dict[str, Path] = {}
        for shard in self.shards:
            with open_tensors(shard) as file:
                check(file)
                for name in file.names:
                    if owners.setdefault(name, shard) != shard:
                        raise ValueError(
                            f"tensor {name!r} is in both {owners[name]} and {shard}; "
                            "the shards may come from different saves"
                        )
        for name, listed in self._places.items():
            if owners.get(name) != self.path / listed:
                raise ValueError(
                    f"{self.path / listed} lacks tensor {name!r}, which {self._weights} puts "
                    "there; they may come from different saves"
                )
        return owners

    def guards(self, name: Path | str) -> set[Path]:
        """The paths whose permissions control access to `name`: itself and the folders above it."""
        top = self.path.resolve()
        real = (top / name).resolve()
        folders = (*(top / name).parents, *real.parents)
        return {real, *(folder for folder in folders if folder.is_relative_to(top))}

    def descriptions(
        self, config: dict[str, Any], places: dict[str, str], size: int
    ) -> dict[str, str]:
        """The text of the config and of any index, by name, for a folder of the same shards.

        `places` gives each tensor's shard there, and `size` all their bytes.
        """
        # Unless the config names the index, transformers would take a shard that is called
        # model.safetensors for the whole model.
        usual = _SINGLE if _SINGLE in self.own_names else _INDEX
        if self._weights != usual or config.get(_WEIGHTS_KEY) is not None:
            config = config | {_WEIGHTS_KEY: self._weights}
        objects = {CONFIG: config}
        if self._is_sharded:
            objects[self._weights] = {"metadata": {"total_size": size}, "weight_map": places}
        return {name: json.dumps(o, indent=2, sort_keys=True) + "\n" for name, o in objects.items()}


def _is_plain_name(name: object) -> bool:
    """A name with a folder in it could be written outside the output."""
    return isinstance(name, str) and Path(name).name == name


def _read_object(path: Path) -> dict[str, Any]:
    too_deep = ValueError(f"{path} is nested too deeply; expected {_DEEPEST_JSON} levels at most")
    try:
        loaded = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(loaded, dict):
        raise ValueError(f"{path} holds a {type(loaded).__name__}; expected a JSON object")
    level: list[Any] = [loaded]
    for _ in range(_DEEPEST_JSON):
        groups = (group.values() if isinstance(group, dict) else group for group in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return loaded
