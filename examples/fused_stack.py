"""Convolution, ReLU, convolution and pooling, fused depth-first in bands of rows."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te


def convolve(image: te.Tensor, weights: te.Tensor, name: str) -> te.Tensor:
    channels, height, width = image.shape
    c = te.reduce_axis((0, channels), name="c")
    dy, dx = te.reduce_axis((0, 3), name="dy"), te.reduce_axis((0, 3), name="dx")
    return te.compute(
        (weights.shape[0], height - 2, width - 2),
        lambda o, y, x: te.sum(image[c, y + dy, x + dx] * weights[o, c, dy, dx], axis=[c, dy, dx]),
        name=name,
    )


def max_pool(image: te.Tensor) -> te.Tensor:
    channels, height, width = image.shape
    dy, dx = te.reduce_axis((0, 2), name="dy"), te.reduce_axis((0, 2), name="dx")
    return te.compute(
        (channels, height // 2, width // 2),
        lambda c, y, x: te.max(image[c, 2 * y + dy, 2 * x + dx], axis=[dy, dx]),
        name="pool",
    )


def main() -> None:
    image = te.placeholder((3, 104, 132), name="image")
    w1, w2 = te.placeholder((8, 3, 3, 3), name="w1"), te.placeholder((8, 8, 3, 3), name="w2")
    conv1 = convolve(image, w1, "conv1")
    relu = te.compute(conv1.shape, lambda c, y, x: te.max(conv1[c, y, x], 0), name="relu")
    conv2 = convolve(relu, w2, "conv2")
    pool = max_pool(conv2)
    args = [image, w1, w2, pool]

    # 50 rows make 8 uneven bands, and each layer cuts its share of a band in its own way.
    s = te.create_schedule(pool.op)
    parts = {conv1: 4, relu: 2, conv2: 3, pool: 2}
    graph = s.tile_stack(list(parts), axis=pool.op.axis[1], groups=8, parts=parts)
    for layer in parts:
        _, _, columns, *taps = graph.inner_axes(layer)
        _, lanes = s[layer].split(columns, 16)
        s[layer].reorder(*taps, lanes)
        s[layer].vectorize(lanes)
    print(graph, tx.analyze(s, args), sep="\n\n")

    random = np.random.default_rng(0)
    arrays = [random.standard_normal([int(n) for n in t.shape], "float32") for t in args[:-1]]
    fused = tx.build(s, args, strict_fp=True).apply(*arrays)
    plain = tx.build(te.create_schedule(pool.op), args, strict_fp=True).apply(*arrays)
    np.testing.assert_array_equal(fused, plain)
    print("\nThe fused result equals the layer-by-layer one, bit for bit.")


if __name__ == "__main__":
    main()
