"""For each known defect of the kinds in `families`: a case that shows it, and a model of what it does."""

from dnnl_ffi.conformance._kinds._known import dense, elementwise

MODELS = dense.MODELS | elementwise.MODELS
SIGNALS = dense.SIGNALS | elementwise.SIGNALS
WITNESSES = dense.WITNESSES | elementwise.WITNESSES
