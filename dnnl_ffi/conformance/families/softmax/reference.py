"""What softmax and log-softmax compute."""

import numpy as np

from dnnl_ffi._core.problems import Softmax
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared.bounded import Bounded
from dnnl_ffi.conformance.families.shared.formulas import exp, log
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, expect_dst, expect_outputs


def softmax(x: Bounded, axis: int, logarithm: bool) -> Bounded:
    shifted = x - Bounded(x.value.max(axis, keepdims=True, initial=-np.inf))
    powers = exp(shifted)
    total = powers.sum((axis,))
    return shifted - log(total) if logarithm else powers / total


def softmax_gradient(y: Bounded, dy: Bounded, axis: int, logarithm: bool) -> Bounded:
    return dy - exp(y) * dy.sum((axis,)) if logarithm else y * (dy - (dy * y).sum((axis,)))


def outputs(problem: Softmax, inputs: Arrays) -> Outputs:
    axis, logarithm = problem.axis, problem.algorithm == "softmax_log"
    if problem.prop_kind == "backward":
        gradient = softmax_gradient(Bounded(inputs["dst"]), Bounded(inputs["diff_dst"]), axis, logarithm)
        return expect_outputs(problem, diff_src=gradient)
    finite = {"src": np.maximum(inputs["src"], -1e30)}  # this has the same exp as -inf, but a finite error bound
    return expect_dst(problem, inputs, softmax(dequantized(problem, finite, "src"), axis, logarithm))
