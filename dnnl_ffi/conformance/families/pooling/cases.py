"""Pooling, forward and backward: its cases and their data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Family, small_integers
from dnnl_ffi.conformance.families.pooling.reference import pooled
from dnnl_ffi.conformance.families.shared.post_ops import draw_post_ops, fill_post_ops

_LAYOUTS = ("nc{}", "n{}c", "n{}c", "nC{}8c", "nC{}16c")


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


def _case(algorithm: str, src: Tensor, kernel: Any, strides: int, **fields: Any) -> Case:
    return Case(
        "PoolingForward", {"src": src}, {"algorithm": algorithm, "kernel": kernel, "strides": strides}, **fields
    )


def _corners(suite: str) -> Iterator[Case]:
    empty = _case("max", Tensor((1, 2, 1), "f32", "nwc"), 2, 1)
    yield dataclasses.replace(empty, tensors={**empty.tensors, "dst": Tensor((1, 2, 0), "f32", "nwc")})
    for algorithm in ("max", "avg_exclude_padding"):
        for layout in ("nchw", "nhwc", "nChw8c"):
            yield _case(algorithm, Tensor((0, 8, 4, 4), "f32", layout), 2, 2)
            for backward in (None, "PoolingBackward"):  # past 255 taps the workspace changes its type
                for kernel in ((15, 17), (16, 16)):
                    yield _case(algorithm, Tensor((1, 9, 18, 18), "f32", layout), kernel, 1, backward=backward)
    if suite == "full":  # the witness of pooling-offset-overflow, which takes 2 GiB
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


FAMILY = Family(
    name="pooling",
    draw=_draw,
    counts=(150, 2800, 20000),
    corners=_corners,
    fill=_fill,
    reference=pooled,
    documented=("pooling-s32-sum-wraps", "pooling-s32-through-f32"),
)
