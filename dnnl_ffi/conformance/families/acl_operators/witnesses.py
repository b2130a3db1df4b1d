"""For each known defect of ACL's operators, a case that shows it."""

from collections.abc import Callable
from typing import Any

from dnnl_ffi._cases.case import Case, Plain
from dnnl_ffi.conformance.families.acl_operators.cases import case


def _depthwise(weights: Plain, dst_scale: float, **settings: Plain) -> Case:
    """A uint8 3x3 convolution, for which ACL 20.08 has a kernel of its own."""
    scales = {"src_quantization": (0.5, 128), "weights_quantization": weights, "dst_quantization": (dst_scale, 128)}
    return case("depthwise_conv2d", "u8", (1, 2, 6, 6), (2, 1, 3, 3), fill="near", **scales, **settings)


def _activation(name: str, fill: str) -> Case:
    return case("activation", "f32", (8, 35), fill=fill, algorithm=name)


def _pool3d(data_type: str, algorithm: str, fill: str, **settings: Plain) -> Case:
    return case("pool3d", data_type, (1, 3, 4, 5, 6), fill=fill, algorithm=algorithm, pool_size=(2, 1, 1), **settings)


def _reduce(data_type: str, algorithm: str, fill: str = "plain", **settings: Plain) -> Case:
    return case("reduce", data_type, (16, 5), fill=fill, algorithm=algorithm, axis=1, **settings)


_COARSE: dict[str, Any] = {"src_quantization": (0.3, 128), "dst_quantization": (0.05, 128)}
WITNESSES = {
    "multiplier-overflow": case("gemm", "u8", (4, 1000), (1000, 4), dst_quantization=(0.005, 0)),
    "gemm-alpha-scales-c": case("gemm", "f32", (2, 3), (3, 4), (4,), alpha=2),
    "gemm-first-row-of-c": case("gemm", "f32", (2, 3), (3, 4), (2, 4)),
    "gemm-ignores-beta": case("gemm", "f32", (2, 3), (3, 4), (2, 4), beta=2),
    "depthwise-single-row": case(
        "depthwise_conv2d", "f32", (1, 1, 4, 3), (6, 1, 1, 1), layout="NHWC", pad=[0, 0, 1, 1]
    ),
    "depthwise-unit-multiplier": _depthwise((0.25, 128), 0.125),
    "depthwise-per-channel-relu6": _depthwise([(0.25, 0)] * 2, 0.2, activation=("bounded_relu", 6)),
    "winograd-wide-padding": case("conv2d", "f32", (1, 3, 3, 16), (2, 3, 3, 16), layout="NHWC", pad=[0, 7, 0, 7]),
    "large-kernel-methods": case("conv2d", "f32", (2, 2, 5, 20), (1, 2, 9, 9), pad=[4] * 4),
    "fused-function": case("conv2d", "f32", (1, 1, 6, 6), (4, 1, 1, 1), activation=("sqrt",)),
    "pool3d-drops-nan": _pool3d("f32", "max", "special"),
    "pool3d-l2-of-zeros": _pool3d("f32", "l2", "special"),
    "requantized-pool3d": _pool3d("u8", "max", "plain", src_quantization=(0.0625, 147), dst_quantization=(0.05, 124)),
    "softmax-int8-range": case("softmax", "s8", (2, 17), src_quantization=(0.01, 0)),
    "reduce-drops-nan": _reduce("f32", "argmax", "special"),
    "quantized-sum-square": _reduce("u8", "sum_square"),
    "requantized-reduction": _reduce("u8", "min", "near", **_COARSE),
    "quantized-product-wraps": _reduce("u8", "prod", src_quantization=(1e7, 255)),
    "f16-exponentials": case("activation", "f16", (16, 64), fill="wide", algorithm="logistic"),
    "activation-drops-nan": _activation("soft_relu", "special"),
    "soft-relu-overflow": _activation("soft_relu", "wide"),
    "sqrt-at-extremes": _activation("sqrt", "plain"),
    "tanh-near-zero": case("activation", "f32", (8, 35), fill="wide", algorithm="tanh", parameters=(1, 1)),
    "requantized-bounds": case(
        "activation", "u8", (4, 16), algorithm="lu_bounded_relu", parameters=(2.5, -1), **_COARSE
    ),
    "activation-extreme-scales": case(
        "activation", "s8", (8, 35), algorithm="hard_swish", src_quantization=(1e7, 0), dst_quantization=(0.05, 14)
    ),
}
# How a defect may show besides wrong elements: by a signal, or by an exception of ACL's.
SIGNALS = {"quantized-sum-square": ("SIGSEGV", "error")}
# ACL takes its direct method only for a source of more than 10 MB and a kernel of more than 7 rows.
# 24.11 does so in NCHW, and 20.08 in NHWC.
DIRECT = {
    "NCHW": case("conv2d", "f32", (1, 1, 1600, 1600), (1, 1, 9, 9), stride=(3, 3)),
    "NHWC": case("conv2d", "f32", (1, 1600, 1600, 1), (1, 9, 9, 1), stride=(3, 3), layout="NHWC"),
}


def corners_of(call: str) -> Callable[[str], list[Case]]:
    """The witnesses that call this function, which every suite has, and the large cases."""

    def corners(suite: str) -> list[Case]:
        cases = [*WITNESSES.values(), *([] if suite == "smoke" else DIRECT.values())]
        return [each for each in cases if each.settings["call"] == call]

    return corners
