"""Count, group and compare results, for every form of report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dnnl_ffi.conformance.records import Fault, Result

STATUSES = ("passed", "failed", "crashed", "timeout", "unimplemented", "skipped")
# What a result counts as, the most severe first.
STANDINGS = ("FAILED", "waived", "known", "undocumented", "passed", "unimplemented", "skipped")
# How an unknown failure came back in fresh workers, with what a report says of that.
REPRODUCES = {
    "alone": "",
    "after others": "makes a later kernel fail",
    "sometimes": "fails only sometimes",
    "never": "not reproducible",
    "not searched": "failures that do not come back alone, with too many like them to find each one's cause",
}


class Group(NamedTuple):
    """Failures of one cause."""

    defect: str | None
    title: str
    results: list[Result]
    """Those of dispatched kernels first, and then the smallest case first."""

    @property
    def standing(self) -> str:
        return standing(self.results[0])


class Change(NamedTuple):
    """Cases whose results changed in the same way between a baseline and a later run."""

    primitive: str
    before: str
    after: str
    cases: list[str]


def has_failed(result: Result) -> bool:
    return result["status"] in ("failed", "crashed", "timeout")


def is_unknown_failure(result: Result) -> bool:
    return has_failed(result) and not result.get("defect")


def was_tested(result: Result) -> bool:
    return result["status"] == "passed" or has_failed(result)


def fails_run(result: Result, strict: bool) -> bool:
    return standing(result) == "FAILED" or (strict and standing(result) == "known")


def is_passed_over(result: Result) -> bool:
    """Whether the library chooses another kernel for the case. Older reports do not say."""
    return result.get("dispatched") is False


def taints_worker(result: Result) -> bool:
    """Whether the worker that gave it may be damaged. The only safe failure is a known defect's wrong values."""
    if result.get("error") or result.get("overruns") or is_unknown_failure(result):
        return True
    return has_failed(result) and not all("index" in fault for fault in result["faults"])


def victim(result: Result) -> str | None:
    """For a result that blames its case for a later failure, the case and kernel that failed."""
    if result.get("reproduces") != "after others":
        return None
    last = result["sequence"][-1]
    return f"{last['case']} on {last['kernels'][-1] if last['kernels'] else 'creation'}"


def standing(result: Result) -> str:
    """One of `STANDINGS`."""
    if not has_failed(result):
        return result["status"]
    if result.get("waived"):
        return "waived"
    return "undocumented" if result.get("undocumented") else "known" if result["defect"] else "FAILED"


def severity(result: Result) -> int:
    """A key that sorts the most severe result first."""
    return STANDINGS.index(standing(result))


def counted(counts: Counter[str], standings: Sequence[str] = STANDINGS) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in standings if counts[name])


def table(results: Iterable[Result], targets: Sequence[str]) -> dict[str, list[Counter[str]]]:
    """For each primitive and each target, how many results have each standing."""
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for result in results:
        cells[result["primitive"], result["target"]][standing(result)] += 1
    return {name: [cells[name, target] for target in targets] for name in sorted({name for name, _ in cells})}


def cell(counts: Counter[str]) -> str:
    return counted(counts, ("passed", "undocumented", "known", "waived", "FAILED")) or ", ".join(sorted(counts)) or "-"


def groups(results: Iterable[Result]) -> list[Group]:
    """The failures by cause. Unknown causes come first, and of those, the ones in dispatched kernels."""
    members = defaultdict(list)
    for result in filter(has_failed, results):
        fault = (result.get("faults") or [Fault(fault=result["status"])])[0]
        what = fault["fault"] + (f" in {fault['tensor']}" if "tensor" in fault else "")
        kernel = f" on {result['implementation']}" if result["implementation"] else ""
        how = result.get("reproduces", "alone")
        if how != "alone":
            what = REPRODUCES[how] if how == "after others" else f"{what}, {REPRODUCES[how]}"
        cause = REPRODUCES[how] if how == "not searched" else f"{result['primitive']}{kernel}: {what}"
        title = result["defect"] or f"{result['target']}: {cause}"
        members[standing(result), result["defect"] or None, title].append(result)
    found = [
        Group(defect, title, sorted(alike, key=lambda result: (is_passed_over(result), result.get("elements", 0))))
        for (_, defect, title), alike in members.items()
    ]
    return sorted(found, key=lambda group: (severity(group.results[0]), is_passed_over(group.results[0]), group.title))


def differences(results: Iterable[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for result in results:
        for difference in result.get("differences", ()):
            found[difference].append(result)
    return dict(sorted(found.items()))


def reasons_to_skip(results: Iterable[Result]) -> list[tuple[str, int]]:
    return Counter(result.get("reason", "") for result in results if result["status"] == "skipped").most_common()


def changes(baseline: Mapping[str, Result], later: Mapping[str, Result]) -> list[Change]:
    """Compare two targets of `by_case`. Kernels are renamed between builds, so whole cases are compared."""
    moved = defaultdict(list)
    for case in sorted(baseline.keys() | later.keys()):
        before, after = baseline.get(case), later.get(case)
        if _state(before) != _state(after):
            primitive = (before or later[case])["primitive"]
            moved[severity(after) if after else 9, primitive, _state(before), _state(after)].append(case)
    return [Change(*key[1:], moved[key]) for key in sorted(moved)]


def by_case(results: Iterable[Result]) -> dict[str, dict[str, Result]]:
    """For each target and case, the most severe result."""
    found: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        cases = found[result["target"]]
        cases[result["case"]] = min(cases.get(result["case"], result), result, key=severity)
    return dict(found)


def _state(result: Result | None) -> str:
    if result is None:
        return "not run"
    return f"{result['status']} ({result['defect'] or 'unknown'})" if has_failed(result) else result["status"]


def describe_fault(fault: Fault) -> str:
    if "index" in fault:
        return (
            f"{fault.get('tensor', '')}{fault['index']} is {_number(fault['got'])}, expected "
            f"{_number(fault['expected'])}{' +- ' + _number(fault['tolerance'], 2) if fault['tolerance'] else ''} "
            f"({fault['fault']}: {fault['count']:,} of {fault['of']:,})"
        )
    return ": ".join(filter(None, [fault.get("tensor"), fault["fault"], fault.get("reason")]))


def _number(value: Any, digits: int = 10) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
