"""python -m bench.processors: a model's preprocessing, beside its library's own processor."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
import torch
from PIL import Image
from skimage import data

import gpuquant as gq
from bench import tables
from bench.torchvision_on_cpu import import_torchvision
from gpuquant.benchmark.timing import Run, clock_for, race
from gpuquant.benchmark.workloads import MEAN, STD

_CLASSES = ("Siglip", "CLIP", "Detr", "Sam", "Qwen2VL")
_Job = tuple[str, gq.Preprocessor, Callable[[Any], Any], Callable[[Any], Any]]
"""A name, ours, the library's own form of an image, and its work on one."""


def _photographs(count: int, height: int, width: int, spread: int) -> list[Any]:
    rng, originals = np.random.default_rng(0), (data.astronaut(), data.coffee(), data.rocket())
    sizes = rng.integers(-spread, spread + 1, (count, 2)) + np.array([width, height])
    return [cv2.resize(originals[n % 3], size.tolist()) for n, size in enumerate(sizes)]


def _as_tensor(image: Any) -> Any:
    return torch.from_numpy(image).permute(2, 0, 1)


def _of_models() -> Iterator[_Job]:
    import timm
    import transformers

    for name in _CLASSES:
        for suffix, form in (("", _as_tensor), ("Pil", np.asarray)):
            processor = getattr(transformers, f"{name}ImageProcessor{suffix}")()
            yield (
                f"{name}, {processor.backend}",
                gq.Preprocessor.from_config(processor),
                form,
                processor,
            )
    config = timm.get_pretrained_cfg("resnet50.a1_in1k").to_dict()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config))
    yield "timm ResNet-50", gq.Preprocessor.from_config(config), Image.fromarray, transform


def _resize_and_crop() -> Iterator[_Job]:
    """To int8 planes. A peer finishes by a table, which is the quickest way that it has."""
    from torchvision.transforms.v2 import functional

    make = partial(gq.Preprocessor, 0.0187, -14, "int8", divisor=255, mean=MEAN, std=STD)
    table = make()(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))[0].T.copy()

    gain = np.float32(1 / 255 / 0.0187) / np.array(STD, np.float32)

    def finish(pixels: Any) -> Any:
        top, left = ((n - 224) // 2 for n in pixels.shape[:2])
        return [*map(cv2.LUT, cv2.split(pixels[top : top + 224, left : left + 224]), table)]

    def by_opencv(flag: int, x: Any) -> Any:
        size = [256 * n // min(x.shape[:2]) for n in x.shape[1::-1]]
        return finish(cv2.resize(x, size, interpolation=flag))

    def by_torchvision(filter: str, x: Any) -> Any:
        mode = functional.InterpolationMode(filter)
        return finish(functional.resize(x, [256], mode).permute(1, 2, 0).numpy())

    def by_pillow(filter: str, x: Any) -> Any:
        size = [256 * n // min(x.size) for n in x.size]
        return finish(np.asarray(x.resize(size, Image.Resampling[filter.upper()])))

    def by_tensorflow(x: Any) -> Any:
        """Its pixels are floats, so a product and a sum take the table's place."""
        size = [256 * n // min(x.shape[:2]) for n in x.shape[:2]]
        top, left = ((n - 224) // 2 for n in size)
        pixels = tf.image.resize(x, size)[top : top + 224, left : left + 224]
        return tf.cast(tf.transpose(pixels * gain + table[:, 0], (2, 0, 1)), tf.int8)

    def ours(like: str, filter: str) -> gq.Preprocessor:
        resize = gq.Resize((224, 224), like=like, filter=filter, shortest_edge=256)
        return make(resize=resize, layout="NCHW")

    for filter in ("bilinear", "bicubic", "lanczos"):
        name = f"torchvision {filter}"
        yield name, ours("torchvision", filter), _as_tensor, partial(by_torchvision, filter)
    for filter in ("bilinear", "bicubic"):
        name = f"pillow {filter}"
        yield name, ours("pillow", filter), Image.fromarray, partial(by_pillow, filter)
    yield "tensorflow bilinear", ours("tensorflow", "bilinear"), tf.constant, by_tensorflow
    for filter in ("bilinear", "area", "nearest"):
        flag = getattr(cv2, f"INTER_{filter.removeprefix('bi').upper()}")
        yield f"opencv {filter}", ours("opencv", filter), np.asarray, partial(by_opencv, flag)


def _boxes() -> dict[str, Run]:
    """100 boxes of one frame, to 32 x 32. Every call has boxes of new sizes, as a tracker's do."""
    (frame,), rng = _photographs(1, 1080, 1920, 0), np.random.default_rng(0)
    corners = rng.integers([0, 0, 16, 16], [900, 1700, 144, 144], (200, 100, 4)).tolist()
    calls = [[frame[y : y + h, x : x + w] for y, x, h, w in boxes] for boxes in corners]
    prepare = gq.Preprocessor(1, 0, "uint8", resize=gq.Resize((32, 32), like="opencv"))
    ours, theirs = cycle(calls), cycle(calls)
    return {
        "ours": lambda: prepare(next(ours)),
        "library": lambda: np.stack([cv2.resize(box, (32, 32)) for box in next(theirs)]),
    }


def _row(name: str, runs: dict[str, Run], count: int) -> dict[str, Any]:
    clock = clock_for(False)
    times = race({key: (clock, run) for key, run in runs.items()}, 0.1, 3)
    ours = times.pop("ours")["call"]
    theirs = min(taken["call"] for taken in times.values())
    each = {"ours": round(ours / count, 1), "library": round(theirs / count, 1)}
    return {"name": name, **each, "ratio": f"{theirs / ours:.1f}x"}


def measure() -> Iterator[dict[str, Any]]:
    """The library's images are spread over as many threads as ours are."""
    import_torchvision()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(threads := gq.get_num_threads())
    sets = {"photographs": _photographs(16, 400, 500, 100), "720p": _photographs(16, 720, 1280, 0)}

    def spread(work: Callable[[Any], Any], images: list[Any]) -> Any:
        shares = [images[n::threads] for n in range(threads)]
        return [*pool.map(lambda share: [*map(work, share)], shares)]

    for name, prepare, form, work in (*_resize_and_crop(), *_of_models()):
        for kind, images in sets.items():
            runs: dict[str, Run] = {
                "ours": partial(prepare.inputs, images),
                "library": partial(spread, work, [*map(form, images)]),
            }
            yield _row(f"{name}, {kind}", runs, len(images))
    yield _row("opencv bilinear, 100 small boxes", _boxes(), 100)


if __name__ == "__main__":
    tables.record("processors", __doc__, measure)
