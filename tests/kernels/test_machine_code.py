"""What NVRTC makes of the kernels."""

import re
from dataclasses import replace
from functools import cache

import pytest

import gpuquant as gq
from bench import dry_run, machine_code
from bench.suite import kernel_workloads, suite
from gpuquant import backends
from gpuquant.arrays import devices
from gpuquant.backends.cuda import CudaBackend
from gpuquant.backends.cuda.tuning import Tuning
from gpuquant.backends.source import KERNELS
from gpuquant.benchmark.workloads import Workload


@cache
def hot_launches():
    """The first launch of each pairing of a traversal and a scheme in the benchmark."""
    launches = {}
    for workload in (*suite([1 << 26]), *kernel_workloads()):
        if workload.form not in ("misaligned", "odd", "100000 channels"):
            for launch in dry_run.launches_of(dry_run.call_of(workload)):
                launches.setdefault(launch.name, launch)
    return launches


def other_launches():
    """Those of the schemes that are never hot."""
    bound, codes = dry_run.empty((), "float32"), dry_run.empty((9,), "uint8")
    x, wide = dry_run.empty((9, 2), "float16"), dry_run.empty((9,), "int32")

    def calls():
        gq.requantize(wide, 0, 1, 0, 1, gq.qint8)
        gq.quantized_concat(0, [codes] * 2, [bound] * 2, [bound] * 2)
        gq.quantize_and_dequantize(dry_run.empty((9,), "float64"), 0, 0, round_mode="HALF_UP")
        gq.affine.from_range(bound, bound, gq.qint8)
        gq.affine.quantize_dynamic(x, "uint4", axis=1, symmetric=False)
        gq.affine.quantize(dry_run.empty((9,), "float32"), 1, 0, "int4", rounding="reciprocal_even")
        gq.affine.dequantize(codes, 1, 0, code_type="int4", shape=(17,))
        gq.affine.dequantize(codes, 1, 0, code_type="float8_e4m3fn")

    return dry_run.launches_of(calls)


def covering(launches):
    """Enough of them to include every traversal and every scheme."""
    covered = set()
    for launch in launches:
        if not (parts := set(launch.name.split("_"))) <= covered:
            covered |= parts
            yield launch


@pytest.mark.parametrize("name", sorted(hot_launches()))
@pytest.mark.variants
def test_hot_kernels_have_wide_accesses_and_no_local_memory(name):
    launch = hot_launches()[name]
    code = machine_code.analyse(launch.source)
    # A generic access would mean that the compiler lost track of shared memory.
    assert code.count(r"(LD|ST)(\.|$)") == 0
    # A resize by a large ratio keeps a few sums there between rounds. An SM then fits four blocks.
    # Where it writes patches, it keeps two more words.
    spilled = 16 + 8 * ("kPatches" in launch.source.splitlines()[-1])
    assert code.local_bytes <= spilled * name.startswith("ResizeAntialiased")
    assert code.registers <= 128
    if not name.startswith(("Finish", "MakeTables", "Resize")):
        # A band's thread has a scheme for each lane, and so takes narrower packs.
        wide = "(64|128)" if name.startswith("MapBands") else "128"
        assert code.count(rf"(LDG|STG)\.E.*\.{wide}") >= 2
        assert code.widest("LDG") >= 4


@pytest.mark.parametrize("architecture", [75, 90, 120])
@pytest.mark.variants
def test_every_traversal_and_scheme_compiles_and_takes_the_bytes_that_we_pass(architecture):
    launches = list(covering([*hot_launches().values(), *other_launches()]))
    compiled = " ".join(launch.source.splitlines()[-1] for launch in launches)
    for path in KERNELS.glob("cuda/*.cu"):
        for traversal in re.findall(r"struct (\w+) {\n  using Tile", path.read_text()):
            assert f"{traversal}<" in compiled
    for launch in launches:
        ptx, cubin = machine_code.compile_kernel(launch.source, architecture)
        assert cubin.startswith(b"\x7fELF")
        size = re.search(r"\.entry \w+\(\s*\.param .*?\[(\d+)\]", ptx)[1]
        assert int(size) == len(launch.argument), launch.name


@pytest.mark.parametrize("change", [{"threads": 512}, {"pack_bytes": 32}], ids=str)
def test_the_largest_tally_fits_shared_memory_under_the_sweeps_larger_tiles(change):
    workload = Workload("fake_quant vars gradient", "last axis", 1 << 26, "float16")
    with dry_run.no_gpu():
        backend = CudaBackend(devices.load(), replace(Tuning(), **change))
    with backends.forcing(backend):
        assert machine_code.compile_kernel(dry_run.main_launch(workload).source, 90)[1]


def test_the_options_forbid_fusing_and_flush_subnormals():
    launch = dry_run.main_launch(Workload("dequantize MIN_COMBINED", "tensor", 1024))
    ptx, _ = machine_code.compile_kernel(launch.source, 90)
    arithmetic = set(re.findall(r"\b(?:mul|add|fma)\.[\w.]*f32", ptx))
    assert arithmetic == {"mul.rn.ftz.f32", "add.rn.ftz.f32"}
