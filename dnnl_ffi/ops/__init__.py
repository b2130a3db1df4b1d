"""One frozen, keyword-only dataclass for each of oneDNN's creation functions, in oneDNN's own conventions.

A tensor field takes a `MemoryDesc`, or an array or `Memory` to describe. An algorithm may leave out its family's
prefix. A backward operation takes the `PrimitiveDesc` of its forward one, made with `prop_kind="forward_training"`.

>>> dnnl.ops.PoolingForward(algorithm="max", src=np.zeros((1, 1, 4), np.float32), kernel=2, strides=2).src
MemoryDesc((1, 1, 4), 'f32', 'abc')
"""

from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_getattr

if TYPE_CHECKING:
    from dnnl_ffi.ops.convolution import (
        ConvolutionBackwardData,
        ConvolutionBackwardWeights,
        ConvolutionForward,
        DeconvolutionBackwardData,
        DeconvolutionBackwardWeights,
        DeconvolutionForward,
    )
    from dnnl_ffi.ops.elementwise import Binary, EltwiseBackward, EltwiseForward, PreluBackward, PreluForward, Sum
    from dnnl_ffi.ops.linear import InnerProductBackwardData, InnerProductBackwardWeights, InnerProductForward, Matmul
    from dnnl_ffi.ops.movement import (
        Concat,
        Reorder,
        ResamplingBackward,
        ResamplingForward,
        ShuffleBackward,
        ShuffleForward,
    )
    from dnnl_ffi.ops.normalization import (
        BatchNormalizationBackward,
        BatchNormalizationForward,
        GroupNormalizationBackward,
        GroupNormalizationForward,
        LayerNormalizationBackward,
        LayerNormalizationForward,
        LrnBackward,
        LrnForward,
        SoftmaxBackward,
        SoftmaxForward,
    )
    from dnnl_ffi.ops.pooling import PoolingBackward, PoolingForward
    from dnnl_ffi.ops.recurrent import (
        AugruBackward,
        AugruForward,
        GruBackward,
        GruForward,
        LbrAugruBackward,
        LbrAugruForward,
        LbrGruBackward,
        LbrGruForward,
        LstmBackward,
        LstmForward,
        VanillaRnnBackward,
        VanillaRnnForward,
    )
    from dnnl_ffi.ops.reduction import Reduction
else:
    __getattr__ = lazy_getattr(__name__)

__all__ = [
    "AugruBackward",
    "AugruForward",
    "BatchNormalizationBackward",
    "BatchNormalizationForward",
    "Binary",
    "Concat",
    "ConvolutionBackwardData",
    "ConvolutionBackwardWeights",
    "ConvolutionForward",
    "DeconvolutionBackwardData",
    "DeconvolutionBackwardWeights",
    "DeconvolutionForward",
    "EltwiseBackward",
    "EltwiseForward",
    "GroupNormalizationBackward",
    "GroupNormalizationForward",
    "GruBackward",
    "GruForward",
    "InnerProductBackwardData",
    "InnerProductBackwardWeights",
    "InnerProductForward",
    "LayerNormalizationBackward",
    "LayerNormalizationForward",
    "LbrAugruBackward",
    "LbrAugruForward",
    "LbrGruBackward",
    "LbrGruForward",
    "LrnBackward",
    "LrnForward",
    "LstmBackward",
    "LstmForward",
    "Matmul",
    "PoolingBackward",
    "PoolingForward",
    "PreluBackward",
    "PreluForward",
    "Reduction",
    "Reorder",
    "ResamplingBackward",
    "ResamplingForward",
    "ShuffleBackward",
    "ShuffleForward",
    "SoftmaxBackward",
    "SoftmaxForward",
    "Sum",
    "VanillaRnnBackward",
    "VanillaRnnForward",
]


def __dir__() -> list[str]:
    return __all__
