"""Which of the other files in a model's folder come along with its weights."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuquant.checkpoints.drafts import OF_THE_FILE_SYSTEM
from gpuquant.checkpoints.model_folder import CONFIG, ModelFolder

_PRECISION = r"([._-](fp|bf)\d+)?"
_WEIGHTS = re.compile(
    # The names that libraries give to a whole model, its shards and their index. A longer name,
    # such as model_head.safetensors, is another part of the model.
    rf"((pytorch|tf|flax|rust)_model|model|consolidated(\.\d+)?)(\.safetensors)?{_PRECISION}"
    rf"(-\d+-of-\d+)?{_PRECISION}\.(bin|h5|msgpack|ot|pth?|safetensors)(\.index{_PRECISION}\.json)?"
    r"|.*\.(onnx([._]data)?|gguf|tflite)|original|onnx|openvino|coreml"
)
"""Names at the top of a folder that hold the same weights in another form."""
_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def survey(model: ModelFolder, target: Path) -> dict[Path, str | None]:
    """Maps the other paths in a model's folder to the reason not to copy them, or to None.

    A folder precedes its contents. Hidden files, and the output itself, are not among them.
    """
    root, output = model.path, Path(os.path.realpath(target))
    top = root.resolve()

    def visit(folder: Path, skipped: Collection[str] = ()) -> Iterator[tuple[Path, str | None]]:
        for path in sorted(folder.iterdir()):
            real, name = Path(os.path.realpath(path)), path.relative_to(root)
            if path.name.startswith(".") or path.name in skipped or real == output:
                continue
            reason = _reason_from_place(name, real, top) or _reason_from_content(name, real)
            yield name, reason
            if not reason and real.is_dir():
                yield from visit(path)

    return dict(visit(root, {*model.own_names, OF_THE_FILE_SYSTEM}))


def _reason_from_place(name: Path, real: Path, top: Path) -> str | None:
    """`name` is relative to the model's folder `top`, and `real` is where its links lead."""
    if not os.path.exists(real):  # noqa: PTH110 (Path.exists raises where a folder is shut.)
        return "a link to nothing that can be reached"
    if not (real.is_file() or real.is_dir()):
        return "not a regular file"
    if not real.is_relative_to(top):
        return None if _is_in_the_hubs_store(real) else "a link that leaves the folder"
    if any(part.startswith(".") for part in real.relative_to(top).parts):
        return "a link to something hidden"
    path, parent = top / name, (top / name).parent.resolve()
    if real.is_dir() and path.is_symlink():
        if parent.is_relative_to(real):
            return "a link to a folder that holds it"
        # Links to folders within linked folders would multiply the copies at each level.
        if parent != path.parent:
            return "a link to a folder, within another"
    return None


def _is_in_the_hubs_store(real: Path) -> bool:
    """A snapshot in the Hugging Face cache consists of links to its model's store or a shared one.

    Both are known by their layout, since a cache can be anywhere.
    """
    above = real.parent.parent
    is_the_models = real.parent.name == "blobs" and (above / "snapshots").is_dir()
    return real.is_file() and (is_the_models or (above / _SHARED_STORE_MARKER).is_file())


def _reason_from_content(name: Path, real: Path) -> str | None:
    if len(name.parts) > 1:
        return None
    if _WEIGHTS.fullmatch(name.name):
        return "another copy of the weights"
    # The output of an earlier run may have been put inside the model's folder.
    if (real / CONFIG).is_file() and b"quantization_config" in (real / CONFIG).read_bytes():
        return "a quantized model"
    return None
