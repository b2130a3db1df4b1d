"""The cases of convolution and deconvolution."""

from collections.abc import Iterator, Sequence

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.families.shared.draws import draw_fill, eltwise, nonempty, plain_layouts
from dnnl_ffi.conformance.families.shared.weighted import Types, draw_attributes, draw_types

Axis = tuple[int, ...]  # the sizes of src and dst, then kernel, stride, dilation and both paddings

_CHANNELS = (1, 3, 4, 8, 8, 9, 16, 16, 17, 32, 35)


def draw_case(op: str, draw: Draw) -> Case:
    rank, (backward, types) = draw.pick(1, 2, 2, 2, 3), draw_pass(draw)
    shape = draw.pick("dense", "dense", "dense", "pointwise", "grouped", "depthwise")
    if shape == "depthwise":
        groups, outputs, inputs = draw.pick(3, 8, 16, 19, 32), 1, 1
    elif shape == "grouped":
        groups, outputs, inputs = draw.pick(1, 2, 3), draw.pick(*_CHANNELS[:-2]), draw.pick(*_CHANNELS[:-2])
    else:
        groups, outputs, inputs = 0, draw.pick(*_CHANNELS), draw.pick(*_CHANNELS)
    dilated = draw.chance(0.25)
    axes = [_draw_axis(draw, rank, shape == "pointwise", dilated, op == "Deconvolution") for _ in range(rank)]
    return case_of(op, draw, backward, types, (groups, outputs, inputs), axes, draw.pick(1, 1, 2, 3))


def draw_pass(draw: Draw) -> tuple[str | None, Types]:
    """Which gradient to test, if any, and the data types."""
    backward = draw.pick(None, None, None, None, "Data", "Weights")
    return backward, draw_types(draw, bool(backward))


def case_of(
    op: str, draw: Draw, backward: str | None, types: Types, widths: Sequence[int], axes: Sequence[Axis], batch: int
) -> Case:
    """`widths` are the groups, or 0 for weights without that axis, and the output and input channels of each group."""
    groups, outputs, inputs = widths
    sizes, results, kernel, strides, dilation, left, right = zip(*axes, strict=True)
    channels = max(groups, 1) * outputs
    plain, channels_last = plain_layouts(len(axes) + 2)
    layout = draw.pick("any", "any", "any", channels_last, channels_last, plain)
    weights = (*([groups] if groups else []), outputs, inputs, *kernel)
    tensors = {
        "src": Tensor((batch, max(groups, 1) * inputs, *sizes), types.src, layout),
        "weights": Tensor(weights, types.weights, "any" if draw.chance(0.9) else None),
        "dst": Tensor((batch, channels, *results), types.dst, layout),
    }
    if draw.chance(0.5):
        tensors["bias"] = Tensor((channels,), types.bias)
    settings = {"strides": strides, "dilation": dilation, "padding_l": left, "padding_r": right}
    if backward:
        fill = draw_fill(draw, types.src)
        return Case(f"{op}Forward", tensors, settings, backward=f"{op}Backward{backward}", fill=fill)
    channel_axes = (0, 1) if groups else (0,)
    attributes, fill = draw_attributes(draw, types, tensors["dst"].dims, channel_axes, channels, ("src", "dst"))
    return Case(f"{op}Forward", tensors, settings, attributes, fill=fill)


def _draw_axis(draw: Draw, rank: int, pointwise: bool, dilated: bool, transposed: bool) -> Axis:
    while True:
        size = draw.integer(1, (36, 11, 5)[rank - 1])
        kernel = 1 if pointwise else draw.pick(1, 2, 3, 3, 3, 5 if rank < 3 else 2)
        stride, dilation = draw.pick(1, 1, 1, 2, 2, 3), draw.integer(0, 2) if dilated else 0
        span = (kernel - 1) * (dilation + 1) + 1
        left, right = draw.pick((0, 0), (span // 2,) * 2, (draw.integer(0, span - 1), draw.integer(0, span - 1)))
        if (result := result_size(size, kernel, stride, dilation, left, right, transposed)) > 0:
            return size, result, kernel, stride, dilation, left, right


def result_size(size: int, kernel: int, stride: int, dilation: int, left: int, right: int, transposed: bool) -> int:
    spare = left + right - (kernel - 1) * (dilation + 1) - 1
    return (size - 1) * stride - spare if transposed else (size + spare) // stride + 1


def corners(suite: str) -> Iterator[Case]:
    def case(src: tuple[int, ...], weights: tuple[int, ...], backward: str | None = None, **settings: object) -> Case:
        tensors = {"src": Tensor(src, "f32", "any"), "weights": Tensor(weights, "f32", "any")}
        return Case("ConvolutionForward", tensors, settings, backward=backward and f"ConvolutionBackward{backward}")

    int8 = {"src": Tensor((1, 4, 1, 1), "u8", "any"), "weights": Tensor((1, 4, 1, 1), "s8", "any")}
    yield Case("ConvolutionForward", int8 | {"dst": Tensor((1, 1, 1, 1), "s32", "any")}, fill="extreme")
    yield case((0, 8, 5, 5), (8, 8, 3, 3))
    for algorithm in ("auto", "winograd"):
        yield case((2, 32, 10, 10), (32, 32, 3, 3), padding_l=1, algorithm=algorithm)
    for backward in () if suite == "smoke" else (None, "Data", "Weights"):  # layers of real networks
        yield case((1, 3, 64, 64), (64, 3, 7, 7), backward, strides=2, padding_l=3)
        yield case((1, 64, 14, 14), (64, 64, 3, 3), backward, padding_l=1)
        yield case((2, 256, 14, 14), (128, 256, 1, 1), backward, strides=2)
        yield case((2, 96, 28, 28), (96, 1, 1, 3, 3), backward, strides=2, padding_l=1)


def draw_fused_depthwise(draw: Draw) -> Case:
    """A 1x1 convolution with a depthwise one as its post-op, as in MobileNet."""
    src, weights, between = draw.pick(("f32",) * 3, ("f32",) * 3, ("bf16",) * 3, ("u8", "s8", "u8"), ("u8", "s8", "s8"))
    batch, inputs, channels = draw.pick(1, 2), draw.pick(*_CHANNELS), draw.pick(8, 16, 19, 32, 64)
    sizes = draw.integer(3, 12), draw.integer(3, 12)
    if draw.chance(0.07):  # one kernel does both only if the result in between is too large for the caches
        batch, channels, sizes = 2, 64, (96, 112)
    layout, has_bias = draw.pick("any", "any", "acdb"), draw.chance(0.6)
    tensors = {
        "src": Tensor((batch, inputs, *sizes), src, layout),
        "weights": Tensor((channels, inputs, 1, 1), weights, "any"),
        "dst": Tensor((batch, channels, *sizes), between, layout),
    } | ({"bias": Tensor((channels,))} if has_bias else {})
    types = {"weights_data_type": weights, "dst_data_type": draw.pick(between, "f32")}
    depthwise = nonempty(kind="Depthwise", stride=draw.pick(1, 2), bias_data_type=has_bias and "f32", **types)
    before, after = ([eltwise("relu", 0.0, 0.0)] if draw.chance(0.5) else [] for _ in range(2))
    axes = {"weights": [0], "dst": [], "depthwise_weights": [0, 1], "depthwise_dst": []}
    scales = {role: {"axes": axes[role]} for role in axes if src == "u8" and draw.chance(0.4)}
    return Case(
        "ConvolutionForward", tensors, attributes=nonempty(post_ops=[*before, depthwise, *after], scales=scales)
    )
