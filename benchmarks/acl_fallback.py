"""Time acl_ffi's NumPy fallback against PyTorch on six NCHW poolings from image networks.

The two take turns, so that a busy machine slows both. PyTorch uses its default threads; NumPy has one.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import acl_ffi as acl

TARGET = 1.5  # The most that the geometric mean of our time over PyTorch's should be.
ROUNDS = 15

# (pool type, shape, window, stride, padding)
PROBLEMS = [
    ("max", (8, 64, 112, 112), 3, 2, 1),
    ("max", (1, 64, 112, 112), 3, 2, 1),
    ("max", (8, 96, 55, 55), 3, 2, 0),
    ("max", (8, 128, 112, 112), 2, 2, 0),
    ("avg", (8, 288, 35, 35), 3, 1, 1),
    ("avg", (8, 2048, 7, 7), 7, 1, 0),
]


def median_milliseconds(*calls: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, record in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            record.append(1000 * (time.perf_counter() - start))
    return [statistics.median(record) for record in times]


def main() -> None:
    print(f"NumPy {np.__version__}, PyTorch {torch.__version__} on {torch.get_num_threads()} threads\n")
    print("| pooling | fallback (ms) | PyTorch (ms) | ratio |\n| --- | --- | --- | --- |")
    ratios = []
    for pool_type, shape, size, stride, pad in PROBLEMS:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        attrs = acl.Pool2dAttributes(pool_type, size, stride=stride, pad=pad, exclude_padding=False)
        ours = partial(acl.pool2d, x, attrs, backend="numpy")
        theirs = partial(getattr(torch.nn.functional, f"{pool_type}_pool2d"), torch.from_numpy(x), size, stride, pad)
        np.testing.assert_allclose(ours(), theirs().numpy(), atol=1e-6)
        fallback, pytorch = median_milliseconds(ours, theirs)
        ratios.append(fallback / pytorch)
        name = f"{pool_type} {'×'.join(map(str, shape))}, k{size} s{stride} p{pad}"
        print(f"| {name} | {fallback:.2f} | {pytorch:.2f} | {ratios[-1]:.2f} |")
    print(f"\ngeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f} (target: at most {TARGET})")


if __name__ == "__main__":
    main()
