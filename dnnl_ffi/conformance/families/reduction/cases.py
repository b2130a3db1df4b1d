"""The nine reductions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import (
    EPSILON,
    LARGEST,
    Allowance,
    Arrays,
    Draw,
    Expected,
    Family,
    small_integers,
)
from dnnl_ffi.conformance.families.shared.post_ops import draw_post_ops, fill_post_ops, finish

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_CONSTANT_FILLS = {"all-100": 100.0, "all-255": 255.0, "all-1": 1.0}
_EXACT_SUM = 2**24


def _draw(draw: Draw) -> Case:
    algorithm = draw.pick("max", "min", "sum", "mul", "mean", draw.pick("max", "sum", "mean"), *_NORMS)
    floats = ("f32",) * 8 + ("bf16", "f16")
    data_type = draw.pick(*floats) if algorithm in _NORMS else draw.pick(*floats, "s8", "s8", "u8", "u8")
    rank = draw.pick(1, 2, 2, 3, 3, 4, 4, 5, 6)
    dims = [draw.pick(1, 2, 3, 4, 5) if rank > 2 else draw.integer(1, 40) for _ in range(rank)]
    long_axis = draw.pick(min(1, rank - 1), rank - 1)
    dims[long_axis] = draw.pick(7, 8, 9, 16, 17, 33, 67)
    if draw.chance(0.4):  # only trailing axes have a JIT kernel
        axes = set(range(draw.integer(0, long_axis), rank))
    else:
        axes = {axis for axis in range(rank) if draw.chance(0.4) and dims[axis] > 1} or {long_axis}
    letters = "abcdef"[:rank]
    layouts = [letters, letters, letters[::-1] if rank < 4 else letters]
    if 3 <= rank <= 5:
        layouts += [f"a{letters[2:]}b", f"aB{letters[2:]}8b", f"aB{letters[2:]}16b"]
    layout = draw.pick(letters, draw.pick(*layouts))
    dst_type = draw.pick(data_type, "f32") if data_type in floats else draw.pick(data_type, "f32", "s32")
    dst_dims = [1 if axis in axes else size for axis, size in enumerate(dims)]
    settings: dict[str, Any] = {"algorithm": algorithm}
    if algorithm in _NORMS:
        settings |= {"p": draw.pick(1.0, 2.0, 2.0, 3.0, 1.5), "eps": draw.pick(0.0, 0.5, 100.0)}
    tensors = {
        "src": Tensor(dims, data_type, layout),
        "dst": Tensor(dst_dims, dst_type, draw.pick("any", layout, letters)),
    }
    special = ("special",) if data_type in floats and algorithm != "mul" else ()
    fill = draw.pick(*["plain"] * 5, "negative", *special)
    attributes = (
        {"post_ops": draw_post_ops(draw, dst_dims)} if fill == "plain" and rank < 6 and draw.chance(0.15) else {}
    )
    return Case("Reduction", tensors, settings, attributes, fill=fill)


def _corners(suite: str) -> Iterator[Case]:
    def case(algorithm: str, src: Tensor, dst: Tensor, fill: str = "plain") -> Case:
        return Case("Reduction", {"src": src, "dst": dst}, {"algorithm": algorithm}, fill=fill)

    yield case("sum", Tensor((2, 3), "f32", (0, 1)), Tensor((1, 3)))
    yield case("sum", Tensor((3, 5), "f32", (8, 1)), Tensor((3, 1), "f32", (4, 1)))
    yield case("sum", Tensor((0, 5)), Tensor((0, 1)))
    if suite == "full":
        yield case("mean", Tensor((8421505, 2), "u8"), Tensor((1, 2), "u8"), "all-255")
        yield case("mean", Tensor((2**25, 2)), Tensor((1, 2)), "all-1")


def reduced_axes(problem: Problem) -> tuple[int, ...]:
    pairs = zip(problem.src.dims, problem.dst.dims, strict=True)
    return tuple(axis for axis, (before, after) in enumerate(pairs) if before != after)


def reduced_count(problem: Problem) -> int:
    return int(math.prod(problem.src.dims[axis] for axis in reduced_axes(problem)))


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    src, count = inputs["src"], max(reduced_count(problem), 1)
    if problem.fill in _CONSTANT_FILLS:
        return {"src": np.array(_CONSTANT_FILLS[problem.fill])}
    if problem.algorithm == "reduction_mul":  # a few factors of 2 in each product, so that it is exact and in range
        values = np.where(rng.random(src.dims) < min(0.5, 3 / count), 2.0, 1.0)
        signs = 1 if src.data_type == "u8" else rng.choice([-1, 1], src.dims)
        return {"src": values * signs} | fill_post_ops(inputs, rng)
    values = small_integers(src, rng, 8 if "norm" in problem.algorithm else min(100, max(1, _EXACT_SUM // count)))
    if problem.fill == "negative" and src.data_type != "u8":  # a maximum must not start from zero
        values = -1 - np.abs(values)
    if problem.fill == "special":
        values = np.where(rng.random(src.dims) < 0.5 / count, rng.choice([np.nan, np.inf, -np.inf], src.dims), values)
    return {"src": values} | fill_post_ops(inputs, rng)


def _reduce(problem: Problem, src: Array) -> Expected:
    name, count = problem.algorithm.removeprefix("reduction_"), reduced_count(problem)
    over: dict[str, Any] = {"axis": reduced_axes(problem), "keepdims": True}
    if name in ("max", "min"):
        values = src.max(**over, initial=-np.inf) if name == "max" else src.min(**over, initial=np.inf)
        nan = Allowance("max and min reductions keep or drop NaN by its position", np.isnan(values))
        start = LARGEST.get(problem.src.data_type, 0) * (-1 if name == "max" else 1)
        difference = "max of nothing but -inf, and min of nothing but inf, give the nearest finite number"
        ends = [start, np.sign(start) * LARGEST["f32"]]
        allowances = [nan, *(Allowance(difference, values == start * np.inf, end) for end in ends)]
        return Expected(values, reason="an extreme is one of its inputs", allowances=allowances)
    if name == "mul":
        values = src.prod(**over)
        error = np.where(np.abs(values) > _EXACT_SUM, count * EPSILON * np.abs(values), 0)
        return Expected(values, error, "products are exact up to 2**24; past that each factor rounds once")
    if name in ("sum", "mean"):
        values = src.sum(**over) / (count if name == "mean" else 1)
        difference = "reductions add one by one in f32, so sums past 2**24 drift or stall"
        drifts = count > _EXACT_SUM and problem.src.data_type in LARGEST
        allowances = [Allowance(difference)] if drifts else []
        error = 3 * EPSILON * np.abs(values) * (name == "mean")
        return Expected(values, error, "sums are exact; a mean rounds at most 3 times", allowances)
    total = (np.abs(src) ** problem.p).sum(**over)
    total = np.maximum(total, problem.eps) if name.endswith("max") else total + problem.eps
    values = total if "power_p" in name else total ** (1 / problem.p)
    exact = problem.p in (1, 2, 3) and 9**problem.p * count <= _EXACT_SUM
    roundings = 4 + (0 if exact else count) + (0 if "power_p" in name else np.abs(np.log(np.maximum(values, 1e-30))))
    reason = "powers round a few times, sums of fractions once a term, and rounding 1/p costs ln(result) more"
    nan = Allowance("the norms that take a maximum with eps turn NaN into a number", np.isnan(values))
    return Expected(values, roundings * EPSILON * values, reason, [nan] if name.endswith("max") else [])


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    return {"dst": finish(problem, inputs, _reduce(problem, inputs["src"]))}


FAMILY = Family(
    name="reduction",
    draw=_draw,
    counts=(100, 1700, 12000),
    corners=_corners,
    fill=_fill,
    reference=_reference,
    documented=("reduction-integer-wraps",),
)
