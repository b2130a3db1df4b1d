"""`reduce`: NumPy's answers from oneDNN's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.functional._operands import NUMBERS, operand
from dnnl_ffi.functional._plans.reduction.reducer import reducer_for


def reduce(
    x: Any,
    op: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2.0,
    eps: float = 0.0,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """Reduce `x` along `axis`: one axis, several, or with None all. `axis` and `keepdims` are NumPy's.

    `op` is `max`, `min`, `sum`, `mul` (or `prod`), `mean` or a norm. With S = Σ|x|ᵖ for any p > 0,
    `norm_lp_power_p_max` is max(S, eps) and `norm_lp_power_p_sum` is S + eps; `norm_lp_max` and `norm_lp_sum` are
    their p-th roots, and also take p = inf, for which S is max|x| and there is no root.

    Floats keep their type. Integers get NumPy's: 64 bits for sums, products and means. Their results are exact or
    refused, except norms, which are float32. `assume_finite` skips the search for NaN and infinities in `max` and
    `min`, and leaves their results to oneDNN.

    >>> x = np.array([[3, 4], [6, 8]], np.float32)
    >>> dnnl.reduce(x, "sum", axis=0).tolist(), dnnl.reduce(x, "norm_lp_sum", axis=1).tolist()
    ([9.0, 12.0], [5.0, 10.0])
    """
    x = operand("x", x, NUMBERS)
    return reducer_for(x, library_or_default(library), op, axis, keepdims, assume_finite, p, eps)(x, out)
