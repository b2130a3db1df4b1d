"""Batch, layer and group normalization, local response normalization, and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import as_axis
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, EXAMPLE_ROWS, Backward, Describe, Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._generated.enums import Algorithm, DataType, NormalizationFlag, PropKind
from dnnl_ffi.errors import ArgumentError


def _flagged(problem: problems.Normalization, **roles: str) -> list[str]:
    return [role for role, flag in roles.items() if flag in problem.flags]


def _statistics(problem: problems.Normalization) -> list[str]:
    return ["variance"] if "rms_norm" in problem.flags else ["mean", "variance"]


def _complete_normalization(problem: problems.Normalization) -> None:
    problem.rank("src", 2, 5)
    problem.dst_like_src()
    for flag in problem.flags:
        only = "batch" if flag.startswith("fuse") else "layer" if flag == "rms_norm" else ""
        if not problem.family.startswith(only):
            raise ArgumentError(f"flags has {flag}, which only {only} normalization takes")


@dataclass(frozen=True, kw_only=True)
class _Normalization(Operation):
    _in_place = ("src",)

    src: Tensor
    dst: Tensor | None = None
    epsilon: float = 1e-5
    flags: Sequence[NormalizationFlag | str] = ()
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _arguments(cls, problem: problems.Normalization) -> tuple[list[str], list[str]]:
        inputs = ["src", *_flagged(problem, src1="fuse_norm_add_relu", scale="use_scale", shift="use_shift")]
        if "use_global_stats" in problem.flags:
            return [*inputs, *_statistics(problem)], ["dst"]
        return inputs, ["dst", *(_statistics(problem) if problem.prop_kind == "forward_training" else [])]

    @classmethod
    def _complete(cls, problem: Any) -> None:
        _complete_normalization(problem)


@dataclass(frozen=True, kw_only=True)
class _NormalizationBackward(Backward):
    _in_place = ("diff_dst",)

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None
    prop_kind: PropKind | str = "backward"

    @classmethod
    def _arguments(cls, problem: problems.Normalization) -> tuple[list[str], list[str]]:
        inputs = ["src", *_statistics(problem), "diff_dst", *_flagged(problem, scale="use_scale")]
        outputs = ["diff_src", *_flagged(problem, diff_src1="fuse_norm_add_relu")]
        if problem.prop_kind == "backward":
            outputs += _flagged(problem, diff_scale="use_scale", diff_shift="use_shift")
        return inputs, outputs

    @classmethod
    def _complete(cls, problem: problems.Normalization) -> None:
        if problem.prop_kind not in ("backward", "backward_data"):
            raise ArgumentError(f"prop_kind must be backward or backward_data, not {problem.prop_kind}")
        if isinstance(problem, problems.LayerNormalization):
            problem.diff_scale_shift_data_type = problem.scale_shift_data_type
        if "use_shift" in problem.flags and problem.family in problem.library._abi.backward_needs_shift:
            problem.unread = {"shift": problem.src.dims[-1 if problem.family == "layer_normalization" else 1]}


@dataclass(frozen=True, kw_only=True)
class BatchNormalizationForward(_Normalization):
    """Normalize each channel of `src` (N, C, *spatial). Statistics are (C,).

    Batch, layer and group normalization compute `dst = scale * (src - mean) / sqrt(variance + epsilon) + shift`.
    Their `flags` are:

    - `use_scale`, `use_shift`: take `scale` and `shift`, which have one value per channel.
    - `use_global_stats`: take `mean` and `variance`. Otherwise they are computed, and in training returned.
    - `fuse_norm_relu`, `fuse_norm_add_relu` (batch only): apply ReLU, the second after adding `src1`.
    - `rms_norm` (layer only): take the mean as zero.

    >>> x = np.array([[1], [3]], np.float32)
    >>> dnnl.Primitive(dnnl.ops.BatchNormalizationForward(src=x, epsilon=0))(src=x)["dst"].tolist()
    [[-1.0], [1.0]]
    """

    _record, _driver = problems.Normalization, "bnorm"

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="nhwc"), "flags": ["use_global_stats"]}


@dataclass(frozen=True, kw_only=True)
class LayerNormalizationForward(_Normalization):
    """Normalize along the last axis of `src`. Statistics have its other dims, in the layout of `stat` if given.

    The formula and the `flags` are those of `BatchNormalizationForward`.

    >>> x = np.array([[1, 3]], np.float32)
    >>> dnnl.Primitive(dnnl.ops.LayerNormalizationForward(src=x, epsilon=0))(src=x)["dst"].tolist()
    [[-1.0, 1.0]]
    """

    _record, _driver = problems.LayerNormalization, "lnorm"

    stat: Tensor | None = None
    scale_shift_data_type: DataType | str | None = None

    @classmethod
    def _complete(cls, problem: problems.LayerNormalization) -> None:
        super()._complete(problem)
        problem.expect("stat", *problem.src.dims[:-1])

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_ROWS)}


@dataclass(frozen=True, kw_only=True)
class GroupNormalizationForward(_Normalization):
    """Normalize each of the `groups` of channels of each image in `src` (N, C, *spatial). Statistics are (N, groups).

    The formula and the `flags` are those of `BatchNormalizationForward`. It needs oneDNN 3.3 or later.

    >>> dnnl.ops.GroupNormalizationForward(src=dnnl.MemoryDesc((1, 8, 4, 4)), groups=2).groups
    2
    """

    _record, _driver = problems.GroupNormalization, "gnorm"

    groups: int

    @classmethod
    def _complete(cls, problem: problems.GroupNormalization) -> None:
        super()._complete(problem)
        if problem.groups < 1 or problem.src.dims[1] % problem.groups:
            raise ArgumentError(f"groups must divide src's {problem.src.dims[1]} channels, not be {problem.groups}")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="nhwc"), "groups": 4}


@dataclass(frozen=True, kw_only=True)
class BatchNormalizationBackward(_NormalizationBackward):
    """`diff_src` from `src`, `mean`, `variance`, `diff_dst` and any `scale`.

    It also gives `diff_scale` and `diff_shift` for the flags that are set, unless `prop_kind` is `backward_data`.

    >>> op = dnnl.ops.BatchNormalizationForward(src=dnnl.MemoryDesc((2, 3)), prop_kind="forward_training")
    >>> list(dnnl.PrimitiveDesc(dnnl.ops.BatchNormalizationBackward(forward=dnnl.PrimitiveDesc(op))).inputs)
    ['src', 'mean', 'variance', 'diff_dst']
    """

    _of = BatchNormalizationForward


@dataclass(frozen=True, kw_only=True)
class LayerNormalizationBackward(_NormalizationBackward):
    """The gradients of `LayerNormalizationForward`, with the arguments of `BatchNormalizationBackward`.

    >>> op = dnnl.ops.LayerNormalizationForward(src=dnnl.MemoryDesc((2, 3)), prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LayerNormalizationBackward(forward=dnnl.PrimitiveDesc(op))).inputs["mean"].dims
    (2,)
    """

    _of = LayerNormalizationForward


@dataclass(frozen=True, kw_only=True)
class GroupNormalizationBackward(_NormalizationBackward):
    """The gradients of `GroupNormalizationForward`, with the arguments of `BatchNormalizationBackward`.

    >>> op = dnnl.ops.GroupNormalizationForward(src=dnnl.MemoryDesc((1, 8, 4)), groups=2, prop_kind="forward_training")
    >>> if forward := dnnl.PrimitiveDesc.create(op, allow_empty=True):  # None before oneDNN 3.3
    ...     backward = dnnl.Primitive(dnnl.ops.GroupNormalizationBackward(forward=forward))
    """

    _of = GroupNormalizationForward


@dataclass(frozen=True, kw_only=True)
class LrnForward(Operation):
    """`dst = src * (k + alpha / n * Σ src²) ** -beta`, over n neighbours in `src` (N, C, *spatial).

    The neighbours are `local_size` channels for `across_channels`, or that many along each spatial axis for
    `within_channel`.

    >>> x = np.ones((1, 1, 1, 1), np.float32)
    >>> dnnl.Primitive(dnnl.ops.LrnForward(src=x, local_size=1, alpha=1, beta=1))(src=x)["dst"].item()
    0.5
    """

    _record, _driver = problems.Lrn, "lrn"
    _algorithms, _inputs = "lrn_", "src"

    src: Tensor
    dst: Tensor | None = None
    local_size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    algorithm: Algorithm | str = "across_channels"
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Lrn) -> None:
        problem.rank("src", 2, 5, "(N, C, *spatial)")
        problem.dst_like_src()
        if not 1 <= problem.local_size <= 1024:
            raise ArgumentError(f"local_size must be from 1 to 1024, not {problem.local_size}")

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="nhwc"), "local_size": 5}


@dataclass(frozen=True, kw_only=True)
class LrnBackward(Backward):
    """`diff_src` from `src`, `diff_dst` and the forward's `workspace`, if it has one.

    >>> op = dnnl.ops.LrnForward(src=dnnl.MemoryDesc((1, 8, 2, 2)), local_size=3, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LrnBackward(forward=dnnl.PrimitiveDesc(op))).local_size
    3
    """

    _of, _inputs, _outputs = LrnForward, "src diff_dst", "diff_src"

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class SoftmaxForward(Operation):
    """Softmax along `axis` of `src`, or with the algorithm `log` its logarithm.

    >>> x = np.zeros((1, 4), np.float32)
    >>> dnnl.Primitive(dnnl.ops.SoftmaxForward(src=x, axis=1))(src=x)["dst"].tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """

    _record, _driver = problems.Softmax, "softmax"
    _algorithms, _inputs, _in_place = "softmax_", "src", ("src",)

    src: Tensor
    dst: Tensor | None = None
    axis: int
    algorithm: Algorithm | str = "accurate"
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Softmax) -> None:
        problem.dst_like_src()
        problem.axis = as_axis(problem.axis, problem.src.dims)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_ROWS), "axis": 1}


@dataclass(frozen=True, kw_only=True)
class SoftmaxBackward(Backward):
    """`diff_src` from the forward's `dst` and `diff_dst`.

    >>> op = dnnl.ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 4)), axis=1, prop_kind="forward_training")
    >>> list(dnnl.PrimitiveDesc(dnnl.ops.SoftmaxBackward(forward=dnnl.PrimitiveDesc(op))).inputs)
    ['dst', 'diff_dst']
    """

    _of, _inputs, _outputs, _in_place = SoftmaxForward, "dst diff_dst", "diff_src", ("diff_dst",)

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    diff_dst: Tensor | None = None
