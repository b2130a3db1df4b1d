"""The known defects of the reductions."""

import numpy as np

from dnnl_ffi._core.problems import Reduction
from dnnl_ffi.conformance.families.family import EPSILON, Expected, Outputs
from dnnl_ffi.conformance.families.reduction.reference import reduced_axes, reduced_count
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.families.shared.witness import f32, u8, witness


def _wraps_in_s32(failure: Failure[Reduction]) -> Outputs:
    problem = failure.problem
    fold = np.multiply if problem.algorithm == "reduction_mul" else np.add
    values = fold.reduce(failure.inputs["src"].astype(np.int32), reduced_axes(problem), np.int32, keepdims=True)
    values = values / (reduced_count(problem) if problem.algorithm == "reduction_mean" else 1)
    return {"dst": Expected(values, 3 * EPSILON * np.abs(values))}


WITNESSES = {
    "reduction-broadcast-dst": witness("Reduction", algorithm="sum", src=f32((2, 3), (0, 1)), dst=f32((1, 3), "any")),
    "reduction-integer-wraps": witness(
        "Reduction",
        algorithm="mul",
        src=u8((5, 2)),
        dst=f32((1, 2)),
        fill="all-100",
        model=_wraps_in_s32,
    ),
}
