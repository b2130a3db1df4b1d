"""The kinds other than pooling, reduction and the recurrent cells."""

from dnnl_ffi.conformance._kind import Kind

KINDS: tuple[Kind, ...] = ()
