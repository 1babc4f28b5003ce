"""The emulator must catch each planted bug, and pass the same kernel without it."""

import numpy as np
import pytest

from tests.support.cupy_stand_in.sample_kernel import EXPECTED, KERNEL, run, with_bug
from tests.support.emulator import KernelFault

BUGS = [
    ("a.input[index]", "a.input[index + 1]", "read out of bounds"),
    ("a.input[index]", "a.input[index - 1]", "read out of bounds"),
    ("index < a.size", "index <= a.size", "write out of bounds"),
    (
        "if (index < a.size) a.output[index] = value",
        "if (index % 4 == 0) *(uint4*)(a.output + index) = uint4{}",
        "write out of bounds",
    ),
    ("a.input[index]", "uint4(*(const uint4*)(a.input + 1)).x", "misaligned access"),
    ("a.input[index]", "a.output[0]", "read of unwritten memory"),
    ("staged[lane] =", "if (blockIdx.x == 0 || lane) staged[lane] =", "read of unwritten memory"),
    ("__syncthreads();", "", "unwritten memory|race in shared memory"),
    ("staged[63 - lane];", "staged[63 - lane]; staged[lane] = 0;", "race in shared memory"),
    ("__syncthreads();", "__syncwarp();", "unwritten memory|race in shared memory"),
    ("__syncthreads();", "__syncthreads(); if (lane % 2) __syncwarp();", "divergent"),
    (
        "staged[63 - lane];",
        "staged[63 - lane]; __syncwarp(); staged[lane] = 0;",
        "race in shared memory",
    ),
    ("a.output[index]", "a.output[index / 2]", "race in global memory"),
    ("a.output[index]", "a.output[lane]", "race in global memory"),
    (
        "a.output[index] = value",
        "{ a.output[index] = 0; atomicAdd(a.output, value); }",
        "race in global memory",
    ),
    ("__syncthreads();", "if (lane < 32) __syncthreads(); else return;", "divergent barrier"),
    (
        "__syncthreads();",
        "if (lane % 2) __syncthreads();\n else __syncthreads();",
        "divergent barrier",
    ),
    ("value = __shfl", "if (lane != 5) value = __shfl", "divergent shuffle"),
    ("staged[63 - lane]", "staged[65 - lane]", "index out of bounds"),
    ("= value;\n}", "= int(value) * 0x4000000 / int(a.size);\n}", "integer overflow"),
    ("= value;\n}", "= int(1e20f * (value + 1));\n}", "float out of the integer's range"),
    ("long long size;", "long long size, more;", "differ in size"),
]


def test_the_sound_kernel_passes_even_after_a_fault(emulator):
    with pytest.raises(KernelFault):
        run(emulator, KERNEL, blocks=3)
    assert run(emulator, KERNEL).tolist() == EXPECTED


@pytest.mark.parametrize(("sound", "buggy", "fault"), BUGS)
def test_planted_bug(emulator, sound, buggy, fault):
    with pytest.raises(KernelFault, match=fault):
        run(emulator, with_bug(sound, buggy))


@pytest.mark.parametrize(("blocks", "fault"), [(1, "never written"), (0, "invalid launch")])
def test_too_small_a_grid(emulator, blocks, fault):
    with pytest.raises(KernelFault, match=fault):
        run(emulator, KERNEL, blocks)


def test_contexts_are_created_and_bound_as_in_cuda(emulator):
    runtime, driver = emulator.cuda.runtime, emulator.cuda.driver
    assert (runtime.getDevice(), driver.ctxGetCurrent(), emulator.contexts) == (0, 0, set())
    runtime.setDevice(1)
    second = driver.ctxGetCurrent()
    driver.ctxSetCurrent(0)
    assert (runtime.getDevice(), driver.ctxGetCurrent(), emulator.contexts) == (1, 0, {1})
    emulator.ndarray((1,), np.uint8)
    assert driver.ctxGetCurrent() == second != 0
    runtime.setDevice(0)
    driver.ctxSetCurrent(second)
    assert runtime.getDevice() == 1


def test_leaving_a_device_creates_the_earlier_ones_context(emulator):
    with emulator.cuda.Device(1):
        assert emulator.contexts == {1}
    assert (emulator.current_device, emulator.contexts) == (0, {0, 1})
