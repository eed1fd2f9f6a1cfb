"""ONNX files of whole networks, made once. The weights are pretrained where they can be had."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..harness import Array, cache_folder, random_array


@dataclass(frozen=True)
class Network:
    name: str
    write: Callable[[Path], None]
    sizes: Mapping[str, int] = field(default_factory=lambda: {"batch": 1})

    @property
    def path(self) -> Path:
        path = cache_folder() / f"{self.name}.onnx"
        if not path.exists():
            self.write(draft := path.with_suffix(".partial.onnx"))
            draft.replace(path)
        return path

    def feed(self) -> dict[str, Array]:
        """An array for each input: random floats and tokens, and no padding."""
        import onnx

        arrays = {}
        for seed, given in enumerate(onnx.load(self.path).graph.input):
            declared = given.type.tensor_type
            shape = [self.sizes.get(each.dim_param, each.dim_value) for each in declared.shape.dim]
            if declared.elem_type == onnx.TensorProto.FLOAT:
                arrays[given.name] = random_array(shape, seed=seed)
            elif given.name == "input_ids":
                arrays[given.name] = np.random.default_rng(seed).integers(1000, 30_000, shape)
            else:
                arrays[given.name] = np.full(shape, given.name == "attention_mask", "int64")
        return arrays


def _resnet(name: str, path: Path) -> None:
    import onnx

    from examples.classify.resnet import resnet

    onnx.save(resnet(name), path)


def _minilm(file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)


def _export(
    model: Any, run: Callable[..., Any], inputs: Mapping[str, Any], path: Path, **options: Any
) -> None:
    import torch

    class Wrapped(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *arguments: Any) -> Any:
            return run(*arguments)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = tuple(inputs.values())
        torch.onnx.export(Wrapped().eval(), given, path, input_names=list(inputs), **options)


def _classifier(family: str, path: Path, **settings: Any) -> None:
    """With random weights, and batch norms that have seen random pictures."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(num_labels=1000, **settings)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.rand(4, 3, 224, 224) * 2 - 1)
    inputs = {"image": torch.zeros(1, 3, 224, 224)}
    _export(model, lambda x: model(x).logits, inputs, path, external_data=False, verbose=False)


def _gpt2_step(path: Path) -> None:
    """One token, after 127 whose keys and values are inputs."""
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def step(token: Any, *past: Any) -> Sequence[Any]:
        cache = transformers.DynamicCache()
        for layer in range(model.config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        scores = model(input_ids=token, past_key_values=cache).logits
        return [scores, *(each for layer in cache.layers for each in (layer.keys, layer.values))]

    past = {f"past{n}": torch.zeros(1, 12, 127, 64) for n in range(2 * model.config.n_layer)}
    _export(model, step, {"input_ids": torch.tensor([[0]]), **past}, path, dynamo=False)


_SENTENCE = {"batch_size": 1, "sequence_length": 128}
_TINY = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}

RESNET18, RESNET50 = (Network(name, partial(_resnet, name)) for name in ("resnet18", "resnet50"))
MOBILENET = Network("mobilenetv2", partial(_classifier, "MobileNetV2", tf_padding=False), {})
VIT = Network("vit-tiny", partial(_classifier, "ViT", **_TINY), {})
MINILM = Network("minilm", partial(_minilm, "model"), _SENTENCE)
QUANTISED = Network("minilm-quantised", partial(_minilm, "model_quantized"), _SENTENCE)
GPT2_STEP = Network("distilgpt2-step", _gpt2_step, {})
