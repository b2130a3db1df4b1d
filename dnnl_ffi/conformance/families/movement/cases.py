"""The cases of reorder, concat, shuffle and resampling, and their data."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families.family import INT4, INT8, INTEGERS, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared import draws, networks
from dnnl_ffi.conformance.families.shared.draws import draw_dims, draw_layout, draw_post_ops, draw_scale, nonempty

_TYPES = ("f32", "f32", "f32", "bf16", "f16", "s32", *INT8)
_WEIGHT_LAYOUTS = {
    2: ("AB16b16a", "BA16a64b4a", "AB16b64a2b"),
    3: ("cba", "ABc8b8a", "ABc4b16a4b", "Acb16a"),
    4: ("cdba", "ABcd8b8a", "ABcd16a16b", "ABcd8b16a2b", "ABcd4b16a4b", "Acdb8a"),
    5: ("decab", "aBCde8c8b", "aBCde4c16b4c", "Abcde16a"),
}
# The weights of layers of ResNet-50, ResNeXt-50, DLRM, MiniLM and Whisper.
_WEIGHTS = (
    (64, 3, 7, 7),
    (128, 128, 3, 3),
    (1024, 256, 1, 1),
    (32, 16, 16, 3, 3),
    (479, 1024),
    (384, 384),
    (384, 80, 3),
)


def fill(problem: Problem, data: DataGenerator) -> Arrays:
    """Many distinct values, so that an element from the wrong place shows."""
    arrays = data.numbers(127)
    if data.style == "rounding":  # ties, and values beyond every integer type
        rng, dims = data.rng, data.tensors["src"].dims
        choices = [rng.integers(-600, 600, dims) / 2, rng.uniform(-4, 4, dims), rng.normal(0, 3e9, dims)]
        arrays["src"] = np.choose(rng.choice(3, dims, p=[0.6, 0.35, 0.05]), choices)
    return arrays


def draw_reorder(draw: Draw) -> Case:
    dims = draw_dims(draw)
    if draw.chance(0.3):
        dims = (draw.pick(8, 16, 19), *dims[1:2], *(min(size, 3) for size in dims[2:]))
    return reorder_of(draw, dims)


def draw_large_dims(draw: Draw) -> tuple[int, ...]:
    return draw.pick(*_WEIGHTS) if draw.chance(0.4) else networks.draw_activations(draw)


def reorder_of(draw: Draw, dims: tuple[int, ...]) -> Case:
    def tensor() -> Tensor:
        layout: str | list[int] = draw_layout(draw, len(dims))
        if len(dims) in _WEIGHT_LAYOUTS and draw.chance(0.2):
            layout = draw.pick(*_WEIGHT_LAYOUTS[len(dims)])
        elif draw.chance(0.1):  # gaps after every row
            layout = [math.prod(size + 1 for size in dims[axis + 1 :]) for axis in range(len(dims))]
        return Tensor(dims, draw.pick(*_TYPES), layout)

    tensors = {"src": tensor(), "dst": tensor()}
    if draw.chance(0.5):
        return Case("Reorder", tensors, fill="rounding")
    scales: draws.Fields = {role: draw_scale(draw) for role in tensors if draw.chance(0.5)}
    if scales and draw.chance(0.5):
        axis = draw.integer(0, min(len(dims) - 1, 1))
        scales[draw.pick(*scales)] = {"values": [draw_scale(draw) for _ in range(dims[axis])], "axes": [axis]}
    quantized = [role for role in tensors if tensors[role].data_type in INTEGERS]
    attributes = nonempty(
        scales=scales,
        zero_points={role: draw.pick(3, -5, 100) for role in quantized if draw.chance(0.3)},
        post_ops=draw.chance(0.2) and draw_post_ops(draw, dims, ["Sum"]),
    )
    return Case("Reorder", tensors, attributes=attributes)


def draw_concat(draw: Draw, given_dims: tuple[int, ...] = ()) -> Case:
    """Dims that are given are about those of the result."""
    dims, data_type = given_dims or draw_dims(draw), draw.pick(*_TYPES)
    layout, axis = draw_layout(draw, len(dims)), draw.pick(min(1, len(dims) - 1), draw.integer(0, len(dims) - 1))
    sizes = [draw.pick(1, 3, 8, 8, 16, 16, 19, 0 if index else 2) for index in range(draw.pick(1, 2, 2, 3, 5))]
    if given_dims:
        sizes = [-(-size * dims[axis] // sum(sizes)) for size in sizes]
    mixed = draw.chance(0.25)

    def tensor(size: int, data_type: str, layout: str) -> Tensor:
        return Tensor((*dims[:axis], size, *dims[axis + 1 :]), data_type, layout)

    tensors = {
        f"src{index}": tensor(size, data_type, draw_layout(draw, len(dims)) if mixed else layout)
        for index, size in enumerate(sizes)
    }
    scales = {role: draw_scale(draw) for role in tensors if data_type in INT8 and draw.chance(0.3)}
    tensors["dst"] = tensor(sum(sizes), draw.pick(*[data_type] * 3, "f32", "s8"), draw.pick(layout, "any"))
    return Case("Concat", tensors, {"axis": axis}, nonempty(scales=scales))


def draw_shuffle(draw: Draw, given_dims: tuple[int, ...] = ()) -> Case:
    dims = list(given_dims or draw_dims(draw))
    axis = draw.pick(min(1, len(dims) - 1), min(1, len(dims) - 1), draw.integer(0, len(dims) - 1))
    group_size = draw.pick(1, 2, 3, 4, 8)
    dims[axis] = group_size * (-(-dims[axis] // group_size) if given_dims else draw.pick(1, 2, 3, 4, 5))
    src = Tensor(dims, draw.pick(*_TYPES), draw_layout(draw, len(dims)))
    backward = "ShuffleBackward" if draw.chance(0.35) else None
    return Case("ShuffleForward", {"src": src}, {"axis": axis, "group_size": group_size}, backward=backward)


def draw_resampling(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, backward = dims or draw_dims(draw, 3), draw.chance(0.35)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*draws.FLOATS, *(() if backward else INTEGERS))
    sizes = [draw.pick(size, 2 * size, -(-size // 2), draw.integer(1, 2 * size + 1)) for size in dims[2:]]
    dst_type = data_type if backward or draw.chance(0.7) else draw.pick("f32", *INT8)
    dst = Tensor((*dims[:2], *sizes), dst_type, draw.pick(layout, "any"))
    tensors = {"src": Tensor(dims, data_type, layout), "dst": dst}
    settings = {"algorithm": draw.pick("nearest", "linear")}
    if backward:
        return Case("ResamplingForward", tensors, settings, backward="ResamplingBackward")
    chain = draw.chance(0.3) and draw_post_ops(draw, dst.dims, ("Eltwise", "Binary", "Sum"))
    return Case("ResamplingForward", tensors, settings, nonempty(post_ops=chain))


def resampling_corners(suite: str) -> Iterator[Case]:
    """An image of one pixel is both row-major and channels-last, and some kernels mix the two up."""
    for pixels, layout in itertools.product((1, 3), ("abc", "acb")):
        tensors = {"src": Tensor((2, 16, 1), "f32", layout), "dst": Tensor((2, 16, pixels), "f32", layout)}
        yield Case("ResamplingForward", tensors, {"algorithm": "nearest"})


def draw_grouped_reorder(draw: Draw) -> Case:
    """Weights that are quantized in groups, turned back into floats."""
    dims = (*draw.pick((), (), (2,)), draw.pick(32, 64, 96), draw.pick(2, 16, 34, 64))
    stored, axes = draw.pick(*INT8, *INT4), list(range(len(dims)))[draw.pick(0, -2) :]
    layout = draw.pick(None, "ba" if len(dims) == 2 else "acb")
    tensors = {"src": Tensor(dims, stored, layout), "dst": Tensor(dims, draw.pick("f32", "f32", "bf16", "f16"))}

    def factors(*data_types: str | None) -> draws.Fields:
        return {"src": {"axes": axes, "groups": (draw.pick(16, 32), 1), **nonempty(data_type=draw.pick(*data_types))}}

    points = draw.chance(0.5) and factors(None, "s8", stored)
    return Case("Reorder", tensors, attributes=nonempty(scales=factors(None, "bf16", "f16"), zero_points=points))
