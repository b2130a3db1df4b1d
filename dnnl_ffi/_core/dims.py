"""Checks that the dims of several tensors fit together."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError


def require_dims(role: str, desc: MemoryDesc | None, dims: tuple[int | None, ...]) -> None:
    if desc is not None and desc.dims != dims:
        raise ArgumentError(f"{role} has dims {desc.dims}, but the other arguments need {dims}")


def as_axis(axis: int, dims: Sequence[int]) -> int:
    """The axis counted from 0. A negative one counts from the end, as in NumPy."""
    if not -len(dims) <= axis < len(dims):
        raise ArgumentError(f"axis must be from {-len(dims)} to {len(dims) - 1} for dims {dims}, not {axis}")
    return axis % len(dims)


def require_broadcastable(name: str, dims: Sequence[int], whole: Sequence[int]) -> None:
    if len(dims) != len(whole) or any(size not in (1, full) for size, full in zip(dims, whole, strict=True)):
        raise ArgumentError(f"{name} has dims {dims}, but each must be 1 or as in {tuple(whole)}")


def broadcast(name: str, dims: Sequence[int], other_name: str, other: Sequence[int]) -> list[int]:
    if len(dims) != len(other) or any(1 not in pair and pair[0] != pair[1] for pair in zip(dims, other, strict=True)):
        raise ArgumentError(f"{name} {dims} and {other_name} {other} do not broadcast: each pair is equal or has a 1")
    return [second if first == 1 else first for first, second in zip(dims, other, strict=True)]
