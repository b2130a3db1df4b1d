"""What eltwise, binary, PReLU and the weighted sum compute. The single algorithms are in `shared/formulas.py`."""

import numpy as np

from dnnl_ffi._core.problems import Binary, Eltwise, Prelu, Sum
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared import formulas
from dnnl_ffi.conformance.families.shared.bounded import Bounded, as_float32, if_positive
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, expect_dst, expect_outputs


def eltwise(problem: Eltwise, inputs: Arrays) -> Outputs:
    algorithm, parameters = problem.algorithm, (problem.alpha, problem.beta)
    if problem.prop_kind == "backward":
        data = Bounded(inputs["dst" if algorithm.endswith(formulas.USE_DST) else "src"])
        gradient = formulas.eltwise_slope(algorithm, data, *parameters) * inputs["diff_dst"]
        return expect_outputs(problem, diff_src=gradient)
    result = formulas.eltwise(algorithm, dequantized(problem, inputs, "src"), *parameters)
    return expect_dst(problem, inputs, result, undefined=~np.isfinite(inputs["src"]))


def binary(problem: Binary, inputs: Arrays) -> Outputs:
    first, second = (dequantized(problem, inputs, role) for role in ("src0", "src1"))
    if problem.algorithm == "binary_select":
        return expect_dst(problem, inputs, if_positive(np.abs(inputs["src2"]), first, second))
    return expect_dst(problem, inputs, formulas.binary(problem.algorithm, first, second))


def prelu(problem: Prelu, inputs: Arrays) -> Outputs:
    x, weights = Bounded(inputs["src"]), inputs["weights"]
    if problem.prop_kind != "backward":
        return expect_dst(problem, inputs, formulas.prelu(x, weights))
    dy, shared = Bounded(inputs["diff_dst"]), tuple(axis for axis, size in enumerate(weights.shape) if size == 1)
    diff_src, diff_weights = if_positive(x, dy, dy * weights), if_positive(x, 0, dy * x).sum(shared)
    return expect_outputs(problem, diff_src=diff_src, diff_weights=diff_weights)


def weighted_sum(problem: Sum, inputs: Arrays) -> Outputs:
    terms = np.stack([as_float32(scale) * inputs[f"src{index}"] for index, scale in enumerate(problem.scales)])
    return expect_dst(problem, inputs, Bounded(terms).rounded().sum((0,)))
