"""NVRTC's PTX, through a cache on disk."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

from cupy.cuda import nvrtc

from bench.machine_code import compile_ptx
from gpuquant.backends.cpu.compiler import cache_directory


def nvrtc_version():
    return "{}.{}".format(*nvrtc.getVersion())


def cached_ptx(source, options):
    directory = cache_directory()
    if directory is None:
        return compile_ptx(source, options)
    key = repr((nvrtc_version(), options, source))
    path = directory / f"{hashlib.sha256(key.encode()).hexdigest()}.ptx"
    if path.is_file():
        return path.read_text()
    ptx = compile_ptx(source, options)
    # Renamed into place when complete, so that no process sees half an entry.
    with suppress(OSError), tempfile.TemporaryDirectory(dir=directory) as temporary:
        draft = Path(temporary, path.name)
        draft.write_text(ptx)
        draft.replace(path)
    return ptx
