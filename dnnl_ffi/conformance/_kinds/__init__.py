"""Every primitive kind that can be tested."""

from dnnl_ffi.conformance._kinds import (
    convolution,
    elementwise,
    linear,
    lrn,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    softmax,
)

_MODULES = (recurrent, convolution, linear, elementwise, softmax, normalization, lrn, movement)
_KINDS = (pooling.KIND, reduction.KIND, *(kind for module in _MODULES for kind in module.KINDS))
KINDS = {kind.name: kind for kind in _KINDS}
