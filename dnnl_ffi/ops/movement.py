"""Operations that move elements: reorder, concat, shuffle and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import as_axis
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, Backward, Describe, Operation
from dnnl_ffi._core.primitive import Reorder as Reorder  # it is defined beside Primitive, which uses it
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._generated.enums import Algorithm, PropKind
from dnnl_ffi.errors import ArgumentError, UnimplementedError


@dataclass(frozen=True, kw_only=True)
class Concat(Operation):
    """Join up to 1000 tensors along `axis`. They run as `src0`, `src1` and so on.

    >>> a, b = np.zeros(1, np.float32), np.ones(2, np.float32)
    >>> dnnl.Primitive(dnnl.ops.Concat(srcs=[a, b], axis=0))(src0=a, src1=b)["dst"].tolist()
    [0.0, 1.0, 1.0]
    """

    _record, _driver = problems.Concat, "concat"

    srcs: Sequence[Tensor]
    axis: int
    dst: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Concat) -> None:
        srcs = problem.srcs
        if len({len(src.dims) for src in srcs}) != 1:
            raise ArgumentError(f"srcs must be one or more tensors of one rank, not {[src.dims for src in srcs]}")
        axis = problem.axis = as_axis(problem.axis, srcs[0].dims)
        rests = {(src.dims[:axis], src.dims[axis + 1 :]) for src in srcs}
        if len(rests) != 1:
            raise ArgumentError(f"srcs must be tensors that differ only on axis {axis}: {[src.dims for src in srcs]}")
        before, after = rests.pop()
        problem.derive("dst", srcs[0], (*before, sum(src.dims[axis] for src in srcs), *after))

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"srcs": [data(EXAMPLE_IMAGE, layout="nhwc")] * 2, "axis": 1}


@dataclass(frozen=True, kw_only=True)
class ShuffleForward(Operation):
    """Read `axis` of `src` as rows of `group_size` elements, and transpose them.

    >>> x = np.arange(6, dtype=np.float32).reshape(1, 6)
    >>> dnnl.Primitive(dnnl.ops.ShuffleForward(src=x, axis=1, group_size=3))(src=x)["dst"].tolist()
    [[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]]
    """

    _record, _driver = problems.Shuffle, "shuffle"
    _inputs = "src"

    src: Tensor
    dst: Tensor | None = None
    axis: int
    group_size: int
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Shuffle) -> None:
        problem.dst_like_src()
        problem.axis = as_axis(problem.axis, problem.src.dims)
        size = problem.src.dims[problem.axis]
        if not 1 <= problem.group_size <= size or size % problem.group_size:
            raise ArgumentError(f"group_size must divide the axis's size {size}, not be {problem.group_size}")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="nhwc"), "axis": 1, "group_size": 4}


@dataclass(frozen=True, kw_only=True)
class ShuffleBackward(Backward):
    """`diff_src` from `diff_dst`: the inverse shuffle.

    >>> op = dnnl.ops.ShuffleForward(src=dnnl.MemoryDesc((1, 6)), axis=1, group_size=3, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.ShuffleBackward(forward=dnnl.PrimitiveDesc(op))).group_size
    3
    """

    _of, _inputs, _outputs = ShuffleForward, "diff_dst", "diff_src"

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class ResamplingForward(Operation):
    """Resize `src` (N, C, 1 to 3 spatial axes) to the dims of `dst`, by `nearest` or `linear` on pixel centres.

    >>> x = np.array([[[0, 4]]], np.float32)
    >>> op = dnnl.ops.ResamplingForward(algorithm="linear", src=x, dst=dnnl.MemoryDesc((1, 1, 4)))
    >>> dnnl.Primitive(op)(src=x)["dst"].tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """

    _record, _driver = problems.Resampling, "resampling"
    _algorithms, _inputs = "resampling_", "src"

    algorithm: Algorithm | str
    src: Tensor
    dst: Tensor
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Resampling) -> None:
        rank = problem.rank("src", 3, 5, "(N, C, *spatial)")
        problem.rank("dst", rank, rank, "as src has")
        problem.expect("dst", *problem.src.dims[:2], *problem.dst.dims[2:])
        if 0 in (*problem.src.dims[2:], *problem.dst.dims[2:]):
            raise ArgumentError("src and dst need at least one element on each spatial axis")
        _require_resampled_types(problem)
        problem.settle_unit_axes("src", "dst")
        _lay_point_out_as(problem, "src", problem.dst)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        src, dst = data(EXAMPLE_IMAGE, layout="nhwc"), data((2, 64, 28, 28), layout="nhwc")
        return {"algorithm": "linear", "src": src, "dst": dst}


@dataclass(frozen=True, kw_only=True)
class ResamplingBackward(Backward):
    """`diff_src` from `diff_dst`.

    >>> src, dst = dnnl.MemoryDesc((1, 1, 2)), dnnl.MemoryDesc((1, 1, 4))
    >>> op = dnnl.ops.ResamplingForward(algorithm="nearest", src=src, dst=dst, prop_kind="forward_training")
    >>> backward = dnnl.Primitive(dnnl.ops.ResamplingBackward(forward=dnnl.PrimitiveDesc(op)))
    >>> backward(diff_dst=np.ones((1, 1, 4), np.float32))["diff_src"].tolist()
    [[[2.0, 2.0]]]
    """

    _of, _inputs, _outputs = ResamplingForward, "diff_dst", "diff_src"

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Resampling) -> None:
        _require_resampled_types(problem)
        problem.settle_unit_axes("diff_src", "diff_dst")
        _lay_point_out_as(problem, "diff_src", problem.diff_dst)


def _require_resampled_types(problem: problems.Resampling) -> None:
    """The reference kernel accepts narrower types too, and takes them for f32."""
    for role, desc in problem.tensors().items():
        if desc.data_type not in ("f32", "f16", "bf16", "s32", "s8", "u8"):
            raise UnimplementedError(f"{role} is {desc.data_type}, which resampling lacks: reorder it to f32")


def _lay_point_out_as(problem: problems.Resampling, role: str, dst: MemoryDesc) -> None:
    """An image of one pixel is both row-major and channels-last, with strides that differ but compare equal.

    oneDNN 3.13 takes the layout from dst and the step from those strides, and overruns dst if they disagree.
    """
    if set(getattr(problem, role).dims[2:]) == {1}:
        channels_last = not dst._is_row_major or set(dst.dims[2:]) == {1}
        problem.prefer(role, CHANNELS_LAST[len(dst.dims)] if channels_last else None)
