"""The known defects of pooling."""

import math

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Pooling
from dnnl_ffi.conformance.families.family import (
    EPSILON,
    EPSILON_16_BIT,
    LARGEST,
    LONG_MANTISSAS,
    Allowance,
    Arrays,
    Expected,
    Outputs,
)
from dnnl_ffi.conformance.families.pooling.reference import Windows, backward, forward, windows_of, winners
from dnnl_ffi.conformance.families.shared.addresses import offsets, read_at
from dnnl_ffi.conformance.families.shared.draws import Fields, binary
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, every_fourth_byte, post_ops_read
from dnnl_ffi.conformance.families.shared.post_ops import after_post_ops
from dnnl_ffi.conformance.families.shared.windows import Tap
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness, bf16, f32, s8, s32, u8, witness
from dnnl_ffi.conformance.runner.compare import stored
from dnnl_ffi.defects._pooling import wrong_steps


def _sum_wraps(failure: Failure[Pooling]) -> Outputs:
    windows = windows_of(failure.problem)
    total = (windows.fold(failure.inputs["src"], np.add, 0.0) + 2**31) % 2**32 - 2**31
    mean = total / windows.divisor(failure.problem)
    return {"dst": Expected(mean, 3 * EPSILON * np.abs(mean))}


def _rounded_to_f32(failure: Failure[Pooling]) -> Outputs:
    return failure.expected(src=failure.inputs["src"].astype(np.float32).astype(np.float64))


def _max_starts_at_zero(failure: Failure[Pooling]) -> Outputs:
    return failure.expected(src=np.maximum(failure.inputs["src"], 0))


def _operands_in_dst_layout(failure: Failure[Pooling]) -> Arrays:
    """What post-ops find if they read their tensors of dst's size at dst's offsets."""
    descs = failure.problem.chosen
    whole = {role: values for role, values in failure.post_op_inputs().items() if descs[role].dims == descs["dst"].dims}
    return {role: read_at(offsets(descs["dst"]), descs[role], values) for role, values in whole.items()}


def _wrong_windows(problem: Pooling) -> Windows:
    """The windows that `wrong_steps` gives a row. There may be too few or too many, and they may pass the row's end."""
    kernel, stride, size = problem.kernel[-1], problem.strides[-1], problem.src.dims[-1]
    counts: list[int] = []
    taps, start = [], 0
    for outputs, left, right in wrong_steps(problem) or ():
        for output in range(outputs):
            first, end = max(0, left - output * stride), kernel - max(0, right - (outputs - 1 - output) * stride)
            for number in range(first, min(end, size + left - output * stride)):
                element, column = start + output * stride - left + number, len(counts)
                taps.append(Tap(number, slice(column, column + 1), slice(element, element + 1)))
            counts.append(end - first)
        start += max(0, outputs * stride - left)
    right_windows = windows_of(problem)
    return Windows([*right_windows.axes[:-1], taps], [*right_windows.counts[:-1], np.array(counts, float)])


def _extended_rows(values: Array, desc: MemoryDesc, width: int) -> Array:
    """Each row, made `width` long with what follows it in memory. That is NaN outside the tensor."""
    step = desc.strides[-1]
    wanted = offsets(desc)[..., :1] + step * np.arange(width)
    if step == 1:  # the kernel works on a copy of a row-major tensor, in which another thread's copy follows each plane
        planes = wanted // math.prod(desc.dims[2:])
        wanted = np.where(planes == planes[..., :1], wanted, -1)
    return read_at(wanted, desc, values)


def _forward_steps(failure: Failure[Pooling]) -> Outputs:
    """Outputs past a row's end land on the next row, and stay there if another thread has done that one already."""
    problem, inputs, got = failure.problem, failure.inputs, failure.got["dst"]
    windows, width = _wrong_windows(problem), problem.dst.dims[-1]
    columns, made, is_max = np.arange(width), len(windows.counts[-1]), problem.algorithm == "pooling_max"
    src = _extended_rows(inputs["src"], problem.chosen["src"], problem.src.dims[-1] + made * problem.strides[-1])
    rows = np.maximum(forward(problem, src, windows).values, -LARGEST[problem.src.data_type] if is_max else -np.inf)
    values, spilled = np.full(got.shape, np.nan), rows[..., width:]
    values[..., :made] = rows[..., :width]
    nan_dropped = Allowance("", is_max & np.isnan(values) & (columns < made))
    if "pooling-post-op-layout" in failure.defects:
        inputs = inputs | _operands_in_dst_layout(failure)
    dst = Expected(values, np.nan_to_num(3 * EPSILON * np.abs(values)), allowances=[nan_dropped])
    outputs = allowing(after_post_ops(problem, inputs, dst), columns >= made, failure.before["dst"])
    unpredictable = bool(problem.attributes.post_ops) or np.isnan(spilled).any()
    landed = np.isin(got, [0, *stored(spilled, got.dtype).flat]) | unpredictable  # 0 comes from a block's padding
    return allowing(outputs, (columns < made - width) & landed)


def _backward_steps(failure: Failure[Pooling]) -> Outputs:
    """Gradients past the end of diff_dst's row come from the next row. Those past diff_src's race with the next row."""
    problem, inputs = failure.problem, failure.inputs
    windows, desc = _wrong_windows(problem), problem.chosen["diff_dst"]
    made, size = len(windows.counts[-1]), problem.src.dims[-1]
    diff_dst, found = _extended_rows(inputs["diff_dst"], desc, made), None
    if problem.algorithm == "pooling_max":
        found = _extended_rows(winners(problem, inputs["src"]), desc, made)
    from_outside = np.isnan(backward(problem, diff_dst, windows._replace(counts=[np.ones(made)]), None).values)
    overrun = np.arange(size) < max((tap.elements.stop for tap in windows.axes[-1]), default=0) - size
    return allowing({"diff_src": backward(problem, diff_dst, windows, found)}, from_outside | overrun)


def _wrong_steps(failure: Failure[Pooling]) -> Outputs:
    return _backward_steps(failure) if failure.problem.prop_kind == "backward" else _forward_steps(failure)


def _rounded_at_each_step(failure: Failure[Pooling]) -> Outputs:
    """Each gradient that is added to an element rounds the sum so far."""
    diff_dst, right = failure.inputs["diff_dst"], failure.expected()["diff_src"]
    count, total = (failure.expected(diff_dst=x)["diff_src"].values for x in (np.ones_like(diff_dst), np.abs(diff_dst)))
    error = np.maximum(count - 1, 0) * EPSILON_16_BIT[failure.problem.diff_src.data_type] * total
    return {"diff_src": right._replace(error=error)}


def _pooling(src: Tensor, kernel: int | tuple[int, int], *post_ops: Fields, **fields: object) -> Witness:
    return witness("PoolingForward", *post_ops, src=src, kernel=kernel, **{"algorithm": "max", "strides": 1} | fields)


_ABS: Fields = {"kind": "Eltwise", "algorithm": "abs"}
_ROW, _S32 = f32((1, 3, 4), "nwc"), s32((1, 8, 2), "nwc")
_ROW_MAJOR_POST_OP = _pooling(f32((1, 16, 4, 4)), 2, binary("add", (1, 16, 2, 2)), strides=2)

WITNESSES = {
    "acl-pooling-huge-window": _pooling(
        f32((1, 2, 1090, 1090), "nhwc"),
        1090,
        prop_kind="forward_inference",
        skipped_kernels=("jit",),
        suite="full",
        cpus=Cpu.ACL,
    ),
    "pooling-16-bit-indices": _pooling(bf16((1, 16, 16, 16), "nhwc"), 16, backward="PoolingBackward", cpus=Cpu.AVX512),
    "pooling-backward-16-bit-sums": _pooling(
        bf16((1, 16, 9, 9), "nhwc"),
        5,
        backward="PoolingBackward",
        fill=LONG_MANTISSAS,
        model=_rounded_at_each_step,
        cpus=Cpu.AVX512,
    ),
    "pooling-backward-gaps": _pooling(f32((2, 2, 4), (16, 8, 1)), 2, backward="PoolingBackward"),
    "pooling-byte-post-op": _pooling(
        f32((1, 7, 4), "nwc"),
        2,
        binary("add", (1, 7, 1), "s8"),
        model=lambda failure: post_ops_read(failure, every_fourth_byte(failure)),
    ),
    "pooling-empty-output": _pooling(f32((1, 2, 1), "nwc"), 2),
    "pooling-max-starts-at-dst": _pooling(
        s8((1, 1, 2)), 2, _ABS, dst=u8((1, 1, 1)), fill="negative", model=_max_starts_at_zero
    ),
    # This case takes 2 GiB.
    "pooling-offset-overflow": _pooling(
        f32((1, 8, 2**26 + 1), "nwc"), 1, strides=2**26, fill="channels", suite="full", cpus=Cpu.AVX2
    ),
    "pooling-post-op-layout": _pooling(
        _ROW,
        2,
        binary("add", (1, 3, 2)),
        strides=2,
        model=lambda failure: post_ops_read(failure, _operands_in_dst_layout(failure)),
    ),
    "pooling-row-major-post-op": _ROW_MAJOR_POST_OP._replace(cpus=Cpu.AVX512),
    "pooling-s32-sum-wraps": _pooling(_S32, 2, algorithm="avg_exclude_padding", fill="extreme", model=_sum_wraps),
    "pooling-s32-through-f32": _pooling(_S32, 2, fill="extreme", model=_rounded_to_f32),
    "pooling-sse41-post-ops": _pooling(_ROW, 2, _ABS, strides=2),
    "pooling-wide-padding": _pooling(
        f32((5, 3, 6, 1), "nhwc"), (3, 5), padding_l=(0, 4), padding_r=(0, 2), model=_wrong_steps
    ),
    "pooling-wide-window": _pooling(f32((1, 8, 1), "nwc"), 3, padding_l=0, padding_r=2, model=_wrong_steps),
    "sve-pooling-row-major-post-op": _ROW_MAJOR_POST_OP._replace(cpus=Cpu.SVE_512),
}
