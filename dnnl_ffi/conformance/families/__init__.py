"""Every primitive kind that can be tested."""

from dnnl_ffi.conformance.families.convolution import cases as convolution
from dnnl_ffi.conformance.families.elementwise import cases as elementwise
from dnnl_ffi.conformance.families.linear import cases as linear
from dnnl_ffi.conformance.families.lrn import cases as lrn
from dnnl_ffi.conformance.families.movement import cases as movement
from dnnl_ffi.conformance.families.normalization import cases as normalization
from dnnl_ffi.conformance.families.pooling import cases as pooling
from dnnl_ffi.conformance.families.recurrent import cases as recurrent
from dnnl_ffi.conformance.families.reduction import cases as reduction
from dnnl_ffi.conformance.families.softmax import cases as softmax

_MODULES = (recurrent, convolution, linear, elementwise, softmax, normalization, lrn, movement)
_FAMILIES = (pooling.FAMILY, reduction.FAMILY, *(kind for module in _MODULES for kind in module.FAMILIES))
FAMILIES = {kind.name: kind for kind in _FAMILIES}
