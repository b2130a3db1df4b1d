"""Operations on each element: eltwise, binary, PReLU and the weighted sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import broadcast, require_broadcastable
from dnnl_ffi._core.eltwise import LEFT_OUT, EltwiseFunction
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, Backward, Describe, Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._generated.enums import Algorithm, PropKind
from dnnl_ffi.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class EltwiseForward(EltwiseFunction, Operation):
    """`dst = f(src)`, for `relu`, `tanh`, `gelu_erf` and so on. `alpha` and `beta` have their meaning in oneDNN 3.x.

    Both are 0 by default. Leaving one out where 0 is not its usual value, as in `swish`, gives a `UserWarning`.

    >>> x = np.array([-2, 2], np.float32)
    >>> dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=x, alpha=0.5))(src=x)["dst"].tolist()
    [-1.0, 2.0]
    """

    _record, _driver = problems.Eltwise, "eltwise"
    _inputs, _in_place = "src", ("src",)

    algorithm: Algorithm | str
    src: Tensor
    dst: Tensor | None = None
    alpha: float = LEFT_OUT
    beta: float = LEFT_OUT
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Eltwise) -> None:
        problem.dst_like_src()
        if "clip" in problem.algorithm and problem.beta < problem.alpha:
            raise ArgumentError(f"alpha is the lower bound, but {problem.alpha} is above beta, {problem.beta}")
        if problem.algorithm.endswith("elu_use_dst_for_bwd") and problem.alpha < 0:
            raise ArgumentError(f"alpha may not be negative for {problem.algorithm}")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"algorithm": "relu", "src": data(EXAMPLE_IMAGE, layout="nhwc")}


@dataclass(frozen=True, kw_only=True)
class EltwiseBackward(Backward):
    """`diff_src` from `diff_dst` and `src`, or `dst` for the algorithms that end in `_use_dst_for_bwd`.

    >>> x = np.array([-2, 2], np.float32)
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.EltwiseForward(algorithm="relu", src=x, prop_kind="forward_training"))
    >>> dnnl.Primitive(dnnl.ops.EltwiseBackward(forward=forward))(src=x, diff_dst=abs(x))["diff_src"].tolist()
    [0.0, 2.0]
    """

    _of, _in_place = EltwiseForward, ("diff_dst",)

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None

    @classmethod
    def _arguments(cls, problem: problems.Eltwise) -> tuple[list[str], list[str]]:
        return ["dst" if problem.algorithm.endswith("use_dst_for_bwd") else "src", "diff_dst"], ["diff_src"]

    @classmethod
    def _complete(cls, problem: problems.Eltwise) -> None:
        problem.data = getattr(problem, cls._arguments(problem)[0][0])


@dataclass(frozen=True, kw_only=True)
class Binary(Operation):
    """`dst = f(src0, src1)`, for `add`, `mul`, `max`, `ge` and so on. Axes of size 1 broadcast.

    `select` takes src0 where the s8 tensor `src2` is not zero, and src1 elsewhere.

    >>> a, b = np.ones((2, 2), np.float32), np.array([[1, 2]], np.float32)
    >>> dnnl.Primitive(dnnl.ops.Binary(algorithm="add", src0=a, src1=b))(src0=a, src1=b)["dst"].tolist()
    [[2.0, 3.0], [2.0, 3.0]]
    """

    _record, _driver = problems.Binary, "binary"
    _algorithms, _in_place = "binary_", ("src0",)

    algorithm: Algorithm | str
    src0: Tensor
    src1: Tensor
    src2: Tensor | None = None
    dst: Tensor | None = None

    @classmethod
    def _arguments(cls, problem: problems.Binary) -> tuple[list[str], list[str]]:
        return ["src0", "src1", "src2"][: 3 if problem.src2 else 2], ["dst"]

    @classmethod
    def _complete(cls, problem: problems.Binary) -> None:
        dims = broadcast("src0", problem.src0.dims, "src1", problem.src1.dims)
        problem.settle_unit_axes("src0", "src1", "src2", "dst")
        problem.derive("dst", problem.src0, dims, "any" if tuple(dims) == problem.src0.dims else None)
        if (problem.algorithm == "binary_select") != (problem.src2 is not None):
            raise ArgumentError("src2 goes with the algorithm select: give both or neither")
        if problem.src2:
            require_broadcastable("src2", problem.src2.dims, dims)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        image = data(EXAMPLE_IMAGE, layout="nhwc")
        return {"algorithm": "add", "src0": image, "src1": image}


@dataclass(frozen=True, kw_only=True)
class PreluForward(Operation):
    """`dst = src` where it is positive, and `src * weights` elsewhere. Each axis of `weights` has src's size or 1.

    >>> x, w = np.array([[-2, 2]], np.float32), np.array([[0.5]], np.float32)
    >>> dnnl.Primitive(dnnl.ops.PreluForward(src=x, weights=w))(src=x, weights=w)["dst"].tolist()
    [[-1.0, 2.0]]
    """

    _record, _driver = problems.Prelu, "prelu"
    _inputs = "src weights"

    src: Tensor
    weights: Tensor
    dst: Tensor | None = None
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Prelu) -> None:
        problem.rank("src", 1, 5)
        problem.dst_like_src()
        require_broadcastable("weights", problem.weights.dims, problem.src.dims)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="nhwc"), "weights": weights((1, 64, 1, 1))}


@dataclass(frozen=True, kw_only=True)
class PreluBackward(Backward):
    """`diff_src` and `diff_weights` from `src`, `weights` and `diff_dst`.

    >>> x, w = np.array([[-2, 2]], np.float32), np.array([[0.5]], np.float32)
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.PreluForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.Primitive(dnnl.ops.PreluBackward(forward=forward))(src=x, weights=w, diff_dst=x)["diff_weights"].tolist()
    [[4.0]]
    """

    _of, _inputs, _outputs = PreluForward, "src weights diff_dst", "diff_src diff_weights"

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_weights: Tensor | None = None
    diff_dst: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Sum(Operation):
    """`dst = Σ scales[i] * srcs[i]`, for up to 1000 tensors of equal dims. They run as `src0`, `src1` and so on.

    >>> x = np.ones(2, np.float32)
    >>> dnnl.Primitive(dnnl.ops.Sum(srcs=[x, x], scales=[1, 2]))(src0=x, src1=x)["dst"].tolist()
    [3.0, 3.0]
    """

    _record, _driver = problems.Sum, "sum"
    _in_place = ("src0",)

    srcs: Sequence[Tensor]
    scales: Sequence[float] | None = None
    dst: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Sum) -> None:
        srcs = problem.srcs
        if len({src.dims for src in srcs}) != 1:
            raise ArgumentError(f"srcs must be one or more tensors of equal dims, not {[src.dims for src in srcs]}")
        vars(problem).setdefault("scales", (1.0,) * len(srcs))
        if len(problem.scales) != len(srcs):
            raise ArgumentError(f"scales must have one number for each of the {len(srcs)} srcs")
        problem.derive("dst", srcs[0], srcs[0].dims)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"srcs": [data(EXAMPLE_IMAGE, layout="nhwc")] * 2}
