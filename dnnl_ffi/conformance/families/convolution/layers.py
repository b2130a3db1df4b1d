"""Large convolutions and deconvolutions: the layers of real networks, and any geometry at a moderate size."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.convolution.cases import Axis, case_of, draw_pass, result_size
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.families.shared.draws import Fields
from dnnl_ffi.conformance.families.shared.networks import SLOW_KERNELS, Dims, cropped, draw_batch, draw_limit, draw_size
from dnnl_ffi.conformance.families.shared.variations import draw_until


class Layer(NamedTuple):
    inputs: int
    outputs: int
    sizes: Dims
    kernel: int | Dims
    stride: int = 1
    padding: int | None = None
    """By default, half the window."""
    groups: int = 1
    dilation: int = 0


_LAYERS = {
    "Convolution": (
        # ResNet-50 and ResNeXt-50
        Layer(3, 64, (224, 224), 7, 2),
        Layer(64, 64, (56, 56), 3),
        Layer(64, 256, (56, 56), 1),
        Layer(128, 128, (56, 56), 3, 2),
        Layer(512, 1024, (28, 28), 1, 2),
        Layer(256, 256, (14, 14), 3),
        Layer(2048, 512, (7, 7), 1),
        Layer(512, 512, (7, 7), 3),
        Layer(256, 256, (28, 28), 3, groups=32),
        # MobileNetV2, EfficientNet-B0 and ConvNeXt-T
        Layer(144, 144, (56, 56), 3, 2, groups=144),
        Layer(144, 24, (56, 56), 1),
        Layer(672, 672, (14, 14), 5, groups=672),
        Layer(1152, 48, (1, 1), 1),
        Layer(384, 384, (14, 14), 7, groups=384),
        # AlexNet, Inception v3 and the patches of ViT-B/16
        Layer(3, 96, (227, 227), 11, 4, 0),
        Layer(96, 256, (27, 27), 5, groups=2),
        Layer(160, 192, (17, 17), (1, 7)),
        Layer(160, 160, (17, 17), (7, 1)),
        Layer(3, 768, (224, 224), 16, 16, 0),
        # YOLOv5, DeepLabv3 and Stable Diffusion
        Layer(3, 32, (640, 640), 6, 2, 2),
        Layer(256, 255, (40, 40), 1),
        Layer(320, 256, (33, 33), 3, dilation=11),
        Layer(320, 320, (32, 32), 3),
        Layer(320, 4, (64, 64), 3),
        # C3D and V-Net
        Layer(128, 256, (8, 14, 14), 3),
        Layer(16, 32, (32, 32, 32), 2, 2, 0),
        # wav2vec 2.0, Whisper, Conformer, WaveNet and Deep Speech 2
        Layer(1, 512, (16000,), 10, 5, 0),
        Layer(512, 512, (799,), 3, 2, 0),
        Layer(192, 192, (49,), 128, groups=4),
        Layer(80, 384, (3000,), 3),
        Layer(256, 256, (250,), 31, groups=256),
        Layer(64, 128, (2000,), 2, dilation=255),
        Layer(1, 32, (161, 200), (41, 11), 2),
    ),
    "Deconvolution": (
        # DCGAN and CycleGAN
        Layer(100, 512, (1, 1), 4, 1, 0),
        Layer(512, 256, (8, 8), 4, 2, 1),
        Layer(256, 128, (16, 16), 4, 2, 1),
        Layer(128, 3, (32, 32), 4, 2, 1),
        Layer(256, 128, (64, 64), 3, 2),
        # U-Net, Mask R-CNN, FCN, FSRCNN and FlowNet
        Layer(1024, 512, (14, 14), 2, 2, 0),
        Layer(256, 256, (14, 14), 2, 2, 0),
        Layer(21, 21, (28, 28), 16, 8, 4),
        Layer(64, 64, (64, 64), 4, 2, 1, groups=64),
        Layer(56, 1, (96, 96), 9, 3),
        Layer(770, 128, (12, 16), 4, 2, 1),
        # 3D U-Net and 3D-GAN
        Layer(128, 64, (8, 8, 8), 2, 2, 0),
        Layer(256, 128, (4, 4, 4), 4, 2, 1),
        # HiFi-GAN and Conv-TasNet
        Layer(512, 256, (32,), 16, 8, 4),
        Layer(128, 64, (2048,), 4, 2, 1),
        Layer(512, 1, (1999,), 16, 8, 0),
    ),
}
_INFERENCE_ELEMENTS = 2**18
_MAX_ELEMENTS = 2**17  # in each tensor of a problem of any geometry
_MAX_PRODUCTS = 2**26


def inference(op: str, suite: str) -> Iterator[Case]:
    """Every layer as a framework runs it: with a bias and the library's own layouts, in f32 and quantized."""
    for layer in () if suite == "smoke" else _LAYERS[op]:
        (groups, outputs, inputs), axes, batch = _geometry(layer, op, 1, _INFERENCE_ELEMENTS)
        sizes, results, kernel, strides, dilation, left, right = zip(*axes, strict=True)
        settings = {"strides": strides, "dilation": dilation, "padding_l": left, "padding_r": right}
        for src_type, weights_type in (("f32", "f32"), ("u8", "s8")):
            tensors = {
                "src": Tensor((batch, layer.inputs, *sizes), src_type, "any"),
                "weights": Tensor((*([groups] if groups else []), outputs, inputs, *kernel), weights_type, "any"),
                "dst": Tensor((batch, layer.outputs, *results), "f32", "any"),
                "bias": Tensor((layer.outputs,)),
            }
            yield Case(f"{op}Forward", tensors, settings, skipped_kernels=SLOW_KERNELS)


def draw_layer(op: str, draw: Draw) -> Case:
    widths, axes, batch = _geometry(draw.pick(*_LAYERS[op]), op, draw_batch(draw), draw_limit(draw))
    case = case_of(op, draw, *draw_pass(draw), widths, axes, batch)
    # A deconvolution that wraps a convolution applies the zero point of src in scalar loops, which take minutes.
    is_slow = op == "Deconvolution" and "src" in cast(Fields, case.attributes.get("zero_points", {}))
    return replace(case, skipped_kernels=("conv:any",)) if is_slow else case


def _geometry(layer: Layer, op: str, batch: int, limit: int) -> tuple[Dims, list[Axis], int]:
    """The widths, axes and batch that `case_of` takes, for activations of at most about `limit` elements."""
    transposed = op == "Deconvolution"
    rank, stride = len(layer.sizes), layer.stride
    kernels = (layer.kernel,) * rank if isinstance(layer.kernel, int) else layer.kernel
    # Counted in the larger of src and dst, for each position of src.
    channels = max(layer.inputs, layer.outputs * stride**rank if transposed else layer.outputs // stride**rank)
    batch, _, *sizes = cropped((batch, channels, *layer.sizes), (0, 2), limit)
    axes: list[Axis] = []
    for size, kernel in zip(sizes, kernels, strict=True):
        padding = (kernel - 1) * (layer.dilation + 1) // 2 if layer.padding is None else layer.padding
        window = kernel, stride, layer.dilation, padding, padding
        size = size if transposed else max(size, kernel)
        axes.append((size, result_size(size, *window, transposed), *window))
    groups = layer.groups
    return (groups if groups > 1 else 0, layer.outputs // groups, layer.inputs // groups), axes, batch


def draw_shape(op: str, draw: Draw) -> Case:
    """Unlike the small cases, these have long windows, strides that skip elements, and padding of any width."""

    def draw_case(draw: Draw) -> Case:
        rank, groups = draw.pick(1, 2, 2, 2, 3), draw.pick(0, 0, 0, draw_size(draw, 8), -1)
        channels = (groups, draw_size(draw, 600), draw_size(draw, 600)) if groups >= 0 else (draw_size(draw, 600), 1, 1)
        axes = [_draw_axis(draw, (1000, 128, 24)[rank - 1], op == "Deconvolution") for _ in range(rank)]
        return case_of(op, draw, *draw_pass(draw), channels, axes, draw.pick(1, 1, 2, draw_size(draw, 32)))

    return draw_until(draw_case, draw, _is_moderate)


def _draw_axis(draw: Draw, largest: int, transposed: bool) -> Axis:
    while True:
        size, kernel = draw_size(draw, largest), draw.pick(1, 1, 2, 3, 3, draw_size(draw, 8), draw_size(draw, largest))
        stride, dilation = draw.pick(1, 1, 1, 2, 2, draw_size(draw, 8)), draw.pick(0, 0, 0, 0, draw_size(draw, 8))
        span = (kernel - 1) * (dilation + 1) + 1
        any_padding = draw.integer(0, span + 1), draw.integer(1 - stride, span + 1)
        window = kernel, stride, dilation, *draw.pick((0, 0), (span // 2, (span - 1) // 2), any_padding)
        if (result := result_size(size, *window, transposed)) > 0:
            return size, result, *window


def _is_moderate(case: Case) -> bool:
    src, weights, dst = (case.tensors[role].dims for role in ("src", "weights", "dst"))
    positions = max(math.prod(dims) // dims[1] for dims in (src, dst))
    return max(map(math.prod, (src, weights, dst))) <= _MAX_ELEMENTS and positions * math.prod(weights) <= _MAX_PRODUCTS
