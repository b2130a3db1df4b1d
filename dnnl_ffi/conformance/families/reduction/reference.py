"""What the reductions compute."""

import math

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Reduction
from dnnl_ffi.conformance.families.family import EPSILON, LARGEST, Allowance, Arrays, Expected, Outputs
from dnnl_ffi.conformance.families.shared.post_ops import after_post_ops

MAX_EXACT_SUM = 2**24  # f32 holds every integer up to this


def reduced_axes(problem: Reduction) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(problem.src.dims) if size != problem.dst.dims[axis])


def reduced_count(problem: Reduction) -> int:
    return int(math.prod(problem.src.dims[axis] for axis in reduced_axes(problem)))


def reduction(problem: Reduction, inputs: Arrays) -> Outputs:
    return after_post_ops(problem, inputs, _reduce(problem, inputs["src"]))


def _reduce(problem: Reduction, src: Array) -> Expected:
    name, axes, count = problem.algorithm.removeprefix("reduction_"), reduced_axes(problem), reduced_count(problem)
    if name in ("max", "min"):
        fold, sign = (np.maximum, -1) if name == "max" else (np.minimum, 1)
        values = fold.reduce(src, axes, keepdims=True, initial=sign * np.inf)
        allowances = [Allowance("max and min reductions keep or drop NaN by its position", np.isnan(values))]
        difference = "max of nothing but -inf, and min of nothing but inf, give the nearest finite number"
        for data_type in (problem.src.data_type, "f32") if problem.src.data_type in LARGEST else ():
            allowances.append(Allowance(difference, values == sign * np.inf, sign * LARGEST[data_type]))
        return Expected(values, reason="an extreme is one of its inputs", allowances=allowances)
    if name == "mul":
        values = src.prod(axes, keepdims=True)
        error = np.where(np.abs(values) > MAX_EXACT_SUM, count * EPSILON * np.abs(values), 0)
        return Expected(values, error, "products are exact up to 2**24; past that each factor rounds once")
    if name in ("sum", "mean"):
        values = src.sum(axes, keepdims=True) / (count if name == "mean" else 1)
        drifts = count > MAX_EXACT_SUM and problem.src.data_type in LARGEST
        allowances = [Allowance("reductions add one by one in f32, so sums past 2**24 drift or stall")] * drifts
        error = 3 * EPSILON * np.abs(values) * (name == "mean")
        return Expected(values, error, "sums are exact; a mean rounds at most 3 times", allowances)
    total = (np.abs(src) ** problem.p).sum(axes, keepdims=True)
    total = np.maximum(total, problem.eps) if name.endswith("max") else total + problem.eps
    values = total if "power_p" in name else total ** (1 / problem.p)
    exact = problem.p in (1, 2, 3) and 9**problem.p * count <= MAX_EXACT_SUM  # the data of a norm is within ±9
    roundings = 4 + (0 if exact else count) + (0 if "power_p" in name else np.abs(np.log(np.maximum(values, 1e-30))))
    reason = "powers round a few times, sums of fractions once a term, and rounding 1/p costs ln(result) more"
    nan = Allowance("the norms that take a maximum with eps turn NaN into a number", np.isnan(values))
    return Expected(values, roundings * EPSILON * values, reason, [nan] if name.endswith("max") else [])
