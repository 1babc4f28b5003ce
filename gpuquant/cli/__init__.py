"""The gpuquant command."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import gpuquant as gq
from gpuquant.checkpoints import Settings
from gpuquant.cli import weights
from gpuquant.cli.inspect import inspect
from gpuquant.cli.process import surviving_a_closed_pipe, unwinding_on_signals
from gpuquant.cli.verify import verify

_FASTEST_FIRST = ("cuda", "cpu", "reference")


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

    quantize = command("quantize", _quantize, "quantize the matrices and kernels of a file")
    dequantize = command("dequantize", _dequantize, "restore a file that quantize wrote")
    for converter in (quantize, dequantize):
        converter.add_argument("source", metavar="IN", type=Path)
        converter.add_argument("target", metavar="OUT", type=Path)
        converter.add_argument(
            "--backend", choices=_FASTEST_FIRST, help="default: the first that runs"
        )
    types = ("qint8", "quint8", "qint16", "quint16", "qint32")
    quantize.add_argument("--type", choices=types, default="qint8", help="default: qint8")
    modes = ("SCALED", "MIN_COMBINED", "MIN_FIRST")
    quantize.add_argument("--mode", choices=modes, default="SCALED", help="default: SCALED")
    ranges = quantize.add_mutually_exclusive_group()
    ranges.add_argument(
        "--axis",
        type=int,
        metavar="N",
        help="one range for each index of this axis (default: the first, or the last where "
        "the values show that the channels lie along it)",
    )
    ranges.add_argument("--per-tensor", action="store_true", help="one range for each tensor")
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

    check = command("verify", _verify, "compare a backend with the reference, bit for bit")
    check.add_argument("--backend", choices=("cuda", "cpu"), help="default: the first that runs")
    check.add_argument("--exhaustive", action="store_true", help="also sweep all 2^32 floats")
    check.add_argument(
        "--only", default="*", metavar="PATTERN", help="cases to run, as 'quantize/*'"
    )
    check.add_argument("--seed", type=int, default=0)
    check.add_argument("--json", type=Path, metavar="FILE")
    check.add_argument("--junit", type=Path, metavar="FILE")
    return parser


def _announce_backend(chosen: str | None, candidates: Sequence[str] = _FASTEST_FIRST) -> str:
    available = (name for name in candidates if gq.backend_status(name).available)
    status = gq.backend_status(chosen or next(available, candidates[-1]))
    if status.available:
        print(f"backend: {status.name} ({status.detail})")
    return status.name


def _quantize(arguments: argparse.Namespace) -> int:
    settings = Settings(arguments.type, arguments.mode, keep=arguments.keep, force=arguments.force)
    if arguments.per_tensor or arguments.axis is not None:
        settings = replace(settings, axis=arguments.axis)
    backend = _announce_backend(arguments.backend)
    weights.quantize(arguments.source, arguments.target, settings, backend)
    return 0


def _dequantize(arguments: argparse.Namespace) -> int:
    weights.dequantize(arguments.source, arguments.target, _announce_backend(arguments.backend))
    return 0


def _info(arguments: argparse.Namespace) -> int:
    print(f"gpuquant {gq.__version__}")
    for status in map(gq.backend_status, _FASTEST_FIRST):
        state = "available" if status.available else "unavailable"
        print(f"{status.name:<10} {state}: {status.detail}")
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    inspect(arguments.model, arguments.json)
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    if arguments.seed < 0:
        raise ValueError(f"--seed is {arguments.seed}; expected 0 or more")
    backend = _announce_backend(arguments.backend, ("cuda", "cpu"))
    options = (arguments.exhaustive, arguments.only, arguments.json, arguments.junit)
    return 0 if verify(backend, arguments.seed, *options) else 1
