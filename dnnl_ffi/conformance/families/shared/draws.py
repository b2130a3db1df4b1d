"""Random choices that several families make for their cases."""

import string
from collections.abc import Sequence

from dnnl_ffi._cases.case import Plain, Tensor
from dnnl_ffi.conformance.families.family import INTEGERS, Draw
from dnnl_ffi.conformance.families.shared.formulas import BINARY

Fields = dict[str, Plain]  # the settings of a case, its attributes, or one of its post-ops

FLOATS = ("f32",) * 10 + ("bf16", "f16")
CHANNELS = (1, 3, 7, 8, 9, 16, 17, 24, 31, 32, 35, 64, 67)  # around the widths of vectors
_ACTIVATIONS = (
    *[("relu", 0.0, 0.0)] * 3,
    ("relu", 0.25, 0.0),
    ("linear", 0.5, -1.5),
    ("clip", -2.0, 6.0),
    ("abs", 0.0, 0.0),
    ("tanh", 0.0, 0.0),
    ("elu", 1.5, 0.0),
    ("logistic", 0.0, 0.0),
    ("swish", 0.5, 0.0),
    ("gelu_erf", 0.0, 0.0),
    ("gelu_tanh", 0.0, 0.0),
    ("hardswish", 1 / 6, 0.5),
    ("soft_relu", 1.0, 0.0),
)


def draw_dims(draw: Draw, lowest_rank: int = 1) -> tuple[int, ...]:
    """(N, C, *spatial), with some thousands of elements at most."""
    rank = draw.pick(*range(lowest_rank, 6), 4)
    if rank == 1:
        return (draw.pick(*CHANNELS, 255, 1031),)
    spatial = (draw.integer(1, (40, 9, 5)[rank - 3]) for _ in range(rank - 2))
    return (draw.pick(1, 2, 2, 3, 5), draw.pick(*CHANNELS), *spatial)


def plain_layouts(rank: int) -> tuple[str, str]:
    """Row-major and channels-last, or column-major for a matrix. Past 5 dims there is no tag for channels-last."""
    letters = string.ascii_lowercase[:rank]
    if rank > 5:
        return letters, letters
    return letters, "ba" if rank == 2 else letters[0] + letters[2:] + letters[1:2]


def draw_layout(draw: Draw, rank: int) -> str:
    plain = plain_layouts(rank)
    if rank < 3 or draw.chance(0.65):
        return draw.pick(*plain)
    return plain[0].replace("b", "B") + draw.pick("8b", "8b", "16b", "16b", "4b")


def draw_broadcast(draw: Draw, dims: Sequence[int]) -> tuple[int, ...]:
    """Dims that broadcast to `dims`. Most follow the patterns for which kernels have special code."""
    axes = range(len(dims))
    kept = draw.pick((), (1,), (1,), axes, axes[-1:], axes[2:], [axis for axis in axes if draw.chance(0.5)])
    return tuple(size if axis in kept else 1 for axis, size in enumerate(dims))


def draw_scale(draw: Draw) -> float:
    return draw.pick(0.25, 0.5, 2.0, 0.3, 1.7)


def draw_fill(draw: Draw, data_type: str) -> str:
    """The "plain" integers make sums exact. The "real" numbers use the whole mantissa, and so show lost precision."""
    return "plain" if data_type in INTEGERS else draw.pick("plain", "real")


def draw_post_ops(draw: Draw, dst_dims: Sequence[int], kinds: Sequence[str] = ("Eltwise", "Binary")) -> list[Fields]:
    """One to three post-ops of these kinds, with at most one Sum."""
    chain: list[Fields] = []
    for _ in range(draw.pick(1, 1, 2, 3)):
        kind = draw.pick(*kinds)
        if kind == "Eltwise":
            chain.append(eltwise(*draw.pick(*_ACTIVATIONS)))
        elif kind == "Binary":
            algorithm = draw.pick("add", "add", "add", "mul", "mul", *BINARY)
            layout, dims = draw.pick(*plain_layouts(len(dst_dims))), draw_broadcast(draw, dst_dims)
            chain.append(binary(algorithm, dims, draw.pick("f32", "f32", "f32", "s8", "u8"), layout))
        elif kind == "Prelu":
            chain.append({"kind": kind, "axes": draw.pick((), (1,), (1,), tuple(range(len(dst_dims))))})
        elif all(post_op["kind"] != kind for post_op in chain):
            chain.append({"kind": kind, "scale": draw.pick(1.0, 1.0, 0.5, -2.0)})
    return chain


def eltwise(algorithm: str, alpha: float, beta: float) -> Fields:
    """An eltwise post-op."""
    return {"kind": "Eltwise", "algorithm": algorithm, "alpha": alpha, "beta": beta}


def binary(
    algorithm: str, dims: Sequence[int], data_type: str = "f32", layout: str | Sequence[int] | None = None
) -> Fields:
    """A binary post-op, and its tensor."""
    return {"kind": "Binary", "algorithm": algorithm, "src1": Tensor(dims, data_type, layout)}


def nonempty(**fields: Plain) -> Fields:
    """The fields that are not empty, so that a case's id depends only on what the case uses."""
    return {name: value for name, value in fields.items() if value}
