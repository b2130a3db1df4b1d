"""Pooling on the Arm Compute Library (ACL), with a NumPy fallback where it is missing.

>>> import numpy as np
>>> import acl_ffi as acl
>>> acl.pool2d(np.ones((1, 3, 8, 8), np.float32), acl.Pool2dAttributes("avg", 2, stride=2)).shape
(1, 3, 4, 4)
"""

from ._attributes import Pool2dAttributes, PoolingLayerInfo
from ._backend import Backend, backend
from ._errors import BackendError, Error
from ._kernel import CpuPoolingKernel
from ._native import get_num_threads, set_num_threads
from ._pool2d import pool2d
from ._types import (
    DataLayout,
    DataType,
    DimensionRoundingType,
    Padding2D,
    PoolingType,
    QuantizationInfo,
    Size2D,
    Status,
    TensorInfo,
)
from ._window import Window

__all__ = [
    "Backend",
    "BackendError",
    "CpuPoolingKernel",
    "DataLayout",
    "DataType",
    "DimensionRoundingType",
    "Error",
    "Padding2D",
    "Pool2dAttributes",
    "PoolingLayerInfo",
    "PoolingType",
    "QuantizationInfo",
    "Size2D",
    "Status",
    "TensorInfo",
    "Window",
    "backend",
    "get_num_threads",
    "pool2d",
    "set_num_threads",
]
