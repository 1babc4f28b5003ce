"""Each fixture was pickled by the release or the commit that it names.

It holds each object, beside what that held or gave there.
"""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.testing import assert_same_bits
from tests.support.paths import DATA


def stored(by):
    return pickle.loads((DATA / f"objects-{by}.pickle").read_bytes())


@pytest.fixture
def beside_pillow_12(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", SimpleNamespace(__version__="12.3.0"))


@pytest.mark.parametrize(("result", "fields", "values"), stored("0.1")["results"])
def test_results_open(result, fields, values):
    assert pickle.loads(pickle.dumps(result))._asdict() == dict(zip(fields, values, strict=True))


@pytest.mark.parametrize("by", ["0.1", "03e0f6c"])
def test_preprocessors_keep_their_bits(by, beside_pillow_12):
    for prepare, image, expected in stored(by)["preprocessors"]:
        assert type(prepare) is gq.Preprocessor
        assert pickle.loads(pickle.dumps(prepare))(np.uint8(image)).tolist() == expected


def test_a_resize_keeps_its_bits(beside_pillow_12):
    objects = stored("03e0f6c")
    (prepare, image, expected), resize = objects["preprocessors"][0], objects["resize"]
    assert resize == prepare.resize == gq.Resize((6, 5), like="pillow13")
    assert gq.Preprocessor(1, 0, "uint8", resize=resize)(np.uint8(image)).tolist() == expected


def test_a_preprocessor_keeps_its_rounding():
    prepare, scale = stored("0.1")["preprocessors"][0][0], np.float32(0.02)
    ties = (np.arange(-50, 50, dtype=np.float32) + 0.5) * scale
    pixels = ((ties + 1) * 127.5).reshape(10, 10, 1)
    x = pixels / np.float32(127.5) - 1
    by_reciprocal, by_division = (np.int8(np.rint(n) - 3) for n in (x * (1 / scale), x / scale))
    assert (by_reciprocal != by_division).any()
    assert_same_bits(prepare(pixels), by_reciprocal)


def test_a_preprocessor_still_knows_its_model():
    with pytest.raises(ValueError, match="the model expects"):
        stored("0.1")["preprocessors"][1][0](np.zeros((3, 2, 3), np.uint8))
