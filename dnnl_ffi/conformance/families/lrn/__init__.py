"""Local response normalization, forward and backward."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.lrn import cases, reference

FAMILIES = (Family(name="lrn", draw=cases.draw_case, counts=(12, 250, 2000), reference=reference.local_response),)
