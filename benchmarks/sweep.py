"""Seeded ordinary problems of 1 to 16 MB, so that the plans are not tuned to a few shapes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks import peers
from benchmarks.harness import Case, Group, Target
from benchmarks.peers import NUMPY, ORT, TORCH

EACH = 120
_OPS = ["sum", "mean", "max", "min", "mul", "norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum"]


def _data(rng: np.random.Generator, shape: list[int], dtype: type) -> np.ndarray:
    if dtype is np.float32:
        return rng.standard_normal(shape, np.float32)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def _elements(rng: np.random.Generator, dtype: type) -> float:
    return 2 ** rng.uniform(20, 24 if dtype is np.float32 else 22) / np.dtype(dtype).itemsize


def _poolings(rng: np.random.Generator) -> Iterator[Case]:
    for _ in range(EACH):
        rank, kind = int(rng.choice([1, 2, 2, 3])), str(rng.choice(["max", "max", "avg"]))
        job = str(rng.choice(["", "", "", "backward", "indices" if kind == "max" else ""]))
        dtype = np.float32 if job else [np.float32, np.float32, np.int8, np.uint8][rng.integers(4)]
        batch, channels = int(rng.choice([1, 1, 2, 8])), int(rng.choice([1, 3, 3, 16, 37, 64, 256]))
        side = max(int(np.ceil((_elements(rng, dtype) / batch / channels) ** (1 / rank))), 9)
        x = _data(rng, [batch, channels, *(side + rng.integers(0, 3, rank))], dtype)
        if rank > 1 and rng.random() < 0.35:
            x = peers.channels_last(x)
        kernel = int(rng.choice([2, 3, 3, 5 if rank < 3 else 2]))
        stride, padding = int(rng.choice([1, 2, kernel])), int(rng.integers(0, kernel // 2 + 1))
        dilation = int(rng.choice([1, 1, 2, 3])) if kind == "max" else 1
        yield peers.pooling(x, kind, kernel, stride, padding, dilation, job)


def _reductions(rng: np.random.Generator) -> Iterator[Case]:
    for _ in range(EACH):
        op, rank = str(rng.choice(_OPS)), int(rng.integers(1, 6))
        dtype = [np.float32, np.float32, np.int8, np.uint8][rng.integers(4)] if op in _OPS[:4] else np.float32
        shape = np.ceil(_elements(rng, dtype) ** rng.dirichlet([2] * rank)).astype(int).clip(2)
        x = _data(rng, shape.tolist(), dtype)
        if op == "mul":
            x = 1 + x * np.float32(1e-3)
        axis = tuple(sorted(rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()))
        yield peers.reduction(x, op, axis, [2, 2, 2, 1, 3][rng.integers(5)])


def groups() -> list[Group]:
    target = [Target([TORCH, ORT, NUMPY], floor=1 / 3)]
    return [
        Group("Sweep of poolings", _poolings(np.random.default_rng(1)), target),
        Group("Sweep of reductions", _reductions(np.random.default_rng(2)), target),
    ]
