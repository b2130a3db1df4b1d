"""Inner product and matmul."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family, Skip
from dnnl_ffi.conformance.families.shared import weighted as _weighted
from dnnl_ffi.conformance.families.shared.draws import CHANNELS, draw_broadcast, draw_float_fill, plain_layouts

_SIZES = (*CHANNELS, 2, 130)


def _draw_inner_product(draw: Draw) -> Case:
    backward = draw.pick(None, None, None, None, "Data", "Weights")
    types = _weighted.draw_types(draw, bool(backward))
    rows, outputs = draw.pick(*_SIZES), draw.pick(*_SIZES)
    features = (draw.pick(*_SIZES), *(draw.integer(1, 3) for _ in range(draw.pick(0, 0, 0, 1, 2, 2, 3))))
    plain = plain_layouts(len(features) + 1)
    layout = draw.pick("any", *plain)
    tensors = {
        "src": Tensor((rows, *features), types.src, layout),
        "weights": Tensor((outputs, *features), types.weights, draw.pick("any", "any", layout, draw.pick(*plain))),
        "dst": Tensor((rows, outputs), types.dst, draw.pick("any", "ab")),
    }
    if draw.chance(0.5):
        tensors["bias"] = Tensor((outputs,), types.bias)
    if backward:
        fill = draw_float_fill(draw, types.src)
        return Case("InnerProductForward", tensors, backward=f"InnerProductBackward{backward}", fill=fill)
    attributes, fill = _weighted.draw_attributes(draw, types, (rows, outputs), (0,), outputs, ())
    return Case("InnerProductForward", tensors, attributes=attributes, fill=fill)


def _inner_product(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    features = list(range(1, len(problem.src.dims)))
    if problem.prop_kind == "backward":
        return _weighted.backward(
            problem, inputs, lambda dy, w: np.tensordot(dy, w, 1), lambda x, dy: np.tensordot(dy.T, x, 1)
        )
    terms, place = math.prod(problem.src.dims[1:]), functools.partial(_weighted.per_channel, problem)
    return _weighted.forward(problem, inputs, lambda x, w: np.tensordot(x, w, (features, features)), terms, place)


def _draw_matmul(draw: Draw) -> Case:
    types = _weighted.draw_types(draw, backward=False)
    m, k, n = (draw.pick(*_SIZES) for _ in range(3))
    batch = [draw.integer(1, 3) for _ in range(draw.pick(0, 0, 0, 1, 1, 2, 3))]
    sides = [draw.pick((size, size), (size, size), (size, 1), (1, size)) for size in batch]
    dst, rank = (*batch, m, n), len(batch) + 2
    attributes, fill = _weighted.draw_attributes(draw, types, dst, (rank - 1,), n, ("src", "weights", "dst"))
    plain = string.ascii_lowercase[:rank]
    transposed = plain[:-2] + plain[-1] + plain[-2]
    # The object level needs the sizes that a post-op's tensor or a scale for each column has.
    sized_late = not attributes and draw.chance(0.5)
    late = {name for name in "mkn" if sized_late and draw.chance(0.6)}

    def tensor(dims: tuple[int, ...], data_type: str, names: str, *layouts: str) -> Tensor:
        run_time = [rank - 2 + axis for axis, name in enumerate(names) if name in late]
        return Tensor(dims, data_type, draw.pick(plain, *layouts, *([] if late else ["any"])), run_time)

    tensors = {
        "src": tensor((*(side[0] for side in sides), m, k), types.src, "mk", plain, transposed),
        "weights": tensor((*(side[1] for side in sides), k, n), types.weights, "kn", transposed),
        "dst": tensor(dst, types.dst, "mn", plain),
    }
    if not late and draw.chance(0.15):  # rows with gaps between them
        role = draw.pick(*tensors)
        padded = (*tensors[role].dims[:-1], tensors[role].dims[-1] + 3)
        tensors[role] = tensors[role]._replace(layout=[math.prod(padded[axis + 1 :]) for axis in range(rank)])
    if not late and draw.chance(0.4):
        tensors["bias"] = Tensor(draw.pick((*[1] * (rank - 1), n), draw_broadcast(draw, dst)), types.bias)
    return Case("Matmul", tensors, attributes=attributes, fill=fill)


def _matmul_corners(suite: str) -> Iterator[Case]:
    shapes = [(0, 4, 4), (1, 1000, 1)]
    if suite != "smoke":  # large enough for kernels to split the work along each axis
        shapes += [(128, 768, 256), (1, 2048, 1000), (700, 40, 3), (8, 9000, 8)]
    for m, k, n in shapes:
        for src, weights, dst in [("f32", "f32", "f32"), ("u8", "s8", "s32")]:
            tensors = {"src": Tensor((m, k), src), "weights": Tensor((k, n), weights), "dst": Tensor((m, n), dst)}
            yield Case("Matmul", tensors)


def _matmul(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    def place(role: str, values: Array) -> Array:
        if values.shape[-1 if role == "src" else -2] > 1:
            raise Skip(f"there is no reference for scales of {role} that vary within a sum")
        return values

    return _weighted.forward(problem, inputs, np.matmul, problem.src.dims[-1], place)


FAMILIES = (
    Family(
        name="inner_product",
        draw=_draw_inner_product,
        counts=(20, 400, 3000),
        fill=_weighted.fill,
        documented=_weighted.DOCUMENTED,
        reference=_inner_product,
    ),
    Family(
        name="matmul",
        draw=_draw_matmul,
        counts=(30, 700, 6000),
        corners=_matmul_corners,
        fill=_weighted.fill,
        documented=_weighted.DOCUMENTED,
        reference=_matmul,
    ),
)
