"""Layouts, between the tags of the verbose log and of benchdnn and what a `MemoryDesc` takes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from string import ascii_lowercase

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core.tags import permuted_tag
from dnnl_ffi._generated.format_tags import FormatTag
from dnnl_ffi.formats.descriptors import Dims


def dense_strides(tag: str, dims: Sequence[int]) -> Dims:
    strides, step = [0] * len(dims), 1
    for axis in map(ascii_lowercase.index, reversed(tag)):
        strides[axis], step = step, step * max(dims[axis], 1)
    return tuple(strides)


def tag_of(tensor: Tensor) -> str | None:
    """Its layout as a tag, or None if it has strides with gaps."""
    letters = ascii_lowercase[: len(tensor.dims)]
    if isinstance(tensor.layout, str | None):
        return tensor.layout or letters
    steps = sorted(zip(tensor.layout, tensor.dims, letters, strict=False), key=lambda step: (-step[0], step[1] < 2))
    tag = "".join(letter for _, _, letter in steps)
    return tag if dense_strides(tag, tensor.dims) == tuple(tensor.layout) else None


def require_tag(tensor: Tensor) -> str:
    if (tag := tag_of(tensor)) is None:
        raise UnsupportedError("the driver takes no strides")
    return tag


def same_layout(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors order their axes alike, be that by a tag, by a name such as `nhwc` or by strides."""
    units = {letter for letter, size in zip(ascii_lowercase, first.dims, strict=False) if size == 1}

    def order(tensor: Tensor) -> list[object]:
        if (tag := tag_of(tensor)) is None:
            return list(tensor.layout or ())
        if "a" not in tag.lower():
            axes = "".join(letter for letter in "gnoicdhw" if letter in tag.lower())
            tag = tag.translate(
                str.maketrans(axes + axes.upper(), (generic := "abcdefgh"[: len(axes)]) + generic.upper())
            )
        return [letter for letter in tag if letter not in units or tag == "any"]

    return order(first) == order(second)


def outer_letters(tag: str) -> str:
    """A tag without its inner blocks: `aBcd` of `aBcd8b`."""
    return re.split("[0-9]", tag)[0]


def from_tag(tag: str, dims: Sequence[int]) -> str | Dims:
    """What a `MemoryDesc` takes for a tag in generic letters. Not every tag that oneDNN prints is in its C API."""
    outer, letters = outer_letters(tag), ascii_lowercase[: len(dims)]
    if sorted(outer.lower()) != list(letters):
        raise UnsupportedError(f"the layout {brief(tag)} does not fit dims {tuple(dims)}")
    if tag == outer.lower():
        every_build_names_it = tag in (letters, f"a{letters[2:]}b", "ba")
        return tag if every_build_names_it else dense_strides(tag, dims)
    return tag if tag in FormatTag.__members__ else _equivalent_tag(tag, tuple(dims))


def from_benchdnn_tag(tag: str, dims: Sequence[int]) -> str | Dims:
    """As `from_tag`. benchdnn also takes names such as `nhwc`, and tags in which `x` stands for all other axes."""
    letters = ascii_lowercase[: len(dims)]
    if tag in ("", "any"):
        return "any"
    if "x" in tag and len(dims) == 1:
        return "a"
    if "x" in tag:
        tag = tag.replace("x", "".join(letter for letter in letters if letter not in tag.lower()))
    elif tag in FormatTag.__members__ and "a" not in tag.lower():  # a name such as nhwc
        if tag not in ("tnc", "ntc"):
            return tag
        tag = "abc" if tag == "tnc" else "bac"
    return from_tag(tag, dims)


@functools.lru_cache(maxsize=1024)
def _equivalent_tag(tag: str, dims: Dims) -> str:
    """A tag that gives the same bytes. A log may print an axis that has only one block in any position."""
    outer = outer_letters(tag)
    blocks = tag.removeprefix(outer)
    sizes = re.findall("([0-9]{1,9})([a-l])", blocks)
    single = {
        letter
        for letter, size in zip(ascii_lowercase, dims, strict=False)
        if size <= math.prod(int(block) for block, axis in sizes if axis == letter)
    }

    def order(letters: str) -> list[str]:
        return [letter for letter in letters if letter.lower() not in single]

    for name in reversed(FormatTag.__members__):
        theirs = name[: len(outer)]
        if name[len(outer) :] == blocks and sorted(theirs) == sorted(outer) and order(theirs) == order(outer):
            return name
    if permuted_tag(tag, FormatTag.__members__):
        return tag
    raise UnsupportedError(f"oneDNN's C API has no tag for the layout {brief(tag)}")
