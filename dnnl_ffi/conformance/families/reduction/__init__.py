"""The nine reductions."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.reduction import cases, reference
from dnnl_ffi.conformance.families.shared import networks

FAMILIES = (
    Family(
        name="reduction",
        draw=cases.draw_case,
        counts=(100, 1700, 12000),
        corners=cases.corners,
        streams=networks.streams(cases.draw_layer, networks.draw_activations, 50),
        fill=cases.fill,
        reference=reference.reduction,
    ),
)
