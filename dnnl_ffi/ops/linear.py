"""Inner product and matrix multiplication."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import broadcast, require_broadcastable
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.operation import EXAMPLE_ROWS, Describe, Operation
from dnnl_ffi._generated.enums import PropKind
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.ops._weighted import BackwardData, BackwardWeights


@dataclass(frozen=True, kw_only=True)
class Matmul(Operation):
    """`src` (..., M, K) times `weights` (..., K, N), plus `bias`. Batch axes, and any of bias's, broadcast from 1.

    All have the same number of dims. Sizes and strides that are None are taken from the arguments of each execution.
    One of `src` and `weights` may be a sparse matrix.

    >>> w = np.ones((3, 2), np.float32)
    >>> matmul = dnnl.Primitive(dnnl.ops.Matmul(src=dnnl.MemoryDesc((None, 3)), weights=w))
    >>> matmul(src=np.ones((1, 3), np.float32), weights=w)["dst"].tolist()
    [[3.0, 3.0]]
    """

    _record, _driver = problems.Matmul, "matmul"
    _inputs, _run_time_dims, _four_bit = "src weights bias", True, True
    _sparse = ("src", "weights")

    src: Tensor
    weights: Tensor
    bias: Tensor | None = None
    dst: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Matmul) -> None:
        src, weights, rank = problem.src.dims, problem.weights.dims, problem.rank("src", 2, 12, "(..., M, K)")
        problem.rank("weights", rank, rank, "as src has")
        if src[-1] != weights[-2]:
            raise ArgumentError(f"weights have dims {weights}, but src {src} needs K = {src[-1]} rows")
        dims = (*broadcast("src", src[:-2], "weights", weights[:-2]), src[-2], weights[-1])
        problem.derive("dst", problem.src, dims, None)
        if not problem.dst._may_have_gaps:
            problem.prefer("dst")  # else 3.13 may look outside a post-op's tensor for a row's value
        if problem.bias:
            require_broadcastable("bias", problem.bias.dims, dims)
            if problem.bias._may_have_gaps:  # fast kernels take it for dense
                raise ArgumentError(f"bias is {problem.bias!r}: give it a tag, since its strides are not read later")
        tensors = problem.tensors().values()
        if any(desc._is_sparse for desc in tensors) and any(desc._is_incomplete for desc in tensors):
            raise ArgumentError("a product with a sparse matrix needs every size and stride: leave none to run time")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_ROWS), "weights": weights((64, 64))}


@dataclass(frozen=True, kw_only=True)
class InnerProductForward(Operation):
    """A fully connected layer: `src` (N, C, *spatial) and `weights` (O, C, *spatial) give (N, O). `bias` is (O,).

    >>> x, w = np.ones((1, 3), np.float32), np.ones((2, 3), np.float32)
    >>> dnnl.Primitive(dnnl.ops.InnerProductForward(src=x, weights=w))(src=x, weights=w)["dst"].tolist()
    [[3.0, 3.0]]
    """

    _record, _driver = problems.InnerProduct, "ip"
    _inputs = "src weights bias"

    src: Tensor
    weights: Tensor
    bias: Tensor | None = None
    dst: Tensor | None = None
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.InnerProduct) -> None:
        problem.rank("src", 2, 5, "(N, C, *spatial)")
        outputs = problem.weights.dims[0]
        problem.expect("weights", outputs, *problem.src.dims[1:])
        problem.expect("bias", outputs)
        problem.derive("dst", problem.src, (problem.src.dims[0], outputs))

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_ROWS), "weights": weights((64, 64))}


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardData(BackwardData):
    """`diff_src` from `weights` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 3)), dnnl.MemoryDesc((2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.InnerProductForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.InnerProductBackwardData(forward=forward)).diff_src_desc.dims
    (1, 3)
    """

    _of = InnerProductForward


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardWeights(BackwardWeights):
    """`diff_weights`, and `diff_bias` if the forward has a bias, from `src` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 3)), dnnl.MemoryDesc((2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.InnerProductForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.InnerProductBackwardWeights(forward=forward)).diff_weights_desc.dims
    (2, 3)
    """

    _of = InnerProductForward
