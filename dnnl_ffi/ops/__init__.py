"""One frozen, keyword-only dataclass for each of oneDNN's creation functions, in oneDNN's own conventions.

A tensor field takes a `MemoryDesc`, or an array or `Memory` to describe. An algorithm may leave out its family's
prefix. A backward operation takes the `PrimitiveDesc` of its forward one, made with `prop_kind="forward_training"`.

>>> dnnl.ops.PoolingForward(algorithm="max", src=np.zeros((1, 1, 4), np.float32), kernel=2, strides=2).src
MemoryDesc((1, 1, 4), 'f32', 'abc')
"""

from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_exports

if TYPE_CHECKING:
    from dnnl_ffi.ops.convolution import ConvolutionBackwardData as ConvolutionBackwardData
    from dnnl_ffi.ops.convolution import ConvolutionBackwardWeights as ConvolutionBackwardWeights
    from dnnl_ffi.ops.convolution import ConvolutionForward as ConvolutionForward
    from dnnl_ffi.ops.convolution import DeconvolutionBackwardData as DeconvolutionBackwardData
    from dnnl_ffi.ops.convolution import DeconvolutionBackwardWeights as DeconvolutionBackwardWeights
    from dnnl_ffi.ops.convolution import DeconvolutionForward as DeconvolutionForward
    from dnnl_ffi.ops.elementwise import Binary as Binary
    from dnnl_ffi.ops.elementwise import EltwiseBackward as EltwiseBackward
    from dnnl_ffi.ops.elementwise import EltwiseForward as EltwiseForward
    from dnnl_ffi.ops.elementwise import PreluBackward as PreluBackward
    from dnnl_ffi.ops.elementwise import PreluForward as PreluForward
    from dnnl_ffi.ops.elementwise import Sum as Sum
    from dnnl_ffi.ops.linear import InnerProductBackwardData as InnerProductBackwardData
    from dnnl_ffi.ops.linear import InnerProductBackwardWeights as InnerProductBackwardWeights
    from dnnl_ffi.ops.linear import InnerProductForward as InnerProductForward
    from dnnl_ffi.ops.linear import Matmul as Matmul
    from dnnl_ffi.ops.movement import Concat as Concat
    from dnnl_ffi.ops.movement import Reorder as Reorder
    from dnnl_ffi.ops.movement import ResamplingBackward as ResamplingBackward
    from dnnl_ffi.ops.movement import ResamplingForward as ResamplingForward
    from dnnl_ffi.ops.movement import ShuffleBackward as ShuffleBackward
    from dnnl_ffi.ops.movement import ShuffleForward as ShuffleForward
    from dnnl_ffi.ops.normalization import BatchNormalizationBackward as BatchNormalizationBackward
    from dnnl_ffi.ops.normalization import BatchNormalizationForward as BatchNormalizationForward
    from dnnl_ffi.ops.normalization import GroupNormalizationBackward as GroupNormalizationBackward
    from dnnl_ffi.ops.normalization import GroupNormalizationForward as GroupNormalizationForward
    from dnnl_ffi.ops.normalization import LayerNormalizationBackward as LayerNormalizationBackward
    from dnnl_ffi.ops.normalization import LayerNormalizationForward as LayerNormalizationForward
    from dnnl_ffi.ops.normalization import LrnBackward as LrnBackward
    from dnnl_ffi.ops.normalization import LrnForward as LrnForward
    from dnnl_ffi.ops.normalization import SoftmaxBackward as SoftmaxBackward
    from dnnl_ffi.ops.normalization import SoftmaxForward as SoftmaxForward
    from dnnl_ffi.ops.pooling import PoolingBackward as PoolingBackward
    from dnnl_ffi.ops.pooling import PoolingForward as PoolingForward
    from dnnl_ffi.ops.recurrent import AugruBackward as AugruBackward
    from dnnl_ffi.ops.recurrent import AugruForward as AugruForward
    from dnnl_ffi.ops.recurrent import GruBackward as GruBackward
    from dnnl_ffi.ops.recurrent import GruForward as GruForward
    from dnnl_ffi.ops.recurrent import LbrAugruBackward as LbrAugruBackward
    from dnnl_ffi.ops.recurrent import LbrAugruForward as LbrAugruForward
    from dnnl_ffi.ops.recurrent import LbrGruBackward as LbrGruBackward
    from dnnl_ffi.ops.recurrent import LbrGruForward as LbrGruForward
    from dnnl_ffi.ops.recurrent import LstmBackward as LstmBackward
    from dnnl_ffi.ops.recurrent import LstmForward as LstmForward
    from dnnl_ffi.ops.recurrent import VanillaRnnBackward as VanillaRnnBackward
    from dnnl_ffi.ops.recurrent import VanillaRnnForward as VanillaRnnForward
    from dnnl_ffi.ops.reduction import Reduction as Reduction
else:
    __all__, __dir__, __getattr__ = lazy_exports(
        __name__,
        {
            "dnnl_ffi.ops.convolution": (
                "ConvolutionBackwardData ConvolutionBackwardWeights ConvolutionForward DeconvolutionBackwardData "
                "DeconvolutionBackwardWeights DeconvolutionForward"
            ),
            "dnnl_ffi.ops.elementwise": "Binary EltwiseBackward EltwiseForward PreluBackward PreluForward Sum",
            "dnnl_ffi.ops.linear": "InnerProductBackwardData InnerProductBackwardWeights InnerProductForward Matmul",
            "dnnl_ffi.ops.movement": (
                "Concat Reorder ResamplingBackward ResamplingForward ShuffleBackward ShuffleForward"
            ),
            "dnnl_ffi.ops.normalization": (
                "BatchNormalizationBackward BatchNormalizationForward GroupNormalizationBackward "
                "GroupNormalizationForward LayerNormalizationBackward LayerNormalizationForward LrnBackward "
                "LrnForward SoftmaxBackward SoftmaxForward"
            ),
            "dnnl_ffi.ops.pooling": "PoolingBackward PoolingForward",
            "dnnl_ffi.ops.recurrent": (
                "AugruBackward AugruForward GruBackward GruForward LbrAugruBackward LbrAugruForward LbrGruBackward "
                "LbrGruForward LstmBackward LstmForward VanillaRnnBackward VanillaRnnForward"
            ),
            "dnnl_ffi.ops.reduction": "Reduction",
        },
    )
