"""From a case to the benchdnn line for the same problem."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from dnnl_ffi._cases import benchdnn_reader
from dnnl_ffi._cases.attribute_syntax import write_attributes
from dnnl_ffi._cases.benchdnn import DRIVERS
from dnnl_ffi._cases.case import CACHED_WALK, GEMM_FUNCTION, SECOND_RUN, Case, Tensor
from dnnl_ffi._cases.layouts import same_layout
from dnnl_ffi._cases.operations import BY_CLASS_NAME
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._core import problems
from dnnl_ffi._core.attributes import KINDS
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.benchdnn import Problem


def benchdnn_line(case: Case) -> str | None:
    """The benchdnn line for the same problem, or None if it has none. benchdnn fills it with data of its own."""
    if case.op not in BY_CLASS_NAME or case.offsets or case.packed_for or case.fill == GEMM_FUNCTION:
        return None
    try:
        problem = _to_problem(_completed(case))
        read_back = benchdnn_reader.to_case(problem)  # benchdnn refuses some problems that the library takes
    except (UnsupportedError, ArgumentError):
        return None
    # A line that leaves out a layout, an attribute or a part of one would be another problem.
    if read_back.in_place != case.in_place or not _has_tensors(read_back, case):
        return None
    defaults = {name: kind.default for name, kind in KINDS.items()}
    given = {name: value for name, value in case.attributes.items() if value != defaults.get(name)}
    return f"benchdnn {problem}" if _has_all_keys(read_back.attributes, given) else None


def line_of_failure(case: Case) -> str | None:
    """As `benchdnn_line`, but None if the case tests a step that benchdnn would not take, such as packing."""
    has_more_steps = case.packed_from or case.after or case.fill in (CACHED_WALK, SECOND_RUN)
    return None if case.is_acl or has_more_steps else benchdnn_line(case)


def _has_all_keys(found: object, given: object) -> bool:
    """Whether `found` has every key that has a value in `given`, at any depth."""
    if isinstance(given, Mapping):
        wanted = {key: value for key, value in given.items() if value and key != "values"}  # benchdnn has its own
        found = found if isinstance(found, Mapping) else {}
        return all(key in found and _has_all_keys(found[key], wanted[key]) for key in wanted)
    if isinstance(given, list | tuple) and isinstance(found, list):
        return all(map(_has_all_keys, found, given))
    return True


def _has_tensors(found: Case, given: Case) -> bool:
    if BY_CLASS_NAME[given.op]._driver == "rnn":  # that driver lays out the states itself, and checks the rest
        return True
    theirs, ours = _tensors(found), _tensors(given)
    first = next(iter(ours))

    def matches(role: str, tensor: Tensor) -> bool:
        other = theirs.get(role) or theirs.get(role.removeprefix("diff_"))
        if other is None:
            return role == "bias" and bool(given.backward)  # the gradient of src does not depend on it
        # What a driver leaves to the library gets the layout of the first source.
        follows = role in ("bias", "diff_weights") or (role != first and same_layout(tensor, ours[first]))
        alike = tensor.declared_dims == other.declared_dims and tensor.data_type == other.data_type
        return alike and ((follows and other.layout == "any") or tensor.layout == "any" or same_layout(tensor, other))

    return all(matches(*each) for each in ours.items())


def _tensors(case: Case) -> dict[str, Tensor]:
    """Where the forward pass is only a hint to the backward one, the gradients take the place of its tensors."""
    hinted = case.backward and issubclass(BY_CLASS_NAME[case.op]._record, problems.Weighted)
    gradients = {role.removeprefix("diff_") if hinted else role: each for role, each in case.backward_tensors.items()}
    return {**case.tensors, **gradients}


def _completed(case: Case) -> Case:
    """The case as the parts of a driver want it: with every setting, short names of algorithms, and a dst."""
    operation, tensors = BY_CLASS_NAME[case.op], _tensors(case)
    settings = {field.name: field.default for field in dataclasses.fields(operation)} | dict(case.settings)
    if "algorithm" in settings:
        settings["algorithm"] = str(settings["algorithm"]).removeprefix(operation._algorithms)
    if case.in_place or not issubclass(operation._record, problems.WithSrcs):  # these drivers may leave dst out too
        tensors.setdefault("dst", next(iter(tensors.values()))._replace(layout=None if case.op == "Matmul" else "any"))
    return dataclasses.replace(case, tensors=case.tensors if operation._driver == "rnn" else tensors, settings=settings)


def _to_problem(case: Case) -> Problem:
    """Raises `UnsupportedError` if benchdnn cannot express it."""
    driver, attributes = BY_CLASS_NAME[case.op]._driver, write_attributes(case.attributes)
    options = {name: value for part in DRIVERS[driver] for name, value in part.write(case).items()}
    descriptor = options.pop("descriptor")
    options |= attributes | options | {"skip-impl": ",".join(case.skipped_kernels)}
    return Problem(driver, {name: value for name, value in options.items() if value}, descriptor)
