"""Known defects of the recurrent cells."""

from __future__ import annotations

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._defect import Defect, runs_on
from dnnl_ffi.memory_desc import MemoryDesc


def _is_augru(problem: Problem) -> bool:
    return problem.family in ("augru", "lbr_augru")


def _is_recurrent(problem: Problem) -> bool:
    return problem.src_layer is not None


def _rows_overlap(role: str, desc: MemoryDesc) -> bool:
    """Whether a recurrent cell's tensor has a layout that it accepts and then misreads."""
    if 0 in desc.dims or desc.format_kind != "blocked":
        return False
    is_state = "src_" in role or "dst_" in role
    return desc._is_broadcast or (is_state and (bool(desc.inner_blocks) or desc.strides[-2] < desc.dims[-1]))


def _whole_vectors(count: int) -> int:
    """Recurrent kernels pad their rows to this."""
    return -(-count // 16) * 16


def _is_transposed_projection(problem: Problem) -> bool:
    src = problem.src
    return len(src.dims) == 4 and src.data_type != "s8" != problem.dst.data_type and src != src._like("ldio")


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
        lambda p: p.name == "lbr_augru_forward" and runs_on(p, "brgemm"),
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
        "rnn-backward-no-state",
        "wrong",
        "without src_iter, a left-to-right RNN or LSTM computes its last layer's diff_weights_iter from the wrong step",
        "pass a src_iter of zeros",
        lambda p: (
            p.name in ("vanilla_rnn_backward", "lstm_backward") and p.direction == "left2right" and not p.src_iter
        ),
    ),
    Defect(
        "rnn-int8-sum-shift",
        "wrong",
        "an 8-bit bidirectional_sum adds the two directions with their shifts, and saturates",
        "use bidirectional_concat, and add the halves",
        lambda p: p.direction == "bidirectional_sum" and p.src_layer.data_type in ("u8", "s8"),
    ),
    Defect(
        "lstm-wide-projection",
        "wrong",
        "an LSTM whose projection is over 4 times as wide as its cell gives wrong gradients",
        "use oneDNN 3.13 or later",
        lambda p: p.name == "lstm_backward" and p.weights_iter.dims[2] > _whole_vectors(4 * p.weights_iter.dims[4]),
        _before=(3, 13),
    ),
    Defect(
        "rnn-fpmath-isa",
        "crash",
        "with an fpmath_mode, an f32 recurrent cell gets an AVX-512 kernel on a CPU that lacks AVX-512",
        "leave fpmath_mode out, or use oneDNN 3.13",
        lambda p: _is_recurrent(p) and runs_on(p, "avx512") and not p.library.isa.startswith(("avx512", "avx10")),
        _before=(3, 13),
    ),
    Defect(
        "gru-backward-scratchpad",
        "crash",
        "the backward of GRU and AUGRU overruns a buffer in its scratchpad when C is over 3 times H",
        "use the linear-before-reset cell, or oneDNN 3.2",
        lambda p: (
            p.name in ("gru_backward", "augru_backward")
            and p.src_layer.dims[2] > _whole_vectors(3 * p.weights_iter.dims[4])
        ),
        _since=(3, 3),
    ),
    Defect(
        "rnn-projection-transpose",
        "crash",
        "packing an LSTM's projection weights from another layout than the packed one's transposes into no buffer",
        "pack them from ldio",
        lambda p: p.name == "reorder" and p.dst.format_kind == "opaque" and _is_transposed_projection(p),
    ),
)
