"""Convolution and deconvolution, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.convolution import cases, reference
from dnnl_ffi.conformance.families.family import Family, Stream
from dnnl_ffi.conformance.families.shared import attributes, weighted

FAMILIES = (
    Family(
        name="convolution",
        draw=partial(cases.draw_case, "Convolution"),
        counts=(50, 1000, 8000),
        corners=cases.corners,
        streams=[
            attributes.stream(partial(cases.draw_case, "Convolution"), (0, 60, 600), *attributes.OF_PRODUCTS),
            Stream("fused depthwise", cases.draw_fused_depthwise, (0, 30, 200)),
        ],
        fill=weighted.fill,
        reference=reference.convolution,
    ),
    Family(
        name="deconvolution",
        draw=partial(cases.draw_case, "Deconvolution"),
        counts=(20, 400, 3000),
        streams=[
            attributes.stream(
                partial(cases.draw_case, "Deconvolution"), (0, 20, 200), attributes.per_call, attributes.select
            )
        ],
        fill=weighted.fill,
        reference=reference.convolution,
    ),
)
