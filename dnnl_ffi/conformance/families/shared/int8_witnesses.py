"""Known defects of 8-bit products without VNNI, and of the strided brgemm convolution."""

from __future__ import annotations

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import Model, Outputs, weighted_witness


def _pairs_saturated(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Each of two equal products gives half of the largest s16. Which unequal ones are paired depends on the kernel."""
    if problem.fill != "extreme":
        return reference(problem, inputs)
    half = np.iinfo(np.int16).max / 2
    return reference(problem, inputs | {"weights": np.minimum(inputs["weights"], half / inputs["src"].max())})


def _weights_rounded_to_even(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"weights": 2 * np.rint(inputs["weights"] / 2)})


MODELS: dict[str, Model] = {
    "int8-products-saturate": _pairs_saturated,
    "int8-weights-halved": _weights_rounded_to_even,
}


SIGNALS = {
    "deconvolution-split-window": ("wrong elements in dst", "wrong elements in diff_src"),
}


WITNESSES = {
    # The whole window overflows an L2 cache of up to 2 MiB, and one row of it fits in any.
    "deconvolution-split-window": weighted_witness(
        "DeconvolutionForward",
        Tensor((1, 384, 2, 8), "f32", "any"),
        (24, 384, 16, 4),
        bias=Tensor((24,)),
        strides=2,
        padding_l=1,
        skipped_kernels=("ref",),
    ),
    "int8-products-saturate": weighted_witness(
        "Matmul", Tensor((1, 2), "u8"), (2, 1), dst=Tensor((1, 1), "s32"), fill="extreme"
    ),
    "int8-weights-halved": weighted_witness(
        "ConvolutionForward", Tensor((1, 4, 1), "s8", "any"), (1, 4, 1), dst=Tensor((1, 1, 1), "f32"), fill="extreme"
    ),
}
