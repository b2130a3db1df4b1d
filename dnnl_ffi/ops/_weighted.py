"""The two backward passes of primitives with weights: convolution, deconvolution and inner product."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.operation import Backward
from dnnl_ffi._core.primitive_desc import PrimitiveDesc


@dataclass(frozen=True, kw_only=True)
class BackwardData(Backward):
    _inputs, _outputs, _chooses_layouts = "weights diff_dst", "diff_src", True

    forward: PrimitiveDesc
    diff_src: Tensor | None = None
    weights: Tensor | None = None
    diff_dst: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class BackwardWeights(Backward):
    _inputs, _outputs, _chooses_layouts = "src diff_dst", "diff_weights diff_bias", True

    forward: PrimitiveDesc
    src: Tensor | None = None
    diff_weights: Tensor | None = None
    diff_bias: Tensor | None = None
    diff_dst: Tensor | None = None
