"""Programs of one layer of `tx.ops`."""

from tests.support.layers import CALLS, Free

from .programs import INDEX_INPUT
from .script import listed, tupled

_EXACT = {
    "conv", "conv_integer", "conv_transpose", "col2im", "max_pool", "max_unpool", "dequantize",
    "matmul_integer", "unpack_int4", "matmul_int4",
}  # fmt: skip
"""Those in which whole numbers stay whole."""
_INDEXED = {"deform_conv", "grid_sample", "roi_align", "max_unpool", "nll_loss"}
"""Those that read where their data say."""
_STEEP = {"rnn", "gru", "lstm", "attention"}
"""Those that would amplify an error, were their inputs not made small."""


def write(script):
    kind = script.pick(CALLS)
    call, sizes, inputs, keywords = CALLS[kind](script), {}, [], []
    if script.chance(0.4):
        extents = (n for operand in call.given.values() for n in operand.shape)
        sizes = {n.name: int(n) for n in extents if isinstance(n, Free)}
    for name in sizes:
        script.run(f'{name} = te.var("{name}")')
    for key, operand in call.given.items():
        shape = tupled(n.name if sizes and isinstance(n, Free) else str(n) for n in operand.shape)
        value = name = script.fresh(INDEX_INPUT if kind in _INDEXED else "X")
        script.run(f'{name} = te.placeholder({shape}, "{operand.dtype}", name="{name}")')
        if operand.below:
            value = f"ops.floor_mod({name}, {operand.below})"
        elif operand.is_positive:
            value = f"ops.add(ops.abs({name}), 1)"
        elif kind in _STEEP and operand.dtype == "float32":
            value = f"ops.multiply({name}, 0.0625)"
        inputs.append(name)
        keywords.append(f"{key}={value}")
    keywords += [f"{key}={value!r}" for key, value in call.options.items()]
    script.run(f"result = ops.{call.name}({', '.join(keywords)})")
    count = len(result) if isinstance(result := script.names["result"], tuple) else 0
    names = [script.fresh("T") for _ in range(count or 1)]
    script.run(f"{', '.join(names)} = result")
    script.run(f"outputs = {listed(names)}")
    script.run("s = te.create_schedule([tensor.op for tensor in outputs])")
    script.run(f"args = {listed([*sizes, *inputs, '*outputs'])}")
    script.run(f"sizes = {[sizes]}")
    if kind not in _EXACT:
        script.run("rtol = 1e-3")
