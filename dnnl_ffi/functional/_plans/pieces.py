"""Cut a length into pieces."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]

SLAB_ELEMENTS = 1 << 21  # an array function converts and repairs so many at a time, which bounds its memory
_LONGEST_UNCUT_SUM = 1 << 14  # the layers of large networks stay under this, and so in one call


def pieces(total: int, limit: int, multiple: int = 1) -> list[tuple[int, int]]:
    """(start, count) of nearly equal pieces, up to `limit` long. All but the last are a multiple of `multiple` long."""
    limit = max(limit // multiple, 1) * multiple
    size = math.ceil(total / math.ceil(total / limit) / multiple) * multiple
    return [(start, min(size, total - start)) for start in range(0, total, size)]


def slabs(shape: Shape, axes: Iterable[int], elements: int) -> list[tuple[slice, ...]]:
    """Indices that cut work of so many elements along `axes` into slabs, if they can, of up to `SLAB_ELEMENTS`."""
    cuts = [[slice(None)] for _ in shape]
    for axis in axes:
        if elements > SLAB_ELEMENTS and shape[axis] > 1:
            elements = math.ceil(elements / shape[axis])
            cuts[axis] = [
                slice(start, start + count) for start, count in pieces(shape[axis], SLAB_ELEMENTS // elements)
            ]
    return list(itertools.product(*cuts))


def divisor(total: int, low: int, high: int) -> int:
    """The largest divisor of `total` from `low` to `high`, or 0 if there is none."""
    return next((n for n in range(high, low - 1, -1) if total % n == 0), 0)


def stretch_of_sum(terms: int) -> int:
    """How many terms of a sum to give to one call. Kernels may add them one by one, which loses 1% of a million."""
    return terms if terms <= _LONGEST_UNCUT_SUM else max(2048, math.isqrt(terms))
