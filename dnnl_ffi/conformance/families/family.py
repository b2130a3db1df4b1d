"""What a family of primitives supplies in order to be tested: cases, data, and the results to expect."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc

T = TypeVar("T")
P = TypeVar("P")  # the type of a family's problem

SUITES = ("smoke", "default", "full")

LONG_MANTISSAS = "mantissas"  # a `fill` in which diff_dst has all the 8 bits of bf16, so that sums of it need more

INT8 = ("s8", "u8")
INTEGERS = (*INT8, "s32")
INT4 = ("s4", "u4")
UNSIGNED = ("u8", "u4", "e8m0")
LARGEST = {"f32": 2.0**128 - 2.0**104, "bf16": 2.0**128 - 2.0**120, "f16": 65504.0}
LARGEST_NARROW = {"f8_e4m3": 448.0, "f8_e5m2": 57344.0, "f4_e2m1": 6.0, "f4_e3m0": 16.0}
# The largest relative error of one rounding, to f32 and to the 16-bit types.
EPSILON = 2.0**-24
EPSILON_16_BIT = {"bf16": 2.0**-8, "f16": 2.0**-11}

Mask: TypeAlias = Array | np.bool_ | bool  # for each element, or for all of them
Values: TypeAlias = Array | float


class Allowance(NamedTuple):
    """Behaviour that the vendor documents or leaves open. A result that needs it passes, with a reported difference."""

    difference: str
    """One sentence, the same for every case."""
    where: Mask = True
    """The elements that it covers."""
    values: Values | None = None
    """What they may be instead. None allows anything."""
    unwritten: bool = False
    """Whether the kernel may also leave them as they were."""


class Expected(NamedTuple):
    """One output. An element passes if some value within `error` of `values` rounds to it in the output's type."""

    values: Array
    """In float64, neither rounded nor saturated."""
    error: Values = 0.0
    """The absolute tolerance."""
    reason: str = "the data is chosen so that the result is exact"
    """Why the tolerance is what it is."""
    allowances: Sequence[Allowance] = ()


Arrays: TypeAlias = dict[str, Array]  # by role, such as "src"
Outputs: TypeAlias = dict[str, Expected]


class Skip(Exception):
    """The case cannot be judged. The message says why."""


class Draw:
    """Seeded random choices for a case. They use only `random()`, whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def some(self, count: int, options: Iterable[T]) -> list[T]:
        """`count` of the options, or all if there are fewer, in a random order."""
        left = list(options)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(min(count, len(left)))]

    def chance(self, probability: float) -> bool:
        return self._random() < probability


class DataGenerator(NamedTuple):
    """Seeded random values for the inputs of one case."""

    style: str
    """The case's `fill`, such as "plain". Each family says what its own styles mean."""
    tensors: Mapping[str, MemoryDesc]
    """The inputs that need values. A backward case has the forward's inputs too."""
    rng: np.random.Generator

    def integers(self, role: str, limit: int = 8) -> Array:
        """Small integers are exact in every data type, and so are their sums and products in f32."""
        desc = self.tensors[role]
        return self.rng.integers(0 if desc.data_type in UNSIGNED else -limit, limit + 1, desc.dims).astype(np.float64)

    def numbers(self, limit: int = 8) -> Arrays:
        """Values within ±`limit` for every input. They are integers, unless the style is "real"."""
        return {
            role: self.rng.uniform(-limit, limit, desc.dims)
            if self.style == "real" and desc.data_type not in INTEGERS + INT4
            else self.integers(role, limit)
            for role, desc in self.tensors.items()
        }

    def nonzero(self, role: str) -> Array:
        """Values for factors and divisors. They are small, so that an 8-bit result does not just saturate."""
        desc = self.tensors[role]
        choices = [1, 2, 3, *([] if desc.data_type in UNSIGNED else [-1, -2])]
        return self.rng.choice(choices if desc.data_type in INTEGERS else [*choices, 0.25, -0.75, 1.5], desc.dims)

    def for_attribute(self, role: str) -> Array | None:
        """Values for an input that belongs to an attribute or a post-op, or None for any other."""
        desc = self.tensors[role]
        if role.endswith("_scales"):  # their products with small integers are exact in 16 bits
            return self.rng.choice([0.25, 0.5, 1, 2, *([] if desc.data_type == "e8m0" else [0.75, 1.5])], desc.dims)
        if role.endswith("_zero_points"):
            return self.rng.integers(0 if desc.data_type.startswith("u") else -2, 4, desc.dims).astype(np.float64)
        if role == "dropout_probability":
            return self.rng.choice([0.25, 0.5, 0.75], desc.dims)
        if role in ("dropout_seed", "dropout_offset", "rounding_seed"):
            return self.rng.integers(1, 2**33 if desc.data_type == "s64" else 2**31, desc.dims).astype(np.float64)
        if role == "depthwise_weights":  # even, since oneDNN documents that it may halve 8-bit weights
            return 2 * self.nonzero(role)
        if role.startswith(("post_op_", "depthwise_")):
            return np.abs(self.integers(role, 1)) if role.endswith("_src2") else self.nonzero(role)
        return None

    def sprinkle(self, values: Array, share: float, choices: Sequence[float]) -> Array:
        """Replace about this share of the values with some of the choices."""
        return np.where(self.rng.random(values.shape) < share, self.rng.choice(choices, values.shape), values)


class Stream(NamedTuple):
    """More random cases for a family. They have seeds of their own, so adding them changes no other case."""

    name: str
    """It is part of the seeds, so it must differ from the names of the family's other streams."""
    draw: Callable[[Draw], Case]
    counts: tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Family(Generic[P]):
    """How to test one primitive, forward and backward. For a backward case, `P` is the backward problem."""

    name: str
    """The `primitive` of its cases. It is part of their seeds."""
    draw: Callable[[Draw], Case]
    """One random case. Never change a released one, since one more choice would change most ids: add a stream."""
    counts: tuple[int, int, int]
    """How many cases to draw for each of `SUITES`."""
    corners: Callable[[str], Iterable[Case]] = lambda suite: ()
    """The corner cases of a suite. Those of `full` include all others."""
    streams: Sequence[Stream] = ()
    fill: Callable[[P, DataGenerator], Arrays] = lambda problem, data: {}
    """Values for the inputs that need special ones. For an output that is added to, what it holds beforehand."""
    reference: Callable[[P, Arrays], Outputs]
    """Every output but the workspace, from the inputs in float64. The inputs of a backward case include those outputs
    of the vendor's forward primitive that the backward one reads."""

    def inputs(self, problem: P, data: DataGenerator) -> Arrays:
        """Values for every input, not yet rounded to its type."""
        values = self.fill(problem, data)
        values |= {role: each for role in data.tensors if (each := data.for_attribute(role)) is not None}
        if data.style == LONG_MANTISSAS and "diff_dst" in data.tensors:
            values["diff_dst"] = data.integers("diff_dst", 255)
        return values | {role: data.integers(role) for role in data.tensors if role not in values}
