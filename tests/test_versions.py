"""Other releases and systems either work, or get one clear message."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuquant as gq

PACKAGE = Path(gq.__file__).parent

# Each name goes missing in a process of its own, for gpuquant alone, since torch still needs it.
WITHOUT_EACH_NAME = """
import os, pkgutil, sys, torch
from torch.fx.experimental.proxy_tensor import make_fx

def check(missing):
    resolve = pkgutil.resolve_name
    pkgutil.resolve_name = lambda name: resolve("torch:moved" if name == missing else name)
    import gpuquant as gq

    quarters = lambda x: gq.fake_quant_with_min_max_args(x, 0, 63.75)
    x, expected = torch.tensor([7.1, 99.0]), [7.0, 63.75]
    for _ in range(3):
        assert quarters(x).tolist() == expected
    assert torch.vmap(quarters)(x[None]).tolist() == [expected]
    assert make_fx(quarters)(x * 0)(x).tolist() == expected
    assert torch.func.grad(lambda x: quarters(x).sum())(x).tolist() == [1, 0]
    quarters(learned := x.clone().requires_grad_()).sum().backward()
    assert learned.grad.tolist() == [1, 0]
    codes = gq.affine.quantize(-x, 2.0, 0, "int4").clone()
    assert gq.affine.dequantize(codes, 2.0, 0, shape=(2,)).tolist() == [-8, -16]
    assert gq.quantize_batch([x, x[1:]], gq.quint8)[1].output.tolist() == [255]
    assert gq.calibrate.MinMax().update(x).range()[1] == 99

for name in sys.argv[1:]:
    if os.fork() == 0:
        check(name)
        print(name, flush=True)
        os._exit(0)
    os.wait()
"""


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.peer
def test_any_one_of_torchs_private_names_may_move(torch):
    source = (PACKAGE / "arrays" / "torch_internals.py").read_text()
    names = re.findall(r'_private\("(.+?)"\)', source)
    done = run_python(WITHOUT_EACH_NAME, *names)
    assert len(names) >= 7 and done.stdout.split() == names, done.stderr


def test_private_names_of_frameworks_stand_in_one_module_each():
    private = re.compile(r"\b(?:torch|jax)(?:\.\w+)*\._[A-Za-z]\w*[.(]")
    users = {path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text())}
    assert users == {"torch_internals.py"}


@pytest.mark.peer
@pytest.mark.parametrize(
    ("package", "version", "array", "message"),
    [
        ("torch", "2.5.1+cu124", "torch.ones(2)", "torch is 2.5.1+cu124; gpuquant needs 2.6"),
        ("jax", "0.6.2", "jax.numpy.ones(2)", "JAX is 0.6.2; gpuquant needs 0.7"),
    ],
)
def test_an_older_framework_is_named(package, version, array, message):
    pytest.importorskip(package)
    script = f"""import gpuquant, {package}
x = {array}
{package}.__version__ = {version!r}
gpuquant.min_max(x)"""
    assert f"BackendError: {message}" in run_python(script).stderr.splitlines()[-1]


def test_windows_is_named():
    last_line = run_python("import sys; sys.platform = 'win32'; import gpuquant").stderr
    assert last_line.endswith("ImportError: gpuquant does not run on Windows; use it under WSL 2\n")
