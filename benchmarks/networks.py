"""Networks from ONNX files against ONNX Runtime and OpenVINO, and attention against torch."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

import tensorexpr as tx
from tensorexpr import ops, te

from . import harness
from .harness import (
    Comparison,
    Contender,
    Figure,
    Group,
    Run,
    Unavailable,
    empty,
    import_torch,
    optional,
    random_array,
)
from .peers.runtimes import onnx_runtime, openvino
from .programs import networks
from .programs.networks import Network

GROUP = Group("networks", "Networks from ONNX files, batch 1", mean_target=1.2)
ATTENTION = Group("attention", "Attention, and sequences of any length")
DEPLOYING = Group("deploying", "What ResNet-50 and attention take to build and run", threaded=False)

_TARGETS = {
    "ResNet-18": (networks.RESNET18, 1.5),
    "ResNet-50": (networks.RESNET50, 1.15),
    "MobileNetV2": (networks.MOBILENET, 1.2),
    "ViT-tiny": (networks.VIT, 1.1),
    "MiniLM-L6, 128 tokens": (networks.MINILM, 1.05),
    "MiniLM-L6, quantised": (networks.QUANTISED, 1.0),
    "distilgpt2, token 128": (networks.GPT2_STEP, 1.0),
}
_EXAMPLE = Path(__file__).parent.parent / "examples" / "classify"


@contextmanager
def _needing_models(run: Run) -> Iterator[None]:
    if not harness.with_peers:
        raise Unavailable("the release reads no ONNX")
    if run.quick:
        raise Unavailable("a network has no small size")
    try:
        yield
    except ImportError as error:
        raise Unavailable(str(error)) from None


def _ours(name: str, network: Network, sizes: Mapping[str, int]) -> Contender:
    kernel, inputs = tx.from_onnx(network.path, sizes).build(), network.feed().values()
    outputs = found if isinstance(found := kernel.apply(*inputs), tuple) else [found]
    results = [empty(each.shape) for each in outputs]
    return Contender(name, partial(kernel, *inputs, *results), results[0])


def _expected(network: Network) -> harness.Array:
    peer = onnx_runtime(network.path, network.feed(), 1)
    peer.call()
    return np.array(peer.output)


def _against_runtimes(network: Network, target: float, run: Run) -> Comparison:
    with _needing_models(run):
        arguments, expected, tolerance = (
            (network.path, network.feed(), run.threads),
            _expected(network),
            1e-4,
        )
        if network is networks.QUANTISED:  # rounding to 8 bits magnifies the last bits of a float
            quantised, expected = expected, _expected(networks.MINILM)
            tolerance = 1.5 * abs(quantised - expected).max() / abs(expected).max()
        peers = [
            optional("ONNX Runtime", partial(onnx_runtime, *arguments)),
            optional("OpenVINO", partial(openvino, *arguments)),
        ]
        ours = _ours("tensorexpr", network, network.sizes)
    return Comparison(ours, peers, expected, target, tolerance=tolerance)


for _title, _case in _TARGETS.items():
    GROUP.cases[_title] = partial(_against_runtimes, *_case)


@ATTENTION.case("MiniLM-L6, a symbolic length of 128")
def _symbolic_length(run: Run) -> Comparison:
    network = networks.MINILM
    with _needing_models(run):
        fixed = _ours("ours, constant sizes", network, network.sizes)
        ours = _ours("tensorexpr", network, {"batch_size": 1})
        return Comparison(ours, [fixed], _expected(network), 0.9)


def _attention(run: Run, is_causal: bool) -> tuple[tx.Kernel, list[harness.Array]]:
    if not harness.with_peers:
        raise Unavailable("the release has no attention")
    shape = (1, 8, run.size(2048, quick=40), 64)
    inputs = [te.placeholder(shape, name=name) for name in "QKV"]
    output = ops.attention(*inputs, is_causal=is_causal)
    kernel = tx.build(tx.auto_schedule(output), [*inputs, output])
    return kernel, [random_array(shape, seed=seed) for seed in range(3)]


def _against_torch(is_causal: bool, run: Run) -> Comparison:
    kernel, arrays = _attention(run, is_causal)
    torch, result = import_torch(run), empty(arrays[0].shape)
    fused = torch.nn.functional.scaled_dot_product_attention
    theirs = Contender("torch", partial(fused, *map(torch.from_numpy, arrays), is_causal=is_causal))
    ours = Contender("tensorexpr", partial(kernel, *arrays, result), result)
    return Comparison(ours, [theirs], np.asarray(theirs.call()), 1.1 if is_causal else None)


ATTENTION.cases["8 heads of 64, 2,048 tokens"] = partial(_against_torch, False)
ATTENTION.cases["8 heads of 64, 2,048 tokens, causal"] = partial(_against_torch, True)


@DEPLOYING.case("causal attention, scratch on one thread")
def _scratch(run: Run) -> Figure:
    kernel, arrays = _attention(run, is_causal=True)
    return Figure(kernel._load()._scratch_size(arrays) / 2**20, "MiB", at_most=4)


def _child(command: Sequence[object], **variables: str) -> tuple[str, float]:
    """What it prints when it runs on every core, and its peak memory in MiB."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    # A child's peak starts at its parent's, so a small program stands between.
    timed = ["/usr/bin/time", "--format=%M", *map(str, command)]
    done = subprocess.run(timed, env=inherited | variables, capture_output=True, check=True)
    return done.stdout.decode(), int(done.stderr.split()[-1]) / 1024


_ONE_BUILD = """\
import sys, time, onnx, tensorexpr as tx
start = time.perf_counter()
tx.from_onnx(sys.argv[1], {"batch": 1}).build()
print(time.perf_counter() - start)
"""


@cache
def _builds(run: Run) -> list[float]:
    """From the file to the kernel, with a cold cache and then with a warm one."""
    with _needing_models(run), tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _ONE_BUILD, networks.RESNET50.path]
        return [float(_child(command, TENSOREXPR_CACHE_DIR=folder)[0]) for _ in range(2)]


DEPLOYING.cases["ResNet-50, cold build"] = lambda run: Figure(_builds(run)[0], "s", at_most=30)
DEPLOYING.cases["ResNet-50, warm build"] = lambda run: Figure(_builds(run)[1], "s", at_most=3)

_ONE_RUN = """\
import sys, numpy, onnxruntime
if sys.argv[1:]:
    image = numpy.ones((1, 3, 224, 224), "float32")
    onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": image})
"""


@DEPLOYING.case("ResNet-50, peak memory of the C program")
def _peak_memory(run: Run) -> Figure:
    """ONNX Runtime's is without what Python and its imports take."""
    network = networks.RESNET50
    with _needing_models(run), tempfile.TemporaryDirectory() as name:
        folder, kernel = Path(name), tx.from_onnx(network.path, network.sizes).build(name="model")
        sources = [_EXAMPLE / "main.c", kernel.export(folder) / "model.c"]
        flags = [*kernel.options.compile_flags(), "-fopenmp", f"-I{folder}"]
        subprocess.run(["cc", *flags, *sources, "-lm", "-o", folder / "main"], check=True)
        (folder / "labels").write_text("label\n" * 1000)
        (folder / "picture").write_bytes(b"P6 224 224 255\n" + bytes(3 * 224 * 224))
        _, ours = _child([folder / each for each in ("main", "model.weights", "labels", "picture")])
        idle, busy = (_child([sys.executable, "-c", _ONE_RUN, *a])[1] for a in ([], [network.path]))
    return Figure(ours, "MiB", at_most=round(busy - idle), note="the limit is ONNX Runtime's")
