"""Results as one self-contained page. It has no script, and the templates escape every text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dnnl_ffi.conformance import _summary, _text
from dnnl_ffi.conformance._results import Results
from dnnl_ffi.conformance._summary import Change

_MAX_LISTED = 200


def render(template: str, **values: object) -> str:
    """`template` is a path inside the package."""
    import jinja2

    loader = jinja2.PackageLoader("dnnl_ffi", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = "{:,}".format
    return _text.printable(environment.get_template(template).render(values))


def machine_rows(machine: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [(name, " ".join(map(str, value)) if isinstance(value, list) else value) for name, value in machine.items()]


def report(results: Results, strict: bool = False, changes: Mapping[str, Sequence[Change]] | None = None) -> str:
    facts: list[tuple[str, object]] = []
    for build in results.builds:
        facts += [(build["target"], _text.describe_build(build)), *machine_rows(build.get("machine", {}))]
    if not any("machine" in build for build in results.builds):
        facts += machine_rows(results.machine)
    return render(
        "conformance/report.html.jinja",
        verdict=results._verdict(strict),
        failed=bool(results._objection(strict)),
        targets=results._targets,
        standings=_summary.STANDINGS,
        counts=_summary.table(results.results, results._targets),
        changes={
            title: [(each.primitive, each.before, each.after, f"{len(each.cases):,}", each.cases[0]) for each in moved]
            for title, moved in (changes or {}).items()
        },
        groups=_summary.groups(results.results),
        differences=[
            (difference, f"{len(found):,}", found[0]["case"])
            for difference, found in _summary.differences(results.results).items()
        ],
        skipped=_summary.reasons_to_skip(results.results),
        facts=facts,
        text=_text,
        max_listed=_MAX_LISTED,
    )
