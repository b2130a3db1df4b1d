"""The witnesses of all of oneDNN's known defects, and the search for the defect behind a wrong result."""

from collections.abc import Sequence
from dataclasses import replace

from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families.any_primitive import attribute_witnesses
from dnnl_ffi.conformance.families.any_primitive import witnesses as any_primitive
from dnnl_ffi.conformance.families.convolution import witnesses as convolution
from dnnl_ffi.conformance.families.elementwise import witnesses as elementwise
from dnnl_ffi.conformance.families.linear import witnesses as linear
from dnnl_ffi.conformance.families.lrn import witnesses as lrn
from dnnl_ffi.conformance.families.movement import witnesses as movement
from dnnl_ffi.conformance.families.normalization import witnesses as normalization
from dnnl_ffi.conformance.families.pooling import witnesses as pooling
from dnnl_ffi.conformance.families.recurrent import witnesses as recurrent
from dnnl_ffi.conformance.families.reduction import witnesses as reduction
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.families.shared.witness import Witness
from dnnl_ffi.conformance.families.softmax import witnesses as softmax
from dnnl_ffi.conformance.runner.compare import agrees

_MODULES = (
    convolution,
    elementwise,
    linear,
    movement,
    normalization,
    lrn,
    softmax,
    any_primitive,
    attribute_witnesses,
    pooling,
    reduction,
    recurrent,
)
WITNESSES: dict[str, Witness] = {defect: witness for module in _MODULES for defect, witness in module.WITNESSES.items()}


def explanation(failure: Failure[Problem], defects: Sequence[str]) -> str | None:
    """The one of `defects` whose model gives the kernel's results. If it takes all their models, the first one."""
    models = {defect: model for defect in defects if (model := WITNESSES[defect].model)}
    candidates = [[defect] for defect in models]
    if len(models) > 1:
        candidates.append(list(models))
    for names in candidates:
        modelled = replace(failure, defects=defects, models=[models[name] for name in names])
        if agrees(failure.got, modelled.expected()):
            return names[0]
    return None
