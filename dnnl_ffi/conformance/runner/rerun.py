"""Rebuild the cases of a failure in a report, whether or not a suite still has them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnl_ffi import ops
from dnnl_ffi._cases.case import ACL_OPS, Case
from dnnl_ffi._common.checks import brief
from dnnl_ffi.conformance.runner.suites import find_case
from dnnl_ffi.errors import ArgumentError

_MAX_DEPTH = 10


def cases_of(result: Mapping[str, Any]) -> list[Case]:
    """The cases that a result needs, in order. One that is stored without its definition is looked up by its id."""
    return [_case(step) for step in steps_of(result)]


def steps_of(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return result.get("sequence") or [result]


def _case(record: Mapping[str, Any]) -> Case:
    if "definition" not in record:
        return find_case(str(record.get("case")))
    try:
        case = Case.from_json(record["definition"])
        names = (*dir(ops), *ACL_OPS.values())
        is_known = all(each.op in names and each.backward in (None, *names) for each in (case, *case.after))
        if is_known and _has_plain_names(record["definition"]) and case.id == record["case"]:
            return case
    except (TypeError, ValueError, AttributeError, LookupError, StopIteration):
        pass
    raise ArgumentError(
        f"the definition of case {brief(record.get('case'))} was changed, or is from a later release: "
        "use the report as it was written, with the release that wrote it"
    )


def _has_plain_names(value: Any, depth: int = 0) -> bool:
    """The names of fields and of post-ops become code in a failure's script, so they must be plain identifiers."""
    if isinstance(value, Mapping):
        names = [*value, value.get("kind", "kind")]
        return all(name.isidentifier() for name in names) and _has_plain_names(list(value.values()), depth)
    if isinstance(value, list | tuple):
        return depth < _MAX_DEPTH and all(_has_plain_names(each, depth + 1) for each in value)
    return True
