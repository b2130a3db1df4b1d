"""The part of its output that a kernel is asked to compute."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from acl_ffi._arguments import MAX_EXTENT, as_instance, as_int, brief
from acl_ffi._errors import ArgumentError


@dataclass(frozen=True)
class Window:
    """A box of output elements: one `range` for each dimension, innermost first, as in ACL. Immutable.

    So `x, y, z, w` are width, height, channels and batch in NCHW, and channels, width, height and batch in NHWC.

    >>> Window(range(4), range(4), range(6)).split_window(Window.DimZ, 1, 2)
    Window(x=range(0, 4), y=range(0, 4), z=range(3, 6), w=range(0, 1))
    """

    DimX: ClassVar[int] = 0
    DimY: ClassVar[int] = 1
    DimZ: ClassVar[int] = 2
    DimW: ClassVar[int] = 3

    x: range = range(1)
    y: range = range(1)
    z: range = range(1)
    w: range = range(1)

    def __post_init__(self) -> None:
        for name, span in vars(self).items():
            if as_instance(name, span, range).step != 1 or not 0 <= span.start <= span.stop <= MAX_EXTENT:
                raise ArgumentError(f"{name} must count up by 1 within 0 to {MAX_EXTENT}, not {brief(span)}")

    @property
    def dimensions(self) -> tuple[range, ...]:
        """`(x, y, z, w)`."""
        return self.x, self.y, self.z, self.w

    @property
    def slices(self) -> tuple[slice, ...]:
        """The NumPy index of the box: `dst[window.slices]` is what `run_op` writes."""
        return tuple(slice(span.start, span.stop) for span in reversed(self.dimensions))

    def with_dimension(self, dimension: int, span: range) -> Window:
        """Return a copy that covers `span` along `dimension` (`Window.DimX` to `Window.DimW`)."""
        spans = list(self.dimensions)
        spans[as_int("dimension", dimension, 0, 3)] = span
        return Window(*spans)

    def split_window(self, dimension: int, id: int, total: int) -> Window:
        """Return part `id` (from 0) of `total` nearly equal parts along `dimension`. A part may be empty."""
        span = self.dimensions[as_int("dimension", dimension, 0, 3)]
        total = as_int("total", total, 1)
        id = as_int("id", id, 0, total - 1)
        share, extra = divmod(len(span), total)
        start, stop = (span.start + part * share + min(part, extra) for part in (id, id + 1))
        return self.with_dimension(dimension, range(start, stop))
