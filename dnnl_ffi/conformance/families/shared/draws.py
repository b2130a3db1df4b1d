"""Random choices and test data that several kinds share."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Draw, small_integers

FLOATS = ("f32",) * 10 + ("bf16", "f16")
INT8 = ("s8", "u8")
INTEGERS = (*INT8, "s32")
CHANNELS = (1, 3, 7, 8, 9, 16, 17, 24, 31, 32, 35, 64, 67)  # around the widths of vectors


def draw_dims(draw: Draw, lowest_rank: int = 1) -> tuple[int, ...]:
    """(N, C, *spatial), with some thousands of elements at most."""
    rank = draw.pick(*range(lowest_rank, 6), 4)
    if rank == 1:
        return (draw.pick(*CHANNELS, 255, 1031),)
    spatial = (draw.integer(1, (40, 9, 5)[rank - 3]) for _ in range(rank - 2))
    return (draw.pick(1, 2, 2, 3, 5), draw.pick(*CHANNELS), *spatial)


def plain_layouts(rank: int) -> tuple[str, str]:
    """Row-major, and channels last; for a matrix, column-major. Past 5 dims there is no tag for channels last."""
    letters = string.ascii_lowercase[:rank]
    if rank > 5:
        return letters, letters
    return letters, "ba" if rank == 2 else letters[0] + letters[2:] + letters[1:2]


def draw_layout(draw: Draw, rank: int) -> str:
    plain = plain_layouts(rank)
    if rank < 3 or draw.chance(0.65):
        return draw.pick(*plain)
    return plain[0].replace("b", "B") + draw.pick("8b", "8b", "16b", "16b", "4b")


def draw_broadcast(draw: Draw, dims: Sequence[int]) -> tuple[int, ...]:
    """Dims that broadcast to `dims`: mostly the patterns that kernels single out, sometimes any."""
    axes = range(len(dims))
    kept = draw.pick((), (1,), (1,), axes, axes[-1:], axes[2:], [axis for axis in axes if draw.chance(0.5)])
    return tuple(size if axis in kept else 1 for axis, size in enumerate(dims))


def draw_scale(draw: Draw) -> float:
    return draw.pick(0.25, 0.5, 2.0, 0.3, 1.7)


def draw_float_fill(draw: Draw, data_type: str) -> str:
    """Small integers make sums exact; `real` numbers fill the mantissa, and so show a kernel that drops bits."""
    return "plain" if data_type in INTEGERS else draw.pick("plain", "real")


def given(**fields: Any) -> dict[str, Any]:
    """Without those that are empty, so that a case's id depends only on what it uses."""
    return {name: value for name, value in fields.items() if value}


def numbers(problem: Problem, desc: MemoryDesc, rng: np.random.Generator, limit: int = 8) -> Array:
    """Values within ±`limit`: integers, unless the fill is `real`."""
    if problem.fill == "real" and desc.data_type not in INTEGERS:
        return rng.uniform(-limit, limit, desc.dims)
    return small_integers(desc, rng, limit)


def nonzero(desc: MemoryDesc, rng: np.random.Generator) -> Array:
    """Factors and divisors. Small ones, so that an 8-bit result does not just saturate."""
    choices = [1, 2, 3, *([] if desc.data_type == "u8" else [-1, -2])]
    return rng.choice(choices if desc.data_type in INTEGERS else [*choices, 0.25, -0.75, 1.5], desc.dims)
