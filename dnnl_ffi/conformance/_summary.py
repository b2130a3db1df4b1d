"""What results add up to, whatever they are shown as."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

Result: TypeAlias = dict[str, Any]

STATUSES = ("passed", "failed", "crashed", "timeout", "unimplemented", "skipped")
# What a result counts as, the gravest first.
STANDINGS = ("FAILED", "known", "passed", "unimplemented", "skipped")


class Group(NamedTuple):
    """Failures of one cause."""

    defect: str | None
    title: str
    results: list[Result]
    """The smallest case first."""


class Change(NamedTuple):
    """Cases that went the same way between a baseline and a later run."""

    primitive: str
    before: str
    after: str
    cases: list[str]


def has_failed(result: Result) -> bool:
    return result["status"] in ("failed", "crashed", "timeout")


def standing(result: Result) -> str:
    return ("known" if result["defect"] else "FAILED") if has_failed(result) else str(result["status"])


def gravity(result: Result) -> int:
    """Lowest for the gravest."""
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
    return counted(counts, ("passed", "known", "FAILED")) or ", ".join(sorted(counts)) or "-"


def groups(results: Iterable[Result]) -> list[Group]:
    """Unknown causes come first."""
    members = defaultdict(list)
    for result in filter(has_failed, results):
        fault = (result.get("faults") or [{"fault": result["status"]}])[0]
        what = fault["fault"] + (f" in {fault['tensor']}" if "tensor" in fault else "")
        kernel = f" on {result['implementation']}" if result["implementation"] else ""
        title = result["defect"] or f"{result['target']}: {result['primitive']}{kernel}: {what}"
        members[result["defect"] or None, title].append(result)
    found = [
        Group(defect, title, sorted(alike, key=lambda result: result.get("elements", 0)))
        for (defect, title), alike in members.items()
    ]
    return sorted(found, key=lambda group: (group.defect is not None, group.title))


def differences(results: Iterable[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for result in results:
        for difference in result.get("differences", ()):
            found[difference].append(result)
    return dict(sorted(found.items()))


def reasons_to_skip(results: Iterable[Result]) -> list[tuple[str, int]]:
    return Counter(result.get("reason", "") for result in results if result["status"] == "skipped").most_common()


def changes(baseline: Sequence[Result], later: Sequence[Result]) -> dict[str, list[Change]]:
    """By a title that names the two targets. Kernels are renamed between builds, so whole cases are compared."""
    old, new = _by_case(baseline), _by_case(later)
    found = {}
    for target, cases in new.items():
        # A target is compared with its namesake; failing that, with those that have none.
        for other in [target] if target in old else [name for name in old if name not in new] or old:
            moved = defaultdict(list)
            for case in sorted(cases.keys() | old[other].keys()):
                before, after = old[other].get(case), cases.get(case)
                if _state(before) != _state(after):
                    primitive = (before or cases[case])["primitive"]
                    moved[gravity(after) if after else 9, primitive, _state(before), _state(after)].append(case)
            found[f"{other} -> {target}"] = [Change(*key[1:], moved[key]) for key in sorted(moved)]
    return found


def _by_case(results: Iterable[Result]) -> dict[str, dict[str, Result]]:
    """For each target and case, the gravest result."""
    found: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        cases = found[result["target"]]
        cases[result["case"]] = min(cases.get(result["case"], result), result, key=gravity)
    return dict(found)


def _state(result: Result | None) -> str:
    if result is None:
        return "not run"
    return f"{result['status']} ({result['defect'] or 'unknown'})" if has_failed(result) else str(result["status"])
