"""Turns C++ source into a loaded library, through a private cache on disk."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuquant.core.errors import BackendError
from gpuquant.core.forks import fork_waits

FLAGS = (
    "-std=c++17",
    "-O3",
    "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native",
    # These flags keep arithmetic exact, and still let loops vectorise. -ffast-math would also
    # change the whole process's float mode.
    "-ffp-contract=off",
    "-fno-trapping-math",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fvisibility=hidden",
    "-fPIC",
)
_DIGEST_SIZE = hashlib.sha256().digest_size


class Compiler:
    """The C++ compiler that CXX names, or else the system's."""

    def __init__(self, flags: tuple[str, ...] = FLAGS) -> None:
        names = ("c++", "g++", "clang++")
        self.command = shlex.split(
            os.environ.get("CXX") or next(filter(shutil.which, names), "c++")
        )
        self._flags = flags
        # The predefined macros name the compiler's version and every CPU feature it will use.
        self._identity = self._run([*flags, "-xc++", "-E", "-dM", "-"], "")

    def check(self, source: str) -> None:
        """Raises BackendError unless a library can be built and loaded. The answer is cached."""
        self._load(source, ".probe")

    def load(self, source: str) -> ctypes.CDLL:
        return self._load(source, ".so")

    @fork_waits()
    def _load(self, source: str, suffix: str) -> ctypes.CDLL:
        key = repr((self.command, self._flags, sorted(self._identity.splitlines()), source))
        name = hashlib.sha256(key.encode()).hexdigest() + suffix
        directory = cache_directory()
        if directory is not None:
            with suppress(OSError):  # The cache may be full, read-only, or mounted noexec.
                return self._load_from(directory / name, source)
        try:
            with tempfile.TemporaryDirectory() as temporary:
                return self._load_from(Path(temporary, name), source)
        except OSError as error:
            raise BackendError(
                f"cannot load what {shlex.join(self.command)} built ({error}); point CXX at a "
                "compiler for this machine, or set GPUQUANT_CACHE_DIR to a writable directory of "
                "your own that allows execution"
            ) from error

    def build(self, source: str, target: Path) -> None:
        self._run([*self._flags, "-shared", "-pthread", "-xc++", "-", "-o", str(target)], source)

    def _load_from(self, path: Path, source: str) -> ctypes.CDLL:
        if not _is_intact(path):
            # Renamed into place when complete, so that no process sees half an entry.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, path.name)
                self.build(source, draft)
                _seal(draft)
                draft.replace(path)
        return ctypes.CDLL(str(path))

    @fork_waits()
    def _run(self, arguments: list[str], source: str) -> str:
        remedy = "install g++ or clang++, or point CXX at one"
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                input=source,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise BackendError(f"no C++ compiler ({error}); {remedy}") from error
        if done.returncode:
            failure = f"{shlex.join(self.command)} failed with status {done.returncode}"
            raise BackendError(f"{failure}; {remedy}\n{done.stderr}".strip())
        return done.stdout


def cache_directory() -> Path | None:
    """The cache's directory, or None unless only this user can write to it: we run its files."""
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = Path(os.environ.get("GPUQUANT_CACHE_DIR") or base / "gpuquant").absolute()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError):
        return None
    return directory if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def _seal(path: Path) -> None:
    """Appends a digest, which the loader ignores. Loading a damaged library can kill a process."""
    library = path.read_bytes()
    path.write_bytes(library + hashlib.sha256(library).digest())


def _is_intact(path: Path) -> bool:
    entry = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(entry[:-_DIGEST_SIZE]).digest() == entry[-_DIGEST_SIZE:]
