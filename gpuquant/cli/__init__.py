"""The gpuquant command. A subcommand's own modules are imported only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import gpuquant as gq
from gpuquant.checkpoints import Settings
from gpuquant.checkpoints.compressed_tensors import Layout
from gpuquant.checkpoints.convert_folder import Recipe
from gpuquant.checkpoints.model_folder import names_a_model
from gpuquant.checkpoints.workers import fastest_backend
from gpuquant.cli import folders, weights
from gpuquant.cli.inspect import inspect
from gpuquant.cli.process import surviving_a_closed_pipe, unwinding_on_signals
from gpuquant.cli.terminal import FASTEST_FIRST, announce_backend
from gpuquant.core.codes import CODES
from gpuquant.formats.presets import FORMATS

_FLOATS = ("float32", "float16", "bfloat16")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with unwinding_on_signals(), surviving_a_closed_pipe():
            return int(arguments.run(arguments))
    except (OSError, ValueError, TypeError, ImportError, MemoryError, gq.BackendError) as error:
        print("gpuquant:", *(str(error) or type(error).__name__).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuquant", description=gq.__doc__)
    parser.add_argument("--version", action="version", version=gq.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    quantize = command(
        "quantize",
        _quantize,
        "quantize the matrices of a file, or the linear layers of a model's folder",
    )
    dequantize = command(
        "dequantize", _dequantize, "restore a file or a folder that quantize wrote"
    )
    for converter in (quantize, dequantize):
        converter.add_argument("source", metavar="IN", type=Path)
        converter.add_argument("target", metavar="OUT", type=Path)
        converter.add_argument(
            "--backend", choices=FASTEST_FIRST, help="default: the fastest for the job"
        )
    types = ("qint8", "quint8", "qint16", "quint16", "qint32")
    quantize.add_argument("--type", choices=types, help="default: qint8")
    modes = ("SCALED", "MIN_COMBINED", "MIN_FIRST")
    quantize.add_argument("--mode", choices=modes, help="default: SCALED")
    quantize.add_argument(
        "--format", choices=FORMATS, help="a block format (default for a folder: int8)"
    )
    quantize.add_argument(
        "--block", type=int, metavar="N", help="values for each scale of --format"
    )
    rules = dict.fromkeys(rule for format in FORMATS.values() for rule in format.rules)
    quantize.add_argument(
        "--scale-rule",
        choices=rules,
        help="default: search for 4 bits, rceil for MXFP8, else absmax",
    )
    quantize.add_argument(
        "--activations",
        action=argparse.BooleanOptionalAction,
        help="whether engines quantize each layer's input too (default: for fp8 and mxfp8)",
    )
    quantize.add_argument(
        "--engines-only",
        action="store_true",
        default=None,
        help="allow NVFP4 experts, which transformers loads wrongly",
    )
    ranges = quantize.add_mutually_exclusive_group()
    ranges.add_argument(
        "--axis",
        type=int,
        metavar="N",
        help="one range for each index of this axis (default: the first, or the last where "
        "the values show that the channels lie along it)",
    )
    ranges.add_argument(
        "--per-tensor", action="store_true", default=None, help="one range for each tensor"
    )
    for option, effect in (
        ("--keep", "leave these tensors as they are, as '*embed*'"),
        ("--force", "quantize these tensors although the defaults would keep them"),
    ):
        quantize.add_argument(
            option, action="append", default=[], metavar="PATTERN", help=f"{effect}; repeatable"
        )

    command("info", _info, "show the backends and GPUs")

    describe = command("inspect", _inspect, "describe a .tflite model")
    describe.add_argument("model", metavar="MODEL.tflite", type=Path)
    describe.add_argument("--json", action="store_true")

    check = command(
        "verify", _verify, "compare a backend, or your own quantizer, with the reference"
    )
    check.add_argument("--list", action="store_true", help="name the cases, and run none")
    check.add_argument("--only", metavar="PATTERN", help="cases to run, as 'quantize/*'")
    check.add_argument("--exhaustive", action="store_true", help="also sweep all 2^32 floats")
    check.add_argument("--seed", type=int, default=0)
    check.add_argument("--junit", type=Path, metavar="FILE")

    time = command("bench", _bench, "time operations, and your own quantizer, beside a copy")
    time.add_argument("--list", action="store_true", help="name the workloads, and run none")
    time.add_argument(
        "--only",
        action="extend",
        nargs="+",
        metavar="PATTERN",
        help="workloads to run, as 'affine*' (default: the usual form of each operation)",
    )
    time.add_argument(
        "--shape", action="extend", nargs="+", help="as 8192x4096 (default: 4096x4096)"
    )
    time.add_argument("--plot", type=Path, metavar="FILE.png", help="needs matplotlib")
    time.add_argument("--compare", type=Path, metavar="OLD.json", help="fail on a regression")

    for runner in (check, time):
        runner.add_argument("--backend", choices=("cuda", "cpu"), help="default: cuda if it runs")
        runner.add_argument("--json", type=Path, metavar="FILE")
        runner.add_argument(
            "--dtype",
            choices=_FLOATS,
            help="of the floats (default: float32, or with --format bfloat16)",
        )
        _add_function_options(runner, is_check=runner is check)
    return parser


def _add_function_options(parser: argparse.ArgumentParser, is_check: bool) -> None:
    add = parser.add_argument_group("your own quantizer").add_argument
    add(
        "--function",
        metavar="MODULE:NAME",
        help="a function(x, scale, zero_point), or with --format a function(x) that returns codes "
        "and scales",
    )
    add("--type", choices=[*map(str, CODES)], help="of its codes (default: int8)")
    add("--format", choices=FORMATS, help="it finds its own scales, in this format")
    add(
        "--block", help="what shares a scale: as 32, 128x128, row or tensor (default: the format's)"
    )
    add("--dequantize", action="store_true", help="it is a function(codes, scales) that restores")
    add("--scale-dtype", choices=_FLOATS, help="of a dequantizer's scales (default: the format's)")
    add(
        "--to-array",
        metavar="MODULE:NAME",
        help="turns a NumPy array into its input, as torch:from_numpy (default: it gets NumPy "
        "arrays, or CuPy arrays on the cuda backend)",
    )
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="KIND",
        help="a fault that is a deliberate limit, as 'raises in strides'; repeatable",
    )
    add("--timeout", type=float, metavar="SECONDS", help="for one call (default: 60)")
    if is_check:
        add("--symmetric", action="store_true", help="it has no zero point")
        add("--large", action="store_true", help="also try more than 2^31 elements")


def _quantize(arguments: argparse.Namespace) -> int:
    source, target, folder = arguments.source, arguments.target, names_a_model(arguments.source)
    format = arguments.format or ("int8" if folder else None)
    others = ["type", "mode", "axis", "per_tensor"] if format else ["block", "scale_rule"]
    suits = "a folder" if folder else "--format" if format else "a file without --format"
    unsuited = dict.fromkeys([*others, *["force"] * folder], suits)
    unsuited |= dict.fromkeys(() if folder else ("activations", "engines_only"), "a file")
    for name, what in unsuited.items():
        if getattr(arguments, name) not in (None, []):
            raise ValueError(f"--{name.replace('_', '-')} does not go with {what}")
    rule = format and FORMATS[format].rule_for_files(arguments.scale_rule)
    if folder:
        layout = Layout.chosen(str(format), arguments.block, arguments.activations)
        recipe = Recipe(layout, str(rule), arguments.keep, bool(arguments.engines_only))
        folders.quantize(source, target, recipe, arguments.backend)
        return 0
    given = {
        name: getattr(arguments, name)
        for name in ("type", "mode", "keep", "force", "format", "block", "scale_rule")
    }
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    if arguments.per_tensor or arguments.axis is not None:
        settings = replace(settings, axis=arguments.axis)
    backend = arguments.backend or fastest_backend(source.stat().st_size, rule == "search")
    weights.quantize(source, target, settings, announce_backend(backend))
    return 0


def _dequantize(arguments: argparse.Namespace) -> int:
    command = folders if names_a_model(arguments.source) else weights
    backend = announce_backend(arguments.backend or fastest_backend(0, searches=False))
    command.dequantize(arguments.source, arguments.target, backend)
    return 0


def _info(arguments: argparse.Namespace) -> int:
    from gpuquant import machine

    print(f"gpuquant {gq.__version__}")
    for status in map(gq.backend_status, FASTEST_FIRST):
        state = "available" if status.available else "unavailable"
        print(f"{status.name:<10} {state}: {status.detail}")
    print(*map(machine.card_line, machine.cards()), sep="\n")
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    inspect(arguments.model, arguments.json)
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    from gpuquant.cli.verify import verify

    return verify(arguments)


def _bench(arguments: argparse.Namespace) -> int:
    from gpuquant.cli.bench import bench

    return bench(arguments)
