"""Matmuls as language models quantize them, with scales and zero points for each group of weights."""

import string
from collections.abc import Sequence

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import INT4, INT8, Draw
from dnnl_ffi.conformance.families.shared.draws import Fields, draw_post_ops, nonempty


def draw_case(draw: Draw) -> Case:
    return draw.pick(_decompressed, _decompressed, _grouped_int8, _grouped_int8, _microscaled)(draw)


def _decompressed(draw: Draw) -> Case:
    """Float data and integer weights."""
    data, weights = draw.pick("f32", "f32", "f32", "bf16", "bf16", "f16"), draw.pick(*INT8, *INT4)
    tensors = _tensors(draw, data, weights, draw.pick(data, "f32"))
    attributes = nonempty(
        post_ops=draw.chance(0.2) and draw_post_ops(draw, tensors["dst"].dims, ("Eltwise", "Sum")),
        scales=draw.chance(0.9) and {"weights": _of_weights(draw, tensors, "f32", "f32", "bf16", "f16")},
        zero_points=draw.chance(0.5) and {"weights": _of_weights(draw, tensors, "s32", "s8", weights)},
        fpmath_mode=draw.pick(None, "bf16" if data == "f32" else data),
        apply_to_int=True,
    )
    return Case("Matmul", tensors, attributes=attributes)


def _grouped_int8(draw: Draw) -> Case:
    """8-bit data, with a scale for each row or for each group within a row."""
    weights = draw.pick("s8", "s8", "u8", *INT4)
    tensors = _tensors(draw, draw.pick(*INT8), weights, draw.pick("f32", "f32", "bf16"))
    *_, rows, depth = axes = range(len(tensors["src"].dims))
    of_src = draw.pick(_factor([]), _factor([rows]), _factor([rows, depth], (1, 32)), _factor(axes, (1, 32), "f16"))
    scales = nonempty(src=draw.chance(0.7) and of_src, weights=_of_weights(draw, tensors, "f32", "f32", "bf16", "f16"))
    scales |= nonempty(dst=draw.chance(0.15) and _factor(draw.pick([], [depth])))
    points = nonempty(
        src=draw.chance(0.3) and draw.pick(_factor([]), _factor([rows, depth], (1, 32))),
        weights=draw.chance(0.5) and _of_weights(draw, tensors, "s32", "s8", weights),
    )
    reductions = "weights" in points and draw.chance(0.3) and {"src": _factor(axes, (1, 32))}
    attributes = nonempty(scales=scales, zero_points=points, precomputed_reductions=reductions)
    return Case("Matmul", tensors, attributes=attributes)


def _microscaled(draw: Draw) -> Case:
    """The MX formats, and NVFP4. A narrow dst gets scales that the kernel works out."""
    narrow, group, scale_type, mode = draw.pick(
        *[(name, 32, "e8m0", "dynamic_mx") for name in ("f8_e4m3", "f8_e5m2", "f4_e2m1")],
        ("f4_e2m1", 16, "f8_e4m3", "dynamic_fp"),
    )
    data = draw.pick(narrow, "f32")  # few CPUs have kernels for narrow inputs
    tensors = _tensors(draw, data, data, narrow if data == "f32" else draw.pick("f32", "bf16", narrow))
    axes = range(len(tensors["src"].dims))
    scales = {"src": _factor(axes, (1, group), scale_type), "weights": _factor(axes, (group, 1), scale_type)}
    of_dst = scales["src"] | {"quantization_mode": mode}
    has_groups = tensors["dst"].data_type == narrow and tensors["dst"].dims[-1] % group == 0
    scales = (scales if data == narrow else {}) | ({"dst": of_dst} if has_groups else {})
    return Case("Matmul", tensors, attributes=nonempty(scales=scales))


def _tensors(draw: Draw, src: str, weights: str, dst: str) -> dict[str, Tensor]:
    m, k, n = draw.pick(1, 1, 2, 5, 17, 40), draw.pick(64, 128, 192), draw.pick(2, 18, 32, 32, 64, 96, 130)
    batch, weights_batch = draw.pick(((), ()), ((), ()), ((), ()), ((3,), (1,)), ((2,), (2,)))
    plain = string.ascii_lowercase[: len(batch) + 2]
    tensors = {
        "src": Tensor((*batch, m, k), src),
        "weights": Tensor((*weights_batch, k, n), weights, draw.pick("any", plain, plain[:-2] + plain[:-3:-1])),
        "dst": Tensor((*batch, m, n), dst),
    }
    return tensors | ({"bias": Tensor((*[1] * len(batch), 1, n))} if draw.chance(0.3) else {})


def _of_weights(draw: Draw, tensors: dict[str, Tensor], *data_types: str) -> Fields:
    """One value, one for each column, or one for each group of weights."""
    *_, depth, columns = axes = range(len(tensors["weights"].dims))
    data_type, width = draw.pick(*data_types), 16 if tensors["weights"].dims[-1] % 16 == 0 and draw.chance(0.2) else 1
    if draw.chance(0.55):
        return _factor(draw.pick([depth, columns], axes), (draw.pick(32, 64), width), data_type)
    return _factor([columns] if data_type in INT4 or draw.chance(0.6) else [], (), data_type)


def _factor(axes: Sequence[int], groups: Sequence[int] = (), data_type: str | None = None) -> Fields:
    """The fields of a `PerCall`. The usual types are left out, so that older builds can run the case."""
    return {"axes": list(axes), **nonempty(groups=groups, data_type=data_type not in ("f32", "s32") and data_type)}
