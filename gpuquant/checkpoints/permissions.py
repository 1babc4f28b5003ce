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
            # With a different group, a user may be in the group for one file and among the others
            # for the other, so both classes must have had access.
            group = others = group and others
        mode &= ~((0 if group else stat.S_IRWXG) | (0 if others else stat.S_IRWXO))
    result.chmod(mode)


@contextmanager
def made_from(sources: Iterable[Path], result: Path) -> Iterator[Path]:
    """Wraps the writing of a file, which keeps its mode, less the rights that `sources` deny."""
    result.touch()
    # safetensors replaces the file with a private one, whatever the umask, so the mode is saved.
    mode = result.stat().st_mode
    yield result
    result.chmod(mode)
    restrict(result, sources)
