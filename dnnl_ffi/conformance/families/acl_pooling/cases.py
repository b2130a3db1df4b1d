"""The cases of ACL's pooling. `src` has dims (N, C, H, W) in either layout, and pairs are (height, width)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dnnl_ffi._cases.case import ACL_POOLING, Case, Tensor
from dnnl_ffi.conformance.families.family import Draw, Source


def _case(algorithm: str, src: Tensor, kernel: Any, strides: Any = (1, 1), fill: str = "plain", **more: Any) -> Case:
    """`more` may have `route`, `padding_l`, `padding_r`, `ceil`, `exclude_padding`, `indices`, the `quantization` of
    src and dst as (scale, offset) pairs, and a `split` of the kernel's window as (dimension, parts)."""
    settings = {"algorithm": algorithm, "kernel": kernel, "strides": strides, "route": "operator"}
    return Case(ACL_POOLING, {"src": src}, settings | {name: value for name, value in more.items() if value}, fill=fill)


def _draw(draw: Draw) -> Case:
    data_type = draw.pick(*["f32"] * 5, "f16", "u8", "u8", "s8", "s8")
    quantized = data_type in ("u8", "s8")
    algorithm = draw.pick("max", "avg") if quantized else draw.pick("max", "max", "avg", "avg", "l2")
    indices = algorithm == "max" and not quantized and draw.chance(0.3)
    odd = draw.integer(1, 5), draw.integer(1, 5)
    kernel = (2, 2) if indices else draw.pick((2, 2), (3, 3), draw.pick((7, 7), odd), odd)
    left, right = ([draw.integer(0, size - 1) for size in kernel] for _ in range(2))
    # Channels and widths lie on both sides of the kernels' vector lengths.
    sizes = kernel[0] + draw.integer(0, 6), kernel[1] + draw.integer(0, draw.pick(6, 36))
    dims = draw.pick(1, 1, 2), draw.pick(1, 3, 4, 5, 9, 16, 19, 35), *sizes
    more: dict[str, Any] = {"padding_l": left, "padding_r": right} if draw.chance(0.5) else {}
    more |= {"route": draw.pick("operator", "kernel"), "ceil": draw.chance(0.25), "exclude_padding": draw.chance(0.6)}
    if more["route"] == "kernel" and draw.chance(0.5):
        more["split"] = draw.integer(0, 3), draw.pick(2, 3)
    if quantized:
        src, dst = ((draw.pick(0.25, 0.375), draw.integer(100, 140) - 128 * (data_type == "s8")) for _ in range(2))
        more["quantization"] = src, draw.pick(src, src, dst)
    strides = draw.pick((1, 1), (2, 2), (draw.integer(1, 3), draw.integer(1, 4)))
    fill = draw.pick(*["plain"] * 4, "negative", "plain" if quantized or indices else "special")
    src_tensor = Tensor(dims, data_type, draw.pick("nchw", "nhwc"))
    return _case(algorithm, src_tensor, kernel, strides, fill, indices=indices, **more)


def _corners(suite: str) -> Iterator[Case]:
    centred = (1.0, 100), (1.0, 100)
    for route in ("operator", "kernel"):
        yield _case("max", Tensor((1, 1, 1, 2), "f32", "nhwc"), (1, 1), (1, 2), ceil=True, route=route)
        yield _case("max", Tensor((1, 1, 2, 3), "f32", "nchw"), (1, 2), (1, 2), "rising", ceil=True, route=route)
        yield _case("max", Tensor((1, 1, 2, 40), "u8", "nchw"), (2, 2), (1, 3), quantization=centred, route=route)
        yield _case(
            "avg", Tensor((1, 1, 1, 2), "u8", "nchw"), (1, 2), padding_l=(0, 1), quantization=centred, route=route
        )
        yield _case(
            "max",
            Tensor((1, 1, 3, 3), "f32", "nchw"),
            (2, 2),
            fill="negative",
            padding_l=(1, 1),
            indices=True,
            route=route,
        )
    yield _case("max", Tensor((1, 1, 2, 100), "u8", "nchw"), (2, 2), (1, 3), quantization=centred)
    yield _case("max", Tensor((1, 4, 4, 16), "f32", "nchw"), (1, 5), fill="special")
    yield _case("max", Tensor((1, 4, 3, 3), "f32", "nhwc"), (2, 2), route="kernel", split=(1, 2))
    yield _case("avg", Tensor((1, 1, 8, 40), "s8", "nchw"), (3, 3), quantization=((0.3749, -124), (0.2399, -82)))
    yield _case("avg", Tensor((1, 1, 4, 20), "u8", "nchw"), (2, 2), fill="bits", quantization=((200.0, 0), (1.0, 0)))
    yield _case("avg", Tensor((1, 1, 64, 64), "f16", "nchw"), (64, 64), fill="ones")
    if suite != "smoke":
        yield _case("avg", Tensor((1, 1, 256, 256), "f32", "nhwc"), (256, 256), fill="tenths")
        yield _case("avg", Tensor((1, 1, 1, 2**18 + 1), "f32", "nchw"), (1, 2**18 + 1), fill="tenths")
    if suite == "full":
        yield _case("max", Tensor((1, 1, 1500, 1500), "f32", "nhwc"), (1500, 1500), fill="ones")


CASES = Source(name="acl", draw=_draw, counts=(150, 2500, 20000), corners=_corners)
