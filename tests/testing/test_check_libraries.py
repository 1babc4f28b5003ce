"""The checks on torchao, compressed-tensors and bitsandbytes, and each fault of theirs by hand."""

import pytest

from gpuquant.testing import check_dequantizer, check_format

pytestmark = pytest.mark.peer
LIMITS = [f"raises in {part}" for part in ("short blocks", "odd shapes", "empty input", "strides")]


class Libraries:
    """Each method gives a function of the kind that a check takes."""

    def __init__(self, torch):
        self.torch = torch
        self.mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
        self.nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
        self.ao = pytest.importorskip("torchao.quantization.quant_primitives")
        self.ct = pytest.importorskip("compressed_tensors.quantization")
        self.bnb = pytest.importorskip("bitsandbytes.functional")
        self.types = {"mxfp8": torch.float8_e4m3fn, "mxfp4": torch.float4_e2m1fn_x2}

    def torchao_mx(self, format, rule, swizzle=False):
        options = self.types[format], 32, self.mx.ScaleCalculationMode[rule], swizzle
        return lambda x: self.mx.to_mx(x, *options)[::-1]

    def torchao(self, format):
        def nvfp4(x):
            whole = self.nv.per_tensor_amax_to_scale(x.abs().max())
            q = self.nv.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=whole)
            return q.qdata, q.scale, whole

        def fp8(x):
            scales = self.ao._choose_scale_float8(x, [1, x.shape[1]])
            return self.ao._quantize_affine_float8(x, scales), scales

        def int8(x):
            row, dtype = (1, x.shape[1]), self.torch.int8
            found = self.ao.choose_qparams_affine(x, self.ao.MappingType.SYMMETRIC, row, dtype)
            return self.ao.quantize_affine(x, row, *found, dtype), found[0]

        return {"nvfp4": nvfp4, "fp8": fp8, "int8": int8}[format]

    def compressed_tensors(self, format):
        torch, ct = self.torch, self.ct
        size = {"int4": 128, "uint4": 128, "nvfp4": 16, "mxfp4": 32}.get(format)
        arguments = ct.QuantizationArgs(
            num_bits=int(format[-1]),
            type="float" if "fp" in format else "int",
            symmetric=format != "uint4",
            scale_dtype={"nvfp4": torch.float8_e4m3fn, "mxfp4": torch.uint8}.get(format),
            **{"strategy": "group", "group_size": size} if size else {"strategy": "channel"},
        )

        def function(x):
            extremes = x.reshape(len(x), -1, size or x.shape[1]).aminmax(dim=-1)
            whole = ct.utils.generate_gparam(x.min(), x.max()) if format == "nvfp4" else None
            scales, points = ct.utils.calculate_qparams(*extremes, arguments, global_scale=whole)
            dtype = None if "fp4" in format else arguments.pytorch_dtype()
            codes = ct.quantize(x, scales, points, arguments, dtype=dtype, global_scale=whole)
            return codes, scales, points if format == "uint4" else whole

        return function

    def bitsandbytes(self, format):
        def nf4(x):
            codes, state = self.bnb.quantize_4bit(x, blocksize=64, quant_type="nf4")
            return codes, state.absmax

        return nf4 if format == "nf4" else lambda x: self.bnb.int8_vectorwise_quant(x)[:2]

    def from_torchao(self, format):
        return lambda c, s: self.mx.to_dtype(c, s, self.types[format], 32, self.torch.float32)

    def from_compressed_tensors(self, format):
        arguments = self.ct.QuantizationArgs(strategy="channel")
        return lambda codes, scales: self.ct.dequantize(codes, scales, None, arguments)

    def from_bitsandbytes(self, format):
        def nf4(codes, scales):
            shape, dtype = self.torch.Size((len(codes), 2 * codes.shape[1])), self.torch.bfloat16
            state = self.bnb.QuantState(scales.ravel(), shape, None, 64, "nf4", dtype)
            return self.bnb.dequantize_4bit(codes.reshape(-1, 1), state)

        return nf4 if format == "nf4" else self.bnb.int8_vectorwise_dequant


@pytest.fixture
def libraries(torch):
    return Libraries(torch)


# The library, the format and its options, the input's type, a part of the convention, the faults.
ROWS = [
    ("torchao_mx", ("mxfp8", "FLOOR"), "bfloat16", "by the rule floor", []),
    ("torchao_mx", ("mxfp8", "CEIL"), "bfloat16", "by the rule ceil", []),
    ("torchao_mx", ("mxfp4", "EVEN", True), "float32", "float8_e8m0fnu, swizzled", []),
    ("torchao_mx", ("mxfp8", "RCEIL"), "bfloat16", "by the rule rceil", []),
    ("torchao_mx", ("mxfp8", "RCEIL"), "float32", "by the rule rceil", ["wrong at ties only"]),
    ("torchao", ("nvfp4",), "bfloat16", "global scale: peak / 2688", ["zeros give NaN"]),
    ("torchao", ("fp8",), "bfloat16", "scale: peak / 448, in bfloat16", ["zeros give NaN"]),
    ("torchao", ("int8",), "bfloat16", "x * (1 / scale), in bfloat16", []),
    ("compressed_tensors", ("int8",), "bfloat16", "scale: peak / 127.5", []),
    ("compressed_tensors", ("int4",), "float32", "scale: peak / 7.5", []),
    ("compressed_tensors", ("uint4",), "bfloat16", "scale: range / 15, in bfloat16", []),
    ("compressed_tensors", ("uint4",), "float16", "uint4 minus 8", ["overflows"]),
    ("compressed_tensors", ("fp8",), "bfloat16", "x / scale, in bfloat16", []),
    ("compressed_tensors", ("nvfp4",), "bfloat16", "(1 / peak), the scale's reciprocal", []),
    ("compressed_tensors", ("mxfp4",), "bfloat16", "by the rule even", []),
    ("compressed_tensors", ("mxfp4",), "float16", "by the rule even", ["overflows"]),
    ("bitsandbytes", ("nf4",), "bfloat16", "run on across the ends of rows", []),
    ("bitsandbytes", ("nf4",), "float32", "in the high half", ["wrong short last block"]),
    ("bitsandbytes", ("int8",), "float16", "scale: peak itself", []),
    ("from_torchao", ("mxfp4",), None, "code * scale, in float32", ["ignores strides"]),
    ("from_compressed_tensors", ("int8",), None, "code * scale, in float32", []),
    ("from_bitsandbytes", ("nf4",), None, "in the high half", ["ignores strides"]),
    ("from_bitsandbytes", ("int8",), None, "the scale is the peak", []),
]


@pytest.mark.parametrize(("name", "options", "dtype", "convention", "faults"), ROWS, ids=str)
def test_each_gets_its_convention(name, options, dtype, convention, faults, libraries, torch):
    function, shared = getattr(libraries, name)(*options), {"to_array": torch.from_numpy}
    if dtype:
        report = check_format(function, options[0], input_dtype=dtype, ignore=LIMITS, **shared)
    else:
        report = check_dequantizer(function, options[0], ignore=LIMITS, **shared)
    assert convention in str(report) and "last bits" not in str(report), str(report)
    assert [fault.name for fault in report.faults] == faults, str(report)


def test_torchaos_rceil_leaves_a_peak_above_its_range(libraries, torch):
    x = torch.full((1, 32), 14.000001)
    _, scale = libraries.torchao_mx("mxfp8", "RCEIL")(x)
    assert x[0, 0].item() > 448 * scale.float().item()


def test_torchao_turns_zeros_into_nan(libraries, torch):
    assert libraries.torchao("fp8")(torch.zeros(2, 32))[0].float().isnan().all()
    assert libraries.torchao("nvfp4")(torch.zeros(2, 32))[1].float().isnan().all()


def test_compressed_tensors_scales_overflow_in_float16(libraries, torch):
    x = torch.tensor([[60000.0, -60000.0] * 64]).half()
    for format in ("uint4", "mxfp4"):
        assert libraries.compressed_tensors(format)(x)[1].isinf().all()


def test_bitsandbytes_rounds_its_short_last_block_otherwise(libraries, torch):
    function = libraries.bitsandbytes("nf4")
    (fault,) = check_format(function, "nf4", input_dtype="float32", to_array=torch.tensor).faults
    short = torch.tensor(fault.input).ravel()
    whole = torch.nn.functional.pad(short, (0, -len(short) % 64))
    assert not torch.equal(function(short)[0], function(whole)[0][: len(short) // 2])


def test_two_dequantizers_misread_views(libraries, torch):
    codes = torch.arange(256, dtype=torch.uint8).reshape(2, 128)
    function, scales = libraries.from_bitsandbytes("nf4"), torch.ones(2, 2)
    view = codes[:, ::2]
    assert not torch.equal(function(view, scales), function(view.contiguous(), scales))
    function, scales = libraries.from_torchao("mxfp4"), torch.ones(2, 8).to(torch.float8_e8m0fnu)
    turned = function(codes.T.contiguous().T, scales)
    assert not torch.equal(turned.ravel(), function(codes, scales).ravel())
