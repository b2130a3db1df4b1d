"""What a primitive kind supplies in order to be tested: cases, data, and what to expect."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem

T = TypeVar("T")

SUITES = ("smoke", "default", "full")
EPSILON = 2.0**-24  # the most that one rounding to f32 changes a value, relative to it
LARGEST = {"f32": 2.0**128 - 2.0**104, "bf16": 2.0**128 - 2.0**120, "f16": 65504.0}


class Allowance(NamedTuple):
    """Behaviour that the vendor documents or leaves open. Where it is used, it is reported as a difference."""

    difference: str
    """One sentence, the same for every case."""
    where: Any = True
    """A mask of the elements that it covers."""
    values: Any = None
    """What they may be instead; None for anything."""
    unwritten: bool = False
    """Whether they may even be left as they were."""


class Expected(NamedTuple):
    """One output. An element passes if it is some value within `error` of `values`, stored in the output's type."""

    values: Array
    """In float64, neither rounded nor saturated."""
    error: Any = 0.0
    """Absolute: one number, or one for each element."""
    reason: str = "the data is chosen so that the result is exact"
    """Why `error` is what it is."""
    allowances: Sequence[Allowance] = ()


class Skip(Exception):
    """The case cannot be judged. The message says why."""


class Draw:
    """Seeded choices. They use only `random()`, whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return self._random() < probability


Arrays: TypeAlias = dict[str, Array]
Reference: TypeAlias = Callable[[Problem, Arrays], dict[str, Expected]]
Fill: TypeAlias = Callable[[Problem, dict[str, MemoryDesc], np.random.Generator], Arrays]


class Stream(NamedTuple):
    """More random cases. They have seeds of their own, so adding them moves no other case."""

    name: str
    """It is part of the seeds, and differs from those of the source's other streams."""
    draw: Callable[[Draw], Case]
    counts: tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where cases come from."""

    name: str
    """The `primitive` of its cases."""
    draw: Callable[[Draw], Case]
    """One random case. Once released it must not change, since one more choice would move most ids: add a stream."""
    counts: tuple[int, int, int]
    """How many to draw for each of `SUITES`."""
    corners: Callable[[str], Iterable[Case]] = lambda suite: ()
    """The corner cases of a suite. Those of `full` include all others."""
    streams: Sequence[Stream] = ()
    """Random cases that were added later."""


@dataclass(frozen=True, kw_only=True)
class Family(Source):
    """The functions get the object level's `Problem`, with every default filled in, and with the case's `fill` and
    `attributes`. For a backward case it is the backward problem, whose `prop_kind` is `backward`."""

    fill: Fill = lambda problem, inputs, rng: {}
    """Values for the inputs, which are then rounded to their types. Those left out get small integers. A backward
    case has the forward's inputs too. Values for an output are what it holds beforehand, for those that accumulate."""
    reference: Reference
    """Every output but the workspace, from the inputs in float64. A backward case also gets those of the vendor's
    forward outputs that its primitive reads."""
    documented: Sequence[str] = ()
    """The defects that the vendor's documentation allows. They are reported as differences."""


def small_integers(desc: MemoryDesc, rng: np.random.Generator, limit: int = 8) -> Array:
    """Integers of at most `limit`, exact in every data type, and with exact sums and products in f32."""
    return rng.integers(0 if desc.data_type == "u8" else -limit, limit + 1, desc.dims).astype(np.float64)
