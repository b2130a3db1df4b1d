"""The nine reductions."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.reduction import cases, reference

FAMILIES = (
    Family(
        name="reduction",
        draw=cases.draw_case,
        counts=(100, 1700, 12000),
        corners=cases.corners,
        fill=cases.fill,
        reference=reference.reduction,
    ),
)
