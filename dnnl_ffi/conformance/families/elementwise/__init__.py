"""Eltwise, binary, PReLU and the weighted sum."""

from dnnl_ffi.conformance.families.elementwise import cases, reference
from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.shared import attributes, networks, variations

FAMILIES = (
    Family(
        name="eltwise",
        draw=cases.draw_eltwise,
        counts=(20, 700, 6000),
        corners=cases.eltwise_corners,
        streams=[
            attributes.stream(cases.draw_eltwise, (0, 20, 200), attributes.dropout, attributes.select),
            *networks.streams(cases.draw_eltwise, networks.draw_activations, 24),
        ],
        fill=cases.fill_eltwise,
        reference=reference.eltwise,
    ),
    Family(
        name="binary",
        draw=cases.draw_binary,
        counts=(30, 700, 6000),
        streams=[
            attributes.stream(cases.draw_binary, (0, 20, 200), attributes.per_call, attributes.select),
            *networks.streams(cases.draw_binary, networks.draw_activations, 60),
            variations.views("residuals", cases.draw_residual, 150),
            variations.sliced_operands(cases.draw_binary),
        ],
        fill=cases.fill_binary,
        reference=reference.binary,
    ),
    Family(
        name="prelu",
        draw=cases.draw_prelu,
        counts=(12, 300, 2000),
        streams=[
            *networks.streams(cases.draw_prelu, networks.draw_activations, 20),
            variations.gradients(cases.draw_prelu),
        ],
        fill=cases.fill,
        reference=reference.prelu,
    ),
    Family(
        name="sum",
        draw=cases.draw_sum,
        counts=(10, 150, 1000),
        streams=networks.streams(cases.draw_sum, networks.draw_activations, 12),
        fill=cases.fill,
        reference=reference.weighted_sum,
    ),
)
