"""Batch, layer and group normalization, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.normalization import cases, reference

FAMILIES = tuple(
    Family(
        name=f"{kind.lower()}_normalization",
        draw=partial(cases.draw_case, kind),
        counts=counts,
        corners=partial(cases.corners, kind),
        fill=cases.fill,
        reference=reference.normalization,
    )
    for kind, counts in [("Batch", (20, 450, 4000)), ("Layer", (15, 350, 3000)), ("Group", (12, 250, 2000))]
)
