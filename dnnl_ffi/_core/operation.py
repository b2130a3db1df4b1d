"""The base of the dataclasses in `dnnl_ffi.ops`, and the checks that they share.

An operation's fields are named after the parameters of its C creation function, so the binder needs no table for it.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

from dnnl_ffi._core.fields import Checked
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

_ARGUMENT_NAMES = {"attention": "augru_attention", "diff_attention": "diff_augru_attention", "stat": "variance"}


class Problem(SimpleNamespace):
    """An operation's fields with every default filled in, plus its `name` and `library`. Others read as None."""

    dst: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def but(self, **changes: Any) -> Problem:
        return Problem(**vars(self) | changes)

    def tensors(self) -> dict[str, MemoryDesc]:
        """The descriptors by argument name."""
        named = {name: value for name, value in vars(self).items() if isinstance(value, MemoryDesc)}
        return named | {f"src{index}": desc for index, desc in enumerate(self.srcs or ())}

    def expect(self, role: str, *dims: int | None) -> None:
        """If there is a tensor `role`, it has these dims."""
        desc = getattr(self, role)
        if desc is not None and desc.dims != dims:
            raise ArgumentError(f"{role} has dims {desc.dims}, but the other arguments need {dims}")

    def derive(self, role: str, like: MemoryDesc, dims: Sequence[int | None], layout: Any = "any") -> None:
        """`role` has these dims. If it was not given, it gets `like`'s data type and this layout."""
        if getattr(self, role) is None:
            setattr(self, role, like._like(layout, dims=tuple(dims)))
        self.expect(role, *dims)

    def prefer(self, role: str, tag: str | None = None) -> None:
        """If `role` equals this layout, it gets its strides on axes of size 1 too. Kernels do read those."""
        desc = getattr(self, role)
        if desc is not None and 1 in desc.dims and desc == (tagged := desc._like(tag)):
            setattr(self, role, tagged)

    def settle_unit_axes(self, *roles: str) -> None:
        """Give these tensors the usual strides on their axes of size 1, if they are row-major or channels-last.

        Such a stride addresses nothing, and the library's cache overlooks it. But some kernels tell the layout by it,
        so an unusual one spoils their result, and then that of every equal descriptor that gets the cached kernel.
        """
        for role in roles:
            desc = getattr(self, role)
            if desc is not None and 1 in desc.dims:
                channels_last = CHANNELS_LAST.get(len(desc.dims))
                if desc.strides != desc._like(channels_last).strides:
                    self.prefer(role, channels_last)
                    self.prefer(role)  # a tensor that has both layouts becomes row-major

    def mirror(self) -> None:
        """dst has src's dims, and by default its data type and layout."""
        self.dst = self.dst or self.src
        self.expect("dst", *self.src.dims)

    def rank(self, role: str, lowest: int, highest: int, meaning: str = "") -> int:
        dims = getattr(self, role).dims
        if not lowest <= len(dims) <= highest:
            wanted = lowest if lowest == highest else f"{lowest} to {highest}"
            raise ArgumentError(f"{role} must have {wanted} dims{meaning and ', '}{meaning}, not {dims}")
        return len(dims)

    def check_axis(self, dims: Sequence[int]) -> None:
        if not 0 <= self.axis < len(dims):
            raise ArgumentError(f"axis must be from 0 to {len(dims) - 1} for dims {dims}, not {self.axis}")


class Operation(Checked):
    """A description of work, from which a `PrimitiveDesc` is made."""

    _inputs: ClassVar[str] = ""  # the names that execution reads and writes; it skips those that a descriptor lacks
    _outputs: ClassVar[str]
    _in_place: ClassVar[tuple[str, ...]] = ()  # the inputs that dst, or diff_src, may replace
    _run_time_dims: ClassVar[bool] = False

    @classmethod
    def _name(cls) -> str:
        """The middle of `dnnl_<name>_primitive_desc_create`."""
        return re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def _family(cls) -> str:
        return re.sub("_(forward|backward).*", "", cls._name())

    @classmethod
    def _arguments(cls, problem: Problem) -> tuple[list[str], list[str]]:
        numbered = [f"src{index}" for index in range(len(problem.srcs or ()))]
        return cls._inputs.split() + numbered, cls._outputs.split()

    def _given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def _start(self) -> Problem:
        problem = Problem(**self._given())
        if problem.prop_kind not in (None, "forward_inference", "forward_training"):
            raise ArgumentError(f"prop_kind must be forward_inference or forward_training, not {problem.prop_kind}")
        return problem

    def _problem(self) -> Problem:
        problem = self._start().but(name=self._name(), family=self._family(), library=self._library)
        for role, desc in problem.tensors().items():
            if None in desc.dims and not self._run_time_dims:
                raise ArgumentError(f"{role} has dims {desc.dims}, but only Matmul takes sizes at run time")
        self._complete(problem)
        return problem

    @classmethod
    def _complete(cls, problem: Problem) -> None:
        """Fill in the defaults, and refuse what does not fit together: the library checks too little."""


class Backward(Operation):
    """An operation made from the descriptor of its forward one, whose settings and tensors it takes over."""

    _of: ClassVar[type[Operation]]
    # Whether `any` stays open, for kernels that prefer other layouts than the forward did.
    _chooses_layouts: ClassVar[bool] = False

    forward: Any

    def __post_init__(self) -> None:
        if getattr(self.forward, "_class", None) is not self._of:
            raise ArgumentTypeError(f"forward must be the PrimitiveDesc of a {self._of.__name__}")
        super().__post_init__()

    def _start(self) -> Problem:
        forward, given = self.forward._problem, self._given()
        if forward.prop_kind != "forward_training":
            raise ArgumentError("forward was made for inference: make it with prop_kind='forward_training'")
        problem: Problem = forward.but(prop_kind="backward")
        for role, desc in forward.tensors().items():
            settled = desc if self._chooses_layouts else self.forward.desc(role) or desc
            setattr(problem, role, settled)
            setattr(problem, f"diff_{role}", settled)
        for role, value in given.items():
            if isinstance(value, MemoryDesc):
                original = getattr(forward, role.removeprefix("diff_"))
                if original is None:
                    raise ArgumentError(f"{role} is given, but forward has no {role.removeprefix('diff_')}")
                problem.but(**given).expect(role, *original.dims)
        return problem.but(**given)


def argument_number(problem: Problem, role: str) -> int:
    c = problem.library.c
    if numbered := re.fullmatch(r"diff_src([0-3])", role):
        return int(c.DNNL_ARG_DIFF_SRC_0 + int(numbered[1]))
    if numbered := re.fullmatch(r"src([0-9]{1,3})", role):
        return int(
            (c.DNNL_ARG_MULTIPLE_SRC if problem.family in ("concat", "sum") else c.DNNL_ARG_SRC_0) + int(numbered[1])
        )
    return int(getattr(c, f"DNNL_ARG_{_ARGUMENT_NAMES.get(role, role).upper()}"))


def require_broadcastable(name: str, dims: Sequence[int], whole: Sequence[int]) -> None:
    if len(dims) != len(whole) or any(size not in (1, full) for size, full in zip(dims, whole, strict=True)):
        raise ArgumentError(f"{name} has dims {dims}, but each must be 1 or as in {tuple(whole)}")


def broadcast(name: str, dims: Sequence[int], other_name: str, other: Sequence[int]) -> list[int]:
    if len(dims) != len(other) or any(1 not in pair and pair[0] != pair[1] for pair in zip(dims, other, strict=True)):
        raise ArgumentError(f"{name} {dims} and {other_name} {other} do not broadcast: each pair is equal or has a 1")
    return [second if first == 1 else first for first, second in zip(dims, other, strict=True)]
