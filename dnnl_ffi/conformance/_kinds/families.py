"""The kinds other than pooling, reduction and the recurrent cells."""

import dataclasses
import functools

from dnnl_ffi._operation import Problem
from dnnl_ffi.conformance._compare import agrees
from dnnl_ffi.conformance._kind import Arrays, Expected, Kind, Reference
from dnnl_ffi.conformance._kinds import convolution, elementwise, linear, lrn, movement, normalization, softmax
from dnnl_ffi.conformance._kinds._known import MODELS, SIGNALS, WITNESSES


def _modelled(defect: str, reference: Reference, problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    """What `defect` computes alone or, if no defect alone accounts for the result, with the others that apply."""
    models = [MODELS[name] for name in problem.defects if name in MODELS]
    if len(models) == 1 or any(agrees(problem.got, model(reference, problem, inputs)) for model in models):
        return MODELS[defect](reference, problem, inputs)
    for model in models:
        reference = functools.partial(model, reference)
    return reference(problem, inputs)


def _with_defects(kind: Kind) -> Kind:
    models = {defect: functools.partial(_modelled, defect, kind.reference) for defect in MODELS}
    witnesses = [case for case in WITNESSES.values() if case.primitive == kind.name]
    return dataclasses.replace(
        kind, corners=lambda suite: [*kind.corners(suite), *witnesses], models=models, signals=SIGNALS
    )


_MODULES = (convolution, linear, elementwise, softmax, normalization, lrn, movement)
KINDS = tuple(_with_defects(kind) for module in _MODULES for kind in module.KINDS)
