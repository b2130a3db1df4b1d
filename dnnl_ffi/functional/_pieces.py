"""Cut a length into pieces."""

from __future__ import annotations

import math

_LONGEST_UNCUT_SUM = 1 << 14  # the layers of large networks stay under this, and so in one call


def pieces(total: int, most: int, multiple: int = 1) -> list[tuple[int, int]]:
    """(start, count) of nearly equal pieces. All but the last are a multiple of `multiple` long."""
    most = max(most // multiple, 1) * multiple
    size = math.ceil(total / math.ceil(total / most) / multiple) * multiple
    return [(start, min(size, total - start)) for start in range(0, total, size)]


def divisor(total: int, least: int, most: int) -> int:
    """The largest in that range, or 0."""
    return next((n for n in range(most, least - 1, -1) if total % n == 0), 0)


def stretch_of_sum(terms: int) -> int:
    """How many terms of a sum to give to one call. Kernels may add them one by one, which loses 1% of a million."""
    return terms if terms <= _LONGEST_UNCUT_SUM else max(2048, math.isqrt(terms))
