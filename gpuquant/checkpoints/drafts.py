"""Outputs that appear only when they are whole. A bad path is refused before any work is done."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuquant.checkpoints.permissions import made_from, restrict

OF_THE_FILE_SYSTEM = "lost+found"
"""The top of a volume holds this folder, even when it is otherwise empty."""


@contextmanager
def new_file(target: Path, source: Path) -> Iterator[Path]:
    """Yields the path of a draft, which replaces `target` only if no error is raised."""
    if earlier := _status(target):
        if not stat.S_ISREG(earlier.st_mode):
            raise ValueError(f"{target} exists and is not a regular file")
        if target.samefile(source):
            raise ValueError(f"{target} is the input; choose another output")
    path = Path(os.path.realpath(target))
    with _scratch(path.parent, target) as scratch:
        if earlier:
            _refuse_a_mounted_file(path, scratch)
        with made_from([source], scratch / path.name) as draft:
            yield draft
        if path.exists():
            shutil.copymode(path, draft)
            restrict(draft, [source, path])
        draft.replace(path)


@contextmanager
def new_folder(target: Path, source: Path, last: str) -> Iterator[Path]:
    """Yields a draft folder, which becomes `target`, or fills it, only if no error is raised.

    `last` names the file by which a reader takes the folder for complete.
    """
    if earlier := _status(target):
        if not stat.S_ISDIR(earlier.st_mode):
            raise ValueError(f"{target} exists and is not a folder; choose another")
        if held := sorted({entry.name for entry in target.iterdir()} - {OF_THE_FILE_SYSTEM}):
            raise ValueError(
                f"{target} is not an empty folder: it holds {held[0]!r}; "
                "empty it, or choose another"
            )
    path = Path(os.path.realpath(target))
    # A folder that exists may be a volume of its own, and the only place that can be written to.
    with _scratch(path if earlier else path.parent, target) as scratch:
        (draft := scratch / "draft").mkdir()
        yield draft
        if path.exists():
            _move_contents(draft, path, last)
        else:
            restrict(draft, [source])
            draft.rename(path)


def _status(path: Path) -> os.stat_result | None:
    # Path.exists would hide a loop of symbolic links, which stat reports.
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.stat()
    return None


@contextmanager
def _scratch(folder: Path, target: Path) -> Iterator[Path]:
    """Yields a private folder within `folder`, and removes it even after an interruption."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a directory")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {target}: {folder} is read-only")
    scratch = folder / f".gpuquant-{secrets.token_hex(8)}"
    try:
        scratch.mkdir(stat.S_IRWXU)
        yield scratch
    finally:
        try:
            shutil.rmtree(scratch, ignore_errors=True)
        finally:
            # A signal may have cut the first removal short. The command ignores any later one.
            shutil.rmtree(scratch, ignore_errors=True)


def _refuse_a_mounted_file(path: Path, scratch: Path) -> None:
    """Detects a mounted file by trying a hard link, which cannot cross a mount.

    os.path.ismount would miss a bind mount within a single file system.
    """
    link = scratch / path.name
    try:
        link.hardlink_to(path)
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise ValueError(
                f"{path} is a mount point, which cannot be replaced; mount its folder instead"
            ) from None
    else:
        link.unlink()


def _move_contents(draft: Path, folder: Path, last: str) -> None:
    """Moves all the draft's entries into `folder` or none of them, and overwrites nothing."""
    names = sorted((entry.name for entry in draft.iterdir()), key=lambda name: name == last)
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise ValueError(f"{folder / taken[0]} appeared during the run, and was left as it is")
    try:
        for name in names:
            (draft / name).rename(folder / name)
    except BaseException:
        for name in reversed(names):
            if not (draft / name).exists():
                (folder / name).rename(draft / name)
        raise
