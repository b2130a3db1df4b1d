"""Inner product and matmul."""

from dnnl_ffi.conformance.families.family import Family, Stream
from dnnl_ffi.conformance.families.linear import cases, layers, quantized, reference
from dnnl_ffi.conformance.families.shared import attributes, networks, variations, weighted

FAMILIES = (
    Family(
        name="inner_product",
        draw=cases.draw_inner_product,
        counts=(20, 400, 3000),
        streams=[
            attributes.stream(cases.draw_inner_product, (0, 20, 200), attributes.per_call, attributes.select),
            networks.stream("networks", layers.draw_inner_product_layer, 40, networks.SLOW_KERNELS),
            networks.stream("shapes", layers.draw_inner_product_shape, 200, networks.SLOW_KERNELS),
            variations.gradients(cases.draw_inner_product),
            variations.sliced_operands(cases.draw_inner_product),
        ],
        fill=weighted.fill,
        reference=reference.inner_product,
    ),
    Family(
        name="matmul",
        draw=cases.draw_matmul,
        counts=(30, 700, 6000),
        corners=cases.matmul_corners,
        streams=[
            attributes.stream(cases.draw_matmul, (0, 120, 1000), *attributes.OF_PRODUCTS, attributes.dropout),
            Stream("quantized", quantized.draw_case, (0, 200, 2000)),
            networks.stream("networks", layers.draw_matmul_layer, 120, networks.SLOW_KERNELS),
            networks.stream("shapes", layers.draw_matmul_shape, 700, networks.SLOW_KERNELS),
            variations.views("decoding", layers.draw_decoding_step, 100),
            variations.sliced_operands(cases.draw_matmul),
        ],
        fill=weighted.fill,
        reference=reference.matmul,
    ),
)
