"""The kinds other than pooling, reduction and the recurrent cells."""

import dataclasses
import functools

from dnnl_ffi.conformance._kind import Kind
from dnnl_ffi.conformance._kinds import convolution, elementwise, linear, lrn, movement, normalization, softmax
from dnnl_ffi.conformance._kinds._known import MODELS, SIGNALS, WITNESSES


def _with_defects(kind: Kind) -> Kind:
    models = {defect: functools.partial(model, kind.reference) for defect, model in MODELS.items()}
    witnesses = [case for case in WITNESSES.values() if case.primitive == kind.name]
    return dataclasses.replace(
        kind, corners=lambda suite: [*kind.corners(suite), *witnesses], models=models, signals=SIGNALS
    )


_MODULES = (convolution, linear, elementwise, softmax, normalization, lrn, movement)
KINDS = tuple(_with_defects(kind) for module in _MODULES for kind in module.KINDS)
