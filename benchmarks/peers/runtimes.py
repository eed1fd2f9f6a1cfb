"""ONNX Runtime and OpenVINO, in float32 and set for the least latency."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..harness import Array, Contender, empty


def onnx_runtime(path: Path, feed: Mapping[str, Array], threads: int) -> Contender:
    """Its inputs and outputs are bound beforehand, so a call copies and allocates nothing."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    results, binding = [empty(each.shape) for each in session.run(None, feed)], session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_output(output.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Contender(
        "ONNX Runtime", lambda: (session.run_with_iobinding(binding), results), results[0]
    )


def openvino(path: Path, feed: Mapping[str, Array], threads: int) -> Contender:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return Contender(
        "OpenVINO", lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]
    )
