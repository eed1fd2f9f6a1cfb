"""The `tensorexpr` command, which compiles or times an ONNX model."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .codegen.runtime.kernel import Kernel
from .codegen.target import resolve_target
from .ir import dtypes
from .ir.errors import ArgumentError, Error, OutOfMemoryError
from .onnx import from_onnx
from .tables import format_table, printable

if TYPE_CHECKING:
    from .onnx.model import Model

_MIN_CALLS = 3


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        resolve_target(args.target)
        args.run(from_onnx(args.model, dict(args.size)), args)
    except (Error, OSError) as error:
        message = "\n".join(map(printable, str(error).split("\n")))
        print(f"tensorexpr: {message.replace('sizes=', '--size NAME=N')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    common.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="fix a named dimension; may be repeated",
    )
    common.add_argument("--target", default="native", help="the CPU to compile for")
    parser = argparse.ArgumentParser(prog="tensorexpr", description="An ONNX file in, plain C out.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    export = commands.add_parser("compile", parents=[common], help="write C, a header and weights")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    export.add_argument("--name", default="model", help="of the C function and its files")
    export.set_defaults(run=_compile)

    bench = commands.add_parser("bench", parents=[common], help="time the model and each layer")
    bench.add_argument("--seconds", type=float, default=1.0, help="how long to keep calling it")
    bench.set_defaults(run=_bench)
    return parser


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N, as in batch=1")
    return name, int(number)


def _compile(model: Model, args: argparse.Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)  # fails before the long build, not after
    kernel = model.build(target=args.target, name=args.name)
    kernel.export(args.output)
    print(printable(f"wrote {kernel.signature} to {args.output}"))


def _bench(model: Model, args: argparse.Namespace) -> None:
    if model.sizes:
        missing = " ".join(f"--size {name}=N" for name in model.sizes)
        raise ArgumentError(f"a benchmark needs a size for each named dimension. Add {missing}")
    kernel = model.build(target=args.target)
    inputs = [_sample(tensor.shape, tensor.dtype) for tensor in model.inputs.values()]
    results = kernel.apply(*inputs)
    arrays = [*inputs, *(results if isinstance(results, tuple) else [results])]
    times = list(_timed(lambda: kernel(*arrays), args.seconds))
    print(
        f"{statistics.median(times) * 1e3:,.3f} ms, the median of {len(times):,} calls "
        f"for {kernel.target}; the fastest took {min(times) * 1e3:,.3f} ms\n",
        flush=True,
    )
    print(
        _layer_table(model, model.build(target=args.target, profile="roots"), arrays, args.seconds)
    )


def _sample(shape: Sequence[Any], dtype: str) -> np.ndarray[Any, Any]:
    """Integers are ones, which are valid as tokens and as a mask."""
    extents = tuple(map(int, shape))
    try:
        if dtypes.is_float(dtype):
            return np.asarray(np.random.default_rng(0).random(extents, "float32"), dtype)
        return np.ones(extents, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(f"{error}. Use smaller sizes.") from None


def _timed(call: Callable[[], Any], seconds: float) -> Iterator[float]:
    """The time of each call, of as many as fit in `seconds`."""
    end, calls = time.perf_counter() + seconds, 0
    while (start := time.perf_counter()) < end or calls < _MIN_CALLS:
        call()
        yield time.perf_counter() - start
        calls += 1


def _layer_table(model: Model, kernel: Kernel, arrays: Sequence[Any], seconds: float) -> str:
    calls = [model.layer_times(kernel.profile) for _ in _timed(lambda: kernel(*arrays), seconds)]
    samples = defaultdict(list)
    for call in calls:
        for layer, spent in call.items():
            samples[layer].append(spent)
    medians = {layer: statistics.median(each) for layer, each in samples.items()}
    total = sum(medians.values()) or 1
    rows = [(*layer, f"{t * 1e3:,.3f}", f"{t / total:.1%}") for layer, t in medians.items()]
    return format_table(("node", "operator", "time (ms)", "share"), rows)
