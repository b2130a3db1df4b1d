"""Convolution and deconvolution, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.convolution import cases, layers, reference
from dnnl_ffi.conformance.families.family import Family, Stream
from dnnl_ffi.conformance.families.shared import attributes, networks, variations, weighted


def _streams(op: str, count: int) -> list[Stream]:
    return [
        networks.stream("networks", partial(layers.draw_layer, op), count, networks.SLOW_KERNELS),
        networks.stream("shapes", partial(layers.draw_shape, op), 3 * count, networks.SLOW_KERNELS),
        variations.gradients(partial(cases.draw_case, op)),
        variations.sliced_operands(partial(cases.draw_case, op)),
    ]


FAMILIES = (
    Family(
        name="convolution",
        draw=partial(cases.draw_case, "Convolution"),
        counts=(50, 1000, 8000),
        corners=lambda suite: [*cases.corners(suite), *layers.inference("Convolution", suite)],
        streams=[
            attributes.stream(partial(cases.draw_case, "Convolution"), (0, 60, 600), *attributes.OF_PRODUCTS),
            Stream("fused depthwise", cases.draw_fused_depthwise, (0, 30, 200)),
            *_streams("Convolution", 130),
        ],
        fill=weighted.fill,
        reference=reference.convolution,
    ),
    Family(
        name="deconvolution",
        draw=partial(cases.draw_case, "Deconvolution"),
        counts=(20, 400, 3000),
        corners=partial(layers.inference, "Deconvolution"),
        streams=[
            attributes.stream(
                partial(cases.draw_case, "Deconvolution"), (0, 20, 200), attributes.per_call, attributes.select
            ),
            *_streams("Deconvolution", 60),
        ],
        fill=weighted.fill,
        reference=reference.convolution,
    ),
)
