"""Every primitive kind that can be tested, and the cases of each suite."""

from __future__ import annotations

from dnnl_ffi.conformance._case import Case
from dnnl_ffi.conformance._kind import SUITES, Draw, Kind
from dnnl_ffi.conformance._kinds import families, pooling

KINDS = {kind.name: kind for kind in (pooling.KIND, *families.KINDS)}


def cases_of(kind: Kind, suite: str) -> list[Case]:
    """A larger suite holds all the cases of a smaller one."""
    drawn = (kind.draw(Draw(f"{kind.name} {number}")) for number in range(kind.counts[SUITES.index(suite)]))
    return list({case.id: case for case in (*kind.corners(suite), *drawn)}.values())
