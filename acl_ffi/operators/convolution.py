"""2-D convolution, ordinary and depthwise."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_ffi._arguments import Array, as_array, as_bool
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import TESTED_BUILDS, Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import (
    PER_CHANNEL,
    Constants,
    Defect,
    Operand,
    Prepare,
    Problem,
    Remedy,
    Run,
    Settings,
    operand,
    requantized,
    require_addressable,
)
from acl_ffi._runtime.remedies import IN_FLOAT32, result_of
from acl_ffi._runtime.tensors import DataLayout, Padding2D, QuantizationInfo, Size2D, as_layout
from acl_ffi.operators._axes import as_sizes, sliding, taps, window_settings
from acl_ffi.operators._weighted import MULTIPLIER_OVERFLOW, bias_operand, check_product, multipliers
from acl_ffi.operators.activation import (
    CLAMPS,
    F16_EXPONENTIALS,
    Activation,
    ActivationLayerInfo,
    activated,
    activation_settings,
    as_activation,
)
from acl_ffi.operators.pooling.problem import Axis

MAX_DILATION = 2**16  # ACL 20.08 makes a depthwise convolution of its own for each element of a gap.


@dataclass(frozen=True, kw_only=True)
class Convolution(Problem):
    """Depthwise weights are as ACL has them: (O, H, W) with NCHW, and (H, W, O) with NHWC."""

    weights: Operand
    depthwise: bool
    axes: tuple[Axis, ...]  # Height and width. Their sizes include the gaps of dilation.
    dilation: tuple[int, ...]
    activation: ActivationLayerInfo | None
    fast_math: bool

    @property
    def function(self) -> str:
        return "NEDepthwiseConvolutionLayer" if self.depthwise else "NEConvolutionLayer"

    @property
    def channels(self) -> int:
        return self.src.shape[self.layout.index("C")]

    @property
    def filters(self) -> int:
        return self.dst.shape[self.layout.index("C")]

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple((axis.size - 1) // gap + 1 for axis, gap in zip(self.axes, self.dilation, strict=True))

    def settings(self) -> Settings:
        return {
            **window_settings(self.axes),
            **activation_settings(self.activation),
            "dilation_y": self.dilation[0],
            "dilation_x": self.dilation[1],
            "depth_multiplier": self.filters // self.channels,
            "fast_math": self.fast_math,
        }

    def compute(self, src: Array, constants: Constants) -> Array:
        """Add up one product for each position in the kernel, with the channels last."""
        weights, result = constants["weights"], np.zeros((len(src), *self.dst.shape[1:]))
        sums = result
        if self.layout == "NCHW":
            src, sums, weights = np.moveaxis(src, 1, -1), np.moveaxis(result, 1, -1), np.moveaxis(weights, -3, -1)
        if self.depthwise:
            src = src.repeat(self.filters // self.channels, -1)
        for (row, *rows), (column, *columns) in itertools.product(*map(taps, self.axes, self.dilation)):
            part, tap = src[:, rows[1], columns[1]], weights[..., row, column, :]
            sums[:, rows[0], columns[0]] += part * tap if self.depthwise else np.tensordot(part, tap, (3, 1))
        sums += constants.get("bias", 0)
        return activated(self.activation, result)

    def unsupported(self) -> str:
        pointwise = not self.depthwise and self.kernel == (1, 1) and all(axis.stride == 1 for axis in self.axes)
        padded = any(axis.padded > axis.length for axis in self.axes)
        return "padded 1x1 convolution of stride 1 in NHWC" if pointwise and padded and self.layout == "NHWC" else ""

    def check_limits(self) -> None:
        super().check_limits()
        if not self.depthwise:
            windows = self.src.shape[0], *(axis.outputs for axis in self.axes), *self.kernel, self.channels
            require_addressable("the copy of every window that ACL may make", windows, self.src.dtype.itemsize)

    def defects(self) -> Sequence[Defect[Convolution]]:
        return DEFECTS


@array_function
def conv2d(
    x: object,
    weights: object,
    bias: object = None,
    *,
    stride: Size2D | int | Sequence[int] = 1,
    pad: Padding2D | int | Sequence[int] = 0,
    dilation: Size2D | int | Sequence[int] = 1,
    layout: DataLayout | str = "NCHW",
    activation: ActivationLayerInfo | str | None = None,
    fast_math: bool = False,
    src_quantization: QuantizationInfo | None = None,
    weights_quantization: QuantizationInfo | Sequence[QuantizationInfo] | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Convolve a batch of images, by ACL's `NEConvolutionLayer`. `configure(conv2d, ...).method` says by which method.

    Args:
        x: (N, C, H, W) or (N, H, W, C), of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED).
        weights: (O, C, height, width) with "NCHW", and (O, height, width, C) with "NHWC", of the same type.
        bias: (O,). For 8-bit types it is int32, in units of the source's scale times the weights' scale.
        stride: A `Size2D`, one integer, or (width, height).
        pad: A `Padding2D`, one integer, or (left, right, top, bottom).
        dilation: Like `stride`. 1 leaves no gaps.
        layout: What the axes of `x` and of the result mean: "NCHW" or "NHWC".
        activation: A function to fuse, as for `acl_ffi.activation`. 8-bit types take only the three that clamp.
        fast_math: Let ACL choose less accurate methods: Winograd for more kernels, and bfloat16 where a CPU has it.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        weights_quantization: Likewise. For int8 weights it may be a list of O, with offset 0 (QSYMM8_PER_CHANNEL).
        dst_quantization: By default the source's.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap an argument.

    >>> conv2d(np.ones((1, 2, 3, 3), np.float32), np.ones((1, 2, 3, 3), np.float32), pad=1)[0, 0, 0]
    array([ 8., 12.,  8.], dtype=float32)
    """
    geometry, quantization = (stride, pad, dilation), (src_quantization, weights_quantization, dst_quantization)
    return _describe(x, weights, bias, geometry, layout, activation, quantization, backend, out, fast_math=fast_math)


@array_function
def depthwise_conv2d(
    x: object,
    weights: object,
    bias: object = None,
    *,
    stride: Size2D | int | Sequence[int] = 1,
    pad: Padding2D | int | Sequence[int] = 0,
    dilation: Size2D | int | Sequence[int] = 1,
    layout: DataLayout | str = "NCHW",
    activation: ActivationLayerInfo | str | None = None,
    src_quantization: QuantizationInfo | None = None,
    weights_quantization: QuantizationInfo | Sequence[QuantizationInfo] | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Convolve each channel with filters of its own, by ACL's `NEDepthwiseConvolutionLayer`.

    `weights` is (O, 1, height, width) with "NCHW", and (O, height, width, 1) with "NHWC". O is a multiple of the
    channels, and filter `o` reads channel `o // (O // C)`. The other arguments are those of `conv2d`.

    >>> depthwise_conv2d(np.ones((1, 2, 3, 3), np.float32), np.ones((4, 1, 3, 3), np.float32)).ravel()
    array([9., 9., 9., 9.], dtype=float32)
    """
    geometry, quantization = (stride, pad, dilation), (src_quantization, weights_quantization, dst_quantization)
    return _describe(x, weights, bias, geometry, layout, activation, quantization, backend, out, depthwise=True)


def _describe(
    x: object,
    weights: object,
    bias: object,
    geometry: tuple[object, object, object],
    layout: str,
    activation: object,
    quantization: tuple[object, object, object],
    backend: Choice,
    out: Array | None,
    *,
    depthwise: bool = False,
    fast_math: object = False,
) -> Call:
    x, weights, layout = as_array("x", x), as_array("weights", weights), as_layout("layout", layout).value
    (stride, pad, dilation), (src_quantization, weights_quantization, dst_quantization) = geometry, quantization
    if x.ndim != 4 or weights.ndim != 4:
        raise ArgumentError(f"x and weights must have 4 axes, not shapes {x.shape} and {weights.shape}")
    src, filters = operand("x", x, "src_quantization", src_quantization), _weights(weights, weights_quantization)
    batch, channels, *lengths = (x.shape[layout.index(letter)] for letter in "NCHW")
    count, depth, *kernel = (weights.shape[layout.index(letter)] for letter in "NCHW")
    if (depth != 1 or count % channels) if depthwise else depth != channels:
        order, rule = "OIHW" if layout == "NCHW" else "OHWI", "I = 1 and O a multiple of" if depthwise else "I ="
        raise ArgumentError(
            f"with layout {layout}, weights must be {order} with {rule} {channels}, not shape {weights.shape}"
        )
    check_product("weights", src, filters, weights.size // count)
    gaps = as_sizes("dilation", dilation, 2)
    if gaps[0] * gaps[1] > MAX_DILATION:
        raise ArgumentError(f"the width times the height of dilation must be at most {MAX_DILATION}, not {dilation}")
    axes = sliding(lengths, [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)], stride, pad)
    sizes = {"N": batch, "C": count, "H": axes[0].outputs, "W": axes[1].outputs}
    dst = requantized(src.reshaped(*(sizes[letter] for letter in layout)), "dst_quantization", dst_quantization)
    fused = None if activation is None else as_activation("activation", activation)
    if fused and src.scales and fused.function not in CLAMPS:
        raise ArgumentError(
            f"an 8-bit convolution can fuse only {', '.join(CLAMPS)}; call activation() for {fused.function}"
        )
    if depthwise:
        weights = weights[:, 0] if layout == "NCHW" else np.moveaxis(weights[..., 0], 0, -1)
        filters = replace(filters, shape=weights.shape, channel_axis=0 if layout == "NCHW" else 2)
    constants = {"weights": weights}
    if bias is not None:
        constants["bias"] = as_array("bias", bias)
        if constants["bias"].shape != (count,):
            raise ArgumentError(f"bias must have shape {(count,)}, not {constants['bias'].shape}")
    problem = Convolution(
        src=src,
        weights=filters,
        bias=None if bias is None else bias_operand("bias", constants["bias"], src, filters),
        dst=dst,
        layout=layout,
        depthwise=depthwise,
        axes=axes,
        dilation=tuple(gaps),
        activation=fused,
        fast_math=as_bool("fast_math", fast_math),
    )
    return Call(problem, x, dst.shape, backend, out, constants)


def _weights(weights: Array, quantization: object) -> Operand:
    if not isinstance(quantization, list | tuple):
        return operand("weights", weights, "weights_quantization", quantization)
    plain = operand("weights", weights, "weights_quantization", None)
    each = [requantized(plain, "weights_quantization", info) for info in quantization]
    if weights.dtype != np.int8 or len(each) != len(weights) or any(channel.offset for channel in each):
        raise ArgumentError(
            f"weights_quantization for each channel needs int8 weights, and {len(weights)} entries with offset 0"
        )
    return Operand(weights.shape, PER_CHANNEL, tuple(channel.scales[0] for channel in each))


def _as_batch_of_two(problem: Convolution, constants: Constants, prepare: Prepare) -> Run:
    sources, results = (tensor.reshaped(2, *tensor.shape[1:]) for tensor in (problem.src, problem.dst))
    both = prepare(replace(problem, src=sources, dst=results), constants)

    def run(src: Array, dst: Array) -> None:
        dst[...] = result_of(both, src.repeat(2, 0), results)[:1]

    return run


def _activating_afterwards(problem: Convolution, constants: Constants, prepare: Prepare) -> Run:
    assert problem.activation
    convolve = prepare(replace(problem, activation=None), constants)
    activate = prepare(Activation(src=problem.dst, dst=problem.dst, activation=problem.activation), {})
    return lambda src, dst: activate(result_of(convolve, src, problem.dst), dst)


def _with_a_column_of_zeros(problem: Convolution, constants: Constants, prepare: Prepare) -> Run:
    """ACL has only its GEMM methods for a kernel that is not square and has an even width."""
    weights = np.insert(constants["weights"], problem.kernel[1], 0, axis=problem.layout.index("W"))
    height, width = problem.axes
    axes = height, width._replace(size=width.size + 1, after=width.after + 1)
    wider = replace(problem, weights=problem.weights.reshaped(*weights.shape), axes=axes)
    return prepare(wider, {**constants, "weights": np.ascontiguousarray(weights)})


_BY_GEMM = Remedy("a column of zeros in the kernel makes ACL choose GEMM", _with_a_column_of_zeros)


def _may_leave_gemm(problem: Convolution) -> bool:
    """What the Winograd, FFT and direct methods all need."""
    plain = not (problem.depthwise or problem.quantized) and problem.dilation == (1, 1)
    return plain and problem.kernel != (1, 1) and all(size % 2 for size in problem.kernel)


def _is_uint8_depthwise(problem: Convolution) -> bool:
    return problem.depthwise and problem.src.data_type == "QASYMM8"


DEFECTS: tuple[Defect[Convolution], ...] = (
    MULTIPLIER_OVERFLOW,
    F16_EXPONENTIALS,
    Defect(
        "depthwise-single-row",
        TESTED_BUILDS,
        lambda p: p.depthwise and p.src.shape[0] == p.axes[0].length == 1,
        "a depthwise convolution of one image of one row reads the wrong elements",
        Remedy("the image is run as a batch of two", _as_batch_of_two),
    ),
    Defect(
        "depthwise-unit-multiplier",
        ("20.08",),
        lambda p: _is_uint8_depthwise(p) and any(abs(each - 1) < 1e-4 for each in multipliers(p)),
        "a uint8 depthwise convolution gives zeros if the result's scale is the product of the other two",
        IN_FLOAT32,
    ),
    Defect(
        "depthwise-per-channel-relu6",
        ("20.08",),
        lambda p: (
            _is_uint8_depthwise(p) and p.weights.data_type == PER_CHANNEL and p.activation and p.activation.a == 6
        ),
        "a uint8 depthwise convolution with a scale for each channel leaves out a fused clamp from 0 to 6",
        IN_FLOAT32,
    ),
    Defect(
        "winograd-wide-padding",
        ("24.11",),
        lambda p: _may_leave_gemm(p) and any(axis.stride == 1 and axis.after > axis.size for axis in p.axes),
        "if the padding on the right or at the bottom is wider than the kernel, Winograd reads past the source",
        _BY_GEMM,
    ),
    Defect(
        "large-kernel-methods",
        ("20.08",),
        lambda p: _may_leave_gemm(p) and p.kernel[0] == p.kernel[1] > 7,
        "the FFT and direct methods, which it may choose for 9x9 kernels and larger, often give wrong results",
        _BY_GEMM,
    ),
    Defect(
        "fused-function",
        ("20.08",),
        lambda p: p.activation and p.activation.function in ("soft_relu", "sqrt", "tanh"),
        "a fused `soft_relu`, `sqrt` or `tanh` has the defects of that function alone",
        Remedy("the function runs as a second operator", _activating_afterwards),
    ),
)
