"""What matrix products and convolutions share: the types of their weights and bias, and 8-bit sums."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from acl_ffi._arguments import Array
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.backend import TESTED_BUILDS
from acl_ffi._runtime.problem import Defect, Operand, Problem
from acl_ffi._runtime.remedies import IN_FLOAT32

MAX_QUANTIZED_TERMS = 2**15  # With more, a sum of 8-bit products can overflow int32.


def check_product(name: str, src: Operand, weights: Operand, terms: int) -> None:
    """`name` is the argument that holds the weights, and `terms` how many products make one result."""
    if weights.dtype != src.dtype and weights.data_type != "QSYMM8_PER_CHANNEL":
        raise ArgumentTypeError(f"{name} must have the first argument's dtype {src.dtype}, not {weights.dtype}")
    if src.scales and terms > MAX_QUANTIZED_TERMS:
        raise ArgumentError(
            f"an 8-bit result may sum at most {MAX_QUANTIZED_TERMS} products, not {terms}, or int32 could overflow"
        )


def accumulator(src: Operand, weights: Operand, shape: tuple[int, ...]) -> Operand:
    """The type in which products are summed, which is also that of a bias."""
    if not src.scales:
        return replace(src, shape=shape)
    return Operand(shape, "S32", tuple(src.scales[0] * scale for scale in weights.scales))


def bias_operand(name: str, bias: Array, src: Operand, weights: Operand) -> Operand:
    described = accumulator(src, weights, bias.shape)
    if bias.dtype.name != described.dtype.name:
        raise ArgumentTypeError(f"{name} must have dtype {described.dtype} for {src.dtype} data, not {bias.dtype}")
    return replace(described, largest=max(int(bias.max()), -int(bias.min()))) if src.scales else described


def multipliers(problem: Problem) -> list[float]:
    """What turns the sums of 8-bit products into steps of the result: one factor, or one for each channel."""
    assert problem.weights
    return [problem.src.scales[0] * scale / problem.dst.scales[0] for scale in problem.weights.scales]


def _may_overflow(problem: Problem) -> bool:
    """ACL adds the bias to an int32 sum, and applies a multiplier of 1 or more by shifting that to the left."""
    if not problem.quantized or problem.dst.data_type == "S32":
        return False
    assert problem.weights
    terms = math.prod(problem.weights.shape) // problem.dst.shape[problem.layout.index("C")]  # N, for a matrix.
    largest_sum = terms * 255**2 + (problem.bias.largest if problem.bias else 0)
    multiplier = max(multipliers(problem))
    growth = 2 * multiplier if multiplier > 0.999 else 1  # ACL's float32 may round it up to 1.
    return largest_sum * growth + 255 >= 2**31


MULTIPLIER_OVERFLOW: Defect[Any] = Defect(
    "multiplier-overflow",
    TESTED_BUILDS,
    _may_overflow,
    "a large 8-bit sum wraps around if the bias is huge, or the result's scale is at most the product of the other two",
    IN_FLOAT32,
)
