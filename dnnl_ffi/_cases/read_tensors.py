"""Dims and layouts, as the verbose log and benchdnn both mean them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import DataType
from dnnl_ffi._generated.format_tags import FormatTag
from dnnl_ffi.formats.descriptors import Axis, Dims

# By oneDNN's name for a cell: its class without `Forward`, and its number of gates.
CELLS = {
    "vanilla_rnn": ("VanillaRnn", 1),
    "vanilla_lstm": ("Lstm", 4),
    "vanilla_gru": ("Gru", 3),
    "lbr_gru": ("LbrGru", 3),
    "vanilla_augru": ("Augru", 3),
    "lbr_augru": ("LbrAugru", 3),
}


class UnsupportedError(Exception):
    """The problem can be read, but not rebuilt as it is. The message says why."""


def data_type(name: str) -> str:
    if name not in DataType.__members__:
        raise UnsupportedError(f"the data type {brief(name)} is unknown")
    return name


def axes_of(mask: int, rank: int) -> list[int]:
    return [axis for axis in range(rank) if mask >> axis & 1]


def masked(dims: Sequence[int], mask: int) -> Dims:
    """`dims` along the mask's axes, and 1 along the others."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(dims))


def broadcast(first: Sequence[int], second: Sequence[int]) -> Dims:
    if len(first) != len(second):
        raise UnsupportedError("its tensors differ in their number of dims")
    return tuple(other if size == 1 else size for size, other in zip(first, second, strict=True))


def product_dims(src: Dims, weights: Dims) -> Dims:
    if len(src) < 2 or len(weights) < 2:
        raise UnsupportedError("a matrix needs at least two dims")
    return (*broadcast(src[:-2], weights[:-2]), src[-2], weights[-1])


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


def sized_at_run_time(tensors: Mapping[str, Tensor], masks: Sequence[int], bias_mask: int) -> dict[str, Tensor]:
    """A matmul's tensors, given the masks of src's and the weights' sizes that are withheld until execution."""
    src, weights = [*masks, 0][:2]
    last = 1 << len(tensors["src"].dims) - 1
    dst = src & ~last | weights & last
    sized = dict(tensors)
    for role, mask in {"src": src, "weights": weights, "dst": dst, "bias": dst & bias_mask}.items():
        if mask and role in tensors:
            if (tag := tag_of(tensors[role])) in (None, "any"):
                raise UnsupportedError(f"run-time dims need a tag for {role}, not strides or any")
            sized[role] = tensors[role]._replace(layout=tag, run_time=axes_of(mask, len(tensors[role].dims)))
    return sized


def outer_letters(tag: str) -> str:
    return re.split("[0-9]", tag)[0]


def layout(tag: str, dims: Sequence[int]) -> str | Dims:
    """What a `MemoryDesc` takes for a tag in generic letters. oneDNN prints more of these than it has names for."""
    outer, letters = outer_letters(tag), ascii_lowercase[: len(dims)]
    if sorted(outer.lower()) != list(letters):
        raise UnsupportedError(f"the layout {brief(tag)} does not fit dims {tuple(dims)}")
    if tag == outer.lower():
        every_build_names_it = tag in (letters, f"a{letters[2:]}b", "ba")
        return tag if every_build_names_it else dense_strides(tag, dims)
    return tag if tag in FormatTag.__members__ else _named_twin(tag, tuple(dims))


@functools.lru_cache(maxsize=1024)
def _named_twin(tag: str, dims: Dims) -> str:
    """A tag for the same bytes. The place of an axis that has a single block says nothing, so a log may move it."""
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
    raise UnsupportedError(f"oneDNN's C API has no tag for the layout {brief(tag)}")


def window_settings(axes: Sequence[Axis], right: Iterable[int]) -> dict[str, Any]:
    return {
        "strides": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "padding_l": [axis.left for axis in axes],
        "padding_r": list(right),
    }


def pooling_dims(sizes: Mapping[str, int], axes: Sequence[Axis]) -> dict[str, Dims]:
    planes = sizes["mb"], sizes["ic"]
    return {"src": (*planes, *(axis.input for axis in axes)), "dst": (*planes, *(axis.output for axis in axes))}


def convolution_dims(sizes: Mapping[str, int], axes: Sequence[Axis]) -> dict[str, Dims]:
    inputs, outputs, groups = sizes["ic"], sizes["oc"], sizes.get("g", 1)
    if not groups or inputs % groups or outputs % groups:
        raise UnsupportedError(f"{groups} groups do not divide {inputs} and {outputs} channels")
    channels = (groups, outputs // groups, inputs // groups) if "g" in sizes else (outputs, inputs)
    return {
        "src": (sizes["mb"], inputs, *(axis.input for axis in axes)),
        "weights": (*channels, *(axis.kernel for axis in axes)),
        "bias": (outputs,),
        "dst": (sizes["mb"], outputs, *(axis.output for axis in axes)),
    }


def recurrent_dims(sizes: Mapping[str, int], cell: str, direction: str) -> dict[str, Dims]:
    steps, rows, hidden, state, gates = sizes["t"], sizes["mb"], sizes["dhc"], sizes["dic"], CELLS[cell][1]
    stack = sizes["l"], 2 if direction.startswith("bidirectional") else 1
    return {
        "src_layer": (steps, rows, sizes["slc"]),
        "src_iter": (*stack, rows, sizes["sic"]),
        "src_iter_c": (*stack, rows, hidden),
        "attention": (steps, rows, 1),
        "weights_layer": (*stack, sizes["slc"], gates, hidden),
        "weights_iter": (*stack, sizes["sic"], gates, hidden),
        "weights_peephole": (*stack, 3, hidden),
        "weights_projection": (*stack, hidden, state),
        "bias": (*stack, gates + cell.startswith("lbr"), hidden),
        "dst_layer": (steps, rows, state * (2 if direction == "bidirectional_concat" else 1)),
        "dst_iter": (*stack, rows, state),
        "dst_iter_c": (*stack, rows, hidden),
    }


def weighted_passes(tensors: Mapping[str, Tensor], of_weights: bool) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The forward's and the backward's tensors for the gradient of src, or of the weights.

    The forward only serves as a hint, so it gets what a library is likeliest to accept.
    """
    hint = {role: Tensor(tensor.dims, tensors["dst"].data_type, "any") for role, tensor in tensors.items()}
    read = "src" if of_weights else "weights"
    if not of_weights:
        hint.pop("bias", None)
    return hint, {role if role == read else f"diff_{role}": tensors[role] for role in hint}
