"""The one defect that no input avoids, and that execution goes around by holding signals back.

Before 3.12, the x86 f32 GEMM moves the stack pointer to the start of a workspace on the heap when its sums are long. A
signal's frame is then written below that workspace, over whatever lies there.
"""

from __future__ import annotations

import math
import platform

from dnnl_ffi._core.library import Library
from dnnl_ffi._core.problems import Matmul, Problem, Recurrent

_LONGEST_SUM_ON_THE_STACK = 84  # with AVX-512; with AVX2 it is 252


def gemm_moves_its_stack(library: Library, longest_sum: float = math.inf) -> bool:
    return library.version < (3, 12) and platform.machine() == "x86_64" and longest_sum > _LONGEST_SUM_ON_THE_STACK


def moves_its_stack(problem: Problem, implementation: str) -> bool:
    calls_gemm = "brg" not in implementation and ("gemm" in implementation or isinstance(problem, Recurrent))
    return calls_gemm and gemm_moves_its_stack(problem.library, _longest_sum(problem))


def _longest_sum(problem: Problem) -> float:
    """An upper bound. It spares small and thin products the microseconds that holding signals costs."""
    if isinstance(problem, Matmul) and None not in (*problem.src.dims, *problem.weights.dims):
        *batch, inner, columns = problem.weights.dims
        rows = problem.src.dims[-2] if math.prod(batch) == math.prod(problem.src.dims[:-2]) else math.inf
        return 0 if 1 in (rows, columns) else int(inner)  # a product with a vector has another kernel
    if isinstance(problem, Recurrent) and problem.name.endswith("forward"):
        return int(max(problem.weights_layer.dims[2], *problem.weights_iter.dims[2:]))
    return math.inf
