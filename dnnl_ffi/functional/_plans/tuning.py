"""The sizes by which planners choose. They affect speed and memory, and no result beyond its rounding."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Tuning:
    # How large a piece may be.
    staged_bytes: int = 4 << 20  # if it passes through scratch memory, where it should stay in cache
    probed_bytes: int = 8 << 20  # if it is read twice, first to look for NaN
    direct_bytes: int = 64 << 20  # if it is read only once
    gate_bytes: int = 8 << 20  # of the gates of a recurrent cell, which its kernel keeps in the scratchpad
    training_elements: int = 1 << 17  # of the states in a block of steps, when AUGRU is trained
    shifted_elements: int = 1 << 20  # how many elements are pooled by shifted copies at a time
    index_elements: int = 1 << 16  # how many pooling indices NumPy works out at a time

    # Work that is too small for the usual way.
    serial_elements: int = 1 << 14  # with fewer elements, waking a thread costs more than it saves
    serial_products: int = 1 << 19  # the same for the products of one recurrent step
    unstaged_taps: int = 1 << 12  # with so few taps in all, reorders cost more than a slow pooling kernel does
    shifted_taps: int = 1 << 16  # from this many taps in all, pooling by shifted copies can pay
    short_steps: int = 64  # a sequence up to this length gets a kernel of its own, since more calls would be felt
    thin_slice: int = 256  # a slice with fewer elements costs a kernel more to reach than to reduce
    large_slice: int = 1 << 16  # a slice with this many elements is worth calls of its own
    few_rows: int = 16  # oneDNN's reduction spends as long on starting a row as on a thousand of its elements
    strip_bytes: int = 4 << 20  # from this size, a pooling of 256 channels is faster in strips of channels

    # The CPU.
    vector_bytes: int = 32  # kernels are slow on a last, partial vector
    streams: int = 16  # how many runs of memory a kernel can read side by side


TUNING = Tuning()
