"""Results as one self-contained page. It has no script, and the templates escape every text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dnnl_ffi.conformance.report import summary, text
from dnnl_ffi.conformance.report.gate import DEFAULT_GATE, Gate
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.conformance.report.summary import Change

_MAX_LISTED = 200


def render(template: str, **values: object) -> str:
    """`template` is a path inside the package."""
    import jinja2

    loader = jinja2.PackageLoader("dnnl_ffi", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = "{:,}".format
    return text.printable(environment.get_template(template).render(values))


def machine_rows(machine: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [(name, " ".join(map(str, value)) if isinstance(value, list) else value) for name, value in machine.items()]


def report(results: Results, gate: Gate = DEFAULT_GATE, changes: Mapping[str, Sequence[Change]] | None = None) -> str:
    facts: list[tuple[str, object]] = []
    for build in results.builds:
        facts += [(build["target"], text.describe_build(build)), *machine_rows(build.get("machine", {}))]
    if not any("machine" in build for build in results.builds):
        facts += machine_rows(results.machine)
    return render(
        "conformance/report/report.html.jinja",
        verdict=results._verdict(gate),
        failed=bool(gate.objection(results)),
        targets=results._targets,
        standings=summary.STANDINGS,
        counts=summary.table(results.results, results._targets),
        changes={
            title: [(each.primitive, each.before, each.after, f"{len(each.cases):,}", each.cases[0]) for each in moved]
            for title, moved in (changes or {}).items()
        },
        groups=summary.groups(results.results),
        mended=[(line,) for line in results.mended],
        differences=[
            (difference, f"{len(found):,}", found[0]["case"])
            for difference, found in summary.differences(results.results).items()
        ],
        skipped=summary.reasons_to_skip(results.results),
        facts=facts,
        text=text,
        describe_fault=summary.describe_fault,
        max_listed=_MAX_LISTED,
    )
