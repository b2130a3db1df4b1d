"""Results as text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from dnnl_ffi._common.tables import text_table
from dnnl_ffi.conformance.records import Build, Result
from dnnl_ffi.conformance.report import summary
from dnnl_ffi.conformance.report.gate import DEFAULT_GATE, Gate
from dnnl_ffi.conformance.report.machine import cpu_name
from dnnl_ffi.conformance.report.summary import Change, Group, describe_fault
from dnnl_ffi.conformance.vendors.registry import VENDORS
from dnnl_ffi.defects import DEFECTS

if TYPE_CHECKING:
    from dnnl_ffi.conformance.report.results import Results

_MAX_LISTED = 10
_SHORT_SCRIPT = 2500  # characters
_SUMMARIES = {name: text for vendor in VENDORS.values() for name, text in vendor.defect_summaries().items()}


def printable(text: str) -> str:
    """Replace control characters, and those that XML or UTF-8 cannot hold, by question marks."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", text)


def describe_build(build: Build) -> str:
    threads = f"{build['threads']} {build.get('threading', '')} thread(s)" if "threads" in build else None
    return ", ".join(filter(None, [build.get("path"), build.get("isa"), threads]))


def describe_group(group: Group) -> tuple[str, str]:
    """A heading, and how many cases and which builds are affected."""
    effect = f": {_SUMMARIES[group.title]}" if group.title in _SUMMARIES else ""
    cases = len({result["case"] for result in group.results})
    targets = f" on {', '.join(dict.fromkeys(result['target'] for result in group.results))}" if group.defect else ""
    reach = f"{cases:,} case{'s' * (cases != 1)}{targets}"
    if "dispatched" in group.results[0]:
        dispatched = len({result["case"] for result in group.results if result.get("dispatched")})
        reach += f", {f'{dispatched:,}' if dispatched else 'none'} dispatched"
    return group.title + effect, reach


def label(defect: str) -> str:
    """An id with its kind, such as `known defect bias-gaps` or `undocumented use rnn-row-stride`."""
    return next((each._label for each in DEFECTS if each.id == defect), f"known defect {defect}")


def details(result: Result) -> list[tuple[str, str]]:
    """A failure as labelled lines, without its script."""
    faults = result.get("faults", [])
    reason = next((fault.get("reason") for fault in faults if "index" in fault), None)
    lines = [
        ("case", f"{result['case']} on {result['implementation'] or 'creation'}"),
        ("dispatch", "the library chooses another kernel" if summary.is_passed_over(result) else None),
        *_circumstances(result),
        *(("fault", describe_fault(fault)) for fault in faults),
        ("tolerance", None if result["defect"] else reason),
        ("waiver", result.get("waiver")),
        ("rerun", result.get("command")),
        ("benchdnn", result.get("benchdnn")),
    ]
    return [(name, text) for name, text in lines if text]


def _circumstances(result: Result) -> Iterator[tuple[str, str]]:
    how, sequence = result.get("reproduces"), result.get("sequence", [])
    if how == "after others":
        if (others := sum(len(step["kernels"]) or 1 for step in sequence) - 2) > 0:
            yield "with", f"{others:,} more kernel(s) in between, which the rerun includes"
        yield "breaks", f"{summary.victim(result)}, which does not fail this way in a fresh worker"
    elif how == "not searched":
        yield "note", f"it did not come back in a fresh worker; the rerun searches {len(sequence):,} case(s) for why"
    elif how == "sometimes":
        yield "note", "it came back in some fresh workers and not in others, as a race would"
    elif how == "never":
        yield "note", "it is not reproducible: neither alone in a fresh worker, nor after what ran before it"


def report(results: Results, gate: Gate = DEFAULT_GATE, changes: Mapping[str, Sequence[Change]] | None = None) -> str:
    rows = summary.table(results.results, results._targets)
    cells = [(name, *map(summary.cell, counts)) for name, counts in rows.items()]
    alone = len({result["case"] for result in results.results}) == 1
    groups = summary.groups(results.results)
    sections = [
        text_table([*((build["target"], describe_build(build)) for build in results.builds), *_cpu(results)]),
        text_table([("primitive", *results._targets), *cells]) if cells else "",
        section("Differences from NumPy that the vendor documents or leaves open", list(_differences(results))),
        section("Skipped", _first([f"{n:,}: {why}" for why, n in summary.reasons_to_skip(results.results)])),
        section("Waived", ["{} ({})".format(*describe_group(each)) for each in groups if each.standing == "waived"]),
        section("Mended, so that these waivers can be removed", results.mended),
        # Unknown failures come last, where a terminal shows them.
        *(_group(each, alone) for each in sorted(groups, key=lambda g: not g.defect) if each.standing != "waived"),
        *(section(f"Changes, {title}", _changes(moved)) for title, moved in (changes or {}).items()),
        results._verdict(gate),
    ]
    return printable("\n\n".join(filter(None, sections)))


def _cpu(results: Results) -> list[tuple[str, str]]:
    """A row for the CPU. If there are several CPUs, the builds' names say which, and no row is needed."""
    return [] if any("machine" in build for build in results.builds) else [("CPU", cpu_name(results.machine))]


def section(title: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{title}:", *(textwrap.indent(line, "  ") for line in lines)]) if lines else ""


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return lines[:_MAX_LISTED] + [f"and {more:,} more"] * (more > 0)


def _differences(results: Results) -> Iterator[str]:
    for difference, found in summary.differences(results.results).items():
        yield f"{difference}\n  {len(found):,} result(s), such as {found[0]['case']}"


def _group(group: Group, alone: bool) -> str:
    heading, reach = describe_group(group)
    smallest = group.results[0]
    lines = [f"{name:<10}{text}" for name, text in details(smallest)]
    script = smallest.get("script")
    if script and (alone or (not group.defect and len(script) <= _SHORT_SCRIPT)):
        lines += ["script", textwrap.indent(script, "  ")]
    elif not group.defect and not alone and "sequence" not in smallest:
        lines.append(f"{'script':<10}the rerun prints it")
    return section(f"{group.standing} {heading} ({reach})", lines)


def _changes(moved: Sequence[Change]) -> list[str]:
    rows = [(each.primitive, f"{each.before} -> {each.after}", f"{len(each.cases):,}", each.cases[0]) for each in moved]
    return [text_table([("primitive", "change", "cases", "such as"), *rows]) if rows else "none"]
