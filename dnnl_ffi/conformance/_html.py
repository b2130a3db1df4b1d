"""Results as one self-contained page. It has no script, and every text is escaped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources

from dnnl_ffi.conformance import _summary, _text
from dnnl_ffi.conformance._results import Results
from dnnl_ffi.conformance._summary import Change, Group

_MOST_LISTED = 200


def page(title: str, body: str) -> str:
    """`body` is HTML."""
    style = resources.files("dnnl_ffi.conformance").joinpath("report.css").read_text("utf-8")
    return _text.printable(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>\n{style}</style></head>\n<body><h1>{escape(title)}</h1>\n{body}\n"
        "</body></html>\n"
    )


def report(results: Results, strict: bool = False, changes: Mapping[str, Sequence[Change]] | None = None) -> str:
    groups = _summary.groups(results.results)
    counts = _summary.table(results.results, results._targets)
    cells = [[escape(name), *map(_cell, row)] for name, row in counts.items()]
    differences = [
        (difference, f"{len(found):,}", found[0]["case"])
        for difference, found in _summary.differences(results.results).items()
    ]
    builds = [(build["target"], _text.describe_build(build)) for build in results.builds]
    sections = {
        "Results by kernel": table(("primitive", *results._targets), cells),
        **{f"Changes, {title}": _changes(moved) for title, moved in (changes or {}).items()},
        "Unknown failures": "".join(_group(group) for group in groups if not group.defect),
        "Known defects": "".join(_group(group) for group in groups if group.defect),
        "Differences from NumPy that the vendor documents or leaves open": plain_table(
            ("difference", "results", "such as"), differences
        ),
        "Skipped": plain_table(("reason", "results"), _summary.reasons_to_skip(results.results)[:_MOST_LISTED]),
        "Builds and machine": plain_table((), [*builds, *results.machine.items()]),
    }
    standing = "FAILED" if results._objection(strict) else "passed"
    body = [f'<p class="verdict {standing}">{escape(results._verdict(strict))}</p>']
    body += [f"<h2>{escape(title)}</h2>\n{html}" for title, html in sections.items() if html]
    return page("Conformance report", "\n".join(body))


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return body and f'<div class="scroll"><table>{head and f"<tr>{head}</tr>"}\n{body}</table></div>'


def plain_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return table(header, ([escape(str(cell)) for cell in row] for row in rows))


def _cell(counts: Counter[str]) -> str:
    return " ".join(
        f'<span class="{name}">{counts[name]:,} {name}</span>' for name in _summary.STANDINGS if counts[name]
    )


def fold(summary: str, body: str, standing: str = "", opened: bool = False) -> str:
    return f'<details class="{standing}"{" open" * opened}><summary>{summary}</summary>\n{body}</details>\n'


def _group(group: Group) -> str:
    heading, reach = _text.describe_group(group)
    smallest, *others = group.results
    body = table((), [(label, f"<code>{escape(text)}</code>") for label, text in _text.details(smallest)])
    if smallest.get("script"):
        body += fold("Standalone script", f"<pre>{escape(smallest['script'])}</pre>")
    if others:
        rows = [
            (
                each["target"],
                each["case"],
                each["implementation"],
                *map(_text.describe_fault, each.get("faults", [])[:1]),
            )
            for each in others[:_MOST_LISTED]
        ]
        title = f"{len(others):,} more" + (f", of which the {_MOST_LISTED} smallest" if len(rows) < len(others) else "")
        body += fold(title, plain_table(("build", "case", "kernel", "fault"), rows))
    summary = f"{escape(heading)} <small>{escape(reach)}</small>"
    return fold(summary, body, "known" if group.defect else "FAILED", opened=not group.defect)


def _changes(moved: Sequence[Change]) -> str:
    rows = [(each.primitive, each.before, each.after, f"{len(each.cases):,}", each.cases[0]) for each in moved]
    return plain_table(("primitive", "before", "after", "cases", "such as"), rows) or "<p>None.</p>"
