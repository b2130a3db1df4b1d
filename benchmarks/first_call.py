"""What the first-call check adds to the first call of a plan."""

from __future__ import annotations

import functools
import os
import statistics
import time
from unittest import mock

import numpy as np

import dnnl_ffi as dnnl
from benchmarks.core import POOLINGS, REDUCTIONS, noise

ROUNDS = 9


def _problems():
    yield "max_pool", dnnl.max_pool, (noise((1, 8, 8, 8)), 2)
    for shape, kind, *window in POOLINGS:
        yield f"{kind}_pool", getattr(dnnl, f"{kind}_pool"), (noise(shape), *window)
    for op in ("sum", "max", "norm_lp_sum"):
        for shape, axis in REDUCTIONS:
            yield f"{op} along {axis}", dnnl.reduce, (noise(shape), op, axis)
    for rows, inner, columns in [(16, 16, 16), (128, 768, 768), (4, 10000, 4)]:
        yield "matmul", dnnl.matmul, (noise((rows, inner)), noise((inner, columns)))
    for images, channels, size in [(1, 64, 56), (8, 256, 14)]:
        yield "conv", dnnl.conv, (noise((images, channels, size, size)), noise((channels, channels, 3, 3)))
    for steps, rows, hidden in [(100, 128, 36), (50, 1, 128), (50, 256, 128)]:
        weights = dnnl.RnnWeights(*noise((2, 1, 1, hidden, 3, hidden)) / hidden**0.5)
        yield "augru", dnnl.augru, (noise((steps, rows, hidden)), np.full((steps, rows), 0.5, "f4"), weights)


def _first_call(call, check: bool) -> float:
    """The seconds that it takes in a child process, which has no plans yet."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        dnnl.avg_pool(noise((2, 8, 64, 64)), 3)  # pays for the imports, the threads and NumPy's own first calls
        with mock.patch.dict(os.environ, DNNL_FFI_CHECK=str(int(check))):
            start = time.perf_counter()
            call()
            os.write(writer, str(time.perf_counter() - start).encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writer)
    with open(reader) as pipe:
        return float(pipe.read())


def main() -> None:
    print("First call: ms without the check, and what the check adds")
    for name, function, arguments in _problems():
        call = functools.partial(function, *arguments)
        turns = [(_first_call(call, False), _first_call(call, True)) for _ in range(ROUNDS)]
        plain, checked = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
        shape = "×".join(map(str, arguments[0].shape))
        print(f"  {name} of {shape}: {plain:.1f}, {checked - plain:+.2f} ({checked / plain - 1:+.0%})", flush=True)
