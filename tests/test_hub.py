"""What becomes of a test whose model cannot be downloaded."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

# The marker comes late, so that a machine with no GPU runs the test as one with a GPU would.
NEEDS_A_MODEL = """
from tests.support.hub import download

def test_on_a_gpu(request):
    request.applymarker("peer"), request.applymarker("gpu")
    assert download("microsoft/resnet-50", "config.json").exists()
"""


@pytest.mark.peer
@pytest.mark.parametrize(("options", "outcome"), [([], "skipped"), (["--require-peers"], "failed")])
def test_it_is_skipped_unless_peers_are_required(options, outcome, tmp_path):
    pytest.importorskip("huggingface_hub")
    (test := tmp_path / "test_model.py").write_text(NEEDS_A_MODEL)
    root = ROOT
    command = [sys.executable, "-m", "pytest", "-c", root / "pyproject.toml", "-rs", "-s", test]
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))  # It does not listen, so every connection is refused.
        endpoint = "http://{}:{}".format(*hub.getsockname())
        done = subprocess.run(
            [*command, "-p", "tests.conftest", "-p", "no:cacheprovider", *options],
            env=os.environ | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "*"},
            cwd=root,
            capture_output=True,
            text=True,
        )
    assert f"1 {outcome}" in done.stdout
    assert "cannot download the model microsoft/resnet-50" in done.stdout
    assert "Retrying" not in done.stdout + done.stderr
