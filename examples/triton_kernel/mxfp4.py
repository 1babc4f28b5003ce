"""MXFP4 in Triton: E2M1 codes, and a power of two for every 32 values. In this folder:

    gpuquant verify --function mxfp4:quantize --to-array mxfp4:to_tensor --format mxfp4
    gpuquant bench --function mxfp4:quantize --to-array mxfp4:to_tensor --format mxfp4

With TRITON_INTERPRET=1 it runs without a GPU, slowly.
"""

import os
from typing import Any

import torch
import triton
import triton.language as tl

INTERPRETS = os.environ.get("TRITON_INTERPRET") == "1"
BLOCKS_PER_PROGRAM = 4096 if INTERPRETS else 128  # The interpreter pays for each program.


@triton.jit  # type: ignore[untyped-decorator]
def e2m1(steps: tl.tensor) -> tl.tensor:
    """The levels are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. A tie goes to the even code."""
    size = tl.abs(steps)
    code = (size > 0.25).to(tl.uint8) + (size >= 0.75) + (size > 1.25) + (size >= 1.75)
    code = code + (size > 2.5) + (size >= 3.5) + (size > 5)
    return code | (steps < 0).to(tl.uint8) << 3


@triton.jit  # type: ignore[untyped-decorator]
def mxfp4_kernel(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    columns: tl.tensor,
    blocks: tl.tensor,
    BLOCKS: tl.constexpr,
) -> None:
    block = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    per_row = tl.cdiv(columns, 32)
    column = (block % per_row * 32)[:, None] + tl.arange(0, 32)[None, :]
    at = (block // per_row * columns)[:, None] + column
    is_inside = (block < blocks)[:, None] & (column < columns)
    values = tl.load(x + at, is_inside, other=0).to(tl.float32)

    # The peak's exponent, less the 2 of E2M1's largest level, in the bias of a float.
    peak = tl.max(tl.abs(values), 1)
    exponent = tl.maximum((peak.to(tl.int32, bitcast=True) >> 23) - 2, 0)
    tl.store(scales + block, exponent.to(tl.uint8), block < blocks)

    inverse = (254 - exponent << 23).to(tl.float32, bitcast=True)
    first, second = tl.split(tl.reshape(e2m1(values * inverse[:, None]), (BLOCKS, 16, 2)))
    pair = (block % per_row * 16)[:, None] + tl.arange(0, 16)[None, :]
    at = (block // per_row * (columns // 2))[:, None] + pair
    tl.store(codes + at, first | second << 4, (block < blocks)[:, None] & (pair < columns // 2))


def quantize(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The packed codes and the E8M0 scales of a matrix, both as bytes."""
    rows, columns = x.shape
    if columns % 2:
        raise ValueError(f"x has {columns} columns; expected an even number")
    codes = x.new_empty((rows, columns // 2), dtype=torch.uint8)
    scales = x.new_empty((rows, triton.cdiv(columns, 32)), dtype=torch.uint8)
    grid = (triton.cdiv(scales.numel(), BLOCKS_PER_PROGRAM),)
    mxfp4_kernel[grid](x.contiguous(), codes, scales, columns, scales.numel(), BLOCKS_PER_PROGRAM)
    return codes, scales


def to_tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array, device="cpu" if INTERPRETS else "cuda")
