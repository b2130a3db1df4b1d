"""The record of a defect."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from dnnl_ffi._core.problems import P, Problem
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD

Kind: TypeAlias = Literal["defect", "intended", "undocumented"]
KIND_NAMES = {"defect": "known defect", "intended": "intended behaviour", "undocumented": "undocumented use"}


class Cpus(NamedTuple):
    """Some CPUs, told apart by `Library.isa`."""

    name: str
    include: Callable[[str], bool]


ANY_CPU = Cpus("any", lambda isa: True)
ARM = Cpus("aarch64", lambda isa: isa.startswith(("aarch64", "asimd", "sve")))
X86 = Cpus("x86", lambda isa: isa.startswith(("sse", "avx")))
SSE41 = Cpus("SSE4.1 alone", lambda isa: isa == "sse41")
AVX_OR_LATER = Cpus("AVX or later", lambda isa: isa.startswith("avx"))
AVX2 = Cpus("AVX2 without AVX-512", lambda isa: isa.startswith("avx2"))
AVX512 = Cpus("AVX-512", lambda isa: isa.startswith(("avx512", "avx10")))  # newer builds call some levels AVX10
WITHOUT_AVX512 = Cpus("x86 without AVX-512", lambda isa: X86.include(isa) and not AVX512.include(isa))

# Patterns for the names of operations.
FORWARD, BACKWARD, BACKWARD_WEIGHTS = ".*_forward", ".*_backward.*", ".*_backward_weights"

# Patterns for the names of kernels.
ANY_KERNEL = "."  # unlike the default, it waits until a kernel is chosen
GEMM_KERNEL = r"\bi?gemm"  # those named brgemm are another family
AVX512_KERNEL = "avx512|avx10"
ACL_KERNEL = "acl"  # those that call the Arm Compute Library


class When:
    """The problems that have a defect: those of the class `record` that meet the condition and all the rest.

    `ops` is a regular expression for the whole of `Problem.name`, and `kernels` one for any part of
    `Problem.implementation`. Without `kernels` the condition is also asked before there is a kernel, because some
    crashes come while the library chooses one. A defect of the newest build that was run is assumed to last.
    """

    def __init__(
        self,
        record: type[P],
        condition: Callable[[P], object] = lambda problem: True,
        *,
        ops: str = ".*",
        kernels: str = "",
        cpus: Cpus = ANY_CPU,
        since: tuple[int, ...] = (2,),
        before: tuple[int, ...] = (4,),
    ) -> None:
        self.record: type[Problem] = record
        self.condition: Callable[[Any], object] = condition
        self.ops, self.kernels, self.cpus, self.since, self.before = ops, kernels, cpus, since, before

    def has_build(self, version: tuple[int, ...]) -> bool:
        return self.since <= version < self.before

    def covers(self, record: type[Problem], name: str, kernel: str, version: tuple[int, ...], isa: str) -> bool:
        """Whether everything but the condition is met."""
        if not (issubclass(record, self.record) and self.has_build(version) and self.cpus.include(isa)):
            return False
        return bool(re.fullmatch(self.ops, name) and re.search(self.kernels, kernel))


@dataclass(frozen=True)
class Defect:
    """A way in which some builds fail, or surprise, on input that they accept. `PrimitiveDesc.defects` lists them.

    >>> x = np.zeros((1, 8, 4), np.int32)
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2)
    >>> [defect.id for defect in dnnl.PrimitiveDesc(op).defects]
    ['pooling-s32-through-f32']
    """

    id: str
    """A stable name."""
    effect: Literal["crash", "wrong"]
    """Whether it ends the process or spoils the result."""
    summary: str
    """What goes wrong."""
    cure: str
    """How to avoid it."""
    _when: When = field(repr=False)
    # The faults that a conformance run may put down to it: a signal such as SIGFPE, damage such as `dirty padding`, or
    # `error`. Wrong values are listed only if conformance has no model of them, as in `wrong elements in dst`.
    _faults: tuple[str, ...] = field(default=(), repr=False)
    kind: Kind = "defect"
    """A `defect`, or a guard against something else: behaviour that the vendor `intended`, or `undocumented` use."""
    basis: str = ""
    """If it is not a defect, what in the vendor's documentation or tests says so."""

    @property
    def _label(self) -> str:
        return f"{KIND_NAMES[self.kind]} {self.id}"

    def __str__(self) -> str:
        advises_upgrade = "oneDNN " in self.cure and self._when.before < (4,)
        advice = f"{self.cure}. {HOW_TO_GET_A_NEWER_BUILD}" if advises_upgrade else self.cure
        return f"{self.summary} ({self._label}): {advice}"


def wrong_values(*roles: str, kinds: tuple[str, ...] = ("wrong", "unwritten", "unwritten or NaN")) -> tuple[str, ...]:
    """The faults of a defect that spoils these tensors."""
    return tuple(f"{kind} elements in {role}" for role in roles for kind in kinds)
