"""What conformance knows of a defect, and short ways to write that down."""

import enum
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.shared.draws import Fields, nonempty
from dnnl_ffi.conformance.families.shared.models import Model


def _tensor(data_type: str, dims: Sequence[int], layout: str | Sequence[int] | None = None) -> Tensor:
    return Tensor(dims, data_type, layout)


# Short ways to write a tensor, as in u8((2, 8, 4), "acb").
f32, bf16, s32, s8, u8 = (partial(_tensor, name) for name in ("f32", "bf16", "s32", "s8", "u8"))
SUM: Fields = {"kind": "Sum"}


class Cpu(enum.Flag):
    """The kinds of CPU on which witnesses have been run. `AVX512` is one that has VNNI, AVX-VNNI and bf16 too."""

    AVX2 = enum.auto()
    AVX512 = enum.auto()
    NEON = enum.auto()
    SVE_128 = enum.auto()
    SVE_256 = enum.auto()
    SVE_512 = enum.auto()
    ACL = enum.auto()  # any aarch64, with a build that calls the Arm Compute Library
    X86 = AVX2 | AVX512
    SVE = SVE_128 | SVE_256 | SVE_512


class Witness(NamedTuple):
    """The evidence for one record in `dnnl_ffi.defects`."""

    case: Case
    """A small case that shows the defect."""
    model: Model[Any] | None = None
    """What a kernel with the defect computes. A wrong result gets the defect's label only if the model gives it."""
    suite: str = "smoke"
    """The smallest suite that has the case. Only one that takes much time or memory needs another."""
    cpus: Cpu = Cpu.X86
    """The CPUs on which the case shows the defect. Other cases may show it on other CPUs."""
    isa: str | None = None
    """The instruction set to which oneDNN must be held, if the defective kernel is not offered otherwise."""
    threads: int | None = None
    """The number of threads that the defect needs, if the suites' own number is too small."""


def witness(op: str, *post_ops: Fields, **fields: Any) -> Witness:
    """Give tensors, attributes and the fields of `Case` and `Witness` by name. Other names are the op's settings."""
    own = {name: fields.pop(name) for name in Witness._fields if name in fields}
    of_case = {name: fields.pop(name) for name in Case.__dataclass_fields__ if name in fields}
    tensors = {role: fields.pop(role) for role in list(fields) if isinstance(fields[role], Tensor)}
    attributes = nonempty(post_ops=post_ops, scales=fields.pop("scales", {}), zero_points=fields.pop("zero_points", {}))
    attributes |= of_case.pop("attributes", {})
    return Witness(Case(op, tensors, fields, attributes, **of_case), **own)


def weighted_witness(
    op: str, src: Tensor, weights: Sequence[int], *post_ops: Fields, layout: str | None = "any", **fields: Any
) -> Witness:
    """For an op with weights of these dims and this layout. They are f32 if src is, and otherwise s8."""
    data_type = "f32" if src.data_type == "f32" else "s8"
    return witness(op, *post_ops, src=src, weights=Tensor(weights, data_type, layout), **fields)
