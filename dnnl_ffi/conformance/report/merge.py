"""Merge reports and compare them. A column is one build on one kind of CPU."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_ffi.conformance.records import Result
from dnnl_ffi.conformance.report import summary
from dnnl_ffi.conformance.report.machine import CPU_FIELDS, cpu_name, may_be_alike
from dnnl_ffi.conformance.report.summary import Change

Report: TypeAlias = Mapping[str, Any]


class _Column(NamedTuple):
    """A build on a machine."""

    name: str
    """Its `target` in the run that tested it."""
    isa: str | None
    machine: Mapping[str, Any]
    shards: list[str]

    @property
    def cpu(self) -> str:
        return json.dumps([self.machine.get(name) for name in CPU_FIELDS])

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.name, self.cpu, self.isa


def merge(reports: Sequence[Report]) -> dict[str, Any]:
    """The fields of `Results`. If the CPUs differ, each build's `target` names its own."""
    columns = [_columns(report) for report in reports]
    alike = defaultdict(list)
    for column in (column for some in columns for column in some.values()):
        alike[column.key].append(column)
    titles = _titles([first for first, *_ in alike.values()])
    shards = _united([report.get("shards", []) for report in reports])
    builds: dict[str, dict[str, Any]] = {}
    results: dict[tuple[Any, ...], Result] = {}
    for report, by_target in zip(reports, columns, strict=True):
        for build in report["builds"]:
            column = by_target[build["target"]]
            title, own_shards = titles[column.key], _united([each.shards for each in alike[column.key]])
            builds[title] = {name: value for name, value in build.items() if name != "shards"} | {"target": title}
            builds[title] |= {"name": column.name, "machine": column.machine} if title != column.name else {}
            builds[title] |= {"shards": own_shards} if own_shards != shards else {}
        for result in report["results"]:
            result = result | {"target": titles[by_target[result["target"]].key]}
            key = result["target"], result["case"], result["implementation"], summary.victim(result)
            results[key] = min(results.get(key, result), result, key=summary.severity)
    complete = all(report.get("complete", True) for report in reports)
    merged = {"results": list(results.values()), "builds": list(builds.values())}
    merged["mended"] = list(dict.fromkeys(line for report in reports for line in report.get("mended", ())))
    error = "; ".join(dict.fromkeys(report["error"] for report in reports if report.get("error")))
    return merged | {"machine": reports[0]["machine"], "complete": complete, "error": error, "shards": shards}


def compare(baseline: Report, later: Report) -> dict[str, list[Change]]:
    """The changes of each column, by a title that names it and the one that it is compared with."""
    old, new = _columns(baseline), _columns(later)
    old_cases, new_cases = summary.by_case(baseline["results"]), summary.by_case(later["results"])
    names = {column.name for column in new.values()}
    found = {}
    for target, cases in new_cases.items():
        # Compare with the same build, or else with one that the later report lacks. Prefer the same CPU.
        column = new[target]
        distances = {
            other: (
                0 if old[other].name == column.name else 1 + (old[other].name in names),
                not may_be_alike(old[other].machine, column.machine),
                old[other].name == column.name and old[other].key != column.key,
            )
            for other in old_cases
        }
        for other, distance in distances.items():
            if distance == min(distances.values()):
                pair = [(other, old[other]), (target, column)]
                sides = [
                    f"{title} on {cpu_name(each.machine)}" if distance[1] and title == each.name else title
                    for title, each in pair
                ]
                found[" -> ".join(sides)] = summary.changes(old_cases[other], cases)
    return found


def _columns(report: Report) -> dict[str, _Column]:
    """The columns by `target`. A build of a merged report may have a machine and shards of its own."""
    builds: dict[str, dict[str, Any]] = {result["target"]: {} for result in report["results"]}
    builds |= {build["target"]: build for build in report["builds"]}
    columns = {}
    for target, build in builds.items():
        facts = {"name": target, "isa": None, "machine": report["machine"], "shards": report.get("shards", [])} | build
        columns[target] = _Column(*(facts[name] for name in _Column._fields))
    return columns


def _titles(columns: Sequence[_Column]) -> dict[tuple[Any, ...], str]:
    """A title for each column, which adds to its name only what is needed to tell it from the others."""
    cpus = {column.cpu: cpu_name(column.machine) for column in columns}
    titles: dict[tuple[Any, ...], str] = {}
    for column in columns:
        title = column.name + (f" on {cpus[column.cpu]}" if len(cpus) > 1 else "")
        if list(cpus.values()).count(cpus[column.cpu]) > 1:  # virtual machines give many CPUs one name
            title += f" [{hashlib.sha256(column.cpu.encode()).hexdigest()[:6]}]"
        if sum(other.key[:2] == column.key[:2] for other in columns) > 1:  # the instruction set may have been capped
            title += f" ({column.isa})"
        titles[column.key] = title
    return titles


def _united(parts: Sequence[list[str]]) -> list[str]:
    """The union of lists of shards. An empty list stands for the whole suite."""
    return sorted({shard for part in parts for shard in part}) if all(parts) else []
