"""The tensors of each family of operations, from the sizes that the verbose log and benchdnn both give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._cases.layouts import tag_of
from dnnl_ffi._cases.masks import axes_of
from dnnl_ffi._cases.operations import CELLS
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi.formats.descriptors import Axis, Dims


def broadcast(first: Sequence[int], second: Sequence[int]) -> Dims:
    if len(first) != len(second):
        raise UnsupportedError("its tensors differ in their number of dims")
    return tuple(other if size == 1 else size for size, other in zip(first, second, strict=True))


def joined_dims(sources: Sequence[Dims], axis: int) -> Dims:
    if not all(0 <= axis < len(dims) for dims in sources):
        raise UnsupportedError(f"its tensors have no axis {axis}")
    return (*sources[0][:axis], sum(dims[axis] for dims in sources), *sources[0][axis + 1 :])


def product_dims(src: Dims, weights: Dims) -> Dims:
    if len(src) < 2 or len(weights) < 2:
        raise UnsupportedError("a matrix needs at least two dims")
    return (*broadcast(src[:-2], weights[:-2]), src[-2], weights[-1])


def sized_at_run_time(tensors: Mapping[str, Tensor], masks: Sequence[int], bias_mask: int) -> dict[str, Tensor]:
    """A matmul's tensors, given the masks of src's and the weights' sizes that are given only at execution."""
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
    steps, rows, hidden, state, gates = sizes["t"], sizes["mb"], sizes["dhc"], sizes["dic"], CELLS[cell]._gates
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

    The forward pass is only a hint to the library, so it gets the types and layouts most likely to be accepted.
    """
    hint = {role: Tensor(tensor.dims, tensors["dst"].data_type, "any") for role, tensor in tensors.items()}
    read = "src" if of_weights else "weights"
    if not of_weights:
        hint.pop("bias", None)
    return hint, {role if role == read else f"diff_{role}": tensors[role] for role in hint}
