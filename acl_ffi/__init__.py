"""The operators of the Arm Compute Library (ACL), with a NumPy fallback where it is missing.

>>> import numpy as np
>>> import acl_ffi as acl
>>> acl.pool2d(np.ones((1, 3, 8, 8), np.float32), acl.Pool2dAttributes("avg", 2, stride=2)).shape
(1, 3, 4, 4)
"""

from acl_ffi._errors import BackendError, Error
from acl_ffi._moved import keep_released_paths
from acl_ffi._runtime.backend import Backend, backend
from acl_ffi._runtime.operator import Operator, configure
from acl_ffi._runtime.status import Status
from acl_ffi._runtime.tensors import DataLayout, DataType, Padding2D, QuantizationInfo, Size2D, TensorInfo
from acl_ffi._runtime.threads import get_num_threads, set_num_threads
from acl_ffi._runtime.window import Window
from acl_ffi.operators.activation import ActivationLayerInfo, activation
from acl_ffi.operators.convolution import conv2d, depthwise_conv2d
from acl_ffi.operators.gemm import gemm
from acl_ffi.operators.pooling.attributes import DimensionRoundingType, Pool2dAttributes, PoolingLayerInfo, PoolingType
from acl_ffi.operators.pooling.function import pool2d
from acl_ffi.operators.pooling.kernel import CpuPoolingKernel
from acl_ffi.operators.pooling3d import pool3d
from acl_ffi.operators.reduction import reduce
from acl_ffi.operators.softmax import softmax

keep_released_paths()

__all__ = [
    "ActivationLayerInfo",
    "Backend",
    "BackendError",
    "CpuPoolingKernel",
    "DataLayout",
    "DataType",
    "DimensionRoundingType",
    "Error",
    "Operator",
    "Padding2D",
    "Pool2dAttributes",
    "PoolingLayerInfo",
    "PoolingType",
    "QuantizationInfo",
    "Size2D",
    "Status",
    "TensorInfo",
    "Window",
    "activation",
    "backend",
    "configure",
    "conv2d",
    "depthwise_conv2d",
    "gemm",
    "get_num_threads",
    "pool2d",
    "pool3d",
    "reduce",
    "set_num_threads",
    "softmax",
]
