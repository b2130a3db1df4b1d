"""Known defects of the recurrent cells."""

from __future__ import annotations

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import has_avx512
from dnnl_ffi.defects._defect import Defect, runs_on


def _is_augru(problem: Problem) -> bool:
    return problem.family in ("augru", "lbr_augru")


def _is_recurrent(problem: Problem) -> bool:
    return problem.src_layer is not None


def _rows_overlap(problem: Problem, role: str, desc: MemoryDesc) -> bool:
    """Whether a recurrent cell's tensor has a layout that it accepts and then misreads."""
    if 0 in desc.dims or desc.format_kind != "blocked":
        return False
    if "src_" not in role and "dst_" not in role:
        return desc._is_broadcast
    if desc.inner_blocks:
        return True
    stride, row = desc.strides[-2], desc.dims[-1]
    if not role.startswith("src_"):
        return desc._is_broadcast or stride < row
    # The other inputs are copied first, or take part in no matrix product.
    multiplied = problem.direction == "left2right" and (role == "src_layer" or (role == "src_iter" and stride > 0))
    return multiplied and stride < row


def padded_row(count: int) -> int:
    """The f32 elements that recurrent kernels set aside for a row: whole cache lines, but no multiple of 256."""
    padded = -(-count // 16) * 16
    return padded + 16 * (padded % 256 == 0)


def _steps_follow_rows(desc: MemoryDesc) -> bool:
    """Whether all steps of a sequence form one matrix."""
    return desc.format_kind != "blocked" or desc.strides[0] == desc.strides[1] * desc.dims[1]


def _merges_steps(problem: Problem) -> bool:
    """Whether a backward pass gets its weights' gradients by one product over all steps of the caller's tensors."""
    backward = problem.prop_kind == "backward" and problem.direction == "left2right"
    return backward and not runs_on(problem, "brgemm") and _steps_follow_rows(problem.dst_layer)


def _projection_outgrows_gates(problem: Problem) -> bool:
    _, _, width, gates, hidden = problem.weights_iter.dims
    return problem.src_layer.dims[1] > 1 and padded_row(width) > padded_row(gates * hidden)


def _input_outgrows_gates(problem: Problem) -> bool:
    (_, rows, channels), hidden = problem.src_layer.dims, problem.weights_iter.dims[4]
    return bool((rows - 1) * padded_row(channels) + hidden > rows * padded_row(3 * hidden))


def _is_transposed_projection(problem: Problem) -> bool:
    src = problem.src
    return len(src.dims) == 4 and src.data_type != "s8" != problem.dst.data_type and src != src._like("ldio")


def _takes_floats_for_bytes(problem: Problem) -> bool:
    return problem.src_layer.data_type == "f32" and runs_on(problem, "vnni")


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
        "AUGRU overwrites its state while reading it when T is 1 and dst_iter is src_iter",
        "give dst_iter a buffer of its own",
        lambda p: p.family == "augru" and p.in_place and p.src_layer.dims[0] == 1,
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
        "some recurrent kernels crash when L, N, C or H is 0, or when T is 0 and there is a last state to write",
        "skip the call",
        lambda p: _is_recurrent(p) and 0 in (*p.src_layer.dims[0 if p.dst_iter else 1 :], *p.weights_iter.dims),
    ),
    Defect(
        "rnn-row-stride",
        "crash",
        "recurrent kernels step from row to row by the batch's stride, even where it is shorter than a row",
        "give the tensors dense layouts, such as tnc and ldnc",
        lambda p: _is_recurrent(p) and any(_rows_overlap(p, *tensor) for tensor in p.tensors().items()),
    ),
    Defect(
        "rnn-backward-no-state",
        "wrong",
        "without src_iter, a left-to-right RNN or LSTM computes its last layer's diff_weights_iter from the wrong step",
        "pass a src_iter of zeros",
        lambda p: p.family in ("vanilla_rnn", "lstm") and _merges_steps(p) and not p.src_iter,
    ),
    Defect(
        "rnn-backward-src-layout",
        "crash",
        "a left-to-right backward pass reads src_layer as tnc, and so past its end, if dst_layer is tnc",
        "give src_layer and dst_layer one layout",
        lambda p: _merges_steps(p) and p.src_layer.dims[0] > 1 and not _steps_follow_rows(p.src_layer),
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
        lambda p: p.name == "lstm_backward" and _projection_outgrows_gates(p),
        _before=(3, 13),
    ),
    Defect(
        "rnn-fpmath-isa",
        "crash",
        "with an fpmath_mode, an f32 recurrent cell gets the AVX-512 kernel for 8-bit data, whatever the CPU",
        "leave fpmath_mode out, or use oneDNN 3.13",
        lambda p: _is_recurrent(p) and runs_on(p, "avx512") and (not has_avx512(p) or _takes_floats_for_bytes(p)),
        _before=(3, 13),
    ),
    Defect(
        "gru-backward-scratchpad",
        "crash",
        "the backward of GRU and AUGRU overruns a buffer in its scratchpad when C is over 3 times H",
        "use the linear-before-reset cell, or oneDNN 3.2",
        lambda p: p.name in ("gru_backward", "augru_backward") and _input_outgrows_gates(p),
        _since=(3, 3),
    ),
    Defect(
        "rnn-projection-transpose",
        "crash",
        "packing an LSTM's projection weights from another layout than the packed one's transposes into no buffer",
        "pack them from ldio",
        lambda p: p.name == "reorder" and p.dst.format_kind == "opaque" and _is_transposed_projection(p),
    ),
    Defect(
        "lstm-16-bit-projection",
        "crash",
        "the bf16 and f16 brgemm LSTM reads its projection weights in another layout than the one that it asks for",
        "use f32, or another implementation",
        lambda p: p.weights_projection and runs_on(p, "brgemm") and p.src_layer.data_type in ("bf16", "f16"),
    ),
)
