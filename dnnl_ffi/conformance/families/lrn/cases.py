"""Local response normalization, forward and backward."""

from __future__ import annotations

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.normalization.reference import lrn, lrn_gradient
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, as_float32
from dnnl_ffi.conformance.families.shared.draws import FLOATS, draw_dims, draw_layout
from dnnl_ffi.conformance.families.shared.post_ops import expect

_SAVED_ULPS = {"bf16": 2.0**-8 / ULP, "f16": 2.0**-11 / ULP}


def _draw(draw: Draw) -> Case:
    # The fast kernels are for AlexNet's kind: images, whole vectors of channels, a size of 5 and a beta of 0.75.
    common = draw.chance(0.6)
    image = (draw.integer(1, 3), draw.pick(8, 16, 32, 48), draw.integer(1, 9), draw.integer(1, 9))
    dims = image if common else draw_dims(draw, 2)
    settings = {
        "algorithm": draw.pick("across_channels", "across_channels", "within_channel"),
        "local_size": draw.pick(5, 5, 3) if common else draw.integer(1, 7),
        "alpha": draw.pick(1e-4, 0.125, 1.0),
        "beta": 0.75 if common else draw.pick(0.75, 0.5, 1.0, 1.3),
        "k": draw.pick(1.0, 2.0),
        "prop_kind": draw.pick("forward_inference", "forward_training"),
    }
    src = Tensor(dims, draw.pick(*FLOATS), draw_layout(draw, len(dims)))
    return Case("LrnForward", {"src": src}, settings, backward="LrnBackward" if draw.chance(0.4) else None)


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    x = Bounded(inputs["src"])
    axes = (1,) if problem.algorithm == "lrn_across_channels" else tuple(range(2, x.value.ndim))
    alpha, beta, k = (float(as_float32(value)) for value in (problem.alpha, problem.beta, problem.k))
    how = axes, problem.local_size, alpha, beta, k
    if problem.prop_kind == "backward":
        # A workspace has the data type of src, so a 16-bit one holds the forward's factors with only that precision.
        workspace = (problem.chosen or {}).get("workspace")
        saved_ulps = _SAVED_ULPS.get(workspace.data_type, 0) if workspace else 0
        gradient = lrn_gradient(x, Bounded(inputs["diff_dst"]), *how, saved_ulps)
        return {"diff_src": expect(gradient, problem.diff_src)}
    return {"dst": expect(lrn(x, *how), problem.dst)}


FAMILIES = (Family(name="lrn", draw=_draw, counts=(12, 250, 2000), reference=_reference),)
