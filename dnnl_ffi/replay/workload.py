"""Group a log's lines by problem. Memory grows with the number of distinct problems, not with the log's length."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._core.queries import is_reference
from dnnl_ffi.formats.verbose import Remark, UnreadableLine, VerboseRecord
from dnnl_ffi.replay.dispatch import Dispatch
from dnnl_ffi.replay.rebuild import rebuild

_LINES_KEPT = 100  # for each reason why lines are unreadable
_HEADER = {
    "version": re.compile(r"(?:oneDNN|DNNL|MKL-DNN) v([0-9][\w.]{0,20})", re.ASCII),
    "isa": re.compile(r"cpu,isa:([\w ()+./-]{1,200})", re.ASCII),
    "threads": re.compile(r"nthr:([0-9]{1,6})"),
}


@dataclass
class Group:
    """The executions of one problem."""

    first: VerboseRecord
    case: Case | None
    reason: str | None  # why there is no case
    count: int = 1
    warm_ms: float = 0.0  # the total time of all executions but the first
    reference_ms: float = 0.0
    implementations: dict[str, None] = field(default_factory=dict)
    declined: list[str] = field(default_factory=list)  # why other kernels did not take it, if it ran on a reference one

    @property
    def total_ms(self) -> float:
        return self.first.time_ms + self.warm_ms


class Workload:
    groups: list[Group]
    """The costliest first."""

    def __init__(self, entries: Iterable[VerboseRecord | UnreadableLine | Remark]) -> None:
        self.header: dict[str, str] = {}
        self.remarks: Counter[str] = Counter()
        self.unreadable: dict[str, dict[str, Any]] = {}
        self._by_text: dict[tuple[Any, ...], tuple[Group, bool]] = {}
        self._by_problem: dict[Any, Group] = {}
        self._dispatch = Dispatch()
        for entry in entries:
            if isinstance(entry, VerboseRecord):
                self._add(entry)
            elif isinstance(entry, UnreadableLine):
                self._add_unreadable(entry)
            else:
                self._add_remark(entry)
        self.groups = sorted(self._by_problem.values(), key=lambda group: -group.total_ms)

    def _add(self, record: VerboseRecord) -> None:
        text = record[1:-2]  # without its line and its times
        self._dispatch.add_record(record)
        if text not in self._by_text:
            self._by_text[text] = self._group_of(record), is_reference(record.primitive, record.implementation)
        group, on_reference = self._by_text[text]
        if record is not group.first:
            group.count += 1
            group.warm_ms += record.time_ms
        if on_reference:
            group.reference_ms += record.time_ms
            group.declined = group.declined or self._dispatch.reasons(record)

    def _group_of(self, record: VerboseRecord) -> Group:
        """Lines that are written differently, as by two versions, may still be one problem."""
        try:
            new = Group(record, rebuild(record), None)
        except UnsupportedError as error:
            new = Group(record, None, str(error))
        key = new.case.id if new.case else record._replace(implementation="")[1:-2]
        group = self._by_problem.setdefault(key, new)
        group.implementations[record.implementation] = None
        return group

    def _add_unreadable(self, entry: UnreadableLine) -> None:
        alike = self.unreadable.setdefault(entry.reason, {"count": 0, "lines": [], "example": entry.text})
        alike["count"] += 1
        if len(alike["lines"]) < _LINES_KEPT:
            alike["lines"].append(entry.line)

    def _add_remark(self, remark: Remark) -> None:
        self.remarks[remark.operation] += 1
        self._dispatch.add_remark(remark)
        for name, form in _HEADER.items() if remark.operation == "info" else ():
            if match := form.search(remark.text):
                self.header.setdefault(name, match[1].strip())
