"""Check a JSON report against the types in `records`, so that a damaged file gives one clear error."""

from __future__ import annotations

import functools
from types import UnionType
from typing import Any, TypedDict, get_args, get_origin, get_type_hints, is_typeddict

from dnnl_ffi._common.checks import brief
from dnnl_ffi.conformance.records import Build, Fault, Result, Step
from dnnl_ffi.conformance.report.summary import REPRODUCES, STATUSES


class _Report(TypedDict):
    machine: dict[str, Any]
    complete: bool
    error: str
    mended: list[str]
    shards: list[str]
    builds: list[object]
    results: list[object]


_REQUIRED: dict[type, tuple[str, ...]] = {
    _Report: ("results", "builds", "machine"),
    Build: ("target",),
    Result: ("target", "primitive", "case", "status", "implementation", "defect"),
    Step: ("case", "kernels"),
    Fault: ("fault",),
}
_WITH_INDEX = {"count", "of", "expected", "got", "tolerance"}
_field_types = functools.cache(get_type_hints)


def validate(report: Any) -> None:
    """Raise a `ValueError` that says what is wrong. Fields that this release does not know are ignored."""
    _require("the report", report, _Report)
    for build in report["builds"]:
        _require("a build", build, Build)
    for shard in (shard for record in (report, *report["builds"]) for shard in record.get("shards", ())):
        if not all(part.isdecimal() for part in shard.partition("/")[::2]):
            raise ValueError(f"it has the shard {brief(shard)}")
    for number, result in enumerate(report["results"], 1):
        _require(f"result {number}", result, Result)
        if result["status"] not in STATUSES:
            raise ValueError(f"result {number} has the status {brief(result['status'])}")
        how = result.get("reproduces", "alone")
        if how not in REPRODUCES or (how == "after others" and not result.get("sequence")):
            raise ValueError(f"result {number} has no valid 'reproduces'")
        if any("index" in fault and _WITH_INDEX - fault.keys() for fault in result.get("faults", ())):
            raise ValueError(f"result {number} has no valid 'faults'")


def _require(what: str, record: object, kind: type) -> None:
    if not isinstance(record, dict):
        raise ValueError(f"{what} is not an object")
    if bad := _bad_fields(record, kind):
        raise ValueError(f"{what} has no valid {bad[0]!r}")


def _bad_fields(record: dict[str, Any], kind: type) -> list[str]:
    types = _field_types(kind)
    missing = [name for name in _REQUIRED[kind] if name not in record]
    return missing + [name for name, value in record.items() if name in types and not _fits(value, types[name])]


def _fits(value: object, kind: Any) -> bool:
    origin = get_origin(kind)
    if origin is UnionType:
        return any(_fits(value, option) for option in get_args(kind))
    if origin is list:
        return isinstance(value, list) and all(_fits(item, *get_args(kind)) for item in value)
    if is_typeddict(kind):
        return isinstance(value, dict) and not _bad_fields(value, kind)
    return isinstance(value, origin or kind)
