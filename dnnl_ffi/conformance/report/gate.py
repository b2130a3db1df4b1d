"""What it takes for a run to pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from dnnl_ffi.conformance.records import Result
from dnnl_ffi.conformance.report.summary import fails_run, was_tested

if TYPE_CHECKING:
    from dnnl_ffi.conformance.report.results import Results


class Minimum(NamedTuple):
    """How many cases each build must have been tested on: of one primitive, or with None of all."""

    primitive: str | None
    amount: float
    is_percentage: bool

    def shortfall(self, target: str, results: Sequence[Result]) -> str:
        asked = [each for each in results if each["target"] == target and self.primitive in (None, each["primitive"])]
        cases, tested = len({each["case"] for each in asked}), len({each["case"] for each in asked if was_tested(each)})
        reached = 100 * tested / max(cases, 1) if self.is_percentage else tested
        if reached >= self.amount:
            return ""
        what = f"{tested:,} of {cases:,} {self.primitive + ' ' if self.primitive else ''}cases on {target}"
        return f"too little was tested: {what}, and the minimum is {self.amount:,.10g}{'%' * self.is_percentage}"


class Gate(NamedTuple):
    strict: bool = False
    """Whether known defects fail the run too."""
    minimums: Sequence[Minimum] = ()

    def objection(self, run: Results) -> str:
        """Why the run does not pass, or an empty string if it does."""
        if any(fails_run(result, strict=False) for result in run.results):
            return "there are unknown failures"
        if not run.complete:
            return f"the run ended early: {run.error}" if run.error else "the run was interrupted"
        if not any(map(was_tested, run.results)):
            return "nothing was tested"
        shortfalls = (minimum.shortfall(target, run.results) for minimum in self.minimums for target in run._targets)
        if shortfall := next(filter(None, shortfalls), ""):
            return shortfall
        return "there are known failures" if any(fails_run(result, self.strict) for result in run.results) else ""


DEFAULT_GATE = Gate()
