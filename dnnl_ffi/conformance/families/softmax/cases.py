"""The cases of softmax, and their data."""

from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Softmax
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared import networks
from dnnl_ffi.conformance.families.shared.draws import (
    FLOATS,
    draw_dims,
    draw_fill,
    draw_layout,
    draw_post_ops,
    nonempty,
)


def draw_case(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, backward = dims or draw_dims(draw), draw.chance(0.35)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *(() if backward else INT8))
    axis = draw.pick(min(1, len(dims) - 1), len(dims) - 1, draw.integer(0, len(dims) - 1))
    algorithm, fill = draw.pick("accurate", "log"), draw_fill(draw, data_type)
    tensors, settings = {"src": Tensor(dims, data_type, layout)}, {"algorithm": algorithm, "axis": axis}
    if backward:
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        return Case("SoftmaxForward", tensors, settings, backward="SoftmaxBackward", in_place=in_place, fill=fill)
    scales = {"src": 0.5} if data_type in INT8 and draw.chance(0.3) else {}
    if data_type in INT8 or draw.chance(0.2):
        tensors["dst"] = Tensor(dims, draw.pick("f32", "s8", "u8" if algorithm == "accurate" else "s8"), layout)
        if tensors["dst"].data_type in INT8:
            scales["dst"] = 1 / 127 if algorithm == "accurate" else 0.25
    attributes = nonempty(post_ops=draw.chance(0.2) and draw_post_ops(draw, dims), scales=scales)
    in_place = {"dst": "src"} if "dst" not in tensors and draw.chance(0.2) else {}
    return Case("SoftmaxForward", tensors, settings, attributes, in_place=in_place, fill=fill)


def draw_large_dims(draw: Draw) -> tuple[int, ...]:
    """Scores for a vocabulary, for the keys of attention, or for the 21 or 150 classes of each pixel."""
    batch, length = networks.draw_batch(draw), draw.pick(*networks.LENGTHS[1:])
    logits = batch, draw.pick(*networks.VOCABULARIES)
    dims = draw.pick(logits, logits, (batch, 12, length, length), (batch, draw.pick(21, 150), 129, 129))
    return networks.cropped(dims, (0, 2) if len(dims) > 2 else (0,), networks.draw_limit(draw))


def corners(suite: str) -> Iterator[Case]:
    for src in (Tensor((3, 1000)), Tensor((2, 19, 5)), Tensor((2, 19, 5), "f32", "aBc8b")):
        for algorithm, fill in [("accurate", "masked"), ("accurate", "offset"), ("log", "offset")]:
            yield Case("SoftmaxForward", {"src": src}, {"algorithm": algorithm, "axis": 1}, fill=fill)


def fill(problem: Softmax, data: DataGenerator) -> Arrays:
    arrays, dims, axis = data.numbers(4), problem.src.dims, problem.axis
    if data.style == "offset":  # a kernel that does not subtract the maximum overflows or underflows
        arrays["src"] += data.rng.choice([-1000, 1000], (*dims[:axis], 1, *dims[axis + 1 :]))
    if data.style == "masked":  # with -inf, as in attention
        below_the_largest = arrays["src"] < arrays["src"].max(axis, keepdims=True)
        arrays["src"][below_the_largest & (data.rng.random(dims) < 0.5)] = -np.inf
    return arrays
