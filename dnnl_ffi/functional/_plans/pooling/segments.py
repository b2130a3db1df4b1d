"""Cut one spatial axis of a pooling into segments that the fast kernels take: with no dilation, and no ceil mode."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_ffi.functional._plans.pooling.geometry import Axis, Pooling


class Run(NamedTuple):
    """Evenly spaced positions on one axis."""

    start: int
    length: int
    step: int


class Segment(NamedTuple):
    """Some outputs of an axis, as an undilated pooling of some of its inputs."""

    inputs: Run
    outputs: Run
    kernel: int
    stride: int
    before: int
    after: int


def cut(axis: Axis, algorithm: str) -> list[Segment]:
    """Cover the outputs. An overhanging window loses the taps that an average must not count."""
    clipped = algorithm == "avg_include_padding" and axis.overhangs
    outputs = axis.outputs - clipped
    # Outputs that lie `phases` apart read the same subsample of the input, in which their taps are adjacent.
    phases = axis.dilation // math.gcd(axis.stride, axis.dilation)
    segments = [
        _segment(axis, Run(first, len(range(first, outputs, phases)), phases)) for first in range(min(phases, outputs))
    ]
    if clipped:
        taps = math.ceil((axis.before + axis.size + axis.after - outputs * axis.stride) / axis.dilation)
        segments.append(_segment(axis._replace(kernel=taps), Run(outputs, 1, 1)))
    if len(segments) == 1 and axis.dilation == 1:  # take in any inputs after the last window, to stay dense
        stride = min(axis.stride, axis.before + axis.size + axis.after)
        return [segments[0]._replace(inputs=Run(0, axis.size, 1), stride=stride)]
    return segments


def is_uncut(problem: Pooling) -> bool:
    return all([part.inputs for part in cut(axis, problem.algorithm)] == [(0, axis.size, 1)] for axis in problem.axes)


def _segment(axis: Axis, outputs: Run) -> Segment:
    step, first_tap = axis.dilation, outputs.start * axis.stride - axis.before
    stride = axis.stride * outputs.step // step if outputs.length > 1 else 1
    taps = (outputs.length - 1) * stride + axis.kernel
    before = max(math.ceil(-first_tap / step), 0)
    start = first_tap + before * step
    length = min(taps - before, len(range(start, axis.size, step)))
    return Segment(Run(start, length, step), outputs, axis.kernel, stride, before, taps - before - length)
