"""The layers of neural networks. `tx.ops` has every name that is listed here."""

from .normalization import layer_norm, log_softmax, softmax
from .resampling import resize
from .windows import avg_pool2d, conv2d, global_pool, max_pool2d, pool2d

__all__ = [
    "avg_pool2d",
    "conv2d",
    "global_pool",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "pool2d",
    "resize",
    "softmax",
]
