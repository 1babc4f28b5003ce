"""Keeps a result from anyone who could not read what it was made from."""

import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def restrict(result: Path, sources: Iterable[Path]) -> None:
    """Takes all rights to `result` from its group, or from others, if a source shuts them out."""
    own = result.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in map(Path.stat, sources):
        needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(source.st_mode) else 0)
        group, others = ((source.st_mode >> shift) & needed == needed for shift in (3, 0))
        if source.st_gid != own.st_gid:
            # Under another group, anyone may have moved from one class to the other.
            group = others = group and others
        mode &= ~((0 if group else stat.S_IRWXG) | (0 if others else stat.S_IRWXO))
    result.chmod(mode)


@contextmanager
def made_from(sources: Iterable[Path], result: Path) -> Iterator[Path]:
    """Around the writing of a file: it gets the mode that it has or a new file would, or less."""
    result.touch()
    # safetensors puts a private file in its place, whatever the umask.
    mode = result.stat().st_mode
    yield result
    result.chmod(mode)
    restrict(result, sources)
