"""A replay's JSON report as text and as a page. Both show the same tables."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnnl_ffi._common.tables import text_table
from dnnl_ffi.conformance.records import Result
from dnnl_ffi.conformance.report import html, summary
from dnnl_ffi.conformance.report import text as _text
from dnnl_ffi.conformance.report.machine import cpu_name
from dnnl_ffi.replay.run import Json

_LINES_SHOWN = 8
_REASONS_IN_TEXT = 30
_PROBLEMS_ON_A_PAGE = 2000
_DECLINED_PROBLEMS = 10
_OTHER_CPU_OR_TYPE = re.compile("unsupported isa|datatype")  # such reasons are most of all, and are no news
_LOG_FACTS = {"version": "oneDNN {}", "isa": "{}", "threads": "{} thread(s)"}
_REFERENCE_MARK = " (reference)"


class _Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]]


class _Cell(NamedTuple):
    """How one problem went, in the log or on a build."""

    time: str
    kernel: str = ""
    on_reference: bool = False
    standing: str = ""  # as in conformance reports
    defect: str = ""


def has_failure(report: Json) -> bool:
    """Whether something failed that is not a known defect, too little was replayed, or `--check` checked nothing."""
    standings = _standings(report)
    unchecked = report["checked"] and not standings["passed"] + standings["known"] + standings["undocumented"]
    return bool(standings["FAILED"] or unchecked or _is_poor(report))


def as_text(report: Json, listed: int) -> str:
    problems, total = report["problems"], _total(report["problems"])
    rows = [
        ("", _share(problem["total_ms"], total), f"{problem['count']:,}", *map(_cell_text, _cells(report, problem)))
        for problem in problems[:listed]
    ]
    header, *figures = text_table([("  ", "share", "calls", *_columns(report)), *rows]).splitlines()
    lines = [header]
    for number, (problem, row) in enumerate(zip(problems, figures, strict=False), 1):
        lines += [f"{number:<3} {_heading(problem)} {problem['problem']}, line {problem['line']}", row]
    if len(problems) > listed:
        lines.append(f"and {len(problems) - listed:,} more: see them with --html or --json")
    sections = [
        f"{_replayed_share(report)} {_shares_of_builds(report)}".strip(),
        text_table([*_sources(report), ("CPU", cpu_name(report["machine"]))]),
        *map(_table_text, _times(report)),
        _text.section("Warm time of one call, costliest problem first", lines if problems else []),
        *(_text.section(heading, reasons) for heading, reasons in _declined(report)),
        *map(_table_text, _omissions(report)),
        *(
            _text.section(heading, [f"{label:<10}{text}" for label, text in details])
            for heading, details, _ in _failures(report)
        ),
        _verdict(report),
    ]
    return _text.printable("\n\n".join(filter(None, sections)))


def as_html(report: Json) -> str:
    problems, total = report["problems"], _total(report["problems"])
    rows = [
        (rank, problem["total_ms"] / (total or 1), _heading(problem), problem, list(_cells(report, problem)))
        for rank, problem in enumerate(problems[:_PROBLEMS_ON_A_PAGE], 1)
    ]
    return html.render(
        "replay/report.html.jinja",
        verdict=_verdict(report),
        shares=_shares_of_builds(report),
        failed=has_failure(report),
        failures=_failures(report),
        times=_times(report),
        columns=_columns(report),
        rows=rows,
        slow=_REFERENCE_MARK,
        unlisted=len(problems) - len(rows),
        declined=_declined(report),
        omissions=_omissions(report),
        facts=[*_sources(report), *html.machine_rows(report["machine"])],
    )


def _sources(report: Json) -> list[tuple[str, str]]:
    log = report["log"]
    facts = [form.format(log[name]) for name, form in _LOG_FACTS.items() if name in log]
    builds = [(build["target"], _text.describe_build(build)) for build in report["builds"]]
    return [("log", ", ".join(facts) or "from an unknown build"), *builds]


def _times(report: Json) -> Iterator[_Table]:
    problems, total = report["problems"], _total(report["problems"])
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem["primitive"]].append(problem)
    reorders = kinds.pop("reorder", [])
    parts = {"compute": [problem for some in kinds.values() for problem in some]}
    parts |= {f"  {name}": kinds[name] for name in sorted(kinds, key=lambda name: -_total(kinds[name]))}
    rows: list[Sequence[str]] = []
    for name, some in (parts | {"reorders": reorders, "all": problems}).items() if problems else ():
        first, slow = _total(some, "first_ms"), _total(some, "reference_ms")
        counts = f"{len(some):,}", f"{_total(some, 'count'):,.0f}"
        times = _ms(first), _ms(max(_total(some) - first, 0)), _ms(slow) if slow else ""
        rows.append((name, _share(_total(some), total), *counts, *times))
    header = ("", "share", "problems", "calls", "first calls", "warm calls", "on reference kernels")
    yield _Table("Where the log's time went", header, rows)

    common = [each for each in problems if each["runs"] and all("warm_ms" in run for run in each["runs"])]
    sums = [sum(each["count"] * each["runs"][at]["warm_ms"] for each in common) for at in range(len(report["builds"]))]
    title = f"All calls of the {len(common):,} problem(s) that every build replayed, warm"
    names = _columns(report)[1:]
    rows = [(name, _ms(time), f"{time / sums[0]:.2f}x") for name, time in zip(names, sums, strict=True) if common]
    yield _Table(title, (), rows)


def _omissions(report: Json) -> Iterator[_Table]:
    skipped, unchecked = defaultdict(list), defaultdict(list)
    for problem in report["problems"]:
        if not problem["runs"]:
            skipped[problem["reason"]].append(problem)
        for run in problem["runs"]:
            check, where = run.get("check", {}), f"{run['target']}: " * (len(problem["runs"]) > 1)
            if run["status"] != "replayed":
                skipped[run["reason"] if run["target"] in run["reason"] else where + run["reason"]].append(problem)
            elif check.get("status") in ("skipped", "unimplemented"):
                unchecked[where + check["reason"]].append(problem)
    total = _total(report["problems"])
    for title, reasons in [("Not replayed", skipped), ("Replayed, but not checked", unchecked)]:
        rows: list[Sequence[str]] = [
            (_share(_total(some), total), f"{len(some):,}", _lines([each["line"] for each in some], len(some)), reason)
            for reason, some in sorted(reasons.items(), key=lambda item: -_total(item[1]))
        ]
        yield _Table(title, ("share", "problems", "first on lines", "reason"), rows)
    log = report["log"]
    rows = [(f"{each['count']:,}", _lines(each["lines"], each["count"]), each["reason"]) for each in log["unreadable"]]
    yield _Table("Unreadable lines", ("count", "lines", "reason"), rows)
    rows = [(f"{count:,}", operation) for operation, count in log["other_lines"].items()]
    yield _Table("Lines of oneDNN's that tell of no execution", (), rows)


def _failures(report: Json) -> Iterator[tuple[str, list[tuple[str, str]], str]]:
    """For each failure: a heading, its labelled lines, and whether it is `known` or `FAILED`."""
    for problem in report["problems"]:
        for run in problem["runs"]:
            standing = _standing(run)
            if standing in ("FAILED", "known", "undocumented"):
                failure = _failure(run)
                name = f"{standing} {failure['defect']}" if standing != "FAILED" else standing
                what = f"{_heading(problem)}, line {problem['line']}"
                what = f"line {failure['line']} breaks {what}" if "line" in failure else what
                yield f"{name} on {run['target']}: {what}", _text.details(failure), standing


def _failure(run: Json) -> Result:
    """What went wrong in checking, or else in timing. It is empty if nothing did."""
    check: Result = run.get("check", {})
    return check if check and summary.has_failed(check) else run.get("failure", {})


def _declined(report: Json) -> Iterator[tuple[str, list[str]]]:
    """For the costliest problems that the log ran on a reference kernel: a heading, and the other kernels' reasons."""
    slow = [problem for problem in report["problems"] if problem["reference_ms"]]
    for problem in [problem for problem in slow if problem.get("declined")][:_DECLINED_PROBLEMS]:
        reasons = [each for each in problem["declined"] if not _OTHER_CPU_OR_TYPE.search(each)] or problem["declined"]
        yield f"Why the log ran {_heading(problem)}, line {problem['line']}, on {problem['implementation']}", reasons
    if slow and not any(problem.get("declined") for problem in slow):
        hint = "The log does not say. From oneDNN 3.2 on it does if it is recorded with ONEDNN_VERBOSE=all."
        yield "Why reference kernels ran", [hint]


def _replayed(problems: Sequence[Json]) -> list[Json]:
    return [problem for problem in problems if problem["status"] == "replayed"]


def _is_poor(report: Json) -> bool:
    """What `--top` leaves out does not count."""
    asked = report["problems"][: report.get("top")]
    return bool(report["complete"] and 100 * _total(_replayed(asked)) < report.get("min_share", 0) * _total(asked))


def _shares_of_builds(report: Json) -> str:
    problems, shares = report["problems"], []
    for at, build in enumerate(report["builds"]):
        done = [each for each in problems if each["runs"] and each["runs"][at]["status"] == "replayed"]
        shares.append(f"{_share(_total(done), _total(problems))} on {build['target']}")
    return f"That is {', '.join(shares)}." * (len(shares) > 1)


def _replayed_share(report: Json) -> str:
    problems, replayed = report["problems"], _replayed(report["problems"])
    share = _share(_total(replayed), _total(problems))
    text = f"Replayed {len(replayed):,} of {len(problems):,} problem(s), with {share} of the log's time."
    if _is_poor(report):
        text += f" FAIL: that is below --min-share {report['min_share']:g}, so the times do not stand for the workload."
    return text


def _verdict(report: Json) -> str:
    sentences = [_replayed_share(report)]
    if unreadable := sum(each["count"] for each in report["log"]["unreadable"]):
        sentences.append(f"{unreadable:,} line(s) could not be read.")
    if counted := summary.counted(_standings(report)):
        sentences.append(f"Results: {counted}.")
    elif report["checked"]:
        sentences.append("Nothing was checked.")
    return " ".join(sentences + ["The run was interrupted."] * (not report["complete"]))


def _standing(run: Json) -> str:
    result = _failure(run) or run.get("check")
    return summary.standing(result) if result else ""


def _standings(report: Json) -> Counter[str]:
    return Counter(_standing(run) for problem in report["problems"] for run in problem["runs"])


def _columns(report: Json) -> list[str]:
    return ["log", *(build["target"] for build in report["builds"])]


def _cells(report: Json, problem: Json) -> Iterator[_Cell]:
    time = f"{_ms(problem['first_ms'])} cold" if problem["warm_ms"] is None else _ms(problem["warm_ms"])
    yield _Cell(time, problem["implementation"], problem["reference_ms"] > 0)
    for run in problem["runs"] or [{"status": "skipped"}] * len(report["builds"]):
        time = _ms(run["warm_ms"]) if "warm_ms" in run else run["status"]
        defects = ", ".join(map(_text.label, run.get("defects", ()))) if "check" not in run else ""
        defects = f"only after line {_failure(run)['line']}" if "line" in _failure(run) else defects
        yield _Cell(time, run.get("implementation", ""), run.get("reference", False), _standing(run), defects)


def _cell_text(cell: _Cell) -> str:
    standing = "unchecked" if cell.standing in ("skipped", "unimplemented") else cell.standing
    return " ".join(filter(None, [cell.time, cell.kernel + _REFERENCE_MARK * cell.on_reference, standing, cell.defect]))


def _heading(problem: Json) -> str:
    """What distinguishes problems of equal sizes: the direction, the algorithm, the types, a reorder's layouts."""
    algorithm = re.findall(r"alg:(?:(?:de)?convolution_direct|(\w+))", problem["auxiliary"])
    types = dict.fromkeys(re.findall(r"[_:]([a-z]+[0-9]\w*):[apo0]*:", problem["tensors"]))
    tags = re.findall(r":blocked:(\w+)", problem["tensors"]) if problem["primitive"] == "reorder" else []
    words = [
        problem["engine"] * (problem["engine"] != "cpu"),
        problem["primitive"],
        *(name.removeprefix(f"{problem['primitive']}_") for name in algorithm),
        problem["prop_kind"].removeprefix("undef").removeprefix("forward_"),
        "/".join(types),
        " to ".join(tags),
    ]
    return " ".join(filter(None, words))


def _table_text(table: _Table) -> str:
    rows = [table.header] * bool(table.header) + table.rows[:_REASONS_IN_TEXT]
    more = [f"and {len(table.rows) - _REASONS_IN_TEXT:,} more"] * (len(table.rows) > _REASONS_IN_TEXT)
    return _text.section(table.title, [text_table(rows), *more] if table.rows else [])


def _total(problems: Sequence[Json], name: str = "total_ms") -> float:
    return float(sum(problem[name] for problem in problems))


def _lines(numbers: Sequence[int], count: int) -> str:
    return ", ".join(map(str, sorted(numbers)[:_LINES_SHOWN])) + ", ..." * (count > _LINES_SHOWN)


def _share(part: float, whole: float) -> str:
    return f"{part / (whole or 1):.1%}"


def _ms(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 100 else f"{time:.3g} ms"
