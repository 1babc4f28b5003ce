"""python -m bench.resizing: photographs to int8 224 x 224 NCHW, beside each library itself."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
import torch
from PIL import Image
from skimage import data

import gpuquant as gq
from bench import tables
from gpuquant.benchmark.timing import Run, clock_for, race
from gpuquant.benchmark.workloads import MEAN, STD

_SIZE = (224, 224)
_SAMPLERS = (
    ("pillow", "bilinear"),
    ("pillow", "bicubic"),
    ("torchvision", "bilinear"),
    ("torchvision", "bicubic"),
    ("opencv", "bilinear"),
    ("tensorflow", "bilinear"),
)
_PREPARE = partial(gq.Preprocessor, 0.0187, -14, "int8", divisor=255, mean=MEAN, std=STD)
_TABLE = _PREPARE()(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))[0].T.copy()
"""The code of each byte, for each channel: the quickest way to finish that a peer has."""


def _photographs(count: int, height: int, width: int, spread: int) -> list[Any]:
    rng, originals = np.random.default_rng(0), (data.astronaut(), data.coffee(), data.rocket())
    sizes = rng.integers(-spread, spread + 1, (count, 2)) + np.array([width, height])
    return [cv2.resize(originals[n % 3], size.tolist()) for n, size in enumerate(sizes)]


def _look_up(pixels: Any) -> Any:
    return [*map(cv2.LUT, cv2.split(pixels), _TABLE)]


def _interpolate(x: Any, filter: str) -> Any:
    return torch.nn.functional.interpolate(x, _SIZE, mode=filter, antialias=True)


def _peer(like: str, filter: str) -> tuple[Callable[[Any], Any], ...]:
    """Its own form of an image, its resize, and the rest of the work."""
    if like == "pillow":
        resample = Image.Resampling[filter.upper()]
        return (
            Image.fromarray,
            lambda x: x.resize(_SIZE, resample),
            lambda x: _look_up(np.asarray(x)),
        )
    if like == "torchvision":
        return (
            lambda x: torch.from_numpy(x)[None].permute(0, 3, 1, 2),
            partial(_interpolate, filter=filter),
            lambda x: _look_up(x[0].permute(1, 2, 0).numpy()),
        )
    if like == "opencv":
        return np.asarray, lambda x: cv2.resize(x, _SIZE), _look_up
    # As one product and one sum on whole rows, which is quicker than the exact formula.
    factors = (1 / (255 * 0.0187 * np.array(STD))).astype("f4")[:, None, None]
    shifts = (-14 - np.array(MEAN) / STD / 0.0187).astype("f4")[:, None, None]

    def finish(x: Any) -> Any:
        planes = np.multiply(np.asarray(x).transpose(2, 0, 1), factors, order="C") + shifts
        return np.rint(planes, planes).clip(-128, 127, planes).astype(np.int8)

    return tf.constant, lambda x: tf.image.resize(x, _SIZE), finish


def _runs(like: str, filter: str, images: list[Any]) -> dict[str, Run]:
    convert, resize, finish = _peer(like, filter)
    own = [*map(convert, images)]
    prepare = _PREPARE(resize=gq.Resize(_SIZE, like=like, filter=filter), layout="NCHW")
    # Each result is dropped at once, so that its memory is reused.
    runs: dict[str, Run] = {
        "list": partial(prepare, images),
        "each": lambda: deque(map(prepare, images), 0),
        "resize": lambda: deque(map(resize, own), 0),
        "pipeline": lambda: deque(map(finish, map(resize, own)), 0),
    }
    return runs | ({"pil": partial(prepare, own)} if like == "pillow" else {})


def measure() -> Iterator[dict[str, Any]]:
    threads = gq.get_num_threads()
    torch.set_num_threads(threads)
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    clock = clock_for(False)
    sets = {"500 x 400": _photographs(32, 400, 500, 60), "1080p": _photographs(8, 1080, 1920, 0)}
    for name, images in sets.items():
        for like, filter in _SAMPLERS:
            runs = _runs(like, filter, images)
            for run in runs.values():
                run()
            races = []
            # OpenCV's second thread often costs more than it gains, so it may do without.
            for count in (1, threads) if like == "opencv" else (1,):
                cv2.setNumThreads(count)
                races.append(race({key: (clock, run) for key, run in runs.items()}, 0.1, 4))
            each = {key: round(min(r[key]["call"] for r in races) / len(images)) for key in runs}
            yield {"name": f"{like} {filter}, {name}", "pil": None} | each


if __name__ == "__main__":
    tables.record("resizing", __doc__, measure)
