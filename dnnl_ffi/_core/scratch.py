"""Temporary buffers, lent to one call at a time. Reusing them saves page faults and keeps them in cache."""

from __future__ import annotations

from dnnl_ffi._core.arrays import aligned_bytes, pointer

_MAX_KEPT_BYTES = 128 << 20
_idle: list[Scratch] = []  # pop and append are atomic, so threads need no lock


class Scratch:
    def __init__(self, size: int) -> None:
        self.size = size
        self.bytes = aligned_bytes(size)
        self.pointer = pointer(self.bytes)


def borrow(size: int) -> Scratch:
    try:
        scratch = _idle.pop()
    except IndexError:
        return Scratch(size)
    return scratch if scratch.size >= size else Scratch(size)


def give_back(scratch: Scratch) -> None:
    kept = scratch.size
    for other in _idle:
        kept += other.size
    if kept <= _MAX_KEPT_BYTES:
        _idle.append(scratch)
