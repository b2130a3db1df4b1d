"""PyTorch's pooling geometry, and how to cut it into dense, cache-sized parts that oneDNN's fast kernels take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from dnnl_ffi._common.checks import as_bool, as_int, as_ints, as_sequence, is_sequence, per_axis
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._pieces import pieces
from dnnl_ffi.ops._windows import MAX_PADDING


class Run(NamedTuple):
    """Evenly spaced positions on one axis."""

    start: int
    length: int
    step: int


class Segment(NamedTuple):
    """Some outputs of an axis, as an undilated pooling of some inputs. It may recur in `lanes` equal copies."""

    inputs: Run
    outputs: Run
    kernel: int
    stride: int
    before: int
    after: int
    lanes: int = 1
    lane_outputs: int = 0  # from one lane to the next


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhangs(self) -> bool:
        """Whether ceil mode's last window passes the end of the padding."""
        return (self.outputs - 1) * self.stride + self.span > self.before + self.size + self.after

    def segments(self, most_inputs: int, clip: bool, lanes: int = 1) -> list[Segment]:
        """Cover the outputs. With `clip`, an overhanging window loses the taps that an average must not count."""
        clipped = clip and self.overhangs
        outputs = self.outputs - clipped
        # Outputs that lie `phases` apart read the same subsample of the input, in which their taps are adjacent.
        phases = self.dilation // math.gcd(self.stride, self.dilation)
        most = max((most_inputs - self.kernel) * self.dilation // (self.stride * phases) + 1, 1)
        segments = [
            segment
            for first in range(min(phases, outputs))
            for segment in self._split(Run(first, len(range(first, outputs, phases)), phases), most, lanes)
        ]
        if clipped:
            taps = math.ceil((self.before + self.size + self.after - outputs * self.stride) / self.dilation)
            segments.append(self._replace(kernel=taps)._segment(Run(outputs, 1, 1)))
        if len(segments) == 1 and self.dilation == 1:  # take in any inputs after the last window, to stay dense
            stride = min(self.stride, self.before + self.size + self.after)
            return [segments[0]._replace(inputs=Run(0, self.size, 1), stride=stride)]
        return segments

    def _split(self, run: Run, most: int, lanes: int) -> Iterator[Segment]:
        def part(first: int, count: int) -> Segment:
            return self._segment(Run(run.start + first * run.step, count, run.step))

        rest, pitch, origin = [(0, run.length)], run.step * self.stride, run.start * self.stride - self.before
        # The windows that need no padding all look alike, so strips of them can stand in for channels. The strips of
        # one segment lie at least one strip apart, because oneDNN refuses a descriptor whose elements overlap.
        first = max(math.ceil(-origin / pitch), 0)
        inside = min((self.size - self.span - origin) // pitch + 1, run.length) - first
        rounds = max(math.ceil(inside / (most * lanes)), 2)
        strip = inside // (rounds * lanes)
        if lanes > 1 and strip * pitch >= self.span + self.dilation:
            for index in range(rounds):
                yield part(first + index * strip, strip)._replace(lanes=lanes, lane_outputs=rounds * strip * run.step)
            end = first + rounds * strip * lanes
            rest = [(0, first), (end, run.length - end)]
        for start, count in rest:
            if count:
                yield from (part(start + offset, length) for offset, length in pieces(count, most))

    def _segment(self, outputs: Run) -> Segment:
        step, first_tap = self.dilation, outputs.start * self.stride - self.before
        stride = self.stride * outputs.step // step if outputs.length > 1 else 1
        taps = (outputs.length - 1) * stride + self.kernel
        before = max(math.ceil(-first_tap / step), 0)
        start = first_tap + before * step
        length = min(taps - before, len(range(start, self.size, step)))
        return Segment(Run(start, length, step), outputs, self.kernel, stride, before, taps - before - length)


class Pooling(NamedTuple):
    """A problem on dense arrays."""

    batch: int
    channels: int
    axes: tuple[Axis, ...]
    channels_last: bool
    data_type: str
    algorithm: str

    @property
    def plane(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def tap_type(self) -> str:
        """That of the kernels' workspace."""
        return "u8" if self.taps < 256 else "s32"

    @property
    def work(self) -> int:
        """The taps of all windows."""
        return self.batch * self.channels * math.prod(axis.outputs * axis.kernel for axis in self.axes)

    @property
    def width(self) -> int:
        """The channels of one unit."""
        return self.channels if self.channels_last else 1

    @property
    def units(self) -> int:
        """The array is a row of units: images if the channels are last, else planes, which all serve as channels."""
        return self.batch if self.channels_last else self.batch * self.channels


def frozen(name: str, value: Any) -> Any:
    """A geometry argument as integers and tuples, fit for a cache key."""
    if type(value) is int or value is None:
        return value
    if name in ("ceil_mode", "channels_last"):
        return as_bool(name, value)
    if name == "padding" and is_sequence(value):
        return tuple(as_ints(name, item) for item in as_sequence(name, value))
    return as_ints(name, value) if is_sequence(value) else as_int(name, value)


def geometry(
    sizes: tuple[int, ...], ceil_mode: bool, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Axis, ...]:
    rank = len(sizes)
    kernels = per_axis("kernel_size", kernel_size, rank, 1)
    strides = kernels if stride in (None, ()) else per_axis("stride", stride, rank, 1)
    dilations, pairs = per_axis("dilation", dilation, rank, 1), _pairs(padding, rank)
    axes = []
    for index, (size, kernel, step, gap, (before, after)) in enumerate(
        zip(sizes, kernels, strides, dilations, pairs, strict=True)
    ):
        axis = Axis(size, kernel, step, gap if kernel > 1 else 1, before, after, 0)
        room = before + size + after - axis.span
        outputs = (room + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (outputs - 1) * step >= before + size:  # the last window has to start inside the input
            outputs -= 1
        if outputs < 1 or size == 0:
            raise ArgumentError(
                f"spatial axis {index} of x has size {size} and padding {before + after}, but the kernel spans "
                f"{axis.span}: use a smaller kernel_size, or see that x is (N, C, *spatial) unless channels_last=True"
            )
        early = range(-before, min(0, outputs * step - before), step)
        if (
            axis.span <= before
            or (outputs - 1) * step >= before + size
            or any(a % axis.dilation >= size for a in early)
        ):
            raise ArgumentError(
                f"along spatial axis {index}, some windows hold only padding: make padding {(before, after)} smaller "
                f"than the kernel's span, {axis.span}, and the dilation no larger than the axis, {size}"
            )
        axes.append(axis._replace(outputs=outputs))
    return tuple(axes)


def _pairs(padding: Any, rank: int) -> list[tuple[int, int]]:
    items = padding if isinstance(padding, tuple) else (padding,)
    pairs = [as_ints("padding", item, 0, MAX_PADDING) for item in (items * rank if len(items) == 1 else items)]
    if len(pairs) != rank or any(len(pair) not in (1, 2) for pair in pairs):
        raise ArgumentError(
            f"padding must be one integer, or an integer or a (before, after) pair for each of the {rank} spatial "
            f"axes, such as {[(0, 1)] * rank}"
        )
    return [(pair[0], pair[-1]) for pair in pairs]
