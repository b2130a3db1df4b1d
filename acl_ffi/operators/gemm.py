"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_ffi._arguments import Array, as_array, as_float
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import TESTED_BUILDS, Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import Constants, Defect, Prepare, Problem, Remedy, Run, Settings, operand, requantized
from acl_ffi._runtime.tensors import QuantizationInfo
from acl_ffi.operators._weighted import MULTIPLIER_OVERFLOW, accumulator, bias_operand, check_product


@dataclass(frozen=True, kw_only=True)
class Gemm(Problem):
    alpha: float
    beta: float

    @property
    def function(self) -> str:
        return "NEGEMMLowpMatrixMultiplyCore" if self.quantized else "NEGEMM"

    def settings(self) -> Settings:
        return {"alpha": self.alpha, "beta": self.beta}

    def compute(self, src: Array, constants: Constants) -> Array:
        result: Array = self.alpha * (src @ constants["weights"]) + self.beta * constants.get("bias", 0)
        return result

    def unsupported(self) -> str:
        return "8-bit product with both c and an int32 result" if self.bias and self.dst.data_type == "S32" else ""

    def defects(self) -> Sequence[Defect[Gemm]]:
        return DEFECTS


@array_function
def gemm(
    a: object,
    b: object,
    c: object = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    a_quantization: QuantizationInfo | None = None,
    b_quantization: QuantizationInfo | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Return `alpha * a @ b + beta * c`, by ACL's `NEGEMM`, or `NEGEMMLowpMatrixMultiplyCore` for 8-bit types.

    Args:
        a: (..., M, K), of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED).
        b: (K, N), of the same type.
        c: (N,), or the result's shape. For 8-bit types it is (N,) of int32, in units of the two scales' product.
        alpha: Must be 1 for 8-bit types.
        beta: Likewise. If it is 0, `c` is ignored.
        a_quantization: For 8-bit types; by default scale 1 and offset 0.
        b_quantization: Likewise.
        dst_quantization: With it, an 8-bit product has the type of `a`. Without it, the result is the exact int32
            `(a - a_offset) @ (b - b_offset)`, and ACL takes no `c`.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap an argument.

    >>> gemm(np.ones((2, 3), np.float32), np.ones((3, 2), np.float32), np.float32([0, 10]), alpha=2)
    array([[ 6., 16.],
           [ 6., 16.]], dtype=float32)
    """
    a, b = as_array("a", a), as_array("b", b)
    src, weights = operand("a", a, "a_quantization", a_quantization), operand("b", b, "b_quantization", b_quantization)
    if a.ndim < 1 or b.ndim != 2 or a.shape[-1] != b.shape[0]:
        raise ArgumentError(f"a must be (..., M, K) and b must be (K, N), not {a.shape} and {b.shape}")
    rows, (terms, columns) = math.prod(a.shape[:-1]), b.shape
    shape = (*a.shape[:-1], columns)
    check_product("b", src, weights, terms)
    alpha, beta = as_float("alpha", alpha), as_float("beta", beta)
    if src.scales and (alpha, beta) != (1, 1):
        raise ArgumentError("alpha and beta must be 1 for 8-bit types; put a factor into a_quantization's scale")
    dst = accumulator(src, weights, (rows, columns))
    if dst_quantization is not None:
        dst = requantized(src.reshaped(rows, columns), "dst_quantization", dst_quantization)
    problem = Gemm(src=src.reshaped(rows, terms), weights=weights, dst=dst, alpha=alpha, beta=beta)
    constants = {"weights": b}
    if c is not None:
        c = as_array("c", c)
        if c.shape not in (shapes := [(columns,)] if src.scales else [(columns,), shape]):
            raise ArgumentError(f"c must have shape {' or '.join(map(str, shapes))}, not {c.shape}")
        bias = bias_operand("c", c, src, weights)
        if beta and c.ndim > 1:
            problem, constants["bias"] = replace(problem, bias=bias.reshaped(rows, columns)), c.reshape(rows, columns)
        elif beta:  # ACL takes a vector only as a bias, which has no factor.
            with np.errstate(all="ignore"):
                problem, constants["bias"] = replace(problem, bias=bias, beta=1.0), c if beta == 1 else beta * c
    return Call(problem, a, shape, backend, out, constants)


def _adding_c_afterwards(problem: Gemm, constants: Constants, prepare: Prepare) -> Run:
    product = prepare(replace(problem, bias=None), {"weights": constants["weights"]})
    scaled = problem.beta * constants["bias"]

    def run(src: Array, dst: Array) -> None:
        product(src, dst)
        np.add(dst, scaled, out=dst)

    return run


_C_AFTERWARDS = Remedy("NumPy adds `c` to ACL's product", _adding_c_afterwards)

DEFECTS: tuple[Defect[Gemm], ...] = (
    MULTIPLIER_OVERFLOW,
    Defect(
        "gemm-alpha-scales-c",
        TESTED_BUILDS,
        lambda p: p.bias and p.beta == 1 and p.alpha != 1,
        "with a beta of 1, `c` is multiplied by alpha too",
        _C_AFTERWARDS,
    ),
    Defect(
        "gemm-first-row-of-c",
        TESTED_BUILDS,
        lambda p: p.bias and p.beta == 1 and math.prod(p.bias.shape[:-1]) > 1,
        "with a beta of 1, the first row of a matrix `c` is added to every row",
        _C_AFTERWARDS,
    ),
    Defect(
        "gemm-ignores-beta",
        ("20.08",),
        lambda p: p.bias and p.beta != 1,
        "with a constant `b`, beta is ignored and `c` is taken for a bias",
        _C_AFTERWARDS,
    ),
)
