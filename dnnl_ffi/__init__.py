"""Thin cffi bindings that drive oneDNN from NumPy.

There are three levels: array functions such as `max_pool`, objects such as `Primitive`, and the raw C API in
`Library.c`. Importing the package loads neither NumPy nor a native library.

>>> dnnl.max_pool(np.arange(4, dtype=np.float32).reshape(1, 1, 4), 2).tolist()
[[[1.0, 3.0]]]
"""

import sys
from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_getattr
from dnnl_ffi._moved import MovedModules

if TYPE_CHECKING:
    from dnnl_ffi import enums, ops, plot, post_ops
    from dnnl_ffi._core.attributes import Attributes, PerAxis
    from dnnl_ffi._core.library import Library, Version, load
    from dnnl_ffi._core.memory import Memory
    from dnnl_ffi._core.memory_desc import MemoryDesc
    from dnnl_ffi._core.primitive import Execution, Primitive
    from dnnl_ffi._core.primitive_desc import PrimitiveDesc
    from dnnl_ffi._core.runtime import Engine, Stream, get_num_threads, num_threads, set_num_threads
    from dnnl_ffi.defects import Defect
    from dnnl_ffi.errors import (
        ArgumentError,
        ArgumentTypeError,
        DefectError,
        DefectWarning,
        Error,
        LoadError,
        OutOfMemoryError,
        SlowKernelWarning,
        UnimplementedError,
    )
    from dnnl_ffi.formats.verbose import UnreadableLine, VerboseLog, VerboseRecord, parse_verbose
    from dnnl_ffi.functional.convolution import conv
    from dnnl_ffi.functional.matrices import matmul
    from dnnl_ffi.functional.plan import Plan, Step, explain
    from dnnl_ffi.functional.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
    from dnnl_ffi.functional.recurrent import augru, gru, lstm
    from dnnl_ffi.functional.reduction import reduce
    from dnnl_ffi.functional.rnn_weights import RnnWeights
    from dnnl_ffi.notebook.capture import capture_verbose
    from dnnl_ffi.notebook.timing import Timing, Timings, time_implementations
else:
    __getattr__ = lazy_getattr(__name__)

sys.meta_path.append(MovedModules())

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Attributes",
    "Defect",
    "DefectError",
    "DefectWarning",
    "Engine",
    "Error",
    "Execution",
    "Library",
    "LoadError",
    "Memory",
    "MemoryDesc",
    "OutOfMemoryError",
    "PerAxis",
    "Plan",
    "Primitive",
    "PrimitiveDesc",
    "RnnWeights",
    "SlowKernelWarning",
    "Step",
    "Stream",
    "Timing",
    "Timings",
    "UnimplementedError",
    "UnreadableLine",
    "VerboseLog",
    "VerboseRecord",
    "Version",
    "augru",
    "avg_pool",
    "avg_pool_backward",
    "capture_verbose",
    "conv",
    "enums",
    "explain",
    "get_num_threads",
    "gru",
    "load",
    "lstm",
    "matmul",
    "max_pool",
    "max_pool_backward",
    "num_threads",
    "ops",
    "parse_verbose",
    "plot",
    "post_ops",
    "reduce",
    "set_num_threads",
    "time_implementations",
]


def __dir__() -> list[str]:
    return __all__
