"""Launches and index arithmetic, at sizes that no test could allocate."""

import math

import numpy as np
import pytest

import gpuquant as gq
from gpuquant.arrays.devices import Gpu
from gpuquant.backends.cpu import tasks
from gpuquant.backends.cuda.launches import choose_launches
from gpuquant.backends.cuda.launches.kernel import divisor
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.protocol import Task
from gpuquant.core.dtypes import float16, float32
from gpuquant.core.geometry import Layout
from gpuquant.schemes import min_max, quantize
from tests.support.emulator.memory import untouched_zeros

QUANTIZE = quantize.quantize(float32, gq.qint8, "SCALED", "HALF_TO_EVEN")
MIN_MAX = min_max.find(float32, False)
H100 = Gpu("H100", "9.0", 132, 80 << 30, 227 << 10)
SIZES = (2**26, 2**31 + 5, 2**32 + 7, 2**36)
LAYOUTS = [
    layout
    for size in SIZES
    for channels in (3, 100_000, 100_003)
    for layout in (
        (1, 1, size),
        (1, channels, size // channels),
        (size // channels // 49, channels, 49),
        (size // channels, channels, 1),
    )
]


def plan_on_h100(scheme, geometry):
    return choose_launches(Task(scheme, Layout(*geometry)), H100, Tuning())


def test_division_by_multiplication_is_exact(rng):
    edges = [2**power + step for power in range(1, 62) for step in (-1, 0, 1)]
    for value in [*edges, *map(int, rng.integers(1, 2**40, 200))]:
        _, multiplier, shift = divisor(value)
        assert multiplier < 2**64
        top = (2**63 - 1) // value * value
        for n in (0, value - 1, value, 2**31, 2**32, top - 1, top, 2**63 - 1):
            assert (2 * n * multiplier >> 64) >> shift == n // value
        if value < 2**31:  # Divisor::small_quotient.
            small, top = (multiplier >> 32) + 1, (2**31 - 1) // value * value
            for n in (0, value - 1, value, top - 1, top, 2**31 - 1):
                assert small < 2**32 and (2 * n * small >> 32) >> shift == n // value


@pytest.mark.parametrize("scheme", [QUANTIZE, MIN_MAX], ids=lambda scheme: scheme.name)
def test_large_inputs_fill_an_h100_and_need_little_scratch(scheme):
    for layout in LAYOUTS:
        plan = plan_on_h100(scheme, layout)
        (launch,) = plan.launches
        assert launch.blocks * launch.threads >= 132 * 512 and launch.blocks < 2**31, layout
        assert plan.scratch_bytes <= 4 * math.prod(layout) / 10, layout


def test_a_column_stride_keeps_every_lane_on_its_channel():
    for outer, channels, _ in (layout for layout in LAYOUTS if layout[2] == 1 and layout[1] % 4):
        (launch,) = plan_on_h100(QUANTIZE, (outer, channels, 1)).launches
        size, stride, tail_column = launch.fields[:3]
        assert stride % math.lcm(channels, 4) == 0
        assert launch.blocks * launch.threads * 4 >= stride
        assert (size // 4 * 4 - tail_column) % stride == 0


def test_a_grid_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="a grid holds"):
        plan_on_h100(QUANTIZE, (1, 1, 2**44))


def test_host_boxes_cover_the_tensor_with_none_empty():
    for layout in [*LAYOUTS, (5, 7, 11), (1, 2, 2**20 + 1)]:
        plan = tasks.divide_work(Task(MIN_MAX, Layout(*layout)))
        for length, size, count in zip(layout, plan.fields[3:6], plan.fields[6:], strict=True):
            assert (count - 1) * size < length <= count * size
        assert plan.scratch_bytes <= max(4 * math.prod(layout) / 20, 64)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**32 + 8195,), None), ((3, 2**31 + 1), 0), ((2**25 + 1, 3, 49), 1), ((2**31 + 1, 3), 1)],
    ids=["tensor", "long rows", "short rows", "columns"],
)
@pytest.mark.variants
def test_emulated_map_addresses_past_2_to_the_32(emulator, shape, axis):
    x, values = emulator.huge_zeros(shape, float16)
    out, codes = emulator.huge_zeros(shape, gq.quint8)
    # Each element that is reached gets its channel's code for zero.
    low = -1.0 if axis is None else np.float32([-1, -2, -4])
    zero_codes = np.uint8([128] if axis is None else [128, 170, 204])
    emulator.only_the_ends = True
    gq.quantize(x, low, np.ones_like(low), gq.quint8, axis=axis, out=out)

    inner = math.prod(shape[axis + 1 :]) if axis is not None else values.size
    start = values.size - 2**28
    reached = start + np.flatnonzero(codes.ravel()[start:])
    assert reached.size and reached.min() > 2**32 - 2**28 and reached.max() > 2**32
    assert (codes.ravel()[reached] == zero_codes[reached // inner % len(zero_codes)]).all()


def test_emulated_reduction_addresses_past_2_to_the_32(emulator):
    x, values = emulator.huge_zeros((2**16 + 1, 2**16 + 1), float16)
    values[-1, [0, -1]] = -3, 5
    emulator.only_the_ends = True
    low, high = gq.min_max(x, axis=0)
    assert (low[-1].get(), high[-1].get()) == (-3, 5)


@pytest.mark.parametrize(("axis", "expected"), [(None, 5), (1, [0, 0, 5])])
def test_host_loops_reach_past_2_to_the_32(axis, expected):
    x = untouched_zeros((2**32 // 3 + 9, 3), float16)
    x[-1, -1] = 5
    with gq.use_backend("cpu"):
        assert gq.min_max(x, axis).max.tolist() == expected


def test_few_odd_rows_need_no_more_scratch_than_the_input():
    assert plan_on_h100(MIN_MAX, (2, 2**24 + 1, 1)).scratch_bytes <= 4 * 2 * (2**24 + 1)


def test_the_second_phase_stays_short_with_few_channels():
    for layout in ((65536, 2, 511), (32768, 3, 256), (4096, 16, 196), (2**20, 2, 63)):
        (launch,) = plan_on_h100(MIN_MAX, layout).launches
        parts, channels, width_log2 = launch.fields[-3:]
        finishing = min(launch.blocks, math.ceil(channels / 2**width_log2))
        assert parts * channels / (finishing * launch.threads) < 150, layout
