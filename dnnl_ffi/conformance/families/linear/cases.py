"""The cases of inner product and matmul."""

import math
import string
from collections.abc import Iterator

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.families.shared.draws import CHANNELS, draw_broadcast, draw_fill, plain_layouts
from dnnl_ffi.conformance.families.shared.weighted import Types, draw_attributes, draw_types

_SIZES = (*CHANNELS, 2, 130)


def draw_inner_product(draw: Draw) -> Case:
    backward = draw.pick(None, None, None, None, "Data", "Weights")
    types = draw_types(draw, bool(backward))
    rows, outputs = draw.pick(*_SIZES), draw.pick(*_SIZES)
    features = (draw.pick(*_SIZES), *(draw.integer(1, 3) for _ in range(draw.pick(0, 0, 0, 1, 2, 2, 3))))
    return inner_product_of(draw, backward, types, rows, outputs, features)


def inner_product_of(
    draw: Draw, backward: str | None, types: Types, rows: int, outputs: int, features: tuple[int, ...]
) -> Case:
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
        fill = draw_fill(draw, types.src)
        return Case("InnerProductForward", tensors, backward=f"InnerProductBackward{backward}", fill=fill)
    attributes, fill = draw_attributes(draw, types, (rows, outputs), (0,), outputs, ())
    return Case("InnerProductForward", tensors, attributes=attributes, fill=fill)


def draw_matmul(draw: Draw) -> Case:
    types = draw_types(draw, backward=False)
    m, k, n = (draw.pick(*_SIZES) for _ in range(3))
    batch = [draw.integer(1, 3) for _ in range(draw.pick(0, 0, 0, 1, 1, 2, 3))]
    sides = [draw.pick((size, size), (size, size), (size, 1), (1, size)) for size in batch]
    dst, rank = (*batch, m, n), len(batch) + 2
    attributes, fill = draw_attributes(draw, types, dst, (rank - 1,), n, ("src", "weights", "dst"))
    plain = string.ascii_lowercase[:rank]
    transposed = plain[:-2] + plain[-1] + plain[-2]
    # Some sizes are given only at run time, but not with attributes: those are checked against the sizes up front.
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


def matmul_corners(suite: str) -> Iterator[Case]:
    shapes = [(0, 4, 4), (1, 1000, 1)]
    if suite != "smoke":  # large enough for kernels to split the work along each axis
        shapes += [(128, 768, 256), (1, 2048, 1000), (700, 40, 3), (8, 9000, 8)]
    for m, k, n in shapes:
        for src, weights, dst in [("f32", "f32", "f32"), ("u8", "s8", "s32")]:
            tensors = {"src": Tensor((m, k), src), "weights": Tensor((k, n), weights), "dst": Tensor((m, n), dst)}
            yield Case("Matmul", tensors)
