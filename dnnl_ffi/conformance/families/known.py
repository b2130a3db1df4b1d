"""What each known defect of oneDNN does, and a case that shows it. All three tables go by the defect's id.

`MODELS` has what a build that has the defect computes. A model's problem also has what the outputs held `before`, what
the build `got`, and the ids of all the `defects` whose conditions hold. `SIGNALS` has the other effects: a signal such
as `SIGFPE`, a fault such as `dirty padding`, or `error`. A defect without a model lists its wrong values there too, by
kind and tensor, as `wrong elements in dst`. `WITNESSES` are in every suite.
"""

from __future__ import annotations

import functools

from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.convolution import witnesses as convolution
from dnnl_ffi.conformance.families.elementwise import witnesses as elementwise
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.linear import witnesses as linear
from dnnl_ffi.conformance.families.movement import witnesses as movement
from dnnl_ffi.conformance.families.normalization import witnesses as normalization
from dnnl_ffi.conformance.families.pooling import witnesses as pooling
from dnnl_ffi.conformance.families.recurrent import witnesses as recurrent
from dnnl_ffi.conformance.families.shared import arm_witnesses as aarch64
from dnnl_ffi.conformance.families.shared import general_witnesses as others
from dnnl_ffi.conformance.families.shared import int8_witnesses as additions
from dnnl_ffi.conformance.runner.compare import agrees

_MODULES = (convolution, elementwise, linear, movement, normalization, others, pooling, recurrent, additions, aarch64)
MODELS = {defect: model for module in _MODULES for defect, model in module.MODELS.items()}
SIGNALS = {defect: signals for module in _MODULES for defect, signals in module.SIGNALS.items()}
WITNESSES = {defect: case for module in _MODULES for defect, case in module.WITNESSES.items()}


def explanation(reference: Reference, problem: Problem, inputs: Arrays) -> str | None:
    """The defect whose model gives what the build got or, if it takes all that apply together, the first."""
    names = [name for name in problem.defects if name in MODELS]
    for chosen in [[name] for name in names] + [names] * (len(names) > 1):
        modelled = reference
        for name in chosen:
            modelled = functools.partial(MODELS[name], modelled)
        if agrees(problem.got, modelled(problem, inputs)):
            return str(chosen[0])
    return None
