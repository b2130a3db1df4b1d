"""Rewrite the tables of docs/defects.md from the defect tables and from conformance reports of every build."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path

from acl_ffi.operators.pooling.defects import DEFECTS as ACL_DEFECTS
from dnnl_ffi import conformance
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.runner.suites import suite_cases
from dnnl_ffi.conformance.vendors.registry import VENDORS
from dnnl_ffi.defects import DEFECTS

PAGE = Path(__file__).parent.parent / "docs/defects.md"
DOCUMENTED = {name for name, witness in WITNESSES.items() if witness.documented}
HEADER = ["| id | what goes wrong | builds | case |", "| --- | --- | --- | --- |"]


def sightings(results: conformance.Results) -> dict[str, str]:
    """For each defect, the builds that show it and the smallest case that shows it on most, as cells of a table."""
    builds = {build["target"]: build for build in results.builds}
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by defect and case, the builds
    sizes: dict[str, int] = defaultdict(int)
    for result in results.results:
        build = builds[result["target"]]
        case = result["case"] + (f" --isa {build['isa']}" if build["isa"] in build["target"] else "")
        allowed = re.findall(r"\(([a-z0-9-]+)\)$", "\n".join(result.get("differences", ())), re.MULTILINE)
        sizes[case] = max(result.get("elements", 0), sizes[case])
        for name in filter(None, [result["defect"], *allowed]):
            found[name][case].add(build["version"])
    smoke = {case.id for vendor in VENDORS for case in suite_cases("smoke", vendor=vendor)}
    cells = {}
    for name, cases in found.items():
        case = min(cases, key=lambda case: (-len(cases[case]), "--isa" in case, case not in smoke, sizes[case], case))
        versions = sorted(set().union(*cases.values()), key=lambda version: [*map(int, version.split("."))])
        cells[name] = f"{', '.join(each if each in cases[case] else f'({each})' for each in versions)} | `{case}`"
    return cells


def tables(cells: dict[str, str]) -> list[list[str]]:
    summaries = [
        {defect.id: defect.summary for defect in DEFECTS if defect.id not in DOCUMENTED},
        {defect.id: defect.summary for defect in DEFECTS if defect.id in DOCUMENTED},
        {defect.id: defect.effect for defect in ACL_DEFECTS},
    ]
    if unseen := [name for some in summaries for name in some if name not in cells]:
        sys.exit(f"no report shows {', '.join(unseen)}: add a report of a build that does")
    return [[*HEADER, *(f"| `{name}` | {some[name]} | {cells[name]} |" for name in sorted(some))] for some in summaries]


def main() -> None:
    fresh = iter(tables(sightings(conformance.load(*sys.argv[1:]))))
    text = re.sub(r"(?m)^\| id \|.*\n(\|.*\n)*", lambda _: "\n".join(next(fresh)) + "\n", PAGE.read_text("utf-8"))
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
