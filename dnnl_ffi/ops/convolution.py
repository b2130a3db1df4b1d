"""Convolution and deconvolution, 1-D to 3-D."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_ffi._core import problems
from dnnl_ffi._core.fields import Ints, Tensor
from dnnl_ffi._core.memory_desc import CHANNELS_LAST
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, Describe, Operation
from dnnl_ffi._generated.enums import Algorithm, PropKind
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.ops._weighted import BackwardData, BackwardWeights
from dnnl_ffi.ops._windows import slide


@dataclass(frozen=True, kw_only=True)
class _Convolution(Operation):
    _record = problems.Convolution
    _inputs = "src weights bias"

    src: Tensor
    weights: Tensor
    bias: Tensor | None = None
    dst: Tensor | None = None
    strides: Ints = 1
    dilation: Ints = 0
    padding_l: Ints = 0
    padding_r: Ints | None = None
    algorithm: Algorithm | str = "direct"
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: problems.Convolution) -> None:
        src, rank = problem.src, problem.rank("src", 3, 5, "(N, C, *spatial)")
        grouped = problem.rank("weights", rank, rank + 1, "([groups,] outputs, inputs, *kernel)") > rank
        groups, outputs, inputs, *kernel = problem.weights.dims if grouped else (1, *problem.weights.dims)
        if groups * inputs != src.dims[1] or groups == 0:
            raise ArgumentError(f"weights take {groups} group(s) of {inputs} channels, but src has {src.dims[1]}")
        problem.expect("bias", groups * outputs)
        spatial = slide(problem, kernel, transposed=problem.family == "deconvolution")
        problem.derive("dst", src, (src.dims[0], groups * outputs, *spatial))
        problem.settle_unit_axes("src", "dst")
        if problem.name == "convolution_forward" and src.data_type in ("s8", "u8"):
            # With one channel or one pixel, the GEMM kernel takes a row-major src, and then misreads the other tensors.
            problem.prefer("src", CHANNELS_LAST[rank])
            problem.prefer("dst", CHANNELS_LAST[rank])

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, layout="any"), "weights": weights((64, 64, 3, 3)), "padding_l": 1}


@dataclass(frozen=True, kw_only=True)
class ConvolutionForward(_Convolution):
    """Correlate `src` (N, C, *spatial) with `weights` (O, C, *kernel), or in groups (G, O/G, C/G, *kernel).

    `bias` is (O,). `dilation` counts skipped elements, so 0 is dense. `padding_r` defaults to `padding_l`, and `dst`
    to layout `any`. The algorithm is `direct`, `winograd` or `auto`. The fast kernels need `any` for the weights.

    >>> x, w = np.ones((1, 2, 4), np.float32), np.ones((1, 2, 3), np.float32)
    >>> dnnl.Primitive(dnnl.ops.ConvolutionForward(src=x, weights=w, padding_l=1))(src=x, weights=w)["dst"].tolist()
    [[[4.0, 6.0, 6.0, 4.0]]]
    """

    _driver = "conv"
    _algorithms = "convolution_"


@dataclass(frozen=True, kw_only=True)
class DeconvolutionForward(_Convolution):
    """The transpose of a convolution. Its arguments are `ConvolutionForward`'s: weights are (O, C, *kernel).

    Each spatial size becomes (size − 1)·stride + the kernel's span − the padding.

    >>> x, w = np.ones((1, 1, 2), np.float32), np.ones((1, 1, 3), np.float32)
    >>> dnnl.Primitive(dnnl.ops.DeconvolutionForward(src=x, weights=w, strides=2))(src=x, weights=w)["dst"].tolist()
    [[[1.0, 1.0, 2.0, 1.0, 1.0]]]
    """

    _driver = "deconv"
    _algorithms = "deconvolution_"


@dataclass(frozen=True, kw_only=True)
class ConvolutionBackwardData(BackwardData):
    """`diff_src` from `weights` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 2, 8)), dnnl.MemoryDesc((4, 2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.ConvolutionForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.ConvolutionBackwardData(forward=forward)).diff_src_desc.dims
    (1, 2, 8)
    """

    _of = ConvolutionForward


@dataclass(frozen=True, kw_only=True)
class ConvolutionBackwardWeights(BackwardWeights):
    """`diff_weights`, and `diff_bias` if the forward has a bias, from `src` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 2, 8)), dnnl.MemoryDesc((4, 2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.ConvolutionForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.ConvolutionBackwardWeights(forward=forward)).diff_weights_desc.dims
    (4, 2, 3)
    """

    _of = ConvolutionForward


@dataclass(frozen=True, kw_only=True)
class DeconvolutionBackwardData(BackwardData):
    """`diff_src` from `weights` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 2, 8)), dnnl.MemoryDesc((4, 2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.DeconvolutionForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.DeconvolutionBackwardData(forward=forward)).diff_src_desc.dims
    (1, 2, 8)
    """

    _of = DeconvolutionForward


@dataclass(frozen=True, kw_only=True)
class DeconvolutionBackwardWeights(BackwardWeights):
    """`diff_weights`, and `diff_bias` if the forward has a bias, from `src` and `diff_dst`.

    >>> x, w = dnnl.MemoryDesc((1, 2, 8)), dnnl.MemoryDesc((4, 2, 3))
    >>> forward = dnnl.PrimitiveDesc(dnnl.ops.DeconvolutionForward(src=x, weights=w, prop_kind="forward_training"))
    >>> dnnl.PrimitiveDesc(dnnl.ops.DeconvolutionBackwardWeights(forward=forward)).diff_weights_desc.dims
    (4, 2, 3)
    """

    _of = DeconvolutionForward
