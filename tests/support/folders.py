"""Runs the commands on model folders, and loads their results in transformers."""

import numpy as np
import pytest

from gpuquant.cli import main
from tests.support import tiny_models

LAYER = "model.layers.0.mlp.up_proj.weight"


def run(*arguments):
    return main([*map(str, arguments), "--backend", "cpu"])


def load(folder, kind="AutoModel", **options):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    model, loading = getattr(transformers, kind).from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(loading.values()), loading
    return model.eval()


def outputs(torch, model, ids=((5, 9, 3, 7),)):
    ids, shape = (
        torch.tensor(ids),
        {"pixel_values": (1, 3, 32, 32), "input_features": (1, 80, 16)}.get(model.main_input_name),
    )
    given = (
        ids
        if shape is None
        else torch.linspace(-1, 1, np.prod(shape), dtype=model.dtype).reshape(shape)
    )
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(given, **more)[0].float()


def check_round_trip(torch, source, folder, *options, kind="AutoModel", ids=((5, 9, 3, 7),)):
    """Returns the outputs of the quantized model."""
    assert run("quantize", source, folder / "small", *options) == 0
    assert run("dequantize", folder / "small", folder / "restored") == 0
    small = load(folder / "small", kind)
    outputs(torch, small.base_model, ids)  # A part of it can run first.
    result = outputs(torch, small, ids)
    assert torch.equal(
        result, outputs(torch, load(folder / "restored", kind, dtype=small.dtype), ids)
    )
    return result


def tiny_model(torch, folder, *options, **named):
    pytest.importorskip("transformers")
    return tiny_models.tiny_model(folder / "float", *options, **named)
