"""Every primitive kind that can be tested."""

from dnnl_ffi.conformance._kinds import families, pooling, recurrent, reduction

KINDS = {kind.name: kind for kind in (pooling.KIND, reduction.KIND, *recurrent.KINDS, *families.KINDS)}
