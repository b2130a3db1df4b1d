"""What inner product and matmul compute."""

import math

import numpy as np

from dnnl_ffi._core.problems import InnerProduct, Matmul
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared import weighted


def inner_product(problem: InnerProduct, inputs: Arrays) -> Outputs:
    if problem.prop_kind == "backward":
        return weighted.backward(
            problem, inputs, lambda dy, w: np.tensordot(dy, w, 1), lambda x, dy: np.tensordot(dy.T, x, 1)
        )
    features, terms = list(range(1, len(problem.src.dims))), math.prod(problem.src.dims[1:])
    return weighted.forward(problem, inputs, lambda x, w: np.tensordot(x, w, (features, features)), terms)


def matmul(problem: Matmul, inputs: Arrays) -> Outputs:
    return weighted.forward(problem, inputs, np.matmul, problem.src.dims[-1])
