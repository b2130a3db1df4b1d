"""The pooling of the Arm Compute Library. Arrays are (N, C, H, W) in either layout, and pairs are (height, width)."""

from dnnl_ffi.conformance.families.acl_pooling import cases, reference, witnesses
from dnnl_ffi.conformance.families.family import Family

FAMILY = Family(
    name="acl",
    draw=cases.draw_case,
    counts=(150, 2500, 20000),
    corners=witnesses.corners,
    fill=cases.fill,
    reference=reference.pooling,
)
