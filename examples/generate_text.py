"""Continues a text with distilgpt2. One kernel does a step, and updates its caches in place.

usage: python examples/generate_text.py "Alan Turing was born in" [TOKENS]

It needs the extra `models`. The weights are Hugging Face's (Apache 2.0).
"""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensorexpr as tx
from tensorexpr import ops, te

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, DEPTH, CONTEXT = 6, 12, 64, 1024
WIDTH = HEADS * DEPTH
CACHE = (2, HEADS, CONTEXT, DEPTH)
"""A layer's keys, and then its values."""


def build_step(weights: Mapping[str, np.ndarray]) -> tx.Kernel:
    """`step(token, position, *caches, scores, *caches)` gives the scores of the next token."""

    def weight(name: str) -> te.Tensor:
        return te.constant(weights[f"transformer.{name}"], name=name)

    def dense(x: te.Tensor, name: str) -> te.Tensor:
        return x @ weight(f"{name}.weight") + weight(f"{name}.bias")

    def normalized(x: te.Tensor, name: str) -> te.Tensor:
        return ops.layer_norm(x, weight(f"{name}.weight"), weight(f"{name}.bias"))

    def attend(projected: te.Tensor, cache: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
        parts = ops.reshape(projected, (3, HEADS, 1, DEPTH))  # the query, the key and the value
        updated = ops.update_slice(cache, parts[1:], position, axis=2)
        keys, values = (
            te.compute((HEADS, position + 1, DEPTH), lambda h, t, d: updated[part, h, t, d])
            for part in range(2)
        )
        return ops.reshape(ops.attention(parts[0], keys, values), (WIDTH,)), updated

    token, position = te.var("token"), te.var("position")
    words, places = weight("wte.weight"), weight("wpe.weight")
    x = te.compute((WIDTH,), lambda i: words[token, i] + places[position, i], name="embedded")
    caches = [te.placeholder(CACHE, name=f"cache{layer}") for layer in range(LAYERS)]
    updated = []
    for layer, cache in enumerate(caches):
        at = f"h.{layer}"
        mixed, cache = attend(dense(normalized(x, f"{at}.ln_1"), f"{at}.attn.c_attn"), cache)
        x = x + dense(mixed, f"{at}.attn.c_proj")
        hidden = ops.gelu(dense(normalized(x, f"{at}.ln_2"), f"{at}.mlp.c_fc"), "tanh")
        x = x + dense(hidden, f"{at}.mlp.c_proj")
        updated.append(cache)
    outputs = [ops.dense(normalized(x, "ln_f"), words), *updated]
    schedule = tx.auto_schedule(outputs, sizes={position: 128})
    return tx.build(schedule, [token, position, *caches, *outputs], name="step")


def generate(step: tx.Kernel, prompt: Sequence[int], count: int, vocabulary: int) -> Iterator[int]:
    """The likeliest token, `count` times over."""
    caches = [np.zeros(CACHE, "float32") for _ in range(LAYERS)]
    scores, tokens = np.empty(vocabulary, "float32"), list(prompt)
    for position in range(min(len(prompt) + count - 1, CONTEXT)):
        step(tokens[position], position, *caches, scores, *caches)
        if position == len(tokens) - 1:
            tokens.append(int(scores.argmax()))
            yield tokens[-1]


def main(text: str, count: str = "30") -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    step = build_step(load_file(hf_hub_download(MODEL, "model.safetensors")))
    prompt, start = tokenizer.encode(text).ids, time.perf_counter()
    tokens = [*prompt, *generate(step, prompt, int(count), tokenizer.get_vocab_size())]
    print(tokenizer.decode(tokens))
    print(f"{(time.perf_counter() - start) / (len(tokens) - 1) * 1e3:.0f} ms for each token")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not sys.argv[1]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
