"""A defect that depends on a buffer's address, and that execution goes around with a buffer of its own.

When its tensors outgrow the cache, the x86 resampling kernel writes with non-temporal stores. Those end the process
unless dst starts on a multiple of the vector size, which NumPy's large arrays do not. Other kernels test the address.
"""

from __future__ import annotations

from dnnl_ffi._core.problems import Problem
from dnnl_ffi.defects._defect import X86


def needs_aligned_dst(problem: Problem, implementation: str) -> bool:
    return problem.name == "resampling_forward" and "jit" in implementation and X86.include(problem.library.isa)
