"""Cut one spatial axis of a pooling into segments that have no dilation and are short enough to stay in cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Axis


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
    lanes: int = 1  # how many equal segments lie along the axis. They are pooled together, as if they were channels
    lane_outputs: int = 0  # the distance from one of them to the next


def cut(axis: Axis, max_inputs: int, clip: bool, lanes: int = 1) -> list[Segment]:
    """Cover the outputs. With `clip`, an overhanging window loses the taps that an average must not count."""
    clipped = clip and axis.overhangs
    outputs = axis.outputs - clipped
    # Outputs that lie `phases` apart read the same subsample of the input, in which their taps are adjacent.
    phases = axis.dilation // math.gcd(axis.stride, axis.dilation)
    max_outputs = max((max_inputs - axis.kernel) * axis.dilation // (axis.stride * phases) + 1, 1)
    segments = [
        segment
        for first in range(min(phases, outputs))
        for segment in _cut_phase(axis, Run(first, len(range(first, outputs, phases)), phases), max_outputs, lanes)
    ]
    if clipped:
        taps = math.ceil((axis.before + axis.size + axis.after - outputs * axis.stride) / axis.dilation)
        segments.append(_segment(axis._replace(kernel=taps), Run(outputs, 1, 1)))
    if len(segments) == 1 and axis.dilation == 1:  # take in any inputs after the last window, to stay dense
        stride = min(axis.stride, axis.before + axis.size + axis.after)
        return [segments[0]._replace(inputs=Run(0, axis.size, 1), stride=stride)]
    return segments


def _cut_phase(axis: Axis, outputs: Run, max_outputs: int, lanes: int) -> Iterator[Segment]:
    def part(first: int, count: int) -> Segment:
        return _segment(axis, Run(outputs.start + first * outputs.step, count, outputs.step))

    rest, pitch, origin = [(0, outputs.length)], outputs.step * axis.stride, outputs.start * axis.stride - axis.before
    # The windows that need no padding all look alike, so strips of them can stand in for channels. The strips of one
    # segment lie at least one strip apart, because oneDNN refuses a descriptor whose elements overlap.
    first = max(math.ceil(-origin / pitch), 0)
    inside = min((axis.size - axis.span - origin) // pitch + 1, outputs.length) - first
    rounds = max(math.ceil(inside / (max_outputs * lanes)), 2)
    strip = inside // (rounds * lanes)
    if lanes > 1 and strip * pitch >= axis.span + axis.dilation:
        for index in range(rounds):
            yield part(first + index * strip, strip)._replace(lanes=lanes, lane_outputs=rounds * strip * outputs.step)
        end = first + rounds * strip * lanes
        rest = [(0, first), (end, outputs.length - end)]
    for start, count in rest:
        if count:
            yield from (part(start + offset, length) for offset, length in pieces(count, max_outputs))


def _segment(axis: Axis, outputs: Run) -> Segment:
    step, first_tap = axis.dilation, outputs.start * axis.stride - axis.before
    stride = axis.stride * outputs.step // step if outputs.length > 1 else 1
    taps = (outputs.length - 1) * stride + axis.kernel
    before = max(math.ceil(-first_tap / step), 0)
    start = first_tap + before * step
    length = min(taps - before, len(range(start, axis.size, step)))
    return Segment(Run(start, length, step), outputs, axis.kernel, stride, before, taps - before - length)
