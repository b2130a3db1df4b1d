"""The little that has to be known here about the kinds of operation. The rest is left to oneDNN.

A trial shows what makes the library crash every time. These checks are for the rest: sizes that it believes, and then
reads or writes past the end of an array, and requests for which it silently computes something else.
"""

from __future__ import annotations

import math

import numpy as np

from dnnl_ffi.errors import ArgumentError, DefectError
from dnnl_ffi.graph.op import Op
from dnnl_ffi.graph.tensor import LogicalTensor

Dims = tuple[int, ...]

_OUTPUT_TYPES = {"dequantize": "f32", "dynamic_dequantize": "f32", "gen_index": "s32", "greater_equal": "boolean"}
_QUANTIZATIONS = ("dequantize", "dynamic_dequantize", "dynamic_quantize", "quantize")
# The attributes that have an item for each spatial axis, with the least value of an item.
_SPATIAL = {"dilations": 1, "kernel": 1, "output_padding": 0, "pads_begin": 0, "pads_end": 0, "sizes": 1, "strides": 1}
_WINDOWED = ("avg_pool", "conv", "interpolate", "max_pool")
# These give wrong results unless all their tensors are row-major.
_ROW_MAJOR_ONLY = ("group_norm", "layer_norm", "layer_norm_backward", "log_softmax_backward", "softmax_backward")
_MAX_WINDOW = 1 << 16


def output_type(kind: str, inputs: tuple[LogicalTensor, ...]) -> str:
    """The data type of an output that is only named."""
    values = inputs[1:] if kind == "select" else inputs
    return _OUTPUT_TYPES.get(kind) or (values[0].data_type if values else "f32")


def output_dims(op: Op) -> list[Dims] | None:
    """The outputs' dims for the kinds that some builds run only when fused, and so cannot be asked about."""
    shapes, attributes = [tensor._shape for tensor in op.inputs], op.attributes
    if op.kind in (*_QUANTIZATIONS, "dropout", "gen_index", "pow", "reciprocal", "type_cast"):
        return shapes[:1] * len(op.outputs)
    if op.kind == "static_transpose":
        return [tuple(shapes[0][axis] for axis in attributes["order"])]
    if op.kind == "static_reshape":
        return [_reshaped(shapes[0], attributes["shape"], attributes["special_zero"])]
    if op.kind in ("greater_equal", "select"):
        try:
            return [np.broadcast_shapes(*shapes)]
        except ValueError:
            raise ArgumentError(f"the inputs of {op.kind} must broadcast together, and {shapes} do not") from None
    return None


def _reshaped(dims: Dims, shape: Dims, special_zero: bool) -> Dims:
    sizes = [dims[axis] if special_zero and not size and axis < len(dims) else size for axis, size in enumerate(shape)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = math.prod(dims) // -math.prod(sizes)
    if min(sizes) < 1 or math.prod(sizes) != math.prod(dims):
        raise ArgumentError(f"shape {shape} does not have the number of elements of {dims}")
    return tuple(sizes)


def check(op: Op) -> None:
    """The library has already accepted the numbers of inputs and outputs, and found the attributes that it requires."""
    if op.kind in ("end", "wildcard"):
        return
    dims = op.inputs[0]._shape
    _check_axes(op, len(dims))
    if op.kind.startswith(_WINDOWED):
        _check_window(op, len(dims))
    if op.kind in _QUANTIZATIONS:
        _check_quantization(op, dims)
    for tensor in (*op.inputs, *op.outputs) if op.kind in _ROW_MAJOR_ONLY else ():
        if tensor.strides:
            raise DefectError(f"oneDNN's {op.kind} is wrong for {tensor!r}: add a reorder to or from a row-major one")
    for tensor, wanted in zip(op.inputs[1:], _other_inputs(op, dims), strict=False):
        if wanted is not None and tensor.dims != wanted:
            raise ArgumentError(f"{tensor.name} has dims {tensor.dims}, but {op.kind} of {dims} needs {wanted}")


def check_fusion(ops: tuple[Op, ...]) -> None:
    """The kernel for attention takes its softmax over the last axis, whichever was asked for."""
    if sum(op.kind == "matmul" for op in ops) > 1:
        for op in ops:
            if op.kind == "softmax" and op.attributes.get("axis", 1) not in (-1, len(op.inputs[0]._shape) - 1):
                raise DefectError(
                    f"oneDNN fuses {op!r} into attention, which is only right for the last axis: pass axis=-1, or "
                    'compile with the policy "debug"'
                )


def _check_axes(op: Op, rank: int) -> None:
    for name, value in op.attributes.items():
        if name == "axis" and op.kind in _QUANTIZATIONS and op.attributes.get("qtype") != "per_channel":
            continue
        if name in ("axes", "axis", "begin_norm_axis", "order"):
            axes = value if isinstance(value, tuple) else (value,)
            if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) != len(axes):
                raise ArgumentError(f"{name} must name each axis at most once, from {-rank} to {rank - 1}, not {value}")
    if len(op.attributes.get("order", range(rank))) != rank:
        raise ArgumentError(f"order must name all {rank} axes")
    if not rank and ("norm" in op.kind or "softmax" in op.kind or op.kind.startswith(("matmul", "prelu", "bias"))):
        raise ArgumentError(f"{op.inputs[0].name} is a scalar, and {op.kind} needs at least one axis")
    if op.attributes.get("groups", 1) < 1:
        raise ArgumentError("groups must be at least 1")


def _check_window(op: Op, rank: int) -> None:
    if rank not in (3, 4, 5):
        raise ArgumentError(f"{op.inputs[0].name} must have a batch, channels and 1 to 3 spatial axes for {op.kind}")
    for name, items in op.attributes.items():
        least = _SPATIAL.get(name)
        if least is not None and (len(items) != rank - 2 or min(items) < least or max(items) > _MAX_WINDOW):
            raise ArgumentError(f"{name} must be {rank - 2} integers from {least} to {_MAX_WINDOW}, not {items}")
        if name == "scales" and (len(items) != rank - 2 or not 0 < min(items) <= max(items) <= _MAX_WINDOW):
            raise ArgumentError(f"scales must be {rank - 2} numbers above 0 and up to {_MAX_WINDOW}, not {items}")
        if name.endswith("_shape") and (len(items) != rank or min(items) < 1):
            raise ArgumentError(f"{name} must be {rank} positive integers, not {items}")
    if op.kind == "max_pool_backward" and "dilations" not in op.attributes:
        raise ArgumentError(f"oneDNN's default for dilations fails in {op.kind}: pass dilations={(1,) * (rank - 2)}")
    has_second = op.kind.startswith("conv") or op.kind in ("interpolate_backward", "max_pool_backward")
    if has_second and len(op.inputs[1]._shape) != rank:
        raise ArgumentError(f"{op.inputs[1].name} must have {rank} axes, as {op.inputs[0].name} has")


def _check_quantization(op: Op, dims: Dims) -> None:
    attributes = op.attributes
    qtype, axis, group = attributes.get("qtype"), attributes.get("axis", 1), attributes.get("group_shape", ())
    if qtype == "per_group":
        if len(group) != len(dims) or any(step < 1 or size % step for size, step in zip(dims, group, strict=True)):
            raise ArgumentError(f"group_shape must have a divisor of each of {dims}, not {group}")
        wanted = tuple(size // step for size, step in zip(dims, group, strict=True))
    elif qtype == "per_channel" and axis >= len(dims):
        raise ArgumentError(f"axis must be given, since {op.inputs[0].name} has no axis 1")
    else:
        wanted = (dims[axis] if qtype == "per_channel" else 1,)
    given = {name: (len(attributes[name]),) for name in ("scales", "zps") if name in attributes}
    for name, shape in (given | {tensor.name: tensor._shape or (1,) for tensor in op.inputs[1:]}).items():
        if shape != wanted:
            raise ArgumentError(f"{name} has dims {shape}, but {op.kind} of {dims} needs {wanted} for this qtype")


def _other_inputs(op: Op, dims: Dims) -> list[Dims | None]:
    """The dims that the inputs after the first must have, with None where the library checks them."""
    attributes, is_backward = op.attributes, op.kind.endswith("_backward")
    channels = dims[1:2] if attributes.get("data_format") == "NCX" else dims[-1:]
    gradient: list[Dims | None] = [dims] if is_backward else []
    if op.kind.startswith(("batch_norm", "group_norm", "bias_add")):
        return gradient + [channels] * 4
    if op.kind.startswith(("layer_norm", "rms_norm")):
        axis = attributes.get("begin_norm_axis", -1)
        return gradient + [dims[:axis]] * (2 * is_backward) + [(math.prod(dims[axis:]),)] * 2
    if op.kind in ("convolution", "conv_transpose"):
        is_transposed = op.kind == "conv_transpose"
        letters = attributes.get("weights_format", "XOI" if is_transposed else "XIO")
        outputs = op.inputs[1]._shape[{"OIX": 0, "IOX": 1, "XOI": -2}.get(letters, -1)]
        return [None, (outputs * attributes.get("groups", 1) if is_transposed else outputs,)]
    if op.kind == "prelu_backward":
        return [None, dims]
    return [] if op.kind.startswith(_WINDOWED) else gradient
