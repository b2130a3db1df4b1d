"""The base of the dataclasses in `dnnl_ffi.ops`, and the checks that they share.

An operation's fields are named after the parameters of its C creation function, so the binder needs no table for it.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from dnnl_ffi import defects
from dnnl_ffi._core import problems
from dnnl_ffi._core.dims import require_dims
from dnnl_ffi._core.fields import Checked
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError

Describe: TypeAlias = Callable[..., MemoryDesc]  # MemoryDesc, with a library and a data type filled in
EXAMPLE_IMAGE, EXAMPLE_ROWS = (2, 64, 14, 14), (32, 64)

_ARGUMENT_NAMES = {"attention": "augru_attention", "diff_attention": "diff_augru_attention", "stat": "variance"}


class Operation(Checked):
    """A description of work, from which a `PrimitiveDesc` is made."""

    # The traits. The rest of the package reads them, and keeps no table of operations.
    _record: ClassVar[type[problems.Problem]]  # the class of its problem
    _driver: ClassVar[str]  # benchdnn's name for its family
    _inputs: ClassVar[str] = ""  # the roles that execution reads and writes; it skips those that a descriptor lacks
    _outputs: ClassVar[str] = "dst"
    _in_place: ClassVar[tuple[str, ...]] = ()  # the inputs that dst, or diff_src, may replace
    _run_time_dims: ClassVar[bool] = False  # whether sizes and strides may be left to run time
    _sparse: ClassVar[tuple[str, ...]] = ()  # the roles that may be sparse
    _four_bit: ClassVar[bool] = False  # whether it takes 4-bit types; other kernels would read a byte for each element

    @classmethod
    @functools.cache
    def _name(cls) -> str:
        """The middle of `dnnl_<name>_primitive_desc_create`."""
        return re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def _family(cls) -> str:
        """The name without its direction."""
        return cls._name().partition("_forward")[0].partition("_backward")[0]

    @classmethod
    def _log_name(cls) -> str:
        """Its primitive kind, as the verbose log and `PrimitiveDesc.kind` give it."""
        return "rnn" if issubclass(cls._record, problems.Recurrent) else cls._family()

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        """The fields of a typical problem. `data` and `weights` describe the two kinds of tensor from their dims."""
        raise NotImplementedError

    @classmethod
    def _arguments(cls, problem: Any) -> tuple[list[str], list[str]]:
        """The roles of the inputs and of the outputs. An override declares `problem` as its `_record`."""
        count = len(problem.srcs) if isinstance(problem, problems.WithSrcs) else 0
        return cls._inputs.split() + [f"src{index}" for index in range(count)], cls._outputs.split()

    @classmethod
    def _complete(cls, problem: Any) -> None:
        """Fill in the defaults, and refuse what does not fit together: the library checks too little.

        An override declares `problem` as its `_record`.
        """

    def _given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def _fields(self) -> dict[str, Any]:
        """The fields of its problem, before `_complete`."""
        fields = self._given()
        if fields.get("prop_kind") not in (None, "forward_inference", "forward_training"):
            raise ArgumentError(f"prop_kind must be forward_inference or forward_training, not {fields['prop_kind']}")
        return fields

    def _problem(self) -> problems.Problem:
        identity = {"name": self._name(), "family": self._family(), "library": self._library}
        problem = self._record(**self._fields() | identity | {"keeps_strides": not defects.guarded()})
        for role, desc in problem.tensors().items():
            if desc._is_incomplete and not self._run_time_dims:
                raise ArgumentError(f"{role} is {desc!r}: only Matmul and Reorder take sizes or strides at run time")
            if desc.format_kind == "sparse" and role not in self._sparse:
                raise UnimplementedError(f"{role} is sparse, which only Matmul's src or weights can be: make it dense")
            if desc._bits == 4 and not self._four_bit:
                raise UnimplementedError(f"{role} is {desc.data_type}, which {problem.family} lacks: reorder it to f32")
            if desc._bits == 4 and desc.offset:  # the library counts the offset in bytes
                raise UnimplementedError(f"{role} is a 4-bit submemory with an offset: slice its buffer instead")
        self._complete(problem)
        return problem


class Backward(Operation):
    """An operation made from the descriptor of its forward one, whose settings and tensors it takes over."""

    _of: ClassVar[type[Operation]]  # the class of the forward operation
    # Whether `any` stays open, for kernels that prefer other layouts than the forward did.
    _chooses_layouts: ClassVar[bool] = False

    forward: Any

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_of"):
            cls._record, cls._driver = cls._of._record, cls._of._driver

    def __post_init__(self) -> None:
        if getattr(self.forward, "_class", None) is not self._of:
            raise ArgumentTypeError(f"forward must be the PrimitiveDesc of a {self._of.__name__}")
        super().__post_init__()

    def _fields(self) -> dict[str, Any]:
        forward, given = self.forward._problem, self._given()
        if forward.prop_kind != "forward_training":
            raise ArgumentError("forward was made for inference: make it with prop_kind='forward_training'")
        fields: dict[str, Any] = vars(forward) | {"prop_kind": "backward"}
        tensors = forward.tensors()
        for role, desc in tensors.items():
            fields[role] = fields[f"diff_{role}"] = desc if self._chooses_layouts else self.forward.desc(role) or desc
        for role, value in given.items():
            if isinstance(value, MemoryDesc):
                original = role.removeprefix("diff_")
                if original not in tensors:
                    raise ArgumentError(f"{role} is given, but forward has no {original}")
                require_dims(role, value, tensors[original].dims)
        return fields | given


def argument_number(problem: problems.Problem, role: str) -> int:
    c = problem.library.c
    if numbered := re.fullmatch(r"diff_src([0-3])", role):
        return int(c.DNNL_ARG_DIFF_SRC_0 + int(numbered[1]))
    if numbered := re.fullmatch(r"src([0-9]{1,3})", role):
        first = c.DNNL_ARG_MULTIPLE_SRC if isinstance(problem, problems.WithSrcs) else c.DNNL_ARG_SRC_0
        return int(first + int(numbered[1]))
    return int(getattr(c, f"DNNL_ARG_{_ARGUMENT_NAMES.get(role, role).upper()}"))
