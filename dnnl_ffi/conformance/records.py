"""The JSON records that workers exchange and that reports hold. docs/conformance.md describes a report's fields."""

from __future__ import annotations

from typing import Any, TypeAlias, TypedDict

Build: TypeAlias = dict[str, Any]
Result: TypeAlias = dict[str, Any]


class Fault(TypedDict, total=False):
    """One thing that a kernel did wrong."""

    fault: str
    """Its kind, such as `wrong elements`, `changed input` or `SIGSEGV`. It is always present."""
    tensor: str
    reason: str
    # For wrong elements: how many out of how many, and the worst one. A number that JSON cannot hold is a string.
    count: int
    of: int
    index: list[int]
    expected: float | str
    got: float | str
    tolerance: float | str


class Job(TypedDict, total=False):
    """One case for a worker to run."""

    case: dict[str, Any]
    """From `Case.to_json`."""
    done: list[str | None]
    """The kernels to leave out, because they have a result already."""
    only: list[str | None]
    """If it is present, no other kernels are run."""
    first_only: bool
    """Run only the kernel that the library chooses."""
    detailed: bool
    """List a failure's inputs even if they are large."""
    checked: bool
    """In a replay, count an error of the library's as a failure."""
    isolated: bool
    """Run it in a fresh worker, and replace that worker afterwards."""
    after: list[Job]
    """Jobs that the worker runs first, without reporting them."""
    number: int
    """The position of the case in its run."""
