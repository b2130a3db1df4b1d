"""Pooling and reduction at fixed shapes, and the cost of a call."""

from __future__ import annotations

import functools
import subprocess
import sys

import numpy as np

import dnnl_ffi as dnnl
from benchmarks import peers
from benchmarks.harness import OURS, Case, Group, Target
from benchmarks.peers import FINITE, NUMPY, ORT, TORCH

# The shape, the kind, the kernel, the stride and the padding.
POOLINGS = [
    ((8, 64, 112, 112), "max", 3, 2, 1),
    ((1, 64, 112, 112), "max", 3, 2, 1),
    ((8, 96, 55, 55), "max", 3, 2, 0),
    ((8, 128, 112, 112), "max", 2, 2, 0),
    ((8, 288, 35, 35), "avg", 3, 1, 1),
    ((8, 2048, 7, 7), "avg", 7, 7, 0),
]
REDUCTIONS = [((4096, 1024), (0,)), ((4096, 1024), (1,)), ((32, 256, 28, 28), (1,)), ((32, 256, 28, 28), (0, 2, 3))]


def noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _poolings(arrange) -> list[Case]:
    cases = []
    for shape, kind, *window in POOLINGS:
        x = arrange(noise(shape))
        case = peers.pooling(x, kind, *window)
        finite = functools.partial(dnnl.max_pool, x, *window, assume_finite=True)
        case.contenders[FINITE] = finite if kind == "max" else case.contenders[OURS]  # an average has no search
        cases.append(case)
    return cases


def _first_result() -> Case:
    def process(code: str):
        return lambda: float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    ours = "import dnnl_ffi as d; d.load(); import numpy; print(d.max_pool(numpy.ones((1, 8, 8, 8), 'f4'), 2).sum())"
    theirs = "import torch; print(torch.nn.functional.max_pool2d(torch.ones(1, 8, 8, 8), 2).sum().item())"
    return Case("process start to first result", {OURS: process(ours), TORCH: process(theirs)})


def _prepared() -> Case:
    x = noise((1, 8, 2, 2))
    primitive = dnnl.Primitive(dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2))
    src, dst, library, stream = dnnl.Memory(x), dnnl.Memory(primitive.desc.dst_desc), dnnl.load(), dnnl.Stream()
    run, y, execute = primitive.bind(src=src, dst=dst), dst.numpy(), library.c.dnnl_primitive_execute
    pairs = [(library.c.DNNL_ARG_SRC, src.handle), (library.c.DNNL_ARG_DST, dst.handle)]
    call = primitive.handle, stream.handle, 2, library.ffi.new("dnnl_exec_arg_t[]", pairs)
    return Case("a bound primitive", {OURS: lambda: (run(), y)[1], "bare cffi": lambda: (execute(*call), y)[1]})


def groups() -> list[Group]:
    reductions = [
        peers.reduction(noise(shape), op, axis) for op in ("sum", "max", "norm_lp_sum") for shape, axis in REDUCTIONS
    ]
    return [
        Group("Pooling, NCHW", _poolings(np.asarray), [Target([TORCH], 10), Target([ORT], 1.3, FINITE, floor=0.9)]),
        Group(
            "Pooling, channels-last",
            _poolings(peers.channels_last),
            [Target([TORCH], 1.4), Target([TORCH], 1.8, FINITE)],
        ),
        Group("Reduction", reductions, [Target([TORCH, NUMPY], 1.3, floor=0.5), Target([NUMPY], 1.5)]),
        Group("A small call", [peers.pooling(noise((1, 8, 8, 8)), "max", 2, 2, 0)], [Target([TORCH], 0.5)]),
        Group("A prepared call", [_prepared()], [Target(["bare cffi"])]),
        Group("Start-up", [_first_result()], [Target([TORCH], 5)]),
    ]
