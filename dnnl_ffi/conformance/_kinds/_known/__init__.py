"""What known defects do, and for each of those in `families` a case that shows it."""

from dnnl_ffi.conformance._kinds._known import dense, elementwise, others

MODELS = dense.MODELS | elementwise.MODELS | others.MODELS
SIGNALS = dense.SIGNALS | elementwise.SIGNALS | others.SIGNALS
WITNESSES = dense.WITNESSES | elementwise.WITNESSES | others.WITNESSES
