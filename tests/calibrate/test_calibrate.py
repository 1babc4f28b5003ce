import pickle

import numpy as np
import pytest

from gpuquant import affine
from gpuquant.calibrate import MSE, Entropy, MinMax, Percentile
from gpuquant.testing import assert_same_bits
from tests.support.paths import DATA

MAKERS = {"MinMax": MinMax, "Percentile": lambda: Percentile(99), "Entropy": Entropy, "MSE": MSE}
every_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture
def x(rng):
    return rng.standard_t(4, 100_000).astype(np.float32)


@every_kind
def test_order_splits_merges_and_pickles_change_nothing(make, x, backend, rng):
    whole = make().update(x).range()
    first, second = make(), make()
    for index, batch in enumerate(np.split(rng.permutation(x), [0, 1, 70, 40_000])):
        (first if index % 2 else second).update(backend.put(batch))
    first.update(np.float32([np.nan, np.inf, -np.inf]))
    assert_same_bits(pickle.loads(pickle.dumps(first)).merge(second).merge(make()).range(), whole)


@pytest.mark.parametrize("p", [50, np.int64(75), 99, 99.99, 100])
@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x * 1e-20,
        lambda x: np.maximum(x, 0),
        lambda x: np.append(x, 3e38),
        lambda x: x[:7] + 100,
    ],
)
def test_percentiles_are_numpys(p, shape, x):
    data = shape(x).astype(np.float32)
    exact = np.percentile(data.astype(np.float64), [100 - p, p])
    assert Percentile(p).update(data).range() == pytest.approx(tuple(exact), rel=0.004, abs=0)


def test_min_max_along_an_axis(x, backend):
    batches = x.reshape(10, 100, 100)
    calibrator = MinMax(axis=-1)
    for batch in batches:
        calibrator.update(backend.put(batch))
    assert_same_bits(calibrator.range(), (batches.min((0, 1)), batches.max((0, 1))))
    with pytest.raises(ValueError, match="has 3 slices along axis -1; expected 100"):
        calibrator.update(np.ones((2, 3)))


def squared_error(x, low, high):
    parameters = affine.from_range(low, high, "int8")
    return np.mean(
        (affine.dequantize(affine.quantize(x, *parameters, "int8"), *parameters) - x) ** 2
    )


def test_mse_is_as_good_as_a_search_on_the_data_itself(rng):
    x = rng.laplace(size=200_000).astype(np.float32)
    shares = np.linspace(0.5, 1, 11)
    best = min(squared_error(x, x.min() * a, x.max() * b) for a in shares for b in shares)
    assert (
        squared_error(x, *MSE().update(x).range())
        < 1.02 * best
        < squared_error(x, x.min(), x.max())
    )


def test_entropy_keeps_the_bulk_and_drops_an_outlier(rng):
    x = np.append(rng.standard_normal(200_000), 1e6)
    low, high = Entropy().update(x).range()
    assert 2.5 < -low < 6 and 2.5 < high < 6
    assert Entropy().update(rng.uniform(0, 6, 200_000)).range().max > 5.9


@every_kind
@pytest.mark.parametrize("value", [0, -3, 6])
def test_constant_data(make, value):
    assert make().update([value] * 10).range() == (value, value)


def test_counts_pass_2_to_the_32(compiled):
    ones = Percentile(75).update([1.0])
    for _ in range(32):
        ones.merge(ones)
    # Truncated to 32 bits, there would be no ones left.
    assert ones.update([5.0] * 9).range() == pytest.approx((1, 1), rel=0.004)


def test_updates_never_wait_and_keep_no_batch(emulator, x):
    calibrator = Entropy()
    for _ in range(3):
        calibrator.update(emulator.asarray(x))
    assert emulator.host_waits == 0
    assert len(pickle.dumps(calibrator)) < x.nbytes / 10


@every_kind
def test_no_finite_data_is_an_error(make):
    for calibrator in (make(), make().update([np.nan, np.inf]), make().update([])):
        with pytest.raises(ValueError, match="no finite value"):
            calibrator.range()


def test_errors():
    with pytest.raises(ValueError, match="in slice 1"):
        MinMax(axis=0).update([1, np.nan]).range()
    with pytest.raises(TypeError, match=r"other is Percentile\(p=98.0\)"):
        Percentile(99).merge(Percentile(98))
    with pytest.raises(ValueError, match=r"p is 0\.99"):
        Percentile(0.99)


def test_pickles_of_format_1_still_open():
    stored = pickle.loads((DATA / "calibrators-1.pickle").read_bytes())
    data = np.float32([[-1, 0], [2, 8]])
    for calibrator, fresh in zip(
        stored, [MinMax(1), Percentile(75), Entropy(), MSE(4)], strict=True
    ):
        assert vars(calibrator)["_settings"] == vars(fresh)["_settings"]
        assert_same_bits(calibrator.range(), fresh.update(data).range())
    assert_same_bits(stored[0].range(), (data[0], data[1]))


@pytest.mark.gpu
def test_a_range_waits_for_updates_on_a_side_stream(torch):
    calibrator, x = MinMax(), torch.ones(9, device="cuda")
    calibrator.update(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        calibrator.update(x * 5)
    assert calibrator.range() == (1, 5)
