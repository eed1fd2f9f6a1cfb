"""The layers of neural networks. `tx.ops` has every name that is listed here."""

from .attention import attention
from .convolution import conv, conv1d, conv2d, conv3d
from .losses import nll_loss
from .normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    log_softmax,
    lp_normalize,
    moments,
    rms_norm,
    softmax,
)
from .pooling import (
    adaptive_avg_pool,
    argmax_pool,
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    global_pool,
    lp_pool,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool,
    pool2d,
)
from .quantization import dequantize, dynamic_quantize, quantize, unpack_int4
from .quantized_products import conv_integer, matmul_int4, matmul_integer
from .recurrent import gru, lstm, rnn
from .resampling import resize
from .sampling import deform_conv, grid_sample, roi_align
from .transposed import col2im, conv_transpose, conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "adaptive_avg_pool",
    "argmax_pool",
    "attention",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "col2im",
    "conv",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_integer",
    "conv_transpose",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "deform_conv",
    "dequantize",
    "dynamic_quantize",
    "global_pool",
    "grid_sample",
    "group_norm",
    "gru",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "log_softmax",
    "lp_normalize",
    "lp_pool",
    "lstm",
    "matmul_int4",
    "matmul_integer",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool",
    "moments",
    "nll_loss",
    "pool2d",
    "quantize",
    "resize",
    "rms_norm",
    "rnn",
    "roi_align",
    "softmax",
    "unpack_int4",
]
