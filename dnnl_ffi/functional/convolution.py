"""Convolution."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

from dnnl_ffi._common.checks import as_choice, as_int, per_axis
from dnnl_ffi._core import scratch as _scratch
from dnnl_ffi._core.arrays import ALIGNMENT, Array, pointer
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._kernel import MOST_PLANS, Kernel, kernel, kernel_or_none
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, is_dense, native, operand
from dnnl_ffi.ops._windows import MOST_PADDING
from dnnl_ffi.ops.convolution import ConvolutionForward

_PIECE_BYTES = 1 << 22  # of input and output in one call, so that they stay in cache between the reorders

Shape = tuple[int, ...]


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, by the shape of `weight`, which is (O, C / groups, *kernel).

    `x` is (N, C, *spatial) or (C, *spatial), and `bias` (O,). `stride`, `padding` and `dilation` are one integer, or
    one for each spatial axis; `padding` may also be `"valid"` or `"same"`. A channels-last view gives a
    channels-last result. The arithmetic is float32, and the result has x's type.

    >>> x, weight = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.ones((1, 1, 3), np.float32)
    >>> dnnl.conv(x, weight, padding="same").tolist()
    [[[1.0, 3.0, 6.0, 9.0, 7.0]]]
    """
    library = library_or_default(library)
    x, weight = operand("x", x), operand("weight", weight)
    geometry = _geometry(x.shape, weight.shape, stride, padding, dilation, groups)
    if bias is not None:
        bias = operand("bias", bias)
        if bias.shape != weight.shape[:1]:
            raise ArgumentError(f"bias has shape {bias.shape}, but weight needs {weight.shape[:1]}")
    operands = [weight] if bias is None else [weight, bias]
    batched, dtype = x.ndim == weight.ndim, native(x.dtype)
    shape = geometry.dst if batched else geometry.dst[1:]
    out = check_out(out, shape, dtype)
    channels_last = batched and not x.flags.c_contiguous and _to_last(x).flags.c_contiguous
    if channels_last:
        x, stored_out = _to_last(x), None if out is None else _to_last(out)
        stored = destination(stored_out, (shape[0], *shape[2:], shape[1]), F32, x, *operands)
        result = out if out is not None and stored is stored_out else stored.transpose(0, -1, *range(1, x.ndim - 1))
    else:
        result = stored = destination(out, shape, F32, x, *operands)
    if x.size and result.size:
        weight_last = not weight.flags.c_contiguous and geometry.groups == 1 and is_dense(_to_last(weight))
        plan = _plan(library, library._get_threads(), geometry, channels_last, weight_last, bias is not None)
        plan.run(dense(x), dense(_to_last(weight) if weight_last else weight), [*map(dense, operands[1:])], stored)
    else:  # a sum of nothing, or of padding alone
        result[...] = 0 if bias is None else bias.reshape(-1, *[1] * (weight.ndim - 2))
    return deliver(result, out, dtype)


class _Geometry(NamedTuple):
    src: Shape
    weight: Shape
    dst: Shape
    strides: Shape
    dilation: Shape
    before: Shape
    after: Shape
    groups: int


def _geometry(x: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any, groups: Any) -> _Geometry:
    axes = len(weight) - 2
    if not 1 <= axes <= 3 or 0 in weight[2:]:
        raise ArgumentError(f"weight has shape {weight}, but must be (O, C / groups, *kernel) with 1 to 3 kernel sizes")
    if len(x) - axes not in (1, 2):
        raise ArgumentError(f"x has shape {x}, but weight {weight} needs (N, C) or (C,), then {axes} spatial sizes")
    src = x if len(x) == len(weight) else (1, *x)
    groups = as_int("groups", groups, 1)
    if weight[0] % groups:
        raise ArgumentError(f"groups is {groups}, but must divide weight's {weight[0]} outputs")
    if src[1] != groups * weight[1]:
        raise ArgumentError(f"x has {src[1]} channels, but weight {weight} takes {groups} group(s) of {weight[1]}")
    strides, dilation = per_axis("stride", stride, axes, 1), per_axis("dilation", dilation, axes, 1)
    spans = [(taps - 1) * step + 1 for taps, step in zip(weight[2:], dilation, strict=True)]
    if not isinstance(padding, str):
        before = after = per_axis("padding", padding, axes, 0, MOST_PADDING)
    elif as_choice("padding", padding, ("valid", "same")) == "valid":
        before = after = (0,) * axes
    elif max(strides) > 1:
        raise ArgumentError(f"padding='same' needs a stride of 1, not {strides}: give the padding in numbers")
    else:
        before, after = tuple((span - 1) // 2 for span in spans), tuple(span // 2 for span in spans)
    places = []  # where a window fits, along each axis
    for axis, size in enumerate(src[2:]):
        padded = before[axis] + size + after[axis]
        if padded < spans[axis]:
            raise ArgumentError(
                f"along spatial axis {axis}, x has size {size} ({padded} with padding), but the kernel spans "
                f"{spans[axis]}: use a smaller kernel or more padding"
            )
        places.append(padded - spans[axis] + 1)
    # A stride or a dilation that is never taken may be as large as it likes, which kernels' offsets may not.
    strides = tuple(map(min, strides, places))
    dilation = tuple(map(min, dilation, spans))
    sizes = [-(-count // step) for count, step in zip(places, strides, strict=True)]
    return _Geometry(src, weight, (src[0], weight[0], *sizes), strides, dilation, before, after, groups)


def _to_last(array: Array) -> Array:
    return array.transpose(0, *range(2, array.ndim), 1)


class _Plan:
    """The batch goes in equal pieces through the layouts that the kernel wants. The last may overlap the one before."""

    def __init__(
        self, library: Library, threads: int, geometry: _Geometry, channels_last: bool, weight_last: bool, biased: bool
    ) -> None:
        describe = functools.partial(MemoryDesc, data_type="f32", library=library)
        images, outputs, groups = geometry.src[0], geometry.weight[0], geometry.groups
        src_bytes, dst_bytes = (4 * math.prod(shape[1:]) for shape in (geometry.src, geometry.dst))
        most = max(max(_PIECE_BYTES, 4 * math.prod(geometry.weight)) // (src_bytes + dst_bytes), 1)
        count = math.ceil(images / math.ceil(images / most))
        starts = [min(start, images - count) for start in range(0, images, count)]
        self._pieces = [(start * src_bytes, start * dst_bytes) for start in starts]

        last = CHANNELS_LAST[len(geometry.src)]
        src, dst = (
            describe((count, *shape[1:]), layout=last if channels_last else None)
            for shape in (geometry.src, geometry.dst)
        )
        grouped = geometry.weight if groups == 1 else (groups, outputs // groups, *geometry.weight[1:])
        weights = describe(grouped, layout=last if weight_last else None)
        op = ConvolutionForward(
            src=src._like("any"),
            weights=weights._like("any"),
            bias=describe((outputs,)) if biased else None,
            strides=geometry.strides,
            dilation=[step - 1 for step in geometry.dilation],
            padding_l=geometry.before,
            padding_r=geometry.after,
        )
        self._convolve = kernel(op) if channels_last else _kernel_for_channels_first(op, src)
        self._convolve.warn_if_slow()
        wanted = self._convolve.desc.inputs | self._convolve.desc.outputs
        self._enter = _reorder(src, wanted["src"])
        self._pack = _reorder(weights, wanted["weights"])
        self._leave = _reorder(wanted["dst"], dst)
        self._offsets = [0]  # in the scratch buffer: of src, the weights, dst and the end
        for role, reorder in [("src", self._enter), ("weights", self._pack), ("dst", self._leave)]:
            lines = wanted[role].size // ALIGNMENT + 2 if reorder else 0
            self._offsets.append(self._offsets[-1] + lines * ALIGNMENT)

    def run(self, x: Array, weight: Array, bias: list[Array], result: Array) -> None:
        scratch = _scratch.borrow(self._offsets[-1])
        inner_src, inner_weights, inner_dst = (scratch.pointer + offset for offset in self._offsets[:3])
        first_src, weights, first_dst = pointer(x), pointer(weight), pointer(result)
        if self._pack:
            self._pack(weights, inner_weights)
            weights = inner_weights
        for src_offset, dst_offset in self._pieces:
            src, dst = first_src + src_offset, first_dst + dst_offset
            if self._enter:
                self._enter(src, inner_src)
                src = inner_src
            self._convolve(src, weights, *map(pointer, bias), inner_dst if self._leave else dst)
            if self._leave:
                self._leave(inner_dst, dst)
        _scratch.give_back(scratch)


_plan = functools.lru_cache(MOST_PLANS)(_Plan)


def _kernel_for_channels_first(op: ConvolutionForward, src: MemoryDesc) -> Kernel:
    """Newer builds prefer channels-last. A blocked layout's kernel is as fast, and its reorders are much cheaper."""
    preferred = kernel(op)
    wanted = preferred.desc.inputs["src"]
    if wanted != src and not wanted.inner_blocks:
        for block in (16, 8):
            tag = f"{'aBcde'[: len(src.dims)]}{block}b"
            blocked = kernel_or_none(dataclasses.replace(op, src=src._like(tag)))
            if blocked and blocked.is_jit:
                return blocked
    return preferred


def _reorder(src: MemoryDesc, dst: MemoryDesc) -> Kernel | None:
    return None if src == dst else kernel(Reorder(src=src, dst=dst))
