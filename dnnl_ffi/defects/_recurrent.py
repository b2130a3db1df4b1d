"""Defects of the recurrent cells."""

from __future__ import annotations

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Augru, Lstm, Recurrent, Reorder
from dnnl_ffi.defects._conditions import is_int8, runs_on
from dnnl_ffi.defects._defect import AVX512, BACKWARD, FORWARD, Defect, When, wrong_values


def _rows_overlap(problem: Recurrent, role: str, desc: MemoryDesc) -> bool:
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


def _merges_steps(problem: Recurrent) -> bool:
    """Whether a backward pass gets its weights' gradients by one product over all steps of the caller's tensors."""
    return (
        problem.direction == "left2right" and not runs_on(problem, "brgemm") and _steps_follow_rows(problem.dst_layer)
    )


def _projection_outgrows_gates(problem: Recurrent) -> bool:
    _, _, width, gates, hidden = problem.weights_iter.dims
    return problem.src_layer.dims[1] > 1 and padded_row(width) > padded_row(gates * hidden)


def _input_outgrows_gates(problem: Recurrent) -> bool:
    (_, rows, channels), hidden = problem.src_layer.dims, problem.weights_iter.dims[4]
    return bool((rows - 1) * padded_row(channels) + hidden > rows * padded_row(3 * hidden))


def _is_transposed_projection(problem: Reorder) -> bool:
    src = problem.src
    return len(src.dims) == 4 and src.data_type != "s8" != problem.dst.data_type and src != src._like("ldio")


def _takes_floats_for_bytes(problem: Recurrent) -> bool:
    return problem.src_layer.data_type == "f32" and runs_on(problem, "vnni")


DEFECTS = (
    Defect(
        "augru-backward-gradient",
        "wrong",
        "AUGRU's backward is not the gradient of its forward",
        "use dnnl_ffi.augru_backward, or dnnl_ffi.torch.AUGRU in PyTorch",
        When(Augru, ops=BACKWARD),
    ),
    Defect(
        "augru-old-formula",
        "wrong",
        "AUGRU's forward uses the update gate 1 - a*u, not (1 - a)*u",
        "use oneDNN 2.6.3 or later",
        When(Augru, ops=FORWARD, before=(2, 6, 1)),
    ),
    Defect(
        "lbr-augru-brgemm-attention",
        "wrong",
        "the brgemm kernel of linear-before-reset AUGRU gives rows the attention of other rows",
        "give the weights the layout ldigo",
        When(Augru, ops="lbr_augru_forward", kernels="brgemm"),
    ),
    Defect(
        "augru-attention-layout",
        "wrong",
        "AUGRU reads attention as dense tnc, whatever its layout",
        "give attention the layout tnc",
        When(Augru, lambda p: p.attention.format_kind != "any" and p.attention != p.attention._like("tnc")),
    ),
    Defect(
        "augru-state-in-place",
        "wrong",
        "AUGRU overwrites its state while reading it when T is 1 and dst_iter is src_iter",
        "give dst_iter a buffer of its own",
        When(Augru, lambda p: p.in_place and p.src_layer.dims[0] == 1, ops="augru_.*"),
        kind="undocumented",
        basis="the guide to RNN offers no in-place operation",
    ),
    Defect(
        "lbr-augru-empty",
        "crash",
        "linear-before-reset AUGRU divides by zero when N, C or H is 0",
        "skip the call",
        When(Augru, lambda p: 0 in (*p.src_layer.dims[1:], *p.weights_iter.dims), ops="lbr_augru_.*", since=(3, 3)),
        _faults=("SIGFPE",),
    ),
    Defect(
        "rnn-empty",
        "crash",
        "some recurrent kernels crash when L, N, C or H is 0, or when T is 0 and there is a last state to write",
        "skip the call",
        When(Recurrent, lambda p: 0 in (*p.src_layer.dims[0 if p.dst_iter else 1 :], *p.weights_iter.dims)),
        _faults=("SIGFPE", "SIGSEGV"),
    ),
    Defect(
        "rnn-row-stride",
        "crash",
        "recurrent kernels step from row to row by the batch's stride, even where it is shorter than a row",
        "give the tensors dense layouts, such as tnc and ldnc",
        When(Recurrent, lambda p: any(_rows_overlap(p, *tensor) for tensor in p.tensors().items())),
        _faults=("SIGSEGV", "error"),
        kind="undocumented",
        basis="the guide to RNN lists only plain layouts, with rows that do not overlap",
    ),
    Defect(
        "rnn-backward-no-state",
        "wrong",
        "without src_iter, a left-to-right RNN or LSTM computes its last layer's diff_weights_iter from the wrong step",
        "pass a src_iter of zeros",
        When(Recurrent, lambda p: _merges_steps(p) and not p.src_iter, ops="(vanilla_rnn|lstm)_backward"),
    ),
    Defect(
        "rnn-backward-src-layout",
        "crash",
        "a left-to-right backward pass reads src_layer as tnc, and so past its end, if dst_layer is tnc",
        "give src_layer and dst_layer one layout",
        When(
            Recurrent,
            lambda p: _merges_steps(p) and p.src_layer.dims[0] > 1 and not _steps_follow_rows(p.src_layer),
            ops=BACKWARD,
        ),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "rnn-int8-sum-shift",
        "wrong",
        "an 8-bit bidirectional_sum adds the two directions with their shifts, and saturates",
        "use bidirectional_concat, and add the halves",
        When(Recurrent, lambda p: p.direction == "bidirectional_sum" and is_int8(p.src_layer)),
        kind="intended",
        basis="benchdnn's reference adds the shifted values and saturates them too",
    ),
    Defect(
        "lstm-wide-projection",
        "wrong",
        "an LSTM whose projection is over 4 times as wide as its cell gives wrong gradients",
        "use oneDNN 3.13 or later",
        When(Lstm, _projection_outgrows_gates, ops=BACKWARD, before=(3, 13)),
    ),
    Defect(
        "rnn-fpmath-isa",
        "crash",
        "with an fpmath_mode, an f32 recurrent cell gets the AVX-512 kernel for 8-bit data, whatever the CPU",
        "leave fpmath_mode out, or use oneDNN 3.13",
        When(
            Recurrent,
            lambda p: not AVX512.include(p.library.isa) or _takes_floats_for_bytes(p),
            kernels="avx512",
            before=(3, 13),
        ),
        _faults=("SIGSEGV", "SIGILL", "SIGTRAP"),
    ),
    Defect(
        "gru-backward-scratchpad",
        "crash",
        "the backward of GRU and AUGRU overruns a buffer in its scratchpad when C is over 3 times H",
        "use the linear-before-reset cell, or oneDNN 3.2",
        When(Recurrent, _input_outgrows_gates, ops="(gru|augru)_backward", since=(3, 3)),
        _faults=("SIGSEGV", "error", "write out of bounds"),  # it overwrites a table of pointers
    ),
    Defect(
        "rnn-projection-transpose",
        "crash",
        "packing an LSTM's projection weights from another layout than the packed one's transposes into no buffer",
        "pack them from ldio",
        When(Reorder, lambda p: p.dst.format_kind == "opaque" and _is_transposed_projection(p)),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "lstm-16-bit-projection",
        "crash",
        "the bf16 and f16 brgemm LSTM reads its projection weights in another layout than the one that it asks for",
        "use f32, or another implementation",
        When(Lstm, lambda p: p.weights_projection and p.src_layer.data_type in ("bf16", "f16"), kernels="brgemm"),
        _faults=("write out of bounds", *wrong_values("dst_layer", "dst_iter", "dst_iter_c")),
        kind="undocumented",
        basis="the guide to RNN says that projection is not supported in bf16 or f16",
    ),
)
