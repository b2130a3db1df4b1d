"""Reorder, concat, shuffle and resampling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.movement import reference as formulas
from dnnl_ffi.conformance.families.shared.bounded import Bounded
from dnnl_ffi.conformance.families.shared.draws import (
    FLOATS,
    INT8,
    INTEGERS,
    draw_dims,
    draw_layout,
    draw_scale,
    given,
    numbers,
)
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, draw_post_ops, expect, fill_post_ops, finished

_TYPES = ("f32", "f32", "f32", "bf16", "f16", "s32", *INT8)
_WEIGHT_LAYOUTS = {
    2: ("AB16b16a", "BA16a64b4a", "AB16b64a2b"),
    3: ("cba", "ABc8b8a", "ABc4b16a4b", "Acb16a"),
    4: ("cdba", "ABcd8b8a", "ABcd16a16b", "ABcd8b16a2b", "ABcd4b16a4b", "Acdb8a"),
    5: ("decab", "aBCde8c8b", "aBCde4c16b4c", "Abcde16a"),
}


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    """Many distinct values, so that an element from the wrong place shows."""
    arrays = {role: numbers(problem, desc, rng, 127) for role, desc in inputs.items()}
    if problem.fill == "rounding":  # ties, and values beyond every integer type
        src = inputs["src"]
        choices = [rng.integers(-600, 600, src.dims) / 2, rng.uniform(-4, 4, src.dims), rng.normal(0, 3e9, src.dims)]
        arrays["src"] = np.choose(rng.choice(3, src.dims, p=[0.6, 0.35, 0.05]), choices)
    return arrays | fill_post_ops(inputs, rng)


def _draw_reorder(draw: Draw) -> Case:
    dims = draw_dims(draw)
    if draw.chance(0.3):
        dims = (draw.pick(8, 16, 19), *dims[1:2], *(min(size, 3) for size in dims[2:]))

    def tensor() -> Tensor:
        layout: Any = draw_layout(draw, len(dims))
        if len(dims) in _WEIGHT_LAYOUTS and draw.chance(0.2):
            layout = draw.pick(*_WEIGHT_LAYOUTS[len(dims)])
        elif draw.chance(0.1):  # gaps after every row
            layout = [math.prod(size + 1 for size in dims[axis + 1 :]) for axis in range(len(dims))]
        return Tensor(dims, draw.pick(*_TYPES), layout)

    tensors = {"src": tensor(), "dst": tensor()}
    if draw.chance(0.5):
        return Case("Reorder", tensors, fill="rounding")
    scales: dict[str, Any] = {role: draw_scale(draw) for role in tensors if draw.chance(0.5)}
    if scales and draw.chance(0.5):
        axis = draw.integer(0, min(len(dims) - 1, 1))
        scales[draw.pick(*scales)] = {"values": [draw_scale(draw) for _ in range(dims[axis])], "axes": [axis]}
    quantized = [role for role in tensors if tensors[role].data_type in INTEGERS]
    attributes = given(
        scales=scales,
        zero_points={role: draw.pick(3, -5, 100) for role in quantized if draw.chance(0.3)},
        post_ops=draw.chance(0.2) and draw_post_ops(draw, dims, ["Sum"]),
    )
    return Case("Reorder", tensors, attributes=attributes)


def _reorder(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    return finished(problem, inputs, dequantized(problem, inputs, "src"))


def _draw_concat(draw: Draw) -> Case:
    dims, data_type = draw_dims(draw), draw.pick(*_TYPES)
    layout, axis = draw_layout(draw, len(dims)), draw.pick(min(1, len(dims) - 1), draw.integer(0, len(dims) - 1))
    sizes = [draw.pick(1, 3, 8, 8, 16, 16, 19, 0 if index else 2) for index in range(draw.pick(1, 2, 2, 3, 5))]
    mixed = draw.chance(0.25)

    def tensor(size: int, data_type: str, layout: str) -> Tensor:
        return Tensor((*dims[:axis], size, *dims[axis + 1 :]), data_type, layout)

    tensors = {
        f"src{index}": tensor(size, data_type, draw_layout(draw, len(dims)) if mixed else layout)
        for index, size in enumerate(sizes)
    }
    scales = {role: draw_scale(draw) for role in tensors if data_type in INT8 and draw.chance(0.3)}
    tensors["dst"] = tensor(sum(sizes), draw.pick(*[data_type] * 3, "f32", "s8"), draw.pick(layout, "any"))
    return Case("Concat", tensors, {"axis": axis}, given(scales=scales))


def _concat(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    parts = [dequantized(problem, inputs, f"src{index}") for index in range(len(problem.srcs))]
    values = np.concatenate([part.value for part in parts], problem.axis)
    error = np.concatenate([np.broadcast_to(part.error, part.value.shape) for part in parts], problem.axis)
    return finished(problem, inputs, Bounded(values, error))


def _draw_shuffle(draw: Draw) -> Case:
    dims = list(draw_dims(draw))
    axis = draw.pick(min(1, len(dims) - 1), min(1, len(dims) - 1), draw.integer(0, len(dims) - 1))
    group_size = draw.pick(1, 2, 3, 4, 8)
    dims[axis] = group_size * draw.pick(1, 2, 3, 4, 5)
    src = Tensor(dims, draw.pick(*_TYPES), draw_layout(draw, len(dims)))
    backward = "ShuffleBackward" if draw.chance(0.35) else None
    return Case("ShuffleForward", {"src": src}, {"axis": axis, "group_size": group_size}, backward=backward)


def _shuffle(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    if problem.prop_kind == "backward":
        groups = problem.src.dims[problem.axis] // problem.group_size
        return {"diff_src": Expected(formulas.shuffle(inputs["diff_dst"], problem.axis, groups))}
    return {"dst": Expected(formulas.shuffle(inputs["src"], problem.axis, problem.group_size))}


def _draw_resampling(draw: Draw) -> Case:
    dims, backward = draw_dims(draw, 3), draw.chance(0.35)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *(() if backward else INTEGERS))
    resized = (
        *dims[:2],
        *(draw.pick(size, 2 * size, -(-size // 2), draw.integer(1, 2 * size + 1)) for size in dims[2:]),
    )
    dst_type = data_type if backward or draw.chance(0.7) else draw.pick("f32", *INT8)
    tensors = {"src": Tensor(dims, data_type, layout), "dst": Tensor(resized, dst_type, draw.pick(layout, "any"))}
    settings = {"algorithm": draw.pick("nearest", "linear")}
    if backward:
        return Case("ResamplingForward", tensors, settings, backward="ResamplingBackward")
    chain = draw.chance(0.3) and draw_post_ops(draw, resized, ("Eltwise", "Binary", "Sum"))
    return Case("ResamplingForward", tensors, settings, given(post_ops=chain))


def _resampling_corners(suite: str) -> Iterator[Case]:
    """An image of one pixel is both row-major and channels-last, which kernels have mixed up."""
    for pixels, layout in itertools.product((1, 3), ("abc", "acb")):
        tensors = {"src": Tensor((2, 16, 1), "f32", layout), "dst": Tensor((2, 16, pixels), "f32", layout)}
        yield Case("ResamplingForward", tensors, {"algorithm": "nearest"})


def _resampling(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    linear = problem.algorithm == "resampling_linear"
    if problem.prop_kind == "backward":
        gradient = formulas.resample_gradient(Bounded(inputs["diff_dst"]), problem.src.dims, linear)
        return {"diff_src": expect(gradient, problem.diff_src)}
    return finished(problem, inputs, formulas.resample(Bounded(inputs["src"]), problem.dst.dims, linear))


FAMILIES = (
    Family(name="reorder", draw=_draw_reorder, counts=(30, 900, 8000), fill=_fill, reference=_reorder),
    Family(name="concat", draw=_draw_concat, counts=(10, 200, 1500), fill=_fill, reference=_concat),
    Family(name="shuffle", draw=_draw_shuffle, counts=(8, 150, 1000), fill=_fill, reference=_shuffle),
    Family(
        name="resampling",
        draw=_draw_resampling,
        counts=(12, 300, 2500),
        corners=_resampling_corners,
        fill=_fill,
        reference=_resampling,
    ),
)
