"""The PTX executor must catch each planted fault, and pass the same code without it."""

import re

import numpy as np
import pytest

from gpuquant.verify import CASES, run_case
from tests.support.cupy_stand_in.sample_kernel import EXPECTED, KERNEL, SIZE, launch, run, with_bug
from tests.support.ptx import KernelFault, ptx_gpu
from tests.support.ptx.__main__ import main

# A spread of traversals and types. `.ci/run` runs every case, and these with CUDA 12's NVRTC too.
SAMPLE = (
    "quantize/MIN_FIRST/int8/float32",
    "dequantize/MIN_COMBINED/uint8/float32",
    "quantize_per_axis/SCALED/bfloat16",
    "min_max/float16",
    "requantization_range/int32",
    "quantized_concat/uint8",
    "fake_quant/vars/float32",
    "quantize_and_dequantize/HALF_UP/float64",
    "quantize_batch/SCALED/float32",
    "affine_dynamic_extremes/float8_e4m3fn",
    "affine_slices_and_blocks/int4",
    "calibration/float32",
    "preprocessor/NCHW/uint8/3/int8",
    "preprocessor/NHWC/uint8/3/int8",
    "resize/torchvision bicubic",
    "resize/tensorflow bilinear",
    "block_format/nvfp4/search/bfloat16",
    "block_format_layouts",
    "found_range_sizes/float16",
    "view_transposed/bfloat16",
)
# It divides by the constant 255, and then adds to a product.
DEQUANTIZE = "dequantize/MIN_COMBINED/uint8/float32"

BUGS = [
    ("a.input[index]", "a.input[index + 1]", "read out of bounds"),
    ("a.input[index]", "a.input[index - 1]", "read out of bounds"),
    ("index < a.size", "index <= a.size", "write out of bounds"),
    ("staged[63 - lane]", "staged[64 - lane]", "read out of bounds"),
    ("a.input[index]", "__ldg((const uint2*)(a.input + 1)).y", "misaligned access"),
    ("__syncthreads();", "", "race in shared memory"),
    ("staged[63 - lane];", "staged[63 - lane]; staged[lane] = 0;", "race in shared memory"),
    (
        "__syncthreads();",
        # With the same code on both sides, the compiler would make one barrier of the two.
        'if (lane % 2) __syncthreads(); else asm volatile("bar.sync 0;" ::: "memory");',
        "divergent barrier",
    ),
    ("value = __shfl", "if (lane != 5) value = __shfl", "divergent shuffle: some of its members"),
    (
        "value = __shfl_xor_sync(0xffffffff",
        "if (lane % 32) value = __shfl_xor_sync(0xfffffffe",
        "divergent shuffle: it reads an inactive lane",
    ),
    ("__syncthreads();", "__syncthreads(); if (lane % 2) __syncwarp();", "divergent __syncwarp"),
    ("__syncthreads();", "__syncwarp();", "race in shared memory"),
    ("= value;\n}", "= __brev(value);\n}", "unknown instruction: brev.b32"),
    ("= value;\n}", "= __fdividef(1e4f, value);\n}", "unknown instruction: div.approx"),
    ("long long size;", "long long size, more;", "differ in size"),
]


@pytest.fixture
def executor():
    with ptx_gpu(90) as cupy:
        yield cupy


def failure_of(name, arch, **options):
    (case,) = (case for case in CASES if case.name == name)
    with ptx_gpu(arch, **options) as cupy:
        failure = run_case(case, "cuda", seed=1).failure
        assert failure or cupy.launches
    return failure


@pytest.mark.parametrize("arch", [75, 90, 120])
@pytest.mark.parametrize("name", SAMPLE)
@pytest.mark.variants
def test_the_ptx_gives_the_bits_of_the_reference(name, arch):
    assert failure_of(name, arch, multiprocessors=2) is None


def test_a_division_turned_into_a_product_is_caught():
    def with_bare_division(source):
        edited, count = re.subn(r"__fdiv_rn\((\w+), (\w+)\)", r"\1 / \2", source)
        assert count == 1
        return edited

    assert failure_of(DEQUANTIZE, 90, edit_source=with_bare_division) is None
    assert "differ" in failure_of(DEQUANTIZE, 120, edit_source=with_bare_division)


def test_the_command_passes_sound_code_and_fails_fused_code(capsys):
    command = ["--arch", "90", "--only", DEQUANTIZE]
    assert main(command) == 0
    assert "1 passed, 0 failed" in capsys.readouterr().out
    assert main([*command, "--drop-option=--fmad=false"]) == 1
    assert re.search(f"FAILED on compute_90: {DEQUANTIZE}: .*differ", capsys.readouterr().out)


def test_the_command_fails_when_nothing_would_run(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--arch", "90", "--only", "no such case"])
    assert "no case matches 'no such case'" in capsys.readouterr().err


def test_an_option_that_is_not_in_use_cannot_be_dropped():
    assert "cannot drop --fmad=true" in failure_of(DEQUANTIZE, 90, drop_option="--fmad=true")


def test_the_sound_kernel_passes_even_after_a_fault(executor):
    with pytest.raises(KernelFault, match="in block 2"):
        run(executor, KERNEL, blocks=3)
    assert run(executor, KERNEL).tolist() == EXPECTED


@pytest.mark.parametrize(("sound", "buggy", "fault"), BUGS)
def test_planted_bug(executor, sound, buggy, fault):
    with pytest.raises(KernelFault, match=fault):
        run(executor, with_bug(sound, buggy))


def test_an_empty_grid_is_refused(executor):
    with pytest.raises(KernelFault, match="invalid launch"):
        run(executor, KERNEL, blocks=0)


@pytest.mark.parametrize("where", ["freed", "on another device"])
def test_memory_that_is_not_the_kernels_is_out_of_bounds(executor, where):
    source = """
    struct Arguments { int* target; };
    extern "C" __global__ void store(const Arguments a) { *a.target = 7; }
    """
    store = executor.RawModule(source, ()).get_function("store")
    target = executor.ndarray((1,), np.int32)
    argument = np.uint64(target.data.ptr).tobytes()
    launch(executor, store, 1, 1, argument)
    assert target.get().tolist() == [7]
    if where == "freed":
        del target
    else:
        executor.cuda.runtime.setDevice(1)
        store = executor.RawModule(source, ()).get_function("store")
    with pytest.raises(KernelFault, match="write out of bounds"):
        launch(executor, store, 1, 1, argument)


def counts_of(cupy, source):
    run(cupy, source)
    return cupy.launches[-1].counts


def summary(traffic):
    return traffic.requests, traffic.bytes, traffic.transactions, traffic.fewest_transactions


def test_traffic_is_counted_for_each_launch(executor):
    # Four warps, each of which moves 32 words at a time: four sectors, or one pass over the banks.
    dense = counts_of(executor, KERNEL)
    assert summary(dense.loads) == (4, 512, 16, 16)
    assert summary(dense.stores) == (4, 4 * SIZE, 16, 16)
    assert summary(dense.shared) == (8, 1024, 8, 8)

    strided = counts_of(executor, with_bug("a.input[index]", "a.input[index * 4 % 128]"))
    assert summary(strided.loads) == (4, 512, 64, 16)
    # Each warp reads two words, both of the same bank.
    conflicting = counts_of(executor, with_bug("staged[63 - lane]", "staged[lane % 2 * 32]"))
    assert summary(conflicting.shared) == (8, 512 + 4 * 8, 4 + 4 * 2, 8)

    atomic = counts_of(
        executor,
        with_bug("a.output[index] = value", "atomicAdd((unsigned long long*)a.output, value)"),
    )
    assert (dense.global_atomics, atomic.global_atomics) == (0, SIZE)


def test_instructions_are_counted_for_each_launch(executor):
    source = """
    struct Arguments { long long unused; };
    extern "C" __global__ void count(const Arguments) {
      asm volatile(R"({
        .reg .u32 lane; .reg .pred is_done;
        mov.u32 lane, %tid.x;
        setp.ge.u32 is_done, lane, 8;
        @is_done ret;
        add.u32 lane, lane, 1;
      })");
    }
    """
    kernel = executor.RawModule(source, ()).get_function("count")
    for blocks in (1, 3):
        launch(executor, kernel, blocks, 40, bytes(8))
    # Both warps run three instructions. Eight lanes of the first go on to the add and the ret.
    executions = [[*one.executions.values()] for one in executor.launches]
    assert executions == [[2, 2, 2, 1, 1], [6, 6, 6, 3, 3]]
