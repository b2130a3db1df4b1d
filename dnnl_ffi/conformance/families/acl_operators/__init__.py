"""The Arm Compute Library's operators other than 2-D pooling. A case is one call of a function of `acl_ffi`."""

from dnnl_ffi.conformance.families.acl_operators import cases, reference, witnesses
from dnnl_ffi.conformance.families.family import Family

_ROWS = (
    ("gemm", cases.draw_gemm, reference.gemm),
    ("conv2d", cases.draw_conv2d, reference.convolution),
    ("depthwise_conv2d", cases.draw_depthwise_conv2d, reference.convolution),
    ("pool3d", cases.draw_pool3d, reference.pool3d),
    ("softmax", cases.draw_softmax, reference.softmax_rows),
    ("reduce", cases.draw_reduce, reference.reduce),
    ("activation", cases.draw_activation, reference.activation),
)

# By the name of the function.
FAMILIES = {
    name: Family(
        name=f"acl {name}",
        draw=draw,
        counts=(20, 400, 3000),
        corners=witnesses.corners_of(name),
        fill=cases.fill,
        reference=expected,
    )
    for name, draw, expected in _ROWS
}
