"""Known defects of pooling and reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import EPSILON, LARGEST, Allowance, Arrays, Expected, Reference
from dnnl_ffi.conformance.families.pooling.reference import Tap, Windows, backward, forward, windows_of, winners
from dnnl_ffi.conformance.families.reduction.cases import reduced_axes, reduced_count
from dnnl_ffi.conformance.families.shared.models import (
    WRONG_DST,
    Model,
    Outputs,
    allowing,
    along,
    binary_with,
    found_at,
    misreading,
    operands,
    places,
    witness,
    wrong_values,
)
from dnnl_ffi.conformance.families.shared.post_ops import finish
from dnnl_ffi.conformance.runner.compare import stored
from dnnl_ffi.defects._conditions import is_int8
from dnnl_ffi.defects._pooling import wrong_steps


def _wrapped_sum(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    windows = windows_of(problem)
    mean = ((windows.fold(inputs["src"], np.add, 0.0) + 2**31) % 2**32 - 2**31) / windows.divisor(problem)
    return {"dst": Expected(mean, 3 * EPSILON * np.abs(mean))}


def _through_f32(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"src": inputs["src"].astype(np.float32).astype(np.float64)})


def _max_from_zero(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"src": np.maximum(inputs["src"], 0)})


def _operands_in_dst_layout(problem: Problem, inputs: Arrays) -> Arrays:
    dst = problem.chosen["dst"]
    whole = [role for role, desc in problem.chosen.items() if role.startswith("post_op_") and desc.dims == dst.dims]
    return {role: found_at(places(dst), problem.chosen[role], inputs[role]) for role in whole}


def _post_op_in_dst_layout(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return misreading(reference, problem, inputs, _operands_in_dst_layout(problem, inputs))


def _every_fourth_byte(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    channels, count = along(problem, 1), problem.dst.dims[1]
    wanted = channels + (channels >= count - count % 4) * (channels % 4 * 3)
    vectors = {role: desc for role, desc in operands(problem).items() if is_int8(desc) and desc.dims[1] > 1}
    read = {role: found_at(wanted, desc, inputs[role]) for role, desc in vectors.items()}
    return misreading(reference, problem, inputs, read)


def _wrong_windows(problem: Problem) -> Windows:
    """A row has the outputs of its `wrong_steps`, which may be too few or too many. It may read past src's row."""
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
    sizes, axes, right_counts = windows_of(problem)
    return Windows((*sizes[:-1], len(counts)), [*axes[:-1], taps], [*right_counts[:-1], np.array(counts, float)])


def _running_on(values: Array, desc: MemoryDesc, width: int) -> Array:
    """Rows of `width` elements: each goes on with what follows it in memory, and with NaN outside the tensor."""
    step = desc.strides[-1]
    wanted = places(desc)[..., :1] + step * np.arange(width)
    if step == 1:  # the kernel works on a copy of a row-major tensor, in which another thread's copy follows each plane
        planes = wanted // math.prod(desc.dims[2:])
        wanted = np.where(planes == planes[..., :1], wanted, -1)
    return found_at(wanted, desc, values)


def _forward_steps(problem: Problem, inputs: Arrays) -> Outputs:
    """Outputs past a row's end land on the next row, and stay there if another thread has done that one already."""
    windows, width, got = _wrong_windows(problem), problem.dst.dims[-1], problem.got["dst"]
    columns, made, is_max = np.arange(width), windows.sizes[-1], problem.algorithm == "pooling_max"
    src = _running_on(inputs["src"], problem.chosen["src"], problem.src.dims[-1] + made * problem.strides[-1])
    rows = np.maximum(forward(problem, src, windows).values, -LARGEST[problem.src.data_type] if is_max else -np.inf)
    values, spilled = np.full(got.shape, np.nan), rows[..., width:]
    values[..., :made] = rows[..., :width]
    dropped = Allowance("", is_max & np.isnan(values) & (columns < made))
    if "pooling-post-op-layout" in problem.defects:
        inputs = inputs | _operands_in_dst_layout(problem, inputs)
    dst = finish(problem, inputs, Expected(values, np.nan_to_num(3 * EPSILON * np.abs(values)), allowances=[dropped]))
    unwritten = allowing({"dst": dst}, columns >= made, problem.before["dst"])
    unforeseeable = bool(problem.attributes.post_ops) or np.isnan(spilled).any()
    landed = np.isin(got, [0, *stored(spilled, got.dtype).flat]) | unforeseeable  # 0 comes from a block's padding
    return allowing(unwritten, (columns < made - width) & landed)


def _backward_steps(problem: Problem, inputs: Arrays) -> Outputs:
    """Gradients past a row's end come from the next row. Those that go past diff_src's row race with the next."""
    windows, desc = _wrong_windows(problem), problem.chosen["diff_dst"]
    diff_dst, found = _running_on(inputs["diff_dst"], desc, windows.sizes[-1]), None
    if problem.algorithm == "pooling_max":
        found = _running_on(winners(problem, inputs["src"]), desc, windows.sizes[-1])
    from_outside = backward(problem, diff_dst, windows._replace(counts=[np.ones(windows.sizes[-1])]), None).values
    size = problem.src.dims[-1]
    overrun = np.arange(size) < max((tap.elements.stop for tap in windows.axes[-1]), default=0) - size
    diff_src = backward(problem, diff_dst, windows, found)
    return allowing({"diff_src": diff_src}, np.isnan(from_outside) | overrun)


def _wrong_steps(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return (_backward_steps if problem.prop_kind == "backward" else _forward_steps)(problem, inputs)


def _wrapped_reduction(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    fold = np.prod if problem.algorithm == "reduction_mul" else np.sum
    values: Any = fold(inputs["src"].astype(np.int32), reduced_axes(problem), np.int32, keepdims=True)
    values = values / (reduced_count(problem) if problem.algorithm == "reduction_mean" else 1)
    return {"dst": Expected(values, 3 * EPSILON * np.abs(values))}


MODELS: dict[str, Model] = {
    "pooling-s32-sum-wraps": _wrapped_sum,
    "pooling-s32-through-f32": _through_f32,
    "pooling-max-starts-at-dst": _max_from_zero,
    "pooling-wide-padding": _wrong_steps,
    "pooling-wide-window": _wrong_steps,
    "pooling-post-op-layout": _post_op_in_dst_layout,
    "pooling-byte-post-op": _every_fourth_byte,
    "reduction-integer-wraps": _wrapped_reduction,
}

SIGNALS = {
    "pooling-16-bit-indices": wrong_values("diff_src"),
    "pooling-empty-output": ("SIGFPE",),
    "pooling-offset-overflow": ("SIGSEGV",),
    "pooling-row-major-post-op": (*WRONG_DST, "SIGSEGV"),
    "pooling-sse41-post-ops": ("SIGSEGV",),
    "pooling-wide-padding": ("write out of bounds", "dirty padding"),
    "pooling-wide-window": ("dirty padding",),
    "reduction-broadcast-dst": ("overlapping elements",),
}

_ABS = {"kind": "Eltwise", "algorithm": "abs"}


def _pooling(src: Tensor, kernel: Any, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return witness("PoolingForward", *post_ops, src=src, kernel=kernel, **{"algorithm": "max", "strides": 1} | fields)


WITNESSES = {
    "pooling-16-bit-indices": _pooling(Tensor((1, 16, 16, 16), "bf16", "nhwc"), 16, backward="PoolingBackward"),
    "pooling-byte-post-op": _pooling(Tensor((1, 7, 4), "f32", "nwc"), 2, binary_with("add", (1, 7, 1), "s8")),
    "pooling-empty-output": _pooling(Tensor((1, 2, 1), "f32", "nwc"), 2),
    "pooling-max-starts-at-dst": _pooling(
        Tensor((1, 1, 2), "s8"), 2, _ABS, dst=Tensor((1, 1, 1), "u8"), fill="negative"
    ),
    "pooling-post-op-layout": _pooling(Tensor((1, 3, 4), "f32", "nwc"), 2, binary_with("add", (1, 3, 2)), strides=2),
    "pooling-row-major-post-op": _pooling(Tensor((1, 16, 4, 4)), 2, binary_with("add", (1, 16, 2, 2)), strides=2),
    "pooling-s32-sum-wraps": _pooling(
        Tensor((1, 8, 2), "s32", "nwc"), 2, algorithm="avg_exclude_padding", fill="extreme"
    ),
    "pooling-s32-through-f32": _pooling(Tensor((1, 8, 2), "s32", "nwc"), 2, fill="extreme"),
    "pooling-sse41-post-ops": _pooling(Tensor((1, 3, 4), "f32", "nwc"), 2, _ABS, strides=2),
    "pooling-wide-padding": _pooling(Tensor((5, 3, 6, 1), "f32", "nhwc"), (3, 5), padding_l=(0, 4), padding_r=(0, 2)),
    "pooling-wide-window": _pooling(Tensor((1, 8, 1), "f32", "nwc"), 3, padding_l=0, padding_r=2),
    "reduction-broadcast-dst": witness(
        "Reduction", algorithm="sum", src=Tensor((2, 3), "f32", (0, 1)), dst=Tensor((1, 3), "f32", "any")
    ),
    "reduction-integer-wraps": witness(
        "Reduction", algorithm="mul", src=Tensor((5, 2), "u8"), dst=Tensor((1, 2)), fill="all-100"
    ),
}
