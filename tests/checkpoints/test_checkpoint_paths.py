"""What the commands read from a folder, where they write, and who may read the result."""

import errno
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors.numpy import load_file, save_file

from gpuquant.checkpoints import shards
from tests.support.commands import MATRIX, start
from tests.support.folders import LAYER, run

GATE, INDEX = LAYER.replace("up_", "gate_"), "model.safetensors.index.json"
MODEL, OUT = Path("float"), Path("out")
WRITTEN = {"config.json", "model.safetensors"}


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    MODEL.mkdir()
    (MODEL / "config.json").write_text('{"model_type": "llama"}')
    save({LAYER: MATRIX}, MODEL / "model.safetensors")
    yield
    os.umask(umask)


def save(tensors, path):
    save_file(tensors, path)
    path.chmod(0o644)


def write(path, text="{}"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def shard(shards, folder=MODEL, places=None):
    for name, tensors in shards.items():
        save(tensors, folder / name)
    places = places or {tensor: name for name, tensors in shards.items() for tensor in tensors}
    return write(folder / INDEX, json.dumps({"weight_map": places}))


def contents(folder=OUT):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def while_writing(monkeypatch, action):
    def after_the_action(write):
        return lambda *given: (action(), write(*given))[1]

    monkeypatch.setattr(
        safetensors.numpy, "save_file", after_the_action(safetensors.numpy.save_file)
    )
    monkeypatch.setattr(shards, "create", after_the_action(shards.create))


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
def test_only_the_folders_own_regular_files_are_copied(command, capsys):
    assert run("quantize", MODEL, "small") == 0
    source = MODEL if command == "quantize" else Path("small")
    for name in ("private", "elsewhere/a", "blobs/a", source / ".env", source / "docs/a.md"):
        write(name)
    os.mkfifo(source / "docs/pipe")
    links = {
        "NOTES.md": ("../private", "a link that leaves the folder"),
        "docs/b.md": ("../NOTES.md", "a link that leaves the folder"),
        "more": ("../elsewhere", "a link that leaves the folder"),
        "blob": ("../blobs/a", "a link that leaves the folder"),
        "device": (os.devnull, "not a regular file"),
        "secrets": (".env", "a link to something hidden"),
        "docs/up": ("..", "a link to a folder that holds it"),
        "broken": ("nothing", "a link to nothing"),
        "loop": ("loop", "a link to nothing"),
    }
    for name, (destination, _) in links.items():
        (source / name).symlink_to(destination)
    (source / "README.md").symlink_to("docs/a.md")
    assert run(command, source, OUT) == 0
    assert contents() == WRITTEN | {"docs", "docs/a.md", "README.md"}
    assert not (OUT / "README.md").is_symlink()
    printed = capsys.readouterr().out
    assert all(f"left out {name}: {reason}" in printed for name, (_, reason) in links.items())
    assert "left out docs/pipe: not a regular file" in printed


def test_links_between_folders_do_not_multiply_the_copies(capsys):
    for level in range(8):
        write(MODEL / f"{level}/file")
        for name in "ab":
            (MODEL / f"{level}/{name}").symlink_to(f"../{level + 1}")
    assert run("quantize", MODEL, OUT) == 0
    assert len([*OUT.rglob("file")]) == 8 + 2 * 7
    assert "left out 0/a/b: a link to a folder, within another" in capsys.readouterr().out


@pytest.mark.parametrize("is_in_the_cache", [True, False])
def test_links_into_the_hubs_cache_are_followed(is_in_the_cache):
    repository = Path("hub/models--a--b").absolute()
    MODEL.rename(write(repository / "refs/main").parents[1] / "blobs")
    write(repository / "blobs/1", "own")
    write("hub/blobs/.huggingface-shared-blobs", "1\n")
    (repository / "blobs/2").symlink_to(write("hub/blobs/ab/abcd", "shared").absolute())
    (repository / "snapshots").mkdir()
    source = repository / "snapshots/main" if is_in_the_cache else Path("linked")
    (source / "inner").mkdir(parents=True)
    for name, blob in {"inner/a": "1", "b": "2", **{name: name for name in WRITTEN}}.items():
        (source / name).symlink_to(repository / "blobs" / blob)
    (source / "token").symlink_to(write("hub/token").absolute())
    assert run("quantize", source, OUT) == 0
    assert contents() == WRITTEN | {"inner", "inner/a", "b"}
    assert [(OUT / name).read_text() for name in ("inner/a", "b")] == ["own", "shared"]


def test_other_parts_of_a_model_are_not_taken_for_copies_of_it():
    parts = ["model_head.safetensors", "model_head.pt", "pytorch_model_head.bin", "modeling.pth"]
    copies = """
        pytorch_model.bin pytorch_model-00001-of-00002.bin pytorch_model.bin.index.json tf_model.h5
        model.fp16.safetensors model.fp16-00001-of-00002.safetensors model.safetensors.index.json
        model.safetensors.index.fp16.json model.safetensors-00001-of-00002.safetensors model.pt
        flax_model.msgpack rust_model.ot consolidated.00.pth consolidated.safetensors q4.gguf
    """
    for name in parts + copies.split():
        write(MODEL / name)
    assert run("quantize", MODEL, OUT) == 0
    assert contents() == WRITTEN | {*parts}


@pytest.mark.parametrize("named", ["../out", ".", "../link"])
def test_an_existing_folder_is_filled_and_not_replaced(named, monkeypatch, tmp_path):
    (OUT / "lost+found").mkdir(parents=True)
    OUT.chmod(0o2750)
    Path("link").symlink_to(OUT)
    before, beside = OUT.stat(), []
    monkeypatch.chdir(OUT)
    # Beside a mount point lies another file system, which may be small or read-only.
    while_writing(monkeypatch, lambda: beside.extend(path.name for path in tmp_path.iterdir()))
    assert run("quantize", ".." / MODEL, named) == 0
    assert sorted(beside) == ["float", "link", "out"]
    assert contents(Path()) == WRITTEN | {"lost+found"}
    assert (tmp_path / OUT).stat()[:2] == before[:2]


def test_an_output_inside_the_model_is_not_copied_into_itself():
    (MODEL / "versions/int8").mkdir(parents=True)
    assert run("quantize", MODEL, MODEL / "versions/int8") == 0
    assert contents(MODEL / "versions/int8") == WRITTEN | {"versions"}


@pytest.mark.parametrize(("name", "status"), [("log.txt", 0), ("config.json", 1)])
def test_a_file_that_appears_during_the_run_is_kept(name, status, monkeypatch):
    while_writing(monkeypatch, lambda: write(OUT / name, "mine"))
    assert run("quantize", MODEL, OUT) == status
    assert contents() == {name} | (set() if status else WRITTEN)
    assert (OUT / name).read_text() == "mine"


def test_an_interruption_while_a_folder_is_filled_leaves_it_empty(monkeypatch):
    OUT.mkdir()
    write(MODEL / "vocab.txt")
    rename, present = Path.rename, set()

    def interrupt_the_config(path, target):
        if target.name == "config.json":
            present.update(entry.name for entry in OUT.glob("[!.]*"))
            raise KeyboardInterrupt
        rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupt_the_config)
    assert run("quantize", MODEL, OUT) == 130
    assert (present, contents()) == ({"model.safetensors", "vocab.txt"}, set())


def test_a_mounted_file_is_refused_before_the_work(monkeypatch, capsys):
    def cross_a_mount(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    write(OUT, "earlier")
    monkeypatch.setattr(os, "link", cross_a_mount)
    assert run("quantize", MODEL / "model.safetensors", OUT, "--keep", "never judged") == 1
    assert "is a mount point" in capsys.readouterr().err and OUT.read_text() == "earlier"


def test_each_file_of_a_folder_is_as_private_as_its_source():
    (MODEL / "model.safetensors").unlink()
    shard({"a.safetensors": {LAYER: MATRIX}, "b.safetensors": {GATE: MATRIX}})
    for name in ("notes", "open", "shut/inner"):
        write(MODEL / name)
    (MODEL / "link").symlink_to("shut/inner")
    modes = {"a.safetensors": 0o600, "config.json": 0o640, INDEX: 0o600, "notes": 0o600}
    modes |= {"shut": 0o700}
    for name, bits in modes.items():
        (MODEL / name).chmod(bits)
    modes |= {"b.safetensors": 0o644, "open": 0o644, "shut/inner": 0o600, "link": 0o600}
    assert run("quantize", MODEL, "small") == run("dequantize", "small", OUT) == 0
    for folder in (Path("small"), OUT):
        assert {name: mode(folder / name) for name in contents(folder)} == modes


@pytest.mark.parametrize(("exists", "expected"), [(False, 0o700), (True, 0o755)])
def test_a_private_folder_gives_private_files(exists, expected):
    MODEL.chmod(0o700)
    if exists:
        OUT.mkdir()
    assert run("quantize", MODEL, OUT) == 0
    assert (mode(OUT), {mode(OUT / name) for name in WRITTEN}) == (expected, {0o600})


@pytest.mark.parametrize(
    ("source", "umask", "earlier", "expected"),
    [
        (0o600, 0o022, None, 0o600),
        (0o640, 0o022, None, 0o640),
        (0o444, 0o022, None, 0o644),
        (0o644, 0o002, None, 0o664),
        (0o644, 0o077, None, 0o600),
        (0o644, 0o022, 0o640, 0o640),
        (0o600, 0o022, 0o666, 0o600),
    ],
)
def test_a_single_file_is_as_private_as_its_source(source, umask, earlier, expected):
    (MODEL / "model.safetensors").chmod(source)
    os.umask(umask)
    if earlier:
        write("small").chmod(earlier)
    assert run("quantize", MODEL / "model.safetensors", "small") == 0
    assert run("dequantize", "small", "out.npz") == 0
    assert mode("small") == mode("out.npz") == expected


@pytest.mark.parametrize("shared", [MODEL / "model.safetensors", OUT], ids=["source", "earlier"])
def test_one_groups_rights_do_not_pass_to_another(shared):
    others = {*(os.getgroups() if os.geteuid() else [1, 2])} - {MODEL.stat().st_gid}
    if not others:
        pytest.skip("this user has only one group")
    write(OUT)
    os.chown(shared, -1, min(others))
    shared.chmod(0o640)
    assert run("quantize", MODEL / "model.safetensors", OUT) == 0
    assert mode(OUT) == 0o600


@pytest.mark.parametrize("key", [{}, {"transformers_weights": "model.safetensors"}])
def test_naming_the_index_takes_its_shards(key, capsys):
    write(MODEL / "config.json", json.dumps({"model_type": "llama"} | key))
    index = shard({"a.safetensors": {GATE: MATRIX}})
    assert run("quantize", index, "small") == run("dequantize", "small", OUT) == 0
    assert contents() == {"config.json", INDEX, "a.safetensors"}
    assert np.abs(load_file(OUT / "a.safetensors")[GATE] - MATRIX).max() < 0.02
    assert "left out model.safetensors: another copy" in capsys.readouterr().out


def test_a_shard_with_the_single_files_name_does_not_hide_the_others():
    index = shard({"model.safetensors": {LAYER: MATRIX}, "b.safetensors": {GATE: MATRIX}})
    assert run("quantize", index, OUT) == 0
    assert json.loads((OUT / "config.json").read_text())["transformers_weights"] == INDEX


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([LAYER], ["other"], f"b lacks tensor '{GATE}'"),
        ([LAYER, GATE], ["other"], f"b lacks tensor '{GATE}'"),
        ([LAYER], [GATE, LAYER], f"'{LAYER}' is in both"),
        ([LAYER, "unlisted"], [GATE, "unlisted"], "'unlisted' is in both"),
        ([LAYER], [GATE, f"{LAYER}_scale"], f"needs the name '{LAYER}_scale'"),
    ],
)
def test_shards_that_do_not_fit_together(first, second, message, capsys):
    shards = {"a": dict.fromkeys(first, MATRIX), "b": dict.fromkeys(second, MATRIX)}
    assert run("quantize", shard(shards, places={LAYER: "a", GATE: "b"}), OUT) == 1
    assert message in capsys.readouterr().err and [*Path().iterdir()] == [MODEL]


def test_restoring_checks_the_shards_too(capsys):
    assert run("quantize", shard({"a": {LAYER: MATRIX}, "b": {GATE: MATRIX}}), "small") == 0
    shutil.copyfile("small/a", "small/b")
    assert run("dequantize", "small", OUT) == 1
    assert "is in both" in capsys.readouterr().err


def test_an_index_that_is_no_regular_file_is_not_read(capsys):
    (MODEL / INDEX).symlink_to(os.devnull)
    assert run("quantize", MODEL / INDEX, OUT) == 1
    assert f"has no {INDEX}" in capsys.readouterr().err


def test_more_shards_than_file_handles():
    names = [name.replace("0", str(n)) for n in range(40) for name in (LAYER, GATE)]
    index = shard({f"{n}.safetensors": {name: MATRIX * (n + 1)} for n, name in enumerate(names)})
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))"
    for arguments in (f"quantize {index} small --format nvfp4", "dequantize small out"):
        assert start(*arguments.split(), "--backend", "cpu", prelude=prelude).wait() == 0
    assert [*load_file(OUT / "79.safetensors")] == names[-1:]
    with (
        safetensors.safe_open("small/0.safetensors", "numpy") as up,
        safetensors.safe_open("small/1.safetensors", "numpy") as gate,
    ):
        assert up.get_tensor(f"{LAYER}_global_scale") == gate.get_tensor(f"{GATE}_global_scale")


CTRL_C_AT_EACH_REMOVAL = """
import os, signal, safetensors.numpy
signal.signal(signal.SIGINT, signal.default_int_handler)
from functools import partial
from gpuquant.checkpoints import shards
unlink = os.unlink
def fail(write, *given):
    write(*given)
    os.unlink = lambda *a, **k: (signal.raise_signal(signal.SIGINT), unlink(*a, **k))
    {failure}
safetensors.numpy.save_file = partial(fail, safetensors.numpy.save_file)
shards.create = partial(fail, shards.create)
"""


@pytest.mark.parametrize("source", [MODEL, MODEL / "model.safetensors"], ids=["folder", "file"])
@pytest.mark.parametrize("failure", ["signal.raise_signal(signal.SIGINT)", "raise OSError"])
def test_ctrl_c_does_not_stop_the_cleanup(source, failure):
    prelude = CTRL_C_AT_EACH_REMOVAL.format(failure=failure)
    process = start("quantize", source, OUT, prelude=prelude, stderr=subprocess.PIPE)
    assert (process.communicate()[1], process.returncode) == (b"", 130)
    assert [*Path().iterdir()] == [MODEL]
