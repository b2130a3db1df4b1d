"""The kinds other than pooling, reduction and the recurrent cells."""

from dnnl_ffi.conformance._kinds import convolution, elementwise, linear, lrn, movement, normalization, softmax

KINDS = tuple(
    kind
    for module in (convolution, linear, elementwise, softmax, normalization, lrn, movement)
    for kind in module.KINDS
)
