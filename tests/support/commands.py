"""A sample for the command line, and a way to run it as a user does."""

import os
import subprocess
import sys

import numpy as np

from tests.support.paths import ROOT

MATRIX = np.random.default_rng(1).standard_normal((32, 64), np.float32)


def start(*arguments, prelude="", **options):
    """The command in a process of its own."""
    script = f"import sys\nfrom gpuquant.cli import main\n{prelude}\nsys.exit(main())"
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    return subprocess.Popen([sys.executable, "-c", script, *arguments], env=environment, **options)
