"""Defects of the kernels that call the Arm Compute Library, as the oneDNN inside PyTorch for aarch64 does."""

from __future__ import annotations

import math

from dnnl_ffi._core.problems import Convolution, LayerNormalization, Pooling
from dnnl_ffi.defects._defect import ACL_KERNEL, Defect, When

_MAX_TAPS = 1 << 17  # their pointers take 1 MiB, and a thread's stack has 2 MiB or more unless it was made smaller


def _overflows_the_stack(problem: Pooling) -> bool:
    """Row-major tensors, and maxima with a workspace, get other kernels."""
    is_channels_last = problem.chosen["src"].strides[1] == 1
    return is_channels_last and "workspace" not in problem.chosen and math.prod(problem.kernel) > _MAX_TAPS


DEFECTS = (
    Defect(
        "acl-first-weights",
        "wrong",
        "ACL's deconvolution and Winograd convolution keep the weights of a primitive's first run for all later runs",
        "make a new Primitive for new weights, or take another of PrimitiveDesc.implementations()",
        When(Convolution, kernels=f"^{ACL_KERNEL}|wino:{ACL_KERNEL}"),
    ),
    Defect(
        "acl-layer-normalization-variance",
        "wrong",
        "ACL's layer normalization takes the variance as a difference of squares, which cancels if the mean is large",
        "take another of PrimitiveDesc.implementations(), or ignore this warning if each row's mean is near 0",
        When(LayerNormalization, kernels=ACL_KERNEL),
    ),
    Defect(
        "acl-pooling-huge-window",
        "crash",
        "ACL's channels-last pooling keeps a pointer for each element of a window on the stack, which overflows",
        "take another of PrimitiveDesc.implementations()",
        When(Pooling, _overflows_the_stack, kernels=ACL_KERNEL),
        _faults=("SIGSEGV",),
    ),
)
