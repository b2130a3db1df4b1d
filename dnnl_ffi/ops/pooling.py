"""Pooling with dilation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._common.checks import per_axis
from dnnl_ffi._core import problems
from dnnl_ffi._core.fields import Ints, Tensor
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, Backward, Describe, Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._generated.enums import Algorithm, PropKind
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.ops._windows import slide

_MAX_TAPS_PAST_INPUT = 2**20


@dataclass(frozen=True, kw_only=True)
class PoolingForward(Operation):
    """`max`, `avg_include_padding` or `avg_exclude_padding` over windows of `src` (N, C, 1 to 3 spatial axes).

    Geometry is one integer, or one for each spatial axis. `dilation` counts skipped elements, so 0 is dense.
    `padding_r` defaults to `padding_l`, and `dst` to src's layout. In training, `max` also writes a `workspace`.

    >>> x = np.arange(5, dtype=np.float32).reshape(1, 1, 5)
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=1, dilation=1)
    >>> dnnl.Primitive(op)(src=x)["dst"].tolist()
    [[[2.0, 3.0, 4.0]]]
    """

    _record, _driver = problems.Pooling, "pool"
    _algorithms, _inputs = "pooling_", "src"

    algorithm: Algorithm | str
    src: Tensor
    dst: Tensor | None = None
    kernel: Ints
    strides: Ints
    dilation: Ints = 0
    padding_l: Ints = 0
    padding_r: Ints | None = None
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Pooling) -> None:
        src = problem.src
        problem.kernel = per_axis("kernel", problem.kernel, problem.rank("src", 3, 5, "(N, C, *spatial)") - 2, 1)
        problem.derive("dst", src, (*src.dims[:2], *slide(problem, problem.kernel)))
        if math.prod(problem.kernel) > math.prod(src.dims[2:]) + _MAX_TAPS_PAST_INPUT:
            raise ArgumentError(f"kernel {problem.kernel} has over 2**20 more taps than src has elements: shrink it")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"algorithm": "max", "src": data(EXAMPLE_IMAGE, layout="nhwc"), "kernel": 2, "strides": 2}


@dataclass(frozen=True, kw_only=True)
class PoolingBackward(Backward):
    """`diff_src` from `diff_dst` and, for `max`, the forward's `workspace`.

    >>> x = np.array([[[1, 5, 2, 0]]], np.float32)
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2, prop_kind="forward_training")
    >>> forward = dnnl.Primitive(op)
    >>> backward = dnnl.Primitive(dnnl.ops.PoolingBackward(forward=forward.desc))
    >>> backward(diff_dst=np.ones((1, 1, 2), np.float32), workspace=forward(src=x)["workspace"])["diff_src"].tolist()
    [[[0.0, 1.0, 1.0, 0.0]]]
    """

    _of, _inputs, _outputs = PoolingForward, "diff_dst", "diff_src"

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None
