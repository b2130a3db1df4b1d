"""What the runner and the reports need from each vendor's library. `registry` lists the vendors.

A worker imports this module before it opens a build, so it must not import NumPy.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dnnl_ffi.conformance.records import Build, Job, Result

if TYPE_CHECKING:
    from dnnl_ffi._cases.case import Case
    from dnnl_ffi.conformance.families.family import Family


class Target(NamedTuple):
    """A build, and how to run it. None leaves the choice to the library."""

    path: str | None = None
    isa: str | None = None
    threads: int | None = None
    vendor: str = "oneDNN"


class OpenBuild(NamedTuple):
    library: Any
    """The vendor's own object, which the worker passes to `check`."""
    build: Build
    can_fork: bool = True
    """Whether a forked child of the process can still use the library with all its threads."""


class Vendor(Protocol):
    """Each vendor is a module with these functions. The first two run in a worker process."""

    def open_build(self, target: Target) -> OpenBuild:
        """Load the library, or raise `LoadError`."""

    def check(self, library: Any, job: Job) -> Iterator[Result]:
        """Run the job's case on each kernel, with every workaround off, and yield a result for each.

        Before a step that may crash, it yields a notice: a record with no `status`, which names the kernel and the
        `signals` of its known defects. If the worker then dies, the last notice becomes the result.
        """

    def families(self, primitives: Sequence[str]) -> Sequence[Family[Any]]:
        """The families that have this vendor's cases for these primitives."""

    def options(self, build: Build) -> list[str]:
        """The options of `dnnl-ffi conform` that choose this build."""

    def program(self, target: Target, build: Build, case: Case, result: Result) -> Iterator[str]:
        """The statements of a standalone script that reproduces a failure."""

    def defect_summaries(self) -> Mapping[str, str]:
        """One sentence for each known defect, by its id."""
