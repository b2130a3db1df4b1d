"""Pooling, forward and backward."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi._arrays import Array, dtype_of
from dnnl_ffi._operation import Problem
from dnnl_ffi.conformance._buffers import Fence
from dnnl_ffi.conformance._case import CACHED_WALK, Case, Tensor
from dnnl_ffi.conformance._kind import EPSILON, LARGEST, Allowance, Arrays, Draw, Expected, Kind, small_integers
from dnnl_ffi.conformance._kinds._post_ops import draw_post_ops, fill_post_ops, finish
from dnnl_ffi.memory import Memory
from dnnl_ffi.memory_desc import MemoryDesc

_LAYOUTS = ("nc{}", "n{}c", "n{}c", "nC{}8c", "nC{}16c")
_DIVISION = "sums are exact; dividing, or multiplying by a rounded reciprocal, rounds at most 3 times"


def _draw(draw: Draw) -> Case:
    rank, backward = draw.pick(1, 2, 2, 2, 3), draw.chance(0.3)
    algorithm = draw.pick("max", "max", "avg_include_padding", "avg_exclude_padding")
    floats = ("f32",) * 8 + ("bf16", "f16")
    data_type = draw.pick(*floats) if backward else draw.pick(*floats, "s8", "s8", "u8", "u8", "s32")
    dilated = draw.chance(0.2)
    axes = [_axis(draw, rank, dilated) for _ in range(rank)]
    sizes, outputs, kernel, strides, dilation, left, right = zip(*axes, strict=True)
    dims = (draw.pick(1, 1, 2, 3, 5), draw.pick(1, 3, 7, 8, 9, 16, 17, 31, 32, 35, 67 if rank < 3 else 4), *sizes)
    layout = draw.pick(*_LAYOUTS).format("dhw"[-rank:])
    tensors = {"src": Tensor(dims, data_type, layout)}
    settings = {"kernel": kernel, "strides": strides, "dilation": dilation, "padding_l": left, "padding_r": right}
    if not backward and draw.chance(0.2):
        dst_type = draw.pick("s8", "u8", "f32") if data_type in ("s8", "u8") else data_type
        dst_layout = draw.pick(layout, layout, draw.pick(*_LAYOUTS).format("dhw"[-rank:]))
        tensors["dst"] = Tensor((*dims[:2], *outputs), dst_type, dst_layout)
    training = {"prop_kind": "forward_training"} if data_type in floats and draw.chance(0.3) else {}
    fill = draw.pick("plain", "plain", "plain", "negative", "special" if data_type in floats else "extreme")
    fused = fill == "plain" and not backward and not training and draw.chance(0.2)
    return Case(
        "PoolingForward",
        tensors,
        {"algorithm": algorithm, **settings, **training},
        {"post_ops": draw_post_ops(draw, (*dims[:2], *outputs))} if fused else {},
        backward="PoolingBackward" if backward else None,
        fill="plain" if backward or (data_type == "s32" and fill == "extreme") else fill,
    )


def _axis(draw: Draw, rank: int, dilated: bool) -> tuple[int, ...]:
    """Both sizes, kernel, stride, dilation and both paddings, such that every window holds an element."""
    while True:
        size, kernel = draw.integer(1, (40, 14, 6)[rank - 1]), draw.pick(1, 2, 2, 3, 3, 4, 5 if rank < 3 else 2)
        stride, dilation = draw.pick(1, 1, 2, 2, 3, 4), draw.integer(0, 2) if dilated else 0
        span = (kernel - 1) * (dilation + 1) + 1
        left, right = (draw.integer(0, span - 1) if draw.chance(0.5) else 0 for _ in range(2))
        starts = range(-left, size + right - span + 1, stride)
        if starts and all(any(0 <= at < size for at in range(start, start + span, dilation + 1)) for start in starts):
            return size, len(starts), kernel, stride, dilation, left, right


def _case(algorithm: str, src: Tensor, kernel: Any, strides: int, padding: Any = None, **fields: Any) -> Case:
    settings = {"algorithm": algorithm, "kernel": kernel, "strides": strides}
    settings |= {"padding_l": padding[0], "padding_r": padding[1]} if padding else {}
    return Case("PoolingForward", {"src": src}, settings, **fields)


def _corners(suite: str) -> Iterator[Case]:
    empty = _case("max", Tensor((1, 2, 1), "f32", "nwc"), 2, 1)
    yield empty
    yield dataclasses.replace(empty, tensors={**empty.tensors, "dst": Tensor((1, 2, 0), "f32", "nwc")})
    yield _case("max", Tensor((1, 8, 4), "f32", "nwc"), 2, 1, fill=CACHED_WALK)
    yield _case("max", Tensor((1, 8, 1), "f32", "nwc"), 3, 1, (0, 2))
    yield _case("max", Tensor((5, 3, 6, 1), "f32", "nhwc"), (3, 5), 1, ((0, 4), (0, 2)))
    absolute = {"post_ops": [{"kind": "Eltwise", "algorithm": "abs"}]}
    add = {"post_ops": [{"kind": "Binary", "algorithm": "add", "src1": Tensor((1, 3, 2))}]}
    for attributes in (absolute, add):
        yield _case("max", Tensor((1, 3, 4), "f32", "nwc"), 2, 2, attributes=attributes)
    signed = _case("max", Tensor((1, 1, 2), "s8"), 2, 1, attributes=absolute, fill="negative")
    yield dataclasses.replace(signed, tensors={**signed.tensors, "dst": Tensor((1, 1, 1), "u8")})
    for algorithm in ("max", "avg_exclude_padding"):
        yield _case(algorithm, Tensor((1, 8, 2), "s32", "nwc"), 2, 1, fill="extreme")
        for layout in ("nchw", "nhwc", "nChw8c"):
            yield _case(algorithm, Tensor((0, 8, 4, 4), "f32", layout), 2, 2)
            for backward in (None, "PoolingBackward"):  # past 255 taps the workspace changes its type
                for kernel in ((15, 17), (16, 16)):
                    yield _case(algorithm, Tensor((1, 9, 18, 18), "f32", layout), kernel, 1, backward=backward)
    if suite == "full":
        yield _case("max", Tensor((1, 8, 2**26 + 1), "f32", "nwc"), 1, 2**26, fill="channels")


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    src = inputs["src"]
    if problem.fill == "channels":  # takes no memory, however large
        return {"src": np.arange(1.0, src.dims[1] + 1).reshape(-1, *[1] * len(problem.kernel))}
    if problem.fill == "extreme":
        limits = np.iinfo(dtype_of(src.data_type))
        choices = [2**30 + 1, 2**30 + 3] if src.data_type == "s32" else [limits.min, limits.max, limits.max - 1]
        return {"src": rng.choice(np.array(choices, np.float64), src.dims)}
    values = small_integers(src, rng, 100)
    if problem.fill == "negative" and src.data_type != "u8":  # padding must not count as a zero
        values = -1 - np.abs(values)
    if problem.fill == "special":
        special = rng.choice([np.nan, np.inf, -np.inf, -np.inf], src.dims)
        values = np.where(rng.random(src.dims) < 0.1, special, values)
    return {"src": values} | fill_post_ops(inputs, rng)


def _taps(problem: Problem) -> Iterator[tuple[Any, Any]]:
    """For each tap in row-major order: the outputs for which it lies inside src, and the elements that it reads."""
    axes = []
    for axis, (size, outputs) in enumerate(zip(problem.src.dims[2:], problem.dst.dims[2:], strict=True)):
        stride, pairs = problem.strides[axis], []
        for tap in range(problem.kernel[axis]):
            offset = tap * (problem.dilation[axis] + 1) - problem.padding_l[axis]
            first, end = max(0, -(offset // stride)), min(outputs, (size - 1 - offset) // stride + 1)
            if first < end:
                pairs.append(
                    (slice(first, end), slice(first * stride + offset, (end - 1) * stride + offset + 1, stride))
                )
        axes.append(pairs)
    for pairs_of_tap in itertools.product(*axes):
        written, read = zip(*pairs_of_tap, strict=True)
        yield (..., *written), (..., *read)


def _fold(problem: Problem, src: Array, combine: Any, start: float) -> Array:
    result = np.full((*src.shape[:2], *problem.dst.dims[2:]), start)
    for written, read in _taps(problem):
        result[written] = combine(result[written], src[read])
    return result


def _elements(problem: Problem) -> Array:
    """How many elements of src each window holds."""
    return _fold(problem, np.broadcast_to(1.0, (1, 1, *problem.src.dims[2:])), np.add, 0.0)


def _divisor(problem: Problem) -> Any:
    return math.prod(problem.kernel) if problem.algorithm == "pooling_avg_include_padding" else _elements(problem)


def _forward(problem: Problem, src: Array) -> Expected:
    empty = Allowance("pooling: a window that holds only padding has no defined result", _elements(problem) == 0)
    if problem.algorithm != "pooling_max":
        mean = _fold(problem, src, np.add, 0.0) / _divisor(problem)
        return Expected(mean, 3 * EPSILON * np.abs(mean), _DIVISION, [empty])
    largest = _fold(problem, src, np.maximum, -np.inf)
    allowances = [empty, Allowance("max pooling drops NaN", np.isnan(largest))]
    if problem.fill == "special":
        difference = "max pooling of a window of -inf gives the lowest finite number"
        allowances.append(Allowance(difference, largest == -np.inf, -LARGEST[problem.src.data_type]))
    return Expected(largest, reason="a maximum is one of its inputs", allowances=allowances)


def _backward(problem: Problem, src: Array, diff_dst: Array) -> Expected:
    diff_src, magnitude = np.zeros(src.shape), np.zeros(src.shape)
    if problem.algorithm == "pooling_max":
        unclaimed = _fold(problem, src, np.maximum, -np.inf)
        for written, read in _taps(problem):  # the first of equal maxima takes the gradient
            wins = src[read] == unclaimed[written]
            diff_src[read] += wins * diff_dst[written]
            unclaimed[written][wins] = np.nan
        return Expected(diff_src)
    share = diff_dst / _divisor(problem)
    for written, read in _taps(problem):
        diff_src[read] += share[written]
        magnitude[read] += np.abs(share[written])
    windows = math.prod(
        -(-k // s) if d == 0 else k for k, s, d in zip(problem.kernel, problem.strides, problem.dilation, strict=True)
    )
    rounding = {"bf16": 2.0**-8, "f16": 2.0**-11}.get(problem.diff_src.data_type, EPSILON)
    reason = "each window's share is rounded twice, and once more as it is added in the type of diff_src"
    return Expected(diff_src, (windows + 2) * rounding * magnitude, reason)


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    if problem.prop_kind == "backward":
        return {"diff_src": _backward(problem, inputs["src"], inputs["diff_dst"])}
    return {"dst": finish(problem, inputs, _forward(problem, inputs["src"]))}


def _wrapped_sum(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    total = _fold(problem, inputs["src"], np.add, 0.0)
    mean = ((total + 2**31) % 2**32 - 2**31) / _divisor(problem)
    return {"dst": Expected(mean, 3 * EPSILON * np.abs(mean))}


def _through_f32(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    return _reference(problem, {"src": inputs["src"].astype(np.float32).astype(np.float64)})


def _unwritten_columns(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    """Outputs are left as they were, or in backward their gradient is lost."""
    ((role, right),) = _reference(problem, inputs).items()
    left = Allowance("", values=problem.before[role] if role == "dst" else None)
    return {role: right._replace(allowances=[*right.allowances, left])}


def _post_op_in_dst_layout(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    layout, misread = problem.chosen["dst"], {}
    for role, desc in problem.chosen.items():
        if role.startswith("post_op_") and desc.dims == layout.dims:
            fenced = Fence(4 * layout.size + desc.size).bytes
            Memory(desc, fenced).write(inputs[role].astype(dtype_of(desc.data_type)))
            misread[role] = (
                Memory(layout._like(layout.layout, data_type=desc.data_type), fenced).numpy().astype(np.float64)
            )
    dst = _reference(problem, inputs | misread)["dst"]
    past_the_end = Allowance("", np.isnan(sum(misread.values())))
    return {"dst": dst._replace(allowances=[*dst.allowances, past_the_end])}


def _overwritten_rows(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    """Each row runs into the next, and the last into the fence."""
    ((role, right),) = _reference(problem, inputs).items()
    return {role: right._replace(allowances=[*right.allowances, Allowance("", problem.damaged)])}


def _max_from_zero(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    return _reference(problem, inputs | {"src": np.maximum(inputs["src"], 0)})


KIND = Kind(
    name="pooling",
    draw=_draw,
    counts=(150, 2800, 20000),
    corners=_corners,
    fill=_fill,
    reference=_reference,
    models={
        "pooling-s32-sum-wraps": _wrapped_sum,
        "pooling-s32-through-f32": _through_f32,
        "pooling-max-starts-at-dst": _max_from_zero,
        "pooling-wide-padding": _overwritten_rows,
        "pooling-wide-window": _unwritten_columns,
        "pooling-post-op-layout": _post_op_in_dst_layout,
    },
    signals={
        "pooling-empty-output": "SIGFPE",
        "pooling-offset-overflow": "SIGSEGV",
        "pooling-wide-padding": "write out of bounds",
        "pooling-wide-window": "dirty padding",
        "pooling-sse41-post-ops": "SIGSEGV",
        "next-impl-repeats": "repeated kernel",
    },
    documented=("pooling-s32-sum-wraps", "pooling-s32-through-f32"),
)
