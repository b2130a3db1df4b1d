"""The sizes by which planners choose, and the timing of candidates. Neither affects a result beyond its rounding."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import Error

T = TypeVar("T")

_TRIAL_SECONDS = 0.05
_TRIAL_ROUNDS = 5
_CLEAR_GAIN = 0.9  # a candidate has to take less than this share of the first one's time, or noise would choose


class Tuning:
    """For one build on one number of threads. What depends on neither is an attribute of the class."""

    # How large a piece may be.
    direct_bytes = 64 << 20  # if it is read only once
    most_staged_bytes = 8 << 20  # if it is copied: a plan holds a few such pieces, so this bounds its memory
    gate_bytes = 8 << 20  # of the gates of a recurrent cell, which its kernel keeps in the scratchpad
    training_elements = 1 << 17  # of the states in a block of steps, when AUGRU is trained
    index_elements = 1 << 16  # how many pooling indices NumPy works out at a time

    # Work that is too small for the usual way.
    serial_elements = 1 << 14  # with fewer elements, waking a thread costs more than it saves
    serial_products = 1 << 19  # the same for the products of one recurrent step
    unstaged_taps = 1 << 12  # with so few taps in all, reorders cost more than a slow pooling kernel does
    shifted_taps = 1 << 16  # from this many taps in all, pooling by shifted copies can pay
    smallest_strip_bytes = 1 << 15  # a smaller strip of a plane costs more to stack than to pool alone
    short_steps = 64  # a sequence up to this length gets a kernel of its own, since more calls would be felt
    thin_slice = 256  # a slice with fewer elements costs a kernel more to reach than to reduce
    large_slice = 1 << 16  # a slice with this many elements is worth calls of its own
    few_rows = 16  # oneDNN's reduction spends as long on starting a row as on a thousand of its elements
    timed_bytes = 1 << 18  # on a smaller input, no candidate would win back the time that it takes to try it

    streams = 16  # how many runs of memory a kernel can read side by side

    def __init__(self, library: Library) -> None:
        isa = _isa(library)
        self.threads = library._get_threads()
        self.vector_bytes = 64 if "512" in isa else 32 if "avx" in isa or "256" in isa else 16
        self.thin_product = "gemm:jit" if isa.startswith(("avx", "sse")) else ""
        """The kernel to prefer for a product with a vector. On x86 it has code for that, and others pad the vector."""

    @property
    def staged_bytes(self) -> int:
        """How large a piece may be if it passes through scratch memory.

        It should stay in cache, and keep each thread busy for much longer than a call takes to start.
        """
        return min(self._cached_bytes(2), self.most_staged_bytes)

    @property
    def probed_bytes(self) -> int:
        """How large a piece may be if it is read twice where it lies, first to look for NaN."""
        return min(self._cached_bytes(4), self.direct_bytes)

    def _cached_bytes(self, multiple: int) -> int:
        """A multiple of the threads' own caches, as far as the cache that they share can hold it twice."""
        own, shared = _cache_bytes()
        return max(self.threads * own, min(multiple * self.threads * max(own, 1 << 20), shared // 2))


def fastest(candidates: Iterable[T], run: Callable[[T], object]) -> T:
    """The candidate on which `run` takes least time. Use it only where all give the same bits.

    They take turns, and no run is started after `_TRIAL_SECONDS`. A candidate that fails has not won.
    """
    deadline, seconds = time.perf_counter() + _TRIAL_SECONDS, dict.fromkeys(candidates, math.inf)
    for turn, candidate in enumerate([*seconds] * _TRIAL_ROUNDS):
        if (start := time.perf_counter()) < deadline:
            with contextlib.suppress(Error):
                run(candidate)
                if turn >= len(seconds):  # the first round compiles the kernels and fills the caches
                    seconds[candidate] = min(seconds[candidate], time.perf_counter() - start)
    first, best = next(iter(seconds)), min(seconds, key=seconds.__getitem__)
    return best if seconds[best] < _CLEAR_GAIN * seconds[first] else first


@functools.cache
def _isa(library: Library) -> str:
    return library.isa


@functools.cache
def _cache_bytes(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> tuple[int, int]:
    """The sizes of a core's second-level cache and of the last level. Some virtual machines tell neither."""
    sizes = {
        int(file.with_name("level").read_text()): int(file.read_text().removesuffix("K\n")) << 10
        for file in folder.glob("index*/size")
    }
    own = sizes.get(2) or 1 << 20
    return own, sizes.get(3) or 32 * own
