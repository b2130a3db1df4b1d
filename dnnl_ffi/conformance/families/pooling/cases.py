"""The cases of pooling, and their data."""

from collections.abc import Iterator, Sequence

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.problems import Pooling
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared.draws import draw_post_ops

_FLOATS = ("f32",) * 8 + ("bf16", "f16")
_LAYOUTS = ("nc{}", "n{}c", "n{}c", "nC{}8c", "nC{}16c")
# The kernel, stride and padding in ResNet, VGG, AlexNet, Inception and its side branch, and YOLOv5.
_WINDOWS = ((3, 2, 1), (2, 2, 0), (3, 2, 0), (3, 1, 1), (5, 3, 0), (5, 1, 2))


def draw_case(draw: Draw) -> Case:
    rank, kind = draw.pick(1, 2, 2, 2, 3), _draw_kind(draw)
    dilated = draw.chance(0.2)
    axes = [_draw_axis(draw, rank, dilated) for _ in range(rank)]
    batch, channels = draw.pick(1, 1, 2, 3, 5), draw.pick(1, 3, 7, 8, 9, 16, 17, 31, 32, 35, 67 if rank < 3 else 4)
    return _case(draw, kind, batch, channels, axes)


def draw_layer(draw: Draw, dims: tuple[int, ...]) -> Case:
    """The window is a common one, or covers as much of the image as a global pooling does."""
    batch, channels, *sizes = dims
    window, axes = draw.pick(*_WINDOWS, None), []
    for size in sizes:
        kernel, stride, padding = window if window and window[0] <= size else (min(size, 56), min(size, 56), 0)
        axes.append((size, (size + 2 * padding - kernel) // stride + 1, kernel, stride, 0, padding, padding))
    return _case(draw, _draw_kind(draw), batch, channels, axes)


def _draw_kind(draw: Draw) -> tuple[bool, str, str]:
    """Whether it is a backward pass, the algorithm and the data type."""
    backward, algorithm = draw.chance(0.3), draw.pick("max", "max", "avg_include_padding", "avg_exclude_padding")
    return backward, algorithm, draw.pick(*_FLOATS, *(() if backward else ("s8", "s8", "u8", "u8", "s32")))


def _case(draw: Draw, kind: tuple[bool, str, str], batch: int, channels: int, axes: Sequence[Sequence[int]]) -> Case:
    (backward, algorithm, data_type), rank = kind, len(axes)
    sizes, outputs, kernel, strides, dilation, left, right = zip(*axes, strict=True)
    dims = (batch, channels, *sizes)
    layout = draw.pick(*_LAYOUTS).format("dhw"[-rank:])
    tensors = {"src": Tensor(dims, data_type, layout)}
    settings = {"kernel": kernel, "strides": strides, "dilation": dilation, "padding_l": left, "padding_r": right}
    if not backward and draw.chance(0.2):
        dst_type = draw.pick("s8", "u8", "f32") if data_type in INT8 else data_type
        dst_layout = draw.pick(layout, layout, draw.pick(*_LAYOUTS).format("dhw"[-rank:]))
        tensors["dst"] = Tensor((*dims[:2], *outputs), dst_type, dst_layout)
    training = {"prop_kind": "forward_training"} if data_type in _FLOATS and draw.chance(0.3) else {}
    fill = draw.pick("plain", "plain", "plain", "negative", "special" if data_type in _FLOATS else "extreme")
    fused = fill == "plain" and not backward and not training and draw.chance(0.2)
    return Case(
        "PoolingForward",
        tensors,
        {"algorithm": algorithm, **settings, **training},
        {"post_ops": draw_post_ops(draw, (*dims[:2], *outputs))} if fused else {},
        backward="PoolingBackward" if backward else None,
        fill="plain" if backward or (data_type == "s32" and fill == "extreme") else fill,
    )


def _draw_axis(draw: Draw, rank: int, dilated: bool) -> tuple[int, ...]:
    """The sizes of src and dst, then kernel, stride, dilation and both paddings. Every window holds an element."""
    while True:
        size, kernel = draw.integer(1, (40, 14, 6)[rank - 1]), draw.pick(1, 2, 2, 3, 3, 4, 5 if rank < 3 else 2)
        stride, dilation = draw.pick(1, 1, 2, 2, 3, 4), draw.integer(0, 2) if dilated else 0
        span = (kernel - 1) * (dilation + 1) + 1
        left, right = (draw.integer(0, span - 1) if draw.chance(0.5) else 0 for _ in range(2))
        starts = range(-left, size + right - span + 1, stride)
        if starts and all(any(0 <= at < size for at in range(start, start + span, dilation + 1)) for start in starts):
            return size, len(starts), kernel, stride, dilation, left, right


def corners(suite: str) -> Iterator[Case]:
    no_output = {"src": Tensor((1, 2, 1), "f32", "nwc"), "dst": Tensor((1, 2, 0), "f32", "nwc")}
    yield Case("PoolingForward", no_output, {"algorithm": "max", "kernel": 2, "strides": 1})
    for algorithm in ("max", "avg_exclude_padding"):
        for layout in ("nchw", "nhwc", "nChw8c"):
            no_images, image = (
                {"src": Tensor((0, 8, 4, 4), "f32", layout)},
                {"src": Tensor((1, 9, 18, 18), "f32", layout)},
            )
            yield Case("PoolingForward", no_images, {"algorithm": algorithm, "kernel": 2, "strides": 2})
            for backward in (None, "PoolingBackward"):
                for kernel in ((15, 17), (16, 16)):  # past 255 elements in a window, the workspace changes its type
                    settings = {"algorithm": algorithm, "kernel": kernel, "strides": 1}
                    yield Case("PoolingForward", image, settings, backward=backward)


def fill(problem: Pooling, data: DataGenerator) -> Arrays:
    src = data.tensors["src"]
    if data.style == "channels":  # one value for each channel, which takes no memory however large src is
        return {"src": np.arange(1.0, src.dims[1] + 1).reshape(-1, *[1] * len(problem.kernel))}
    if data.style == "extreme":
        limits = np.iinfo(dtype_of(src.data_type))
        choices = [2**30 + 1, 2**30 + 3] if src.data_type == "s32" else [limits.min, limits.max, limits.max - 1]
        return {"src": data.rng.choice(np.array(choices, np.float64), src.dims)}
    values = data.integers("src", 100)
    if data.style == "negative" and src.data_type != "u8":  # shows a maximum that counts padding as 0
        values = -1 - np.abs(values)
    if data.style == "special":
        special = data.rng.choice([np.nan, np.inf, -np.inf, -np.inf], src.dims)
        values = np.where(data.rng.random(src.dims) < 0.1, special, values)
    return {"src": values}
