"""Reduction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import require_broadcastable
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.operation import EXAMPLE_ROWS, Describe, Operation
from dnnl_ffi._generated.enums import Algorithm
from dnnl_ffi.errors import ArgumentError, UnimplementedError


@dataclass(frozen=True, kw_only=True)
class Reduction(Operation):
    """Reduce `src` along each axis on which `dst` has size 1.

    The algorithm is `max`, `min`, `sum`, `mul`, `mean` or a norm. With S = Σ|x|ᵖ, `norm_lp_power_p_max` is
    max(S, eps) and `norm_lp_power_p_sum` is S + eps; `norm_lp_max` and `norm_lp_sum` are their p-th roots.

    >>> x = np.array([[3, 4]], np.float32)
    >>> op = dnnl.ops.Reduction(algorithm="norm_lp_sum", src=x, dst=dnnl.MemoryDesc((1, 1)), p=2)
    >>> dnnl.Primitive(op)(src=x)["dst"].tolist()
    [[5.0]]
    """

    _record, _driver = problems.Reduction, "reduction"
    _algorithms, _inputs = "reduction_", "src"

    algorithm: Algorithm | str
    src: Tensor
    dst: Tensor
    p: float = 2.0
    eps: float = 0.0

    @classmethod
    def _complete(cls, problem: problems.Reduction) -> None:
        src, is_norm = problem.src, "norm" in problem.algorithm
        require_broadcastable("dst", problem.dst.dims, src.dims)
        if problem.dst.dims == src.dims:
            raise ArgumentError(f"dst has src's dims {src.dims}, and oneDNN needs an axis to reduce: give it a size 1")
        if is_norm and problem.p < 1:
            raise ArgumentError(f"p must be at least 1, not {problem.p}")
        if is_norm and src.data_type in ("s8", "u8", "s32"):
            raise UnimplementedError(f"src is {src.data_type}, and oneDNN takes no norm of integers: reorder it to f32")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"algorithm": "sum", "src": data(EXAMPLE_ROWS), "dst": data((32, 1))}
