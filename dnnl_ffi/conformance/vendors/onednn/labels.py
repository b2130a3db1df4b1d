"""Which known defect, if any, is behind a failure."""

from __future__ import annotations

from dnnl_ffi import defects
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families import known
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.records import Fault


def signals(problem: Problem) -> dict[str, str]:
    """For each signal or fault that a known defect may cause in this problem, the id of the first such defect."""
    found: dict[str, str] = {}
    for defect in defects.find(problem):
        found = dict.fromkeys(defect._faults, defect.id) | found
    return found


def explanation(failure: Failure[Problem], damage: list[Fault], wrong: list[Fault]) -> defects.Defect | None:
    """A known defect, but only if known defects account for all the damage and for exactly these wrong values."""
    found, effects = {defect.id: defect for defect in defects.find(failure.problem)}, signals(failure.problem)
    causes = [effects.get(fault["fault"]) for fault in damage]
    if wrong and (modelled := known.explanation(failure, list(found))):
        causes.append(modelled)
    else:  # a defect without a model names the kind of fault and the tensor, as in "wrong elements in dst"
        causes += [effects.get(f"{fault['fault']} in {fault['tensor']}") for fault in wrong]
    return found[str(causes[0])] if all(causes) else None
