"""The cases of the reductions, and their data."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Reduction
from dnnl_ffi.conformance.families.family import Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.reduction.reference import MAX_EXACT_SUM, reduced_count
from dnnl_ffi.conformance.families.shared.draws import Fields, draw_post_ops

_FLOATS = ("f32",) * 8 + ("bf16", "f16")
_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_CONSTANT_FILLS = {"all-100": 100.0, "all-255": 255.0, "all-1": 1.0}


def draw_case(draw: Draw) -> Case:
    algorithm, data_type = _draw_kind(draw)
    rank = draw.pick(1, 2, 2, 3, 3, 4, 4, 5, 6)
    dims = [draw.pick(1, 2, 3, 4, 5) if rank > 2 else draw.integer(1, 40) for _ in range(rank)]
    long_axis = draw.pick(min(1, rank - 1), rank - 1)
    dims[long_axis] = draw.pick(7, 8, 9, 16, 17, 33, 67)
    if draw.chance(0.4):  # the JIT kernel reduces only trailing axes
        axes = set(range(draw.integer(0, long_axis), rank))
    else:
        axes = {axis for axis in range(rank) if draw.chance(0.4) and dims[axis] > 1} or {long_axis}
    return _case(draw, algorithm, data_type, dims, axes)


def draw_layer(draw: Draw, dims: tuple[int, ...]) -> Case:
    """Over the pixels, the features, the channels, all but the channels as for a bias's gradient, or everything."""
    every = range(len(dims))
    axes = draw.pick(every[2:], every[-1:], every[1:2], (0, *every[2:]), every)
    return _case(draw, *_draw_kind(draw), dims, axes if any(dims[axis] > 1 for axis in axes) else every)


def _draw_kind(draw: Draw) -> tuple[str, str]:
    algorithm = draw.pick("max", "min", "sum", "mul", "mean", draw.pick("max", "sum", "mean"), *_NORMS)
    return algorithm, draw.pick(*_FLOATS, *(() if algorithm in _NORMS else ("s8", "s8", "u8", "u8")))


def _case(draw: Draw, algorithm: str, data_type: str, dims: Sequence[int], axes: Collection[int]) -> Case:
    rank = len(dims)
    letters = "abcdef"[:rank]
    layouts = [letters, letters, letters[::-1] if rank < 4 else letters]
    if 3 <= rank <= 5:
        layouts += [f"a{letters[2:]}b", f"aB{letters[2:]}8b", f"aB{letters[2:]}16b"]
    layout = draw.pick(letters, draw.pick(*layouts))
    dst_type = draw.pick(data_type, "f32") if data_type in _FLOATS else draw.pick(data_type, "f32", "s32")
    dst_dims = [1 if axis in axes else size for axis, size in enumerate(dims)]
    settings: Fields = {"algorithm": algorithm}
    if algorithm in _NORMS:
        settings |= {"p": draw.pick(1.0, 2.0, 2.0, 3.0, 1.5), "eps": draw.pick(0.0, 0.5, 100.0)}
    src, dst = Tensor(dims, data_type, layout), Tensor(dst_dims, dst_type, draw.pick("any", layout, letters))
    special = ("special",) if data_type in _FLOATS and algorithm != "mul" else ()
    fill = draw.pick(*["plain"] * 5, "negative", *special)
    fused = fill == "plain" and rank < 6 and draw.chance(0.15)
    attributes = {"post_ops": draw_post_ops(draw, dst_dims)} if fused else {}
    return Case("Reduction", {"src": src, "dst": dst}, settings, attributes, fill=fill)


def corners(suite: str) -> Iterator[Case]:
    def case(algorithm: str, src: Tensor, dst: Tensor, fill: str = "plain") -> Case:
        return Case("Reduction", {"src": src, "dst": dst}, {"algorithm": algorithm}, fill=fill)

    yield case("sum", Tensor((2, 3), "f32", (0, 1)), Tensor((1, 3)))
    yield case("sum", Tensor((3, 5), "f32", (8, 1)), Tensor((3, 1), "f32", (4, 1)))
    yield case("sum", Tensor((0, 5)), Tensor((0, 1)))
    if suite == "full":  # sums that pass 2**31 in s32, and 2**24 in f32
        yield case("mean", Tensor((8421505, 2), "u8"), Tensor((1, 2), "u8"), "all-255")
        yield case("mean", Tensor((2**25, 2)), Tensor((1, 2)), "all-1")


def fill(problem: Reduction, data: DataGenerator) -> Arrays:
    src, count = data.tensors["src"], max(reduced_count(problem), 1)
    if data.style in _CONSTANT_FILLS:
        return {"src": np.array(_CONSTANT_FILLS[data.style])}
    if problem.algorithm == "reduction_mul":  # a few factors of 2 in each product, so that it is exact and in range
        values = np.where(data.rng.random(src.dims) < min(0.5, 3 / count), 2.0, 1.0)
        return {"src": values if src.data_type == "u8" else values * data.rng.choice([-1, 1], src.dims)}
    values = data.integers("src", 8 if "norm" in problem.algorithm else min(100, max(1, MAX_EXACT_SUM // count)))
    if data.style == "negative" and src.data_type != "u8":  # shows a maximum that starts from 0
        values = -1 - np.abs(values)
    if data.style == "special":
        values = data.sprinkle(values, 0.5 / count, [np.nan, np.inf, -np.inf])
    return {"src": values}
