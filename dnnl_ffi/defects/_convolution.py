"""Defects of convolution and deconvolution."""

from __future__ import annotations

import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Convolution
from dnnl_ffi.defects._conditions import (
    broadcast_axes,
    gapped,
    is_int8,
    is_padded,
    operands,
    post_ops_of,
    runs_on,
    runs_on_gemm,
)
from dnnl_ffi.defects._defect import (
    AVX512_KERNEL,
    BACKWARD_WEIGHTS,
    FORWARD,
    GEMM_KERNEL,
    Cpus,
    Defect,
    When,
    wrong_values,
)

# Each pair runs on the same kernels.
_CORRELATING = "convolution_forward|deconvolution_backward_data"
_TRANSPOSED = "deconvolution_forward|convolution_backward_data"
_MIN_L2_BYTES = 256 * 1024  # for one core, on any CPU with AVX2
_MAX_UNROLLED_PIXELS = 32


def convolved(problem: Convolution) -> tuple[str, int]:
    """The role that a convolution's kernel takes as its src, and the axis of the weights for that tensor's channels.

    The backward of a deconvolution runs on such kernels, with src and dst the other way round.
    """
    rank = len(problem.src.dims)
    return ("src", 1 - rank) if problem.family == "convolution" else ("diff_dst", -rank)


def _overreads_channels(problem: Convolution) -> bool:
    role, axis = convolved(problem)
    blocks, tail = divmod(problem.weights.dims[axis], 8)
    return bool(blocks and tail and problem.chosen[role].strides[1] == 1 and problem.weights.dims[-1] >= 5)


def varies_beyond_channels(problem: Convolution) -> bool:
    """Whether a post-op's element cannot be found from its channel and the size of one plane, as GEMM kernels do."""
    right = [set()] if math.prod(problem.dst.dims[2:-2]) > 1 else [set(), {1}]
    return any(axes not in right for axes in broadcast_axes(problem))


def _depthwise_vector(problem: Convolution) -> int:
    """How many channels fill a vector, if this is an int8 depthwise convolution without AVX-512. Otherwise 0."""
    if len(problem.weights.dims) == len(problem.src.dims):
        return 0
    isa = problem.implementation.partition("uni_int8:")[2]
    return {"avx2": 8, "avx2_vnni": 8, "sse41": 4}.get(isa, 0) if problem.weights.dims[1:3] == (1, 1) else 0


def depthwise_tail(problem: Convolution) -> int:
    """How many of its channels come after the last whole vector."""
    vector = _depthwise_vector(problem)
    return vector and int(problem.weights.dims[0] % vector)


def _overwrites_zero_point(problem: Convolution) -> bool:
    """The kernel puts the bias's factor in the register after its sums. With 9 sums, that one holds the zero point."""
    vector = _depthwise_vector(problem)
    if not vector or problem.src.data_type != "s8" or "src" not in problem.attributes.zero_points:
        return False
    keeps_src_in_registers = problem.strides[-1] < problem.weights.dims[-1] < 4 and not problem.dilation[-1]
    vectors = math.ceil(problem.weights.dims[0] / vector)
    at_once = next(count for count in (4, 3, 2, 1) if vectors % count == 0)
    sums = at_once * min(9 // at_once, problem.dst.dims[-1])
    return sums == 9 and not keeps_src_in_registers


def _has_no_register_for_scale(problem: Convolution) -> bool:
    """The kernel has no register left when it keeps 14 sums.

    It keeps that many for 1 or 2 vectors of channels. Threads that share a row can cut more channels down to that.
    """
    if all(op.scale == 1 for op in post_ops_of(problem, post_ops.Sum)):
        return False
    batch, channels, *rows, width = problem.dst.dims
    narrow = channels <= 16 or batch * math.prod(rows) % problem.library._get_threads()
    return bool(narrow and width >= (7 if channels > 8 else 14))


def _adds_misaligned_dst(problem: Convolution) -> bool:
    channels, is_blocked = problem.dst.dims[1], problem.chosen["dst"].inner_blocks
    return bool(post_ops_of(problem, post_ops.Sum) and not is_blocked and channels > 4 and channels % 4)


def _outgrows_copy_of_src(problem: Convolution) -> bool:
    """The kernel copies the pixels that the stride picks, and steps through its copy as if each filled a vector."""
    role, axis = convolved(problem)
    src, narrow = problem.chosen[role], problem.weights.dims[axis] < (16 if runs_on(problem, "avx512") else 8)
    return bool(narrow and len(src.dims) < 5 and not src.inner_blocks and max(problem.strides) > 1)


def skips_rows(problem: Convolution, gap: int) -> bool:
    """Whether an int8 deconvolution has a row or plane that lies `gap` or more past the last one that a tap reaches."""
    if not is_int8(problem.src) or runs_on_gemm(problem):
        return False
    for axis in range(-2, 1 - len(problem.src.dims), -1):
        stride, first = problem.strides[axis], problem.padding_l[axis]
        farthest = min(first % stride + problem.dst.dims[axis], stride)
        if farthest - problem.weights.dims[axis] >= gap:
            return True
    return False


def is_compensated(problem: Convolution) -> bool:
    """Whether the kernel shifts src, and makes up for that with sums of the weights."""
    return bool(problem.src.data_type == "s8" or "src" in problem.attributes.zero_points)


def _outgrows_copy_of_dst(problem: Convolution) -> bool:
    """The deconvolution that is built on a convolution works in a copy of dst if there is a bias or an attribute."""
    attributes = problem.attributes
    copies = problem.bias or attributes.post_ops or attributes.scales or attributes.zero_points
    return bool(copies) and not problem.chosen["dst"]._is_dense


def _ignores_stride_of_batch(problem: Convolution) -> bool:
    """GEMM kernels for floats use the batch's stride only for row-major data: forward, or backward without groups."""
    if not (roles := gapped(problem, "src", "dst")):
        return False
    if not runs_on_gemm(problem) or is_int8(problem.chosen[roles[0]]) or runs_on(problem, "s8"):
        return runs_on(problem, "brgconv_strided")
    if problem.name.endswith("weights") or problem.chosen[roles[0]].strides[1] == 1:
        return True
    is_forward = problem.name in ("convolution_forward", "deconvolution_backward_data")
    return not is_forward and len(problem.weights.dims) > len(problem.src.dims)


def _int8_gemm_misreads(problem: Convolution) -> bool:
    given = problem.chosen["src" if problem.family == "deconvolution" else "diff_dst"]
    # The kernel then lays its weights out for row-major data, but still reads them as (*kernel, output, group, input).
    weights, first = problem.chosen["weights"], len(problem.weights.dims) - len(problem.src.dims)
    output, summed = (first, first + 1) if problem.family == "deconvolution" else (first + 1, first)
    order = [*range(first + 2, len(weights.dims)), output, *range(first), summed]
    channels_last = [*range(2, len(given.dims)), 1]
    return is_int8(given) and not (_lies_in_order(weights, order) and _lies_in_order(given, channels_last))


def _lies_in_order(desc: MemoryDesc, axes: list[int]) -> bool:
    """Whether these axes go from outer to inner. Those of size 1 may be anywhere."""
    strides = [desc.strides[axis] for axis in axes if desc.dims[axis] > 1]
    return strides == sorted(strides, reverse=True)


def _strides_past_row(problem: Convolution) -> bool:
    """The kernel for up to 4 channels loads each row a second time, from one stride further on."""
    src = problem.chosen[convolved(problem)[0]]
    return bool(src.dims[1] <= 4 and not src.inner_blocks and problem.strides[-1] > src.dims[-1])


def _widens_weights_only(problem: Convolution) -> bool:
    """Whether a brgemm kernel takes f32 data and 16-bit weights to a 16-bit result."""
    roles = ("src", "weights", "dst") if problem.name.endswith("forward") else ("diff_dst", "weights", "diff_src")
    given, weights, result = (problem.chosen[role].data_type for role in roles)
    return given == "f32" and weights == result != "f32"


def _packs_weights_in_tiles(problem: Convolution) -> bool:
    """Whether the reorder from row-major weights may go by tiles of 8 by 8. One that halves them does not."""
    if not is_int8(problem.src) or not is_compensated(problem):
        return False
    if problem.src.data_type == "s8" and problem.library.isa in ("avx", "avx2", "avx512_core"):
        return False
    weights = problem.chosen["weights"]
    steps = [stride for size, stride in zip(weights.dims, weights.strides, strict=True) if size > 1]
    return steps[-1:] == [8] and math.prod(weights.dims) % 64 == 0


def _may_split_window_by_rows(problem: Convolution) -> bool:
    """The kernel may take one row or plane of the window at a time. If the stride skips one, its last step goes wrong.

    It splits the window only if the window's weights and pixels, for one block of channels, overflow the L2 cache.
    """
    role = "src" if problem.name.endswith("forward") else "diff_dst"
    data, weights = problem.chosen[role], problem.chosen["weights"]
    # The kernel named conv:any applies a bias and post-ops itself, afterwards.
    has_extras = (problem.bias and role == "src") or problem.attributes.post_ops
    if weights.data_type == "f32" and (not has_extras or runs_on(problem, "conv:any")):
        return False
    rank = len(data.dims)
    *rows, columns = weights.dims[2 - rank :]
    if not any(size > 1 and stride > 1 for size, stride in zip(rows, problem.strides[:-1], strict=True)):
        return False
    first = len(weights.dims) - rank
    produced, summed = (first, first + 1) if role == "src" else (first + 1, first)
    block = math.prod(size for axis, size in weights.inner_blocks if axis == produced)
    pixels = min(data.dims[-1], _MAX_UNROLLED_PIXELS * problem.strides[-1] + columns * (problem.dilation[-1] + 1))
    elements = math.prod(rows) * weights.padded_dims[summed] * (columns * block + pixels)
    sums = 2 * 4 * _MAX_UNROLLED_PIXELS * block  # in f32, and perhaps in a buffer too
    return bool(elements * dtype_of(weights.data_type).itemsize + sums >= _MIN_L2_BYTES)


DEFECTS = (
    Defect(
        "convolution-backward-halved",
        "wrong",
        "without VNNI, the GEMM kernel for an s8 diff_src halves the weights, and does not double the result",
        "give diff_src another data type",
        When(
            Convolution,
            lambda p: p.diff_src.data_type == "s8",
            ops="convolution_backward_data",
            kernels="x64:gemm",
            cpus=Cpus("without AVX-512 VNNI", lambda isa: not isa.startswith(("avx512_core_", "avx10"))),
            since=(2, 6),
        ),
        kind="undocumented",
        basis="the guide to convolution lists no backward pass with an 8-bit diff_src",
    ),
    Defect(
        "convolution-backward-strided-copy",
        "crash",
        "a strided 1x1 backward for weights overruns its copy of a channels-last src that is narrower than a vector",
        "give src and dst the layout any",
        When(Convolution, _outgrows_copy_of_src, ops=BACKWARD_WEIGHTS, kernels="jit_1x1:avx"),
        _faults=("write out of bounds", "dirty padding"),
    ),
    Defect(
        "convolution-batch-gaps",
        "crash",
        "GEMM and strided backward kernels accept gaps between the images of a batch, and then ignore them",
        "give src and dst dense layouts, or the layout any",
        When(Convolution, _ignores_stride_of_batch, kernels=f"{GEMM_KERNEL}|brgconv_strided", since=(3, 7)),
        _faults=("write between elements", *wrong_values("diff_src")),
    ),
    Defect(
        "convolution-channel-tail",
        "wrong",
        "for a channels-last src and a kernel 5 or more wide, AVX2 convolution reads too many channels, then too few",
        "use a multiple of 8 input channels, or the layout any",
        When(Convolution, _overreads_channels, ops=_CORRELATING, kernels="jit:avx2", before=(2, 6)),
    ),
    Defect(
        "convolution-depthwise-padding",
        "wrong",
        "depthwise convolution leaves a binary post-op's result for 0 and 0 in the padding of a blocked dst",
        "use a layout without padding",
        When(
            Convolution,
            lambda p: is_padded(p.chosen["dst"]) and operands(p, ("binary_eq", "binary_ge", "binary_le", "binary_div")),
            ops="convolution_forward",
            kernels="jit_dw:avx",
        ),
        _faults=("dirty padding",),
    ),
    Defect(
        "convolution-depthwise-post-op",
        "wrong",
        "int8 depthwise convolution reads a post-op's tensor for only one channel after the last whole vector",
        "use a multiple of 8 channels",
        When(
            Convolution,
            lambda p: depthwise_tail(p) > 1 and broadcast_axes(p),
            ops="convolution_forward",
            kernels="uni_int8:",
            before=(3, 5),
        ),
    ),
    Defect(
        "convolution-depthwise-scaled-sum",
        "crash",
        "the AVX2 depthwise convolution runs out of registers for a sum's scale, and takes one of AVX-512",
        "give the sum the scale 1",
        When(Convolution, _has_no_register_for_scale, kernels="brdgmm_dw:avx2", since=(3,), before=(3, 3)),
        _faults=("SIGILL",),
    ),
    Defect(
        "convolution-depthwise-sse41-sum",
        "crash",
        "the SSE4.1 depthwise convolution adds a channels-last dst with an instruction that needs alignment",
        "use a multiple of 4 channels, or the layout any",
        When(Convolution, _adds_misaligned_dst, ops="convolution_forward", kernels="jit_dw:sse41"),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "convolution-depthwise-zero-point",
        "wrong",
        "depthwise convolution of s8 overwrites the register that holds the zero point of src",
        "make src u8",
        When(
            Convolution,
            _overwrites_zero_point,
            ops="convolution_forward",
            kernels="uni_int8:",
            cpus=Cpus("without AVX-VNNI", lambda isa: not isa.startswith("avx2_vnni")),
            before=(3,),
        ),
    ),
    Defect(
        "convolution-gemm-post-op",
        "wrong",
        "the channels-last GEMM convolution reads a binary post-op's tensor as if it varied only by channel",
        "run the binary operation as a primitive of its own",
        When(
            Convolution,
            lambda p: p.src.data_type == "f32" and p.dst.strides[1:2] == (1,) and varies_beyond_channels(p),
            ops="convolution_forward",
            kernels=GEMM_KERNEL,
            before=(3, 2),
        ),
    ),
    Defect(
        "deconvolution-empty",
        "crash",
        "int8 deconvolution divides by zero, or reads out of bounds, when a tensor is empty",
        "skip the call",
        When(
            Convolution,
            lambda p: is_int8(p.src) and 0 in (*p.src.dims, *p.weights.dims, *p.dst.dims),
            ops="deconvolution_.*",
        ),
        _faults=("SIGFPE",),
    ),
    Defect(
        "deconvolution-gaps",
        "crash",
        "the reference deconvolution sizes its copy of dst as if dst had no gaps",
        "give dst a dense layout",
        When(Convolution, _outgrows_copy_of_dst, ops="deconvolution_forward", kernels="any"),
        _faults=("write out of bounds", *wrong_values("dst")),
    ),
    Defect(
        "deconvolution-row-compensation",
        "crash",
        "deconvolution of s8, or with a zero point, reads past its weights for adjacent rows that no tap reaches",
        "pad the kernel with zeros to the size of the stride",
        When(Convolution, lambda p: skips_rows(p, 2) and is_compensated(p), ops="deconvolution_forward", kernels="jit"),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "deconvolution-unreached-rows",
        "crash",
        "int8 deconvolution computes rows that no tap reaches from memory outside its tensors",
        "pad the kernel with zeros to the size of the stride",
        When(
            Convolution,
            lambda p: skips_rows(p, 1) and not is_compensated(p),
            ops="deconvolution_forward",
            kernels="jit",
            before=(3, 1),
        ),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "int8-gemm-backward-layout",
        "crash",
        "the int8 GEMM kernel of deconvolution, and of convolution's backward, takes row-major data for channels-last",
        "give src and dst the layout 'any'",
        When(Convolution, _int8_gemm_misreads, ops=_TRANSPOSED, kernels=GEMM_KERNEL, since=(3, 7)),
    ),
    Defect(
        "deconvolution-uneven-width",
        "wrong",
        "deconvolution of s8, or with a zero point, spoils columns if the stride does not divide dst's width",
        "make the width a multiple of the stride, or use another implementation",
        When(
            Convolution,
            lambda p: is_int8(p.src) and is_compensated(p) and p.dst.dims[-1] % p.strides[-1],
            ops="deconvolution_forward",
            kernels="brgconv_strided",
            since=(3, 13),
        ),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "convolution-16-bit-weights",
        "wrong",
        "AVX-512 brgemm convolution of f32 data with 16-bit weights gives wrong values in a 16-bit result",
        "make the result f32, or give the data the type of the weights",
        When(
            Convolution, _widens_weights_only, ops=".*_(forward|data)", kernels=f"brg.*({AVX512_KERNEL})", since=(3, 8)
        ),
        _faults=wrong_values("dst", "diff_src"),
        kind="undocumented",
        basis="the guide to convolution lists f32 data only with f32 weights",
    ),
    Defect(
        "convolution-backward-long-stride",
        "crash",
        "the bf16 backward for weights reads past the end of a src of 1 to 4 channels, narrower than the stride",
        "use f32, or another implementation",
        When(Convolution, _strides_past_row, ops=BACKWARD_WEIGHTS, kernels="jit_bf16:"),
        _faults=("SIGSEGV", *wrong_values("diff_weights")),
    ),
    Defect(
        "int8-gemm-weight-sums",
        "wrong",
        "the reorder into an int8 GEMM convolution's weights leaves out their sums if it transposes in tiles of 8 by 8",
        "use another implementation",
        When(
            Convolution,
            _packs_weights_in_tiles,
            ops="convolution_forward",
            kernels=GEMM_KERNEL,
            cpus=Cpus("AVX, or SVE from 256 bits", lambda isa: isa.startswith(("avx", "sve_256", "sve_512"))),
            before=(3, 10),
        ),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "deconvolution-split-window",
        "wrong",
        "with large weights, a strided deconvolution may lose its sums as it applies a bias, post-ops or a conversion",
        "give src and dst a row-major layout, or use oneDNN 3.3 or later",
        When(
            Convolution,
            _may_split_window_by_rows,
            ops=f"{FORWARD}|convolution_backward_data",
            kernels="brgconv_strided",
            since=(3,),
            before=(3, 3),
        ),
        _faults=("wrong elements in dst", "wrong elements in diff_src"),
    ),
)
