"""Convolution and deconvolution, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.convolution import cases, reference
from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.shared import weighted

FAMILIES = (
    Family(
        name="convolution",
        draw=partial(cases.draw_case, "Convolution"),
        counts=(50, 1000, 8000),
        corners=cases.corners,
        fill=weighted.fill,
        reference=reference.convolution,
    ),
    Family(
        name="deconvolution",
        draw=partial(cases.draw_case, "Deconvolution"),
        counts=(20, 400, 3000),
        fill=weighted.fill,
        reference=reference.convolution,
    ),
)
