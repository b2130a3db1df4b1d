"""The one table of known oneDNN defects: which builds have each, on what condition, and with what effect.

The object level refuses a known crash and warns of a known wrong result. The array functions go around both.
Conformance runs turn the guards off, and use the table to label what they find.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from dnnl_ffi._operation import Problem
from dnnl_ffi.memory_desc import MemoryDesc

_guarded = ContextVar("guarded", default=True)
_NEWEST = (4,)  # a defect of the newest build that was run is assumed to last


@dataclass(frozen=True)
class Defect:
    """A way in which some builds fail on valid input. `PrimitiveDesc.defects` lists those that apply.

    >>> x = np.zeros((1, 8, 4), np.int32)
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2)
    >>> [defect.id for defect in dnnl.PrimitiveDesc(op).defects]
    ['pooling-s32-through-f32']
    """

    id: str
    """A stable name."""
    effect: Literal["crash", "wrong"]
    """Whether it ends the process or spoils the result."""
    summary: str
    """What goes wrong."""
    cure: str
    """How to avoid it."""
    # `problem.implementation` is None until a kernel is chosen, which some crashes do not wait for.
    _condition: Callable[[Problem], object] = field(repr=False)
    _since: tuple[int, ...] = field(default=(2,), repr=False)
    _before: tuple[int, ...] = field(default=_NEWEST, repr=False)

    def _applies(self, problem: Problem) -> bool:
        return self._since <= problem.library.version < self._before and bool(self._condition(problem))

    def __str__(self) -> str:
        return f"{self.summary} (known defect {self.id}): {self.cure}"


def _is_augru(problem: Problem) -> bool:
    return problem.family in ("augru", "lbr_augru")


def _runs_on(problem: Problem, kernel: str) -> bool:
    return kernel in (problem.implementation or "")


def _reduced(problem: Problem) -> int:
    """How many elements go into each result of a reduction."""
    return int(math.prod(problem.src.dims) // max(math.prod(problem.dst.dims), 1))


def _integer_reduction_can_wrap(problem: Problem) -> bool:
    if problem.name != "reduction" or problem.src.data_type not in ("s8", "u8") or not _runs_on(problem, "ref"):
        return False
    if problem.algorithm == "reduction_mul":
        return _reduced(problem) > 3
    return problem.algorithm in ("reduction_sum", "reduction_mean") and _reduced(problem) * 255 >= 2**31


def _is_recurrent(problem: Problem) -> bool:
    return problem.src_layer is not None


def _rows_overlap(role: str, desc: MemoryDesc) -> bool:
    """Whether a recurrent cell's tensor has a layout that it accepts and then misreads."""
    if 0 in desc.dims or desc.format_kind != "blocked":
        return False
    is_state = "src_" in role or "dst_" in role
    return desc._is_broadcast or (is_state and (bool(desc.inner_blocks) or desc.strides[-2] < desc.dims[-1]))


def _has_stride_0(desc: MemoryDesc) -> bool:
    return 0 in desc.strides and 0 not in desc.dims


def _differ(first: MemoryDesc, second: MemoryDesc) -> bool:
    return first.format_kind == second.format_kind == "blocked" and first != second


def _has_post_ops(problem: Problem) -> bool:
    return bool(problem.attributes and problem.attributes.post_ops)


DEFECTS = (
    Defect(
        "augru-backward-gradient",
        "wrong",
        "AUGRU's backward is not the gradient of its forward",
        "do not train with it",
        lambda p: _is_augru(p) and p.prop_kind == "backward",
    ),
    Defect(
        "augru-old-formula",
        "wrong",
        "AUGRU's forward uses the update gate 1 - a*u, not (1 - a)*u",
        "use oneDNN 2.6.3 or later",
        lambda p: _is_augru(p) and p.prop_kind != "backward",
        _before=(2, 6, 1),
    ),
    Defect(
        "lbr-augru-brgemm-attention",
        "wrong",
        "the brgemm kernel of linear-before-reset AUGRU gives rows the attention of other rows",
        "give the weights the layout ldigo",
        lambda p: p.name == "lbr_augru_forward" and _runs_on(p, "brgemm"),
    ),
    Defect(
        "augru-attention-layout",
        "wrong",
        "AUGRU reads attention as dense tnc, whatever its layout",
        "give attention the layout tnc",
        lambda p: _is_augru(p) and p.attention.format_kind != "any" and p.attention != p.attention._like("tnc"),
    ),
    Defect(
        "augru-state-in-place",
        "wrong",
        "AUGRU overwrites its state while reading it when dst_iter is src_iter",
        "give dst_iter a buffer of its own",
        lambda p: _is_augru(p) and p.in_place,
    ),
    Defect(
        "lbr-augru-empty",
        "crash",
        "linear-before-reset AUGRU divides by zero when N, C or H is 0",
        "skip the call",
        lambda p: p.family == "lbr_augru" and 0 in (*p.src_layer.dims[1:], *p.weights_iter.dims),
        _since=(3, 3),
    ),
    Defect(
        "rnn-empty",
        "crash",
        "some recurrent kernels divide by zero when L, N, C or H is 0",
        "skip the call",
        lambda p: _is_recurrent(p) and 0 in (*p.src_layer.dims[1:], *p.weights_iter.dims),
    ),
    Defect(
        "rnn-row-stride",
        "crash",
        "recurrent kernels step from row to row by the batch's stride, even where it is shorter than a row",
        "give the tensors dense layouts, such as tnc and ldnc",
        lambda p: _is_recurrent(p) and any(_rows_overlap(*tensor) for tensor in p.tensors().items()),
    ),
    Defect(
        "pooling-empty-output",
        "crash",
        "pooling divides by zero when a spatial size of its output is 0",
        "use a smaller kernel or more padding",
        lambda p: p.family == "pooling" and 0 in p.dst.dims[2:] and 0 not in p.src.dims,
    ),
    Defect(
        "pooling-offset-overflow",
        "crash",
        "pooling's JIT kernel overflows 32-bit offsets in a row of 2 GiB",
        "pool the row in pieces",
        lambda p: p.family == "pooling" and _runs_on(p, "jit") and p.src.dims[1] * p.src.dims[-1] * 4 >= 2**31,
    ),
    Defect(
        "pooling-s32-sum-wraps",
        "wrong",
        "the JIT kernel of s32 average pooling wraps when a window's sum passes 2**31",
        "keep window sums below that",
        lambda p: (
            p.family == "pooling" and p.src.data_type == "s32" and p.algorithm != "pooling_max" and _runs_on(p, "jit")
        ),
    ),
    Defect(
        "pooling-s32-through-f32",
        "wrong",
        "s32 max pooling rounds values past 2**24 to f32",
        "keep values below that",
        lambda p: p.family == "pooling" and p.src.data_type == "s32" and p.algorithm == "pooling_max",
    ),
    Defect(
        "reduction-integer-wraps",
        "wrong",
        "the reference kernel accumulates 8-bit sums and products in 32 bits, which wrap",
        "reorder src to f32 first",
        _integer_reduction_can_wrap,
    ),
    Defect(
        "reduction-broadcast-dst",
        "crash",
        "a reduction whose src has a stride of 0 chooses a dst that is too small",
        "give dst a definite layout",
        lambda p: p.name == "reduction" and p.src._is_broadcast and p.dst.format_kind == "any",
    ),
    Defect(
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "inner-product-broadcast",
        "crash",
        "an inner product divides by its tensors' strides, which may be 0",
        "pass dense copies",
        lambda p: p.family == "inner_product" and any(_has_stride_0(desc) for desc in p.tensors().values()),
    ),
    Defect(
        "deconvolution-gaps",
        "crash",
        "the reference deconvolution sizes its copy of dst as if dst had no gaps",
        "give dst a dense layout",
        lambda p: p.name == "deconvolution_forward" and p.dst.format_kind == "blocked" and not p.dst._is_dense,
    ),
    Defect(
        "deconvolution-empty",
        "crash",
        "int8 deconvolution divides by zero when it has no channels",
        "skip the call",
        lambda p: p.family == "deconvolution" and p.src.data_type in ("s8", "u8") and 0 in p.weights.dims,
    ),
    Defect(
        "prelu-backward-empty",
        "crash",
        "PReLU's backward divides by zero when the weights are empty",
        "skip the call",
        lambda p: p.name == "prelu_backward" and 0 in p.weights.dims,
    ),
    Defect(
        "prelu-backward-layout",
        "crash",
        "PReLU's backward addresses each gradient by the layout of its tensor",
        "give weights and diff_weights one layout, and src, diff_src and diff_dst one",
        lambda p: (
            p.name == "prelu_backward"
            and any(map(_differ, (p.weights, p.src, p.src), (p.diff_weights, p.diff_src, p.diff_dst)))
        ),
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        lambda p: (
            p.name == "softmax_backward"
            and p.diff_dst.padded_dims != p.diff_dst.dims
            and 0 < p.diff_src.size < p.diff_dst.size
        ),
    ),
    Defect(
        "eltwise-many-dims",
        "crash",
        "the reference eltwise kernel addresses only 5 dims, unless its tensors are dense and it has no post-ops",
        "reshape the tensors to 5 dims",
        lambda p: (
            p.family == "eltwise"
            and len(p.src.dims) > 5
            and _runs_on(p, "ref")
            and (_has_post_ops(p) or not all(desc._is_dense for desc in p.tensors().values() if desc.strides))
        ),
    ),
    Defect(
        "group-normalization-2d",
        "crash",
        "group normalization takes the channels of an (N, C) tensor for a spatial axis too",
        "give src the dims (N, C, 1)",
        lambda p: p.family == "group_normalization" and len(p.src.dims) == 2,
        _since=(3, 3),
    ),
)


def find(problem: Problem) -> tuple[Defect, ...]:
    return tuple(defect for defect in DEFECTS if defect._applies(problem))


def guarded() -> bool:
    return _guarded.get()


@contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Let known defects happen. Sizes, types and layouts are still checked."""
    token = _guarded.set(False)
    try:
        yield
    finally:
        _guarded.reset(token)
