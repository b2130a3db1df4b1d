"""Pooling, forward and backward."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.pooling import cases, reference
from dnnl_ffi.conformance.families.shared import networks, variations

FAMILIES = (
    Family(
        name="pooling",
        draw=cases.draw_case,
        counts=(150, 2800, 20000),
        corners=cases.corners,
        streams=[
            *networks.streams(cases.draw_layer, networks.draw_feature_map, 80, 3, networks.SLOW_KERNELS),
            variations.gradients(cases.draw_case),
            variations.sliced_operands(cases.draw_case),
        ],
        fill=cases.fill,
        reference=reference.pooling,
    ),
)
