"""Writes a pretrained ResNet as ONNX, ImageNet's labels as text, and a sample picture as PPM.

usage: python resnet.py FOLDER

The weights are timm's (Wightman, Touvron and Jégou, "ResNet strikes back", Apache 2.0).
"""

import json
import sys
from itertools import count
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

SIDE = 224


def resnet(name: str = "resnet18") -> onnx.ModelProto:
    """From a normalised `image` of (batch, 3, 224, 224) to the `scores` of 1,000 classes."""
    weights = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    nodes = []

    def node(operator: str, output: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", conv, x, f"{conv}.weight", pads=pads, strides=[stride] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def block(x: str, at: str, stride: int) -> str:
        y, last = x, 3 if f"{at}.conv3.weight" in weights else 2
        for n in range(1, last + 1):
            y = convolve(y, f"{at}.conv{n}", f"{at}.bn{n}", stride if n == last - 1 else 1)
            y = node("Relu", f"{at}.relu{n}", y) if n < last else y
        if f"{at}.downsample.0.weight" in weights:
            x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        return node("Relu", at, node("Add", f"{at}.add", y, x))

    x = node("Relu", "relu", convolve("image", "conv1", "bn1", 2))
    x = node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        for n in count():
            if f"layer{layer}.{n}.conv1.weight" not in weights:
                break
            x = block(x, f"layer{layer}.{n}", 2 if layer > 1 and n == 0 else 1)
    x = node("Flatten", "features", node("GlobalAveragePool", "mean", x))
    node("Gemm", "scores", x, "fc.weight", "fc.bias", transB=1)

    used = dict.fromkeys(each for made in nodes for each in made.input if each in weights)
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(weights[each], each) for each in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    folder.mkdir(exist_ok=True)
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    labels = json.loads(config.read_bytes())["id2label"]
    (folder / "labels.txt").write_text("".join(f"{labels[str(n)]}\n" for n in range(len(labels))))
    Image.open(get_sample_data("grace_hopper.jpg")).save(folder / "sample.ppm")
    onnx.save(resnet(), folder / "resnet18.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
