"""Problem descriptors, such as `mb1ic8_ih7kh3` and `4x8:8x2`. benchdnn and the verbose log share them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from dnnl_ffi._common.checks import brief
from dnnl_ffi.errors import ArgumentError

T = TypeVar("T")
Dims = tuple[int, ...]

WINDOW = " ".join(size + axis for size in "ioksdp" for axis in "dhw")
_NAMED_SIZE = re.compile(r"([a-z]+)(-?[0-9]{1,18})_?")
_DIMS = re.compile(r"[0-9]{1,18}(x[0-9]{1,18}){0,11}")


class Axis(NamedTuple):
    """A sliding window along one spatial axis. A dilation of 0 is dense."""

    input: int
    output: int
    kernel: int
    stride: int
    dilation: int
    left: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * (self.dilation + 1) + 1

    @property
    def right(self) -> int:
        """The padding that the last window reaches. It is negative where that window ends before the input does."""
        return (self.output - 1) * self.stride + self.span - self.input - self.left

    @property
    def transposed(self) -> Axis:
        """A deconvolution's window slides over its output."""
        return self._replace(input=self.output, output=self.input)

    def with_output(self, right: int, transposed: bool = False) -> Axis:
        """The axis with the size of output that this right padding gives."""
        if transposed:
            return self._replace(output=(self.input - 1) * self.stride + self.span - self.left - right)
        return self._replace(output=_toward_zero(self.input + self.left + right - self.span, self.stride) + 1)


def read_dims(text: str) -> list[Dims]:
    """The dims of each tensor in `2x3:3x4`."""
    parts = text.split(":")
    if not all(map(_DIMS.fullmatch, parts)):
        raise ArgumentError(f"{brief(text)} is not dims such as 2x3x4, with at most 12 sizes")
    return [tuple(map(int, part.split("x"))) for part in parts]


def write_dims(*tensors: Iterable[int]) -> str:
    return ":".join("x".join(map(str, dims)) for dims in tensors)


def read_sizes(text: str, required: str, optional: str = "") -> dict[str, int]:
    """The sizes in `mb2ic8_ih7`, by name."""
    known, sizes, position = f"{required} {optional}".split(), {}, 0
    while position < len(text):
        match = _NAMED_SIZE.match(text, position)
        if match is None or match[1] not in known or int(match[2]) < 0:
            raise ArgumentError(f"cannot read {brief(text[position:])}: it takes {', '.join(known)}, each with a size")
        sizes[match[1]], position = int(match[2]), match.end()
    for name in required.split():
        if name not in sizes:
            raise ArgumentError(f"{brief(text)} has no {name}")
    return sizes


def read_window(sizes: Mapping[str, int], transposed: bool = False) -> list[Axis]:
    """The axes, outermost first, with what benchdnn derives: outputs, padding, and squares and cubes."""
    if not (axes := _all_axes({name: axis for name in "dhw" if (axis := _axis(sizes, name, transposed))})):
        raise ArgumentError("it needs spatial sizes, such as ih7kh3")
    return axes


def read_spatial(sizes: Mapping[str, int], side: str) -> Dims:
    """The spatial sizes of the input (`i`) or the output (`o`). There may be none."""
    return tuple(_all_axes({name: size for name in "dhw" if (size := sizes.get(side + name))}))


def write_spatial(dims: Sequence[int], side: str) -> str:
    return "".join(f"{side}{name}{size}" for name, size in zip("dhw"[-len(dims) :], dims, strict=False))


def _all_axes(given: Mapping[str, T]) -> list[T]:
    """`h` alone means a square, and `d` alone a cube."""
    names = "".join(given)
    if names in ("dh", "dw"):
        raise ArgumentError("the spatial sizes must be those of w, h or d alone, of h and w, or of all three")
    return list(given.values()) * {"h": 2, "d": 3}.get(names, 1)


def write_window(axes: list[Axis]) -> str:
    return "_".join(
        "".join(f"{size}{name}{value}" for size, value in zip("ioksdp", axis, strict=True))
        for name, axis in zip("dhw"[-len(axes) :], axes, strict=True)
    )


def _axis(sizes: Mapping[str, int], name: str, transposed: bool) -> Axis | None:
    axis = Axis(*(sizes.get(size + name, int(size == "s")) for size in "ioksdp"))
    if axis == (0, 0, 0, 1, 0, 0):
        return None
    for size, value in [("i", axis.input), ("k", axis.kernel), ("s", axis.stride)]:
        if not value:
            raise ArgumentError(f"{size}{name} is missing or 0")
    if not axis.output:
        axis = axis.with_output(axis.left, transposed)
        if axis.output < 1:
            raise ArgumentError(f"k{name} does not fit into i{name} and its padding")
    elif f"p{name}" not in sizes:
        axis = axis._replace(left=_toward_zero((axis.transposed if transposed else axis).right, 2))
    return axis


def _toward_zero(dividend: int, divisor: int) -> int:
    """Division as in C, which benchdnn's derived sizes depend on."""
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)
