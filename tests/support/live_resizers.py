"""The libraries' own resizing, and the sizes on which gpuquant must agree with it."""

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.core import pictures

SAMPLERS = [(like, filter) for like, filters in pictures.SAMPLERS.items() for filter in filters]


def resizer(like, filter="bilinear"):
    """resize(image, (height, width)), from NumPy to NumPy."""
    if like == "pillow":
        pil = pytest.importorskip("PIL.Image")
        return lambda x, size: np.array(
            pil.fromarray(x).resize(size[::-1], pil.Resampling[filter.upper()])
        )
    if like == "opencv":
        cv2 = pytest.importorskip("cv2")
        flag = getattr(cv2, f"INTER_{filter.removeprefix('bi').upper()}")
        return lambda x, size: cv2.resize(x, size[::-1], interpolation=flag)
    if like == "tensorflow":
        return lambda x, size: (
            pytest.importorskip("tensorflow").image.resize(np.atleast_3d(x), size).numpy()
        )
    torch = pytest.importorskip("torch")
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("without AVX2, torch resizes bytes through floats")

    if filter == "lanczos" and "lanczos" not in torch.nn.functional.interpolate.__doc__:
        pytest.skip("this torch has no Lanczos filter")

    def interpolate(x, size):
        batch = torch.tensor(np.atleast_3d(x))[None].permute(0, 3, 1, 2)
        mode = (
            {"mode": "nearest-exact"}
            if filter == "nearest"
            else {"mode": filter, "antialias": True}
        )
        resized = torch.nn.functional.interpolate(batch, size, **mode)
        return resized[0].permute(1, 2, 0).numpy()

    return interpolate


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def random_pairs(longest):
    """Thirty sizes, each with ten images. Every third image is black and white."""
    rng = np.random.default_rng(0)

    def size():
        return tuple(np.int64(longest ** rng.uniform(0, 1, 2) ** 0.5).tolist())

    for _ in range(30):
        height, width = result = size()
        sizes = [(2 * height, 2 * width), (height, width + 3), (3 * height, 2 * width)]
        sizes += [size() for _ in range(7)]
        images = [noise(rng, *one, 3) for one in sizes]
        yield result, [x if n % 3 else x // 128 * 255 for n, x in enumerate(images)]


def unchanged(**options):
    """A preprocessor that gives the pixels themselves, as float32."""
    return gq.Preprocessor(None, None, "float32", **options)
