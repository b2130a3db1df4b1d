"""The JSON records that workers exchange and that reports hold. docs/conformance.md describes a report's fields."""

from __future__ import annotations

from typing import Any, TypedDict


class Build(TypedDict, total=False):
    """A library as a worker found it."""

    target: str
    """The name that results refer to it by. The runner adds it."""
    vendor: str
    version: str
    hash: str
    """The git commit that it was built from, if it says."""
    path: str
    threading: str
    isa: str
    threads: int
    dispatched_only: bool
    """Only the kernel that the library chooses was tested for each case. The runner adds it."""
    # Only in a merged report whose builds differ in them:
    name: str
    machine: dict[str, Any]
    shards: list[str]


class Result(TypedDict, total=False):
    """What one kernel did on one case. A worker's notice of what it is about to run is one without a `status`."""

    status: str
    implementation: str | None
    dispatched: bool
    """Whether the kernel is the one that the library chooses for the case."""
    defect: str | None
    reason: str
    differences: list[str]
    faults: list[Fault]

    # The runner adds these for the report.
    target: str
    primitive: str
    case: str
    reproduces: str
    varies: bool
    """When it was run again, it failed with other faults or other values."""
    sequence: list[Step]
    elements: int
    command: str
    definition: dict[str, Any]
    benchdnn: str
    script: str | None
    undocumented: bool
    """Its `defect` names a use that the vendor does not document, which is no defect."""
    waived: bool
    waiver: str
    """Why a waiver that names its case and kernel does not accept it."""

    # These come from the worker, and stay out of the report.
    error: bool
    """The library reported an error, so the worker is replaced."""
    overruns: bool
    """Its known defect can write far enough out of bounds to miss the fences, so the worker is replaced."""
    signals: dict[str, str]
    """In a notice: for a signal such as SIGFPE, the known defect that would explain it."""
    forward: str
    """The forward kernel that ran first, or in a forward case the kernel itself."""
    problem: str
    """ACL's problem, as a Python expression."""
    inputs: dict[str, str] | None
    """A failure's inputs as NumPy expressions, or None if they are too large to list."""

    # Only in a replay.
    defects: list[str]
    first_ms: float
    warm_ms: float
    runs: int
    line: int


class Step(TypedDict, total=False):
    """One of the cases that it takes to reproduce a failure."""

    case: str
    kernels: list[str]
    definition: dict[str, Any]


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
    expected: int | float | str
    got: int | float | str
    tolerance: int | float | str
    accepted: list[int | float | str]
    """The lowest and the highest value of the tensor's type that would have passed."""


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
    period: int | None
    """Make each input repeat after so many elements."""
    failure: Result
    """For a C program: the failure that it is to show."""
    earlier: list[Job]
    """For a C program: the kernels that it has to run first."""
    checked: bool
    """In a replay, count an error of the library's as a failure."""
    isolated: bool
    """Run it in a fresh worker, and replace that worker afterwards."""
    after: list[Job]
    """Jobs that the worker runs first, without reporting them."""
    number: int
    """The position of the case in its run."""
