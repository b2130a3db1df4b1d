"""The constants of a `Linear`: rounded to its precision, and packed into the layout that its kernel wants."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.factors import PerCall
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi.defects._int8 import WITHOUT_VNNI
from dnnl_ffi.functional._check.linear import DATA_STEPS, round_to_bf16
from dnnl_ffi.functional._check.samples import ends_and_middle
from dnnl_ffi.ops.linear import InnerProductForward, Matmul
from dnnl_ffi.post_ops import Binary, Eltwise

ZERO_POINT = DATA_STEPS + 1  # of int8 data, which is stored unsigned because that is what the instructions take


class Precision(NamedTuple):
    data: str  # the type in which the kernel reads x
    weights: str
    steps: int = 0  # the largest integer that a weight becomes

    @property
    def is_weight_only(self) -> bool:
        return bool(self.steps) and self.data == "f32"


PRECISIONS = {
    "f32": Precision("f32", "f32"),
    "bf16": Precision("bf16", "bf16"),
    "int8": Precision("u8", "s8", 127),
    "w8": Precision("f32", "s8", 127),
    "w4": Precision("f32", "s4", 7),
}


class Weights:
    """`weight` is (outputs, inputs), and each run of `group` inputs shares a scale."""

    def __init__(self, library: Library, weight: Array, bias: Array, precision: Precision, group: int) -> None:
        self.library, self.precision, self.group = library, precision, group
        self.outputs, self.inputs = weight.shape
        self.harmless: tuple[str, ...] = ()
        if precision.data == "u8" and library.isa in WITHOUT_VNNI:  # two products of 255 and 63 still fit 16 bits
            precision, self.harmless = precision._replace(steps=63), ("int8-products-saturate",)
        self.bias, self.scales = bias, np.empty(0, np.float32)
        self.offsets = bias  # what the product's kernel adds to each output
        self.is_finite = bool(np.isfinite(weight).all() and np.isfinite(bias).all())
        checked = ends_and_middle(self.outputs)
        if precision.steps:
            values, scales = _quantize(weight.reshape(self.outputs, -1, group), precision.steps)
            rows = (values[checked] * scales[checked].astype(np.float64)).reshape(len(checked), -1)
            values, self.scales = values.reshape(weight.shape), np.ascontiguousarray(scales[..., 0].T)
        else:
            values = round_to_bf16(weight) if precision.weights == "bf16" else weight
            rows = values[checked].astype(np.float64)
        self.checked_rows = dict(zip(checked, rows, strict=True))
        if precision.data == "u8":
            self.offsets = -ZERO_POINT * values.sum(1).astype(np.float32)
            self.scales /= DATA_STEPS
        if precision.weights == "bf16":
            values = (values.view(np.uint32) >> 16).astype(np.uint16)  # NumPy needs no bfloat16 for this
        self._values = values.T if precision.is_weight_only else values
        self._packed: dict[MemoryDesc, Memory] = {}

    def packed(self, desc: MemoryDesc) -> Memory:
        """The weights in this layout. A second one is only needed if another kernel takes over."""
        if desc not in self._packed:
            if earlier := next(iter(self._packed.values()), None):
                memory = earlier._repacked(desc)
            else:
                memory = Memory(desc)
                memory._store(self._values.view(f"u{self._values.itemsize}"))
                del self._values
            self._packed[desc] = memory
        return self._packed[desc]

    def product(
        self, rows: int, layout: MemoryDesc | None = None, result: str = "f32", fused: tuple[Eltwise, ...] = ()
    ) -> tuple[Operation, Attributes]:
        """It takes x, the weights, `offsets`, and `scales` if there are any. Without a `layout`, the kernel chooses."""

        def describe(*dims: int, data_type: str = "f32", tag: str | None = None) -> MemoryDesc:
            return MemoryDesc(dims, data_type, tag, library=self.library)

        precision, inputs, outputs = self.precision, self.inputs, self.outputs
        src, dst = describe(rows, inputs, data_type=precision.data), describe(rows, outputs, data_type=result)
        if precision.is_weight_only:
            layout = layout or describe(inputs, outputs, data_type=precision.weights, tag="any")
            scales = {"weights": PerCall((0, 1), groups=(self.group, 1))}
            attributes = Attributes(post_ops=fused, scales=scales, apply_to_int=True)
            return Matmul(src=src, weights=layout, bias=describe(1, outputs), dst=dst), attributes
        # Older builds have their fast kernels for AVX2 only under this name, and not under matmul's.
        layout = layout or describe(outputs, inputs, data_type=precision.weights, tag="any")
        op = InnerProductForward(src=src, weights=layout, bias=describe(outputs), dst=dst)
        return op, Attributes(post_ops=[Binary("mul", describe(1, outputs))] if precision.steps else fused)


def _quantize(groups: Array, steps: int) -> tuple[Array, Array]:
    """Integers from -steps to steps, and the scale of each group, which is along the last axis."""
    scales = np.abs(groups).max(-1, keepdims=True) / np.float32(steps)
    values = groups / np.maximum(scales, np.finfo(np.float32).smallest_normal)
    return np.rint(values, out=values).astype(np.int8), scales
