"""Run a case of one of ACL's function classes, with no workaround."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import acl_ffi as acl
from acl_ffi._runtime.function import Function, refusal
from acl_ffi._runtime.operator import bare
from acl_ffi._runtime.problem import Constants, Defect, Problem
from acl_ffi._runtime.shim import Library
from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi.conformance.families.acl_operators import FAMILIES
from dnnl_ffi.conformance.families.acl_operators.cases import Trial
from dnnl_ffi.conformance.families.acl_operators.witnesses import SIGNALS
from dnnl_ffi.conformance.families.family import Allowance, Arrays, DataGenerator, Expected
from dnnl_ffi.conformance.records import Job, Result
from dnnl_ffi.conformance.runner.buffers import Fence, damage
from dnnl_ffi.conformance.runner.compare import compare, generator_for, listing, prefill


def arrays_of(case: Case) -> Arrays:
    """The arrays that the case passes, in their own types."""
    values = FAMILIES[case.settings["call"]].inputs(Trial(case), DataGenerator(case.fill, {}, generator_for(case)))
    roles = [role for role in ("src", "weights", "bias") if role in values]
    return {role: values[role].astype(dtype_of(case.tensors[role].data_type)) for role in roles}


def keywords_of(case: Case) -> dict[str, Any]:
    """The other arguments that the case passes."""
    keywords = dict(case.settings)
    call, algorithm = keywords.pop("call"), keywords.pop("algorithm", None)
    if call == "activation":
        keywords["function"] = acl.ActivationLayerInfo(algorithm, *keywords.pop("parameters", ()))
    elif algorithm:
        keywords["op" if call == "reduce" else "pool_type"] = algorithm
    for name, value in keywords.items():
        if name == "activation":
            keywords[name] = acl.ActivationLayerInfo(*value)
        elif name.endswith("_quantization"):
            per_channel = np.ndim(value) == 2
            keywords[name] = [acl.QuantizationInfo(*v) for v in value] if per_channel else acl.QuantizationInfo(*value)
    return keywords


def expected_of(case: Case, arrays: Arrays, method: str | None) -> Expected:
    """What the call must give, if ACL computes it by this method."""
    inputs = {role: array.astype(np.float64) for role, array in arrays.items()}
    with np.errstate(all="ignore"):
        return FAMILIES[case.settings["call"]].reference(Trial(case, method), inputs)["dst"]


def check(library: Library, case: Case, job: Job) -> Iterator[Result]:
    call, arrays, keywords = case.settings["call"], arrays_of(case), keywords_of(case)
    problem, constants = bare(getattr(acl, call), *arrays.values(), **keywords)
    if problem.function in job.get("done", ()):
        return
    known = [each for each in problem.defects() if library.version in each.builds and each.condition(problem)]
    arguments = [f"acl.{call}", *(f"x[{role!r}]" for role in arrays), *(f"{k}={v!r}" for k, v in keywords.items())]
    kernel = Result(implementation=problem.function, problem=f"bare({', '.join(arguments)})")
    signals = {signal: each.id for each in known for signal in SIGNALS.get(each.id, ())}
    yield kernel | {"signals": signals}
    if reason := refusal(library, problem):
        yield {"status": "unimplemented", "reason": reason.rpartition(": ")[2]}
        return
    try:
        with np.errstate(all="ignore"):
            result = _judge(library, case, problem, arrays, constants, known)
    except acl.Error as error:
        result = {"status": "failed", "faults": [{"fault": "error", "reason": str(error)}]}
        result["defect"] = signals.get("error")
    if result["status"] == "failed":
        inputs = {role: (array.astype(np.float64), array.dtype) for role, array in arrays.items()}
        result["inputs"] = listing(inputs, job.get("detailed", False), known=bool(result["defect"]))
    yield kernel | result


def _judge(
    library: Library, case: Case, problem: Problem, arrays: Arrays, constants: Constants, known: Sequence[Defect[Any]]
) -> Result:
    fences, fenced = {}, {}
    for role, tensor in problem.operands().items():
        fences[role] = Fence(math.prod(tensor.shape) * tensor.dtype.itemsize)
        fenced[role] = fences[role].bytes.view(tensor.dtype).reshape(tensor.shape)
    for role, array in {"src": arrays["src"], **constants}.items():
        fenced[role][...] = array
        fences[role].seal()
    function = Function(library, problem, fenced)
    expected, got = expected_of(case, arrays, function.method), fenced["dst"]
    got[...] = before = prefill(expected, got.dtype)
    function.run(fenced["src"], got)
    harm, (wrong, differences) = damage(fences), compare("dst", got, expected, before)
    if not harm and not wrong:
        return {"status": "passed", "differences": differences}
    defect = None if harm else _explanation(problem, arrays["src"], got, expected, known)
    return {"status": "failed", "faults": harm + wrong, "defect": defect}


def _explanation(
    problem: Problem, src: Array, got: Array, expected: Expected, known: Sequence[Defect[Any]]
) -> str | None:
    """A defect that only some values meet explains the results that those values reach, and no others."""
    allowances = list(expected.allowances)
    for defect in known:
        allowances.append(Allowance(defect.effect, defect.remedy.outputs(problem, src)))
        if not compare("dst", got, expected._replace(allowances=allowances)).faults:
            return defect.id
    return None
