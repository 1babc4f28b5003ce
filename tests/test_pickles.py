"""The fixture is release 0.1's own pickle: each object, beside what it held or gave there."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import gpuquant as gq

STORED = pickle.loads((Path(__file__).parent / "data" / "objects-0.1.pickle").read_bytes())


@pytest.mark.parametrize(("result", "fields", "values"), STORED["results"])
def test_results_open(result, fields, values):
    assert pickle.loads(pickle.dumps(result))._asdict() == dict(zip(fields, values, strict=True))


@pytest.mark.parametrize(("prepare", "image", "expected"), STORED["preprocessors"])
def test_preprocessors_open(prepare, image, expected):
    assert type(prepare) is gq.Preprocessor
    assert pickle.loads(pickle.dumps(prepare))(np.uint8(image)).tolist() == expected


def test_a_preprocessor_still_knows_its_model():
    with pytest.raises(ValueError, match="the model expects"):
        STORED["preprocessors"][1][0](np.zeros((3, 2, 3), np.uint8))
