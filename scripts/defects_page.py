"""Rewrite the tables of docs/defects.md from the defect table and from conformance reports of every build."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path

from dnnl_ffi import conformance
from dnnl_ffi.conformance._kinds import KINDS
from dnnl_ffi.conformance._suites import suite_cases
from dnnl_ffi.defects import DEFECTS

PAGE = Path(__file__).parent.parent / "docs/defects.md"
DOCUMENTED = {name for kind in KINDS.values() for name in kind.documented}


def tables(results: conformance.Results) -> list[list[str]]:
    versions = {build["target"]: build["version"] for build in results.builds}
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by defect and case, the builds
    sizes = {}
    for result in results.results:
        allowed = re.findall(r"\(([a-z0-9-]+)\)$", "\n".join(result.get("differences", ())), re.MULTILINE)
        sizes[result["case"]] = max(result.get("elements", 0), sizes.get(result["case"], 0))
        for name in filter(None, [result["defect"], *allowed]):
            found[name][result["case"]].add(versions[result["target"]])
    smoke = {case.id for case in suite_cases("smoke")}
    failures = ["| id | what goes wrong | builds | case |", "| --- | --- | --- | --- |"]
    documented, guarded = failures.copy(), ["| id | what goes wrong | how to avoid it |", "| --- | --- | --- |"]
    for defect in sorted(DEFECTS, key=lambda defect: defect.id):
        cases = found[defect.id]
        if not cases:
            guarded.append(f"| `{defect.id}` | {defect.summary} | {defect.cure} |")
            continue
        case = min(cases, key=lambda case: (-len(cases[case]), case not in smoke, sizes[case], case))
        builds = sorted(set().union(*cases.values()), key=lambda version: [*map(int, version.split("."))])
        marked = ", ".join(version if version in cases[case] else f"({version})" for version in builds)
        row = f"| `{defect.id}` | {defect.summary} | {marked} | `{case}` |"
        (documented if defect.id in DOCUMENTED else failures).append(row)
    return [failures, documented, guarded]


def main() -> None:
    fresh = iter(tables(conformance.load(*sys.argv[1:])))
    text = re.sub(r"(?m)^\| id \|.*\n(\|.*\n)*", lambda _: "\n".join(next(fresh)) + "\n", PAGE.read_text("utf-8"))
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
