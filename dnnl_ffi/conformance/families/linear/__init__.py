"""Inner product and matmul."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.linear import cases, reference
from dnnl_ffi.conformance.families.shared import weighted

FAMILIES = (
    Family(
        name="inner_product",
        draw=cases.draw_inner_product,
        counts=(20, 400, 3000),
        fill=weighted.fill,
        reference=reference.inner_product,
    ),
    Family(
        name="matmul",
        draw=cases.draw_matmul,
        counts=(30, 700, 6000),
        corners=cases.matmul_corners,
        fill=weighted.fill,
        reference=reference.matmul,
    ),
)
