"""Pooling, forward and backward."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.pooling import cases, reference

FAMILIES = (
    Family(
        name="pooling",
        draw=cases.draw_case,
        counts=(150, 2800, 20000),
        corners=cases.corners,
        fill=cases.fill,
        reference=reference.pooling,
    ),
)
