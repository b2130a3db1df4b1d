"""Which cases a run has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dnnl_ffi._cases.case import CELL_NAMES, Case
from dnnl_ffi._common.checks import as_choice, brief
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import SUITES, Draw
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.vendors.registry import VENDORS, vendor_of
from dnnl_ffi.errors import ArgumentError


def primitive_names(names: Sequence[str]) -> list[str]:
    """The given names, checked and without repeats. If none is given, all of them."""
    checked = (as_choice("primitive", CELL_NAMES.get(name, name), FAMILIES) for name in names)
    return list(dict.fromkeys(checked) or FAMILIES)


def suite_cases(suite: str, primitives: Sequence[str] = (), vendor: str = "oneDNN") -> list[Case]:
    """A larger suite holds all the cases of a smaller one."""
    level, names = SUITES.index(as_choice("suite", suite, SUITES)), primitive_names(primitives)
    witnesses = [witness.case for witness in WITNESSES.values() if SUITES.index(witness.suite) <= level]
    cases: list[Case] = []
    for family in VENDORS[vendor].families(names):
        cases += family.corners(suite)
        cases += (case for case in witnesses if case.primitive == family.name)
        cases += (_drawn(family.draw, f"{family.name} {number}") for number in range(family.counts[level]))
        for name, draw, counts in family.streams:
            cases += (_drawn(draw, f"{family.name} {name} {number}") for number in range(counts[level]))
    return list({case.id: case for case in cases}.values())


def _drawn(draw: Callable[[Draw], Case], seed: str) -> Case:
    return draw(Draw(seed))


def find_case(wanted: str) -> Case:
    primitive = next((word for word in wanted.split("-") if word in FAMILIES), None)
    for suite in SUITES:
        if primitive and (case := _by_id(suite, primitive, vendor_of(wanted)).get(wanted)):
            return case
    raise ArgumentError(
        f"there is no case {brief(wanted)}: `dnnl-ffi conform --suite full --list` prints every id, "
        "and `--from-report FILE` reruns a failure that no suite has"
    )


@functools.lru_cache(maxsize=16)  # drawing a full suite takes seconds, and several ids may be asked for
def _by_id(suite: str, primitive: str, vendor: str) -> dict[str, Case]:
    return {case.id: case for case in suite_cases(suite, [primitive], vendor)}
