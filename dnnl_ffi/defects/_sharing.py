"""A defect that no input avoids, and that execution goes around by running one kernel at a time.

Kernels that call the Arm Compute Library keep the addresses of a call's tensors, and their working memory, in an object
that all callers share. Equal primitives share it too, through the library's cache.
"""

from __future__ import annotations

from dnnl_ffi._core.problems import Problem, Recurrent
from dnnl_ffi.defects._defect import ACL_KERNEL, ARM


def is_unsafe_to_share(problem: Problem, implementation: str) -> bool:
    if isinstance(problem, Recurrent):  # in 16 bits it calls a matmul, which its name does not show
        return ARM.include(problem.library.isa) and problem.weights_layer.data_type in ("bf16", "f16")
    return ACL_KERNEL in implementation
