"""Models from the Hugging Face Hub, for tests that may run on a machine with no network."""

from pathlib import Path

import pytest

NO_DOWNLOAD = "cannot download the model"


def download(model, *patterns, **options):
    """The folder with these of the model's files. Skips the test if the Hub is out of reach."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        # This gives up at once, where hf_hub_download and from_pretrained keep trying.
        return Path(hub.snapshot_download(model, allow_patterns=[*patterns], **options))
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"{NO_DOWNLOAD} {model}: the Hugging Face Hub is out of reach")
