"""Local response normalization, forward and backward."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.lrn import cases, reference
from dnnl_ffi.conformance.families.shared import networks, variations

FAMILIES = (
    Family(
        name="lrn",
        draw=cases.draw_case,
        counts=(12, 250, 2000),
        streams=[
            *networks.streams(cases.draw_case, networks.draw_feature_map, 12, 3, networks.SLOW_KERNELS),
            variations.gradients(cases.draw_case),
        ],
        reference=reference.local_response,
    ),
)
