"""How long a call takes while another process keeps one core busy, in times its duration on one idle core."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import dnnl_ffi as dnnl
from benchmarks.core import noise

SECONDS = 0.5


def _calls() -> dict[str, Callable[[], object]]:
    images, rows = noise((8, 64, 56, 56)), noise((784, 1024))
    weights = dnnl.RnnWeights(*noise((2, 1, 1, 128, 3, 128)) / 12)
    return {
        "max_pool": partial(dnnl.max_pool, images, 3, 2, 1),
        "sum": partial(dnnl.reduce, rows, "sum", 1),
        "softmax": partial(dnnl.softmax, rows[:32]),
        "Linear": partial(dnnl.Linear(rows), rows[:16]),
        "conv": partial(dnnl.conv, images, noise((64, 64, 3, 3))),
        "augru": partial(dnnl.augru, noise((50, 32, 128)), np.full((50, 32), 0.5, np.float32), weights),
    }


def _mean_seconds(call: Callable[[], object]) -> float:
    """The mean, since a median would hide the calls that stall."""
    call()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        call()
        count += 1
    return elapsed / count


def main() -> None:
    print("A busy machine: the mean time beside a process that takes one core, in times that on one idle core")
    calls = _calls()
    with dnnl.num_threads(1):
        alone = {name: _mean_seconds(call) for name, call in calls.items()}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            for name, call in calls.items():
                print(f"  {name}: {_mean_seconds(call) / alone[name]:.1f}", flush=True)
        finally:
            neighbour.kill()
