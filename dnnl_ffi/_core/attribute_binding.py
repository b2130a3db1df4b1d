"""Turn `Attributes` into the library's attribute handle and the execution arguments that it implies, and back."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes, values_and_axes
from dnnl_ffi._core.library import Library, require_same
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.operation import Problem, argument_number, require_broadcastable
from dnnl_ffi.errors import ArgumentError, UnimplementedError

_RNN_WEIGHTS = {"rnn_weights_qparams": "weights_layer", "rnn_weights_projection_qparams": "weights_projection"}


class BoundAttributes(NamedTuple):
    handle: Any
    constants: dict[int, Array]  # what every execution passes, by argument number


def bind_attributes(attributes: Attributes, problem: Problem) -> BoundAttributes:
    abi = problem.library._abi
    c = abi.c
    handle = abi.make("primitive_attr", c.dnnl_primitive_attr_create)
    # The library's own scratchpad belongs to the creating thread: any other that runs or frees the primitive crashes.
    abi.check(c.dnnl_primitive_attr_set_scratchpad_mode(handle, c.dnnl_scratchpad_mode_user), "set a scratchpad mode")
    mode = attributes.fpmath_mode or "strict"  # else ONEDNN_DEFAULT_FPMATH_MODE would decide
    status = c.dnnl_primitive_attr_set_fpmath_mode(handle, abi.number("dnnl_fpmath_mode_t", mode))
    abi.check(status, f"set fpmath_mode {mode}")
    chain = abi.make("post_ops", c.dnnl_post_ops_create)
    for post_op in attributes.post_ops:
        _append(chain, post_op, problem)

    unread = problem.unread or {}
    constants: dict[int, Array] = {
        argument_number(problem, role): np.zeros(size, np.float32) for role, size in unread.items()
    }
    scales = {role: _per_argument("scales", role, factor, problem) for role, factor in attributes.scales.items()}
    if scales and abi.set_scales(handle, chain, problem.name, scales, problem.bias is not None):
        for argument, _, values in scales.values():
            constants[c.DNNL_ARG_ATTR_SCALES | argument] = np.array(values, np.float32)
    for role, factor in attributes.zero_points.items():
        argument, mask, values = _per_argument("zero_points", role, factor, problem)
        abi.set_zero_point(handle, argument, mask)
        constants[c.DNNL_ARG_ATTR_ZERO_POINTS | argument] = np.array(values, np.int32)
    abi.check(c.dnnl_primitive_attr_set_post_ops(handle, chain), "set the post_ops")

    if attributes.rnn_data_qparams:
        status = c.dnnl_primitive_attr_set_rnn_data_qparams(handle, *attributes.rnn_data_qparams)
        abi.check(status, "set rnn_data_qparams")
    for name, role in _RNN_WEIGHTS.items():
        if factor := getattr(attributes, name):
            _, mask, values = _per_argument(name, "dst" if problem.name == "reorder" else role, factor, problem)
            abi.check(getattr(c, f"dnnl_primitive_attr_set_{name}")(handle, len(values), mask, values), f"set {name}")
    return BoundAttributes(handle, constants)


def post_op_argument(library: Library, index: int, post_op: object) -> int:
    """The argument number of the tensor that a Binary or Prelu post-op reads."""
    c = library.c
    tensor = c.DNNL_ARG_SRC_1 if isinstance(post_op, post_ops.Binary) else c.DNNL_ARG_WEIGHTS
    return int(c.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE * (index + 1) | tensor)


def prelu_weights(post_op: Any, dst: MemoryDesc) -> MemoryDesc:
    """The library does not report this descriptor. Its documentation fixes it: f32, channels last."""
    dims = [size if axis in post_op.axes else 1 for axis, size in enumerate(dst.dims)]
    return dst._like(CHANNELS_LAST.get(len(dims)), dims=dims, data_type="f32")


def attr_of(library: Library, primitive_desc: Any) -> Any:
    return library._abi.get("const_dnnl_primitive_attr_t", library.c.dnnl_primitive_desc_get_attr, primitive_desc)


def attr_without_post_ops(library: Library, primitive_desc: Any) -> Any:
    abi, c = library._abi, library.c
    attr = abi.make("primitive_attr", c.dnnl_primitive_attr_clone, attr_of(library, primitive_desc))
    abi.check(c.dnnl_primitive_attr_set_post_ops(attr, abi.make("post_ops", c.dnnl_post_ops_create)), "drop post-ops")
    return attr


def read_attributes(library: Library, primitive_desc: Any) -> Attributes:
    """The post-ops of a descriptor that someone else created. The C API does not give quantization back."""
    abi, attr = library._abi, attr_of(library, primitive_desc)
    chain = abi.get("const_dnnl_post_ops_t", abi.c.dnnl_primitive_attr_get_post_ops, attr)
    return Attributes(post_ops=[_read(library, chain, index) for index in range(abi.c.dnnl_post_ops_len(chain))])


def _read(library: Library, chain: Any, index: int) -> Any:
    abi = library._abi
    kind = abi.name("dnnl_primitive_kind_t", abi.c.dnnl_post_ops_get_kind(chain, index))
    if kind not in ("eltwise", "sum", "binary", "prelu"):
        raise UnimplementedError(f"handle has a {kind} post-op, which only the raw level can run")
    first, *rest = abi.post_op(chain, index, kind)
    if kind == "sum":
        return post_ops.Sum(first, rest[0], abi.name("dnnl_data_type_t", rest[1]) if rest[1] else None)
    if kind == "prelu":
        return post_ops.Prelu([axis for axis in range(12) if first >> axis & 1])
    algorithm = abi.name("dnnl_alg_kind_t", first)
    if kind == "binary":
        return post_ops.Binary(algorithm, MemoryDesc._from_handle(library, abi.copy_desc(rest[0])))
    return post_ops.Eltwise(algorithm, *rest)


def _append(chain: Any, post_op: Any, problem: Problem) -> None:
    abi = problem.library._abi
    if problem.dst is None or problem.forward is not None:
        raise UnimplementedError(f"{problem.name} takes no post_ops")
    if isinstance(post_op, post_ops.Eltwise):
        abi.append_eltwise(chain, post_op.algorithm, post_op.alpha, post_op.beta)
    elif isinstance(post_op, post_ops.Sum):
        data_type = abi.number("dnnl_data_type_t", post_op.data_type or "undef")
        if (
            data_type
            and len({abi.c.dnnl_data_type_size(each) for each in (data_type, problem.dst._data_type_number)}) > 1
        ):
            raise ArgumentError(f"a Sum post-op's data_type must be as wide as dst's, {problem.dst.data_type}")
        abi.append_sum(chain, post_op.scale, post_op.zero_point, data_type)
    elif None in problem.dst.dims:
        raise UnimplementedError("Binary and Prelu post-ops need every size of dst: leave none to run time")
    elif isinstance(post_op, post_ops.Prelu):
        abi.append_prelu(chain, _mask("a Prelu post-op", post_op.axes, problem.dst), problem.family)
    else:
        require_same("a Binary post-op's src1", post_op.src1.library, problem.library)
        require_broadcastable("a Binary post-op's src1", post_op.src1.dims, problem.dst.dims)
        algorithm = abi.number("dnnl_alg_kind_t", post_op.algorithm)
        abi.check(abi.c.dnnl_post_ops_append_binary(chain, algorithm, post_op.src1.handle), f"append {post_op}")


def _mask(name: str, axes: Any, desc: MemoryDesc) -> int:
    if not all(0 <= axis < len(desc.dims) and desc.dims[axis] is not None for axis in axes):
        raise ArgumentError(f"the axes of {name} are {axes}, which dims {desc.dims} do not all have")
    return sum(1 << axis for axis in set(axes))


def _per_argument(name: str, role: str, factor: Any, problem: Problem) -> tuple[int, int, tuple[Any, ...]]:
    """The argument number, the mask and the values of one tensor's scales or zero points."""
    tensors = problem.tensors()
    if role not in tensors:
        raise ArgumentError(f"{name} is for {role!r}, but {problem.name} has only {', '.join(tensors)}")
    values, axes = values_and_axes(factor)
    mask = _mask(f"the {name} of {role}", axes, tensors[role])
    count = math.prod(tensors[role].dims[axis] for axis in axes)
    if len(values) != count:
        raise ArgumentError(f"the {name} of {role} need {count} values along axes {axes}, not {len(values)}")
    return argument_number(problem, role), mask, values
