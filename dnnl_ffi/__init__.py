"""Thin cffi bindings that drive oneDNN from NumPy.

There are three levels: array functions such as `max_pool`, objects such as `Primitive`, and the raw C API in
`Library.c`. Importing the package loads neither NumPy nor a native library.

>>> dnnl.max_pool(np.arange(4, dtype=np.float32).reshape(1, 1, 4), 2).tolist()
[[[1.0, 3.0]]]
"""

import sys
from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_exports
from dnnl_ffi._moved import MovedModules

if TYPE_CHECKING:
    from dnnl_ffi import enums as enums
    from dnnl_ffi import graph as graph
    from dnnl_ffi import ops as ops
    from dnnl_ffi import plot as plot
    from dnnl_ffi import post_ops as post_ops
    from dnnl_ffi._core.attributes import Attributes as Attributes
    from dnnl_ffi._core.attributes import Dropout as Dropout
    from dnnl_ffi._core.factors import PerAxis as PerAxis
    from dnnl_ffi._core.factors import PerCall as PerCall
    from dnnl_ffi._core.gemm import gemm_s8s8s32 as gemm_s8s8s32
    from dnnl_ffi._core.gemm import gemm_u8s8s32 as gemm_u8s8s32
    from dnnl_ffi._core.gemm import sgemm as sgemm
    from dnnl_ffi._core.library import Library as Library
    from dnnl_ffi._core.library import Version as Version
    from dnnl_ffi._core.library import load as load
    from dnnl_ffi._core.memory import Memory as Memory
    from dnnl_ffi._core.memory_desc import MemoryDesc as MemoryDesc
    from dnnl_ffi._core.primitive import Execution as Execution
    from dnnl_ffi._core.primitive import Primitive as Primitive
    from dnnl_ffi._core.primitive_desc import PrimitiveDesc as PrimitiveDesc
    from dnnl_ffi._core.runtime import Engine as Engine
    from dnnl_ffi._core.runtime import Stream as Stream
    from dnnl_ffi._core.runtime import get_num_threads as get_num_threads
    from dnnl_ffi._core.runtime import num_threads as num_threads
    from dnnl_ffi._core.runtime import set_num_threads as set_num_threads
    from dnnl_ffi.defects import Defect as Defect
    from dnnl_ffi.errors import ArgumentError as ArgumentError
    from dnnl_ffi.errors import ArgumentTypeError as ArgumentTypeError
    from dnnl_ffi.errors import DefectError as DefectError
    from dnnl_ffi.errors import DefectWarning as DefectWarning
    from dnnl_ffi.errors import Error as Error
    from dnnl_ffi.errors import LoadError as LoadError
    from dnnl_ffi.errors import OutOfMemoryError as OutOfMemoryError
    from dnnl_ffi.errors import SlowKernelWarning as SlowKernelWarning
    from dnnl_ffi.errors import UnimplementedError as UnimplementedError
    from dnnl_ffi.formats.verbose import UnreadableLine as UnreadableLine
    from dnnl_ffi.formats.verbose import VerboseLog as VerboseLog
    from dnnl_ffi.formats.verbose import VerboseRecord as VerboseRecord
    from dnnl_ffi.formats.verbose import parse_verbose as parse_verbose
    from dnnl_ffi.functional.activation import activation as activation
    from dnnl_ffi.functional.adaptive_pooling import adaptive_avg_pool as adaptive_avg_pool
    from dnnl_ffi.functional.attention import scaled_dot_product_attention as scaled_dot_product_attention
    from dnnl_ffi.functional.convolution import conv as conv
    from dnnl_ffi.functional.interpolation import interpolate as interpolate
    from dnnl_ffi.functional.linear import Linear as Linear
    from dnnl_ffi.functional.matrices import matmul as matmul
    from dnnl_ffi.functional.normalization import layer_norm as layer_norm
    from dnnl_ffi.functional.plan import Plan as Plan
    from dnnl_ffi.functional.plan import Step as Step
    from dnnl_ffi.functional.plan import explain as explain
    from dnnl_ffi.functional.pooling import avg_pool as avg_pool
    from dnnl_ffi.functional.pooling import avg_pool_backward as avg_pool_backward
    from dnnl_ffi.functional.pooling import max_pool as max_pool
    from dnnl_ffi.functional.pooling import max_pool_backward as max_pool_backward
    from dnnl_ffi.functional.recurrent import augru as augru
    from dnnl_ffi.functional.recurrent import gru as gru
    from dnnl_ffi.functional.recurrent import lstm as lstm
    from dnnl_ffi.functional.recurrent_backward import AugruGradients as AugruGradients
    from dnnl_ffi.functional.recurrent_backward import augru_backward as augru_backward
    from dnnl_ffi.functional.reduction import reduce as reduce
    from dnnl_ffi.functional.rnn_weights import RnnWeights as RnnWeights
    from dnnl_ffi.functional.softmax import log_softmax as log_softmax
    from dnnl_ffi.functional.softmax import softmax as softmax
    from dnnl_ffi.functional.transposed_convolution import conv_transpose as conv_transpose
    from dnnl_ffi.notebook.capture import capture_verbose as capture_verbose
    from dnnl_ffi.notebook.timing import Timing as Timing
    from dnnl_ffi.notebook.timing import Timings as Timings
    from dnnl_ffi.notebook.timing import time_implementations as time_implementations
else:
    __all__, __dir__, __getattr__ = lazy_exports(
        __name__,
        {
            "dnnl_ffi": "enums graph ops plot post_ops",
            "dnnl_ffi._core.attributes": "Attributes Dropout",
            "dnnl_ffi._core.factors": "PerAxis PerCall",
            "dnnl_ffi._core.gemm": "gemm_s8s8s32 gemm_u8s8s32 sgemm",
            "dnnl_ffi._core.library": "Library Version load",
            "dnnl_ffi._core.memory": "Memory",
            "dnnl_ffi._core.memory_desc": "MemoryDesc",
            "dnnl_ffi._core.primitive": "Execution Primitive",
            "dnnl_ffi._core.primitive_desc": "PrimitiveDesc",
            "dnnl_ffi._core.runtime": "Engine Stream get_num_threads num_threads set_num_threads",
            "dnnl_ffi.defects": "Defect",
            "dnnl_ffi.errors": (
                "ArgumentError ArgumentTypeError DefectError DefectWarning Error LoadError OutOfMemoryError "
                "SlowKernelWarning UnimplementedError"
            ),
            "dnnl_ffi.formats.verbose": "UnreadableLine VerboseLog VerboseRecord parse_verbose",
            "dnnl_ffi.functional.activation": "activation",
            "dnnl_ffi.functional.adaptive_pooling": "adaptive_avg_pool",
            "dnnl_ffi.functional.attention": "scaled_dot_product_attention",
            "dnnl_ffi.functional.convolution": "conv",
            "dnnl_ffi.functional.interpolation": "interpolate",
            "dnnl_ffi.functional.linear": "Linear",
            "dnnl_ffi.functional.matrices": "matmul",
            "dnnl_ffi.functional.normalization": "layer_norm",
            "dnnl_ffi.functional.plan": "Plan Step explain",
            "dnnl_ffi.functional.pooling": "avg_pool avg_pool_backward max_pool max_pool_backward",
            "dnnl_ffi.functional.recurrent": "augru gru lstm",
            "dnnl_ffi.functional.recurrent_backward": "AugruGradients augru_backward",
            "dnnl_ffi.functional.reduction": "reduce",
            "dnnl_ffi.functional.rnn_weights": "RnnWeights",
            "dnnl_ffi.functional.softmax": "log_softmax softmax",
            "dnnl_ffi.functional.transposed_convolution": "conv_transpose",
            "dnnl_ffi.notebook.capture": "capture_verbose",
            "dnnl_ffi.notebook.timing": "Timing Timings time_implementations",
        },
    )

sys.meta_path.append(MovedModules())

__version__ = "0.1.0"
