"""What is known of a defect, and the conditions that several share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from dnnl_ffi._core.operation import Problem

_NEWEST = (4,)  # a defect of the newest build that was run is assumed to last


@dataclass(frozen=True)
class Defect:
    """A way in which some builds fail on valid input. `PrimitiveDesc.defects` lists those that apply.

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
    # `problem.implementation`, `problem.threads` and `problem.chosen`, the kernel's descriptors by argument name, are
    # None until there is a kernel, which some crashes do not wait for.
    _condition: Callable[[Problem], object] = field(repr=False)
    _since: tuple[int, ...] = field(default=(2,), repr=False)
    _before: tuple[int, ...] = field(default=_NEWEST, repr=False)

    def _applies(self, problem: Problem) -> bool:
        return self._since <= problem.library.version < self._before and bool(self._condition(problem))

    def __str__(self) -> str:
        return f"{self.summary} (known defect {self.id}): {self.cure}"


def runs_on(problem: Problem, kernel: str) -> bool:
    return kernel in (problem.implementation or "")


def has_post_ops(problem: Problem) -> bool:
    return bool(problem.attributes and problem.attributes.post_ops)
