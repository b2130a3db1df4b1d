"""At ten times the usual sizes: does time grow as that of a plain pass does, and how much memory is added?"""

from __future__ import annotations

import functools
import tracemalloc

import dnnl_ffi as dnnl
from benchmarks import peers
from benchmarks.core import POOLINGS, REDUCTIONS, noise
from benchmarks.harness import OURS, READ, Case, measure
from dnnl_ffi._core import scratch


def _problems():
    for shape, kind, *window in POOLINGS:
        pool = getattr(dnnl, f"{kind}_pool")
        for layout, arrange in [("NCHW", lambda x: x), ("channels-last", peers.channels_last)]:
            yield f"{kind}_pool {layout}", shape, arrange, pool, window
    for op in ("sum", "max", "norm_lp_sum"):
        for shape, axis in REDUCTIONS:
            yield f"{op} axis {axis}", shape, lambda x: x, dnnl.reduce, (op, axis)


def main() -> None:
    print("Scaling: time in plain passes over the input, at 1× and 10×; memory beyond the output at 10×")
    for name, shape, arrange, function, arguments in _problems():
        passes = []
        for scale in (1, 10):
            x = arrange(noise((scale * shape[0], *shape[1:])))
            case = Case(name, {OURS: functools.partial(function, x, *arguments)}, x)
            measure(case, rounds=3)
            passes.append(case.median(OURS) / case.median(READ))
        scratch._idle.clear()  # or what earlier calls left would go uncounted
        tracemalloc.start()  # every buffer is NumPy's, the kernels' scratchpads too
        output = function(x, *arguments).nbytes
        extra = tracemalloc.get_traced_memory()[1] - output
        tracemalloc.stop()
        growth = f"{passes[0]:.1f} -> {passes[1]:.1f} ({passes[1] / passes[0]:.2f}×)"
        print(f"  {name} {'×'.join(map(str, shape))}: {growth}, {extra / 2**20:.1f} MiB", flush=True)
