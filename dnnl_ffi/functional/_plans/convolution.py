"""A convolution of dense arrays, by way of the layouts that its kernel wants."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from dnnl_ffi._core.arrays import ALIGNMENT, Array, pointer
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi._core.scratch import borrow, give_back
from dnnl_ffi.functional._check import windows
from dnnl_ffi.functional._check.samples import mark_scratch_unwritten, mark_unwritten
from dnnl_ffi.functional._plans.checked import DensePlan
from dnnl_ffi.functional._plans.convolution_geometry import Geometry
from dnnl_ffi.functional._plans.kernels import Kernel, Kernels
from dnnl_ffi.functional._plans.program import ITEM_BYTES
from dnnl_ffi.ops.convolution import ConvolutionForward, DeconvolutionForward

_MAX_STAGED_BYTES = 32 << 20


class ConvolutionPlan(DensePlan):
    """The batch goes in equal pieces through the layouts that the kernel wants. The last may overlap the one before."""

    def __init__(
        self, kernels: Kernels, geometry: Geometry, data_type: str, channels_last: bool, weight_last: bool, biased: bool
    ) -> None:
        self._geometry, self._channels_last, self._weight_last = geometry, channels_last, weight_last
        describe = functools.partial(MemoryDesc, data_type=data_type, library=kernels.library)
        images, outputs, groups = geometry.src[0], geometry.dst[1], geometry.groups
        src_bytes, dst_bytes = (ITEM_BYTES[data_type] * math.prod(shape[1:]) for shape in (geometry.src, geometry.dst))
        # Arithmetic sets the pace, so it matters less that a piece stays in cache than that every thread has work.
        budget = max(kernels.tuning.staged_bytes, kernels.tuning.threads << 21, 4 * math.prod(geometry.weight))
        limit = max(min(budget, _MAX_STAGED_BYTES) // (ITEM_BYTES[data_type] * geometry.staged_elements), 1)
        count = math.ceil(images / math.ceil(images / limit))
        starts = [min(start, images - count) for start in range(0, images, count)]
        self._pieces = [(start * src_bytes, start * dst_bytes) for start in starts]

        last = CHANNELS_LAST[len(geometry.src)]
        src, dst = (
            describe((count, *shape[1:]), layout=last if channels_last else None)
            for shape in (geometry.src, geometry.dst)
        )
        grouped = (groups,) * (groups > 1) + (outputs // groups, geometry.src[1] // groups, *geometry.weight[2:])
        inputs_first = ("acbdef" if groups > 1 else "bacde")[: len(grouped)]
        weights = describe(grouped, layout=inputs_first if geometry.transposed else last if weight_last else None)
        op = (DeconvolutionForward if geometry.transposed else ConvolutionForward)(
            src=src._like("any"),
            weights=weights._like("any"),
            bias=describe((outputs,), data_type="f32") if biased else None,
            dst=dst._like("any"),
            strides=geometry.strides,
            dilation=[step - 1 for step in geometry.dilation],
            padding_l=geometry.before,
            padding_r=geometry.after,
        )
        self._convolve = kernels.require(op) if channels_last else _kernel_for_channels_first(kernels, op, src)
        self._convolve.warn_if_slow()
        wanted = self._convolve.desc.inputs | self._convolve.desc.outputs
        self._enter = _reorder(kernels, src, wanted["src"])
        self._pack = _reorder(kernels, weights, wanted["weights"])
        self._leave = _reorder(kernels, wanted["dst"], dst)
        self._offsets = [0]  # in the scratch buffer: of src, the weights, dst and the end
        for role, reorder in [("src", self._enter), ("weights", self._pack), ("dst", self._leave)]:
            lines = wanted[role].size // ALIGNMENT + 2 if reorder else 0
            self._offsets.append(self._offsets[-1] + lines * ALIGNMENT)

    def check(self, x: Array, result: Array, weight: Array, *bias: Array) -> tuple[None, bool]:
        geometry, offsets = self._geometry, bias[0] if bias else None
        images, y = (np.moveaxis(array, -1, 1) if self._channels_last else array for array in (x, result))
        if geometry.transposed:
            sample = windows.transposed_convolution(images, weight, offsets, geometry.axes, geometry.groups)
        else:
            filters = np.moveaxis(weight, -1, 1) if self._weight_last else weight
            sample = windows.convolution(images, filters, offsets, geometry.axes)
        mark_unwritten(y, sample.points)
        mark_scratch_unwritten(self._offsets[-1])
        self.run(x, result, weight, *bias)
        return None, sample.check(y)

    def run(self, x: Array, result: Array, weight: Array, *bias: Array) -> None:
        scratch = borrow(self._offsets[-1])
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
        give_back(scratch)


def _kernel_for_channels_first(
    kernels: Kernels, op: ConvolutionForward | DeconvolutionForward, src: MemoryDesc
) -> Kernel:
    """Newer builds prefer channels-last. A blocked layout's kernel is as fast, and its reorders are much cheaper."""
    preferred = kernels.require(op)
    wanted = preferred.desc.inputs["src"]
    if wanted != src and not wanted.inner_blocks:
        for block in (16, 8):
            tag = f"{'aBcde'[: len(src.dims)]}{block}b"
            blocked = kernels.find(dataclasses.replace(op, src=src._like(tag)))
            if blocked and blocked.is_jit:
                return blocked
    return preferred


def _reorder(kernels: Kernels, src: MemoryDesc, dst: MemoryDesc) -> Kernel | None:
    return None if src == dst else kernels.require(Reorder(src=src, dst=dst))
