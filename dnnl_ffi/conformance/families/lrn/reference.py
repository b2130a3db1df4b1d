"""What local response normalization computes."""

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Lrn
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, Arrays, Outputs
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, as_float32
from dnnl_ffi.conformance.families.shared.formulas import power
from dnnl_ffi.conformance.families.shared.post_ops import expect_outputs


def local_response(problem: Lrn, inputs: Arrays) -> Outputs:
    x, size = Bounded(inputs["src"]), problem.local_size
    axes = (1,) if problem.algorithm == "lrn_across_channels" else tuple(range(2, x.value.ndim))
    alpha, beta, k = (float(as_float32(value)) for value in (problem.alpha, problem.beta, problem.k))
    base = k + alpha * _window_mean(x * x, axes, size)
    factor = power(base, -beta)
    if problem.prop_kind != "backward":
        return expect_outputs(problem, dst=x * factor)
    # A kernel may read its two factors from the workspace. That has src's data type, and so perhaps only 16 bits.
    workspace = problem.chosen.get("workspace")
    saved_ulps = EPSILON_16_BIT.get(workspace.data_type, 0) / ULP if workspace else 0
    dy = Bounded(inputs["diff_dst"])
    spread = _window_mean(dy * (x * factor / base).rounded(saved_ulps), axes, size)
    return expect_outputs(problem, diff_src=dy * factor.rounded(saved_ulps) - 2 * alpha * beta * x * spread)


def _window_mean(x: Bounded, axes: tuple[int, ...], size: int) -> Bounded:
    """The window reaches (size − 1) // 2 each way, so an even one lacks an element. The divisor still counts it."""
    reach, count = (size - 1) // 2, int(size ** len(axes))

    def add(values: Array) -> Array:
        for axis in axes:
            padded = np.pad(values, [(reach, reach) if each == axis else (0, 0) for each in range(values.ndim)])
            values = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis).sum(-1)
        return values

    return x.summed_by(add, count) / count
