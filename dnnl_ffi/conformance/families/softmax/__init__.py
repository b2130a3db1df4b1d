"""Softmax and log-softmax, forward and backward."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.shared import attributes, networks, variations
from dnnl_ffi.conformance.families.softmax import cases, reference

FAMILIES = (
    Family(
        name="softmax",
        draw=cases.draw_case,
        counts=(20, 500, 4000),
        corners=cases.corners,
        streams=[
            attributes.stream(
                cases.draw_case,
                (0, 40, 400),
                attributes.per_call,
                attributes.select,
                attributes.dropout,
                attributes.narrow_accumulation,
            ),
            *networks.streams(cases.draw_case, cases.draw_large_dims, 40),
            variations.gradients(cases.draw_case),
            variations.sliced_operands(cases.draw_case),
        ],
        fill=cases.fill,
        reference=reference.outputs,
    ),
)
