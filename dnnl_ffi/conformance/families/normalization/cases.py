"""The cases of the normalizations, and their data. `kind` is "Batch", "Layer" or "Group"."""

from collections.abc import Iterator

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Normalization
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.normalization.reference import view_of
from dnnl_ffi.conformance.families.shared import draws
from dnnl_ffi.conformance.families.shared.draws import CHANNELS, FLOATS, Fields, nonempty


def draw_case(kind: str, draw: Draw, given_dims: tuple[int, ...] = ()) -> Case:
    dims, backward = given_dims or draws.draw_dims(draw, 3 if kind == "Group" else 2), draw.chance(0.35)
    data_type = draw.pick(*FLOATS, *(() if backward else ("s8", "s8") if kind == "Batch" else INT8 * 2))
    flags = [flag for flag in ("use_scale", "use_shift", "use_global_stats") if draw.chance(0.45)]
    settings: Fields = {"epsilon": draw.pick(1e-5, 1e-3, 0.25)}
    layout: str | None = draws.draw_layout(draw, len(dims))
    if kind == "Batch":
        flags += draw.pick([], [], [], ["fuse_norm_relu"], ["fuse_norm_relu"], ["fuse_norm_add_relu"])
        if data_type == "s8":
            flags.append("use_global_stats")
    elif kind == "Layer":
        dims = given_dims or (*(min(size, 9) for size in dims[:-1]), draw.pick(*CHANNELS, 130, 768))
        layout = draw.pick(None, None, None, draws.plain_layouts(len(dims))[1], "bac" if len(dims) == 3 else None)
        flags += ["rms_norm"] if draw.chance(0.15) else []
    else:
        settings["groups"] = draw.pick(*(groups for groups in range(1, dims[1] + 1) if dims[1] % groups == 0))
    settings["flags"] = sorted(set(flags))
    tensors, op = {"src": Tensor(dims, data_type, layout)}, f"{kind}NormalizationForward"
    fill = draws.draw_fill(draw, data_type)
    if backward:
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        # oneDNN documents backward_data only without a scale and a shift.
        only_data = not {"use_scale", "use_shift"} & set(flags) and draw.chance(0.5)
        more, backward_op = nonempty(prop_kind=only_data and "backward_data"), f"{kind}NormalizationBackward"
        return Case(op, tensors, settings, backward=backward_op, backward_settings=more, in_place=in_place, fill=fill)
    attributes: Fields = {}
    if data_type in FLOATS and draw.chance(0.5):
        settings["prop_kind"] = "forward_training"
    elif kind == "Batch" and not any(flag.startswith("fuse") for flag in flags) and draw.chance(0.5):
        attributes = {"post_ops": [{"kind": "Eltwise", "algorithm": "relu", "alpha": draw.pick(0.0, 0.25)}]}
    elif kind != "Batch":
        tensors["dst"] = Tensor(dims, draw.pick(data_type, data_type, "f32", *INT8), layout)
        divisors = {role: 16 if role == "dst" else 1 for role, tensor in tensors.items() if tensor.data_type in INT8}
        attributes = nonempty(
            post_ops=draw.chance(0.3) and draws.draw_post_ops(draw, dims),
            scales={role: draws.draw_scale(draw) / divisors[role] for role in divisors if draw.chance(0.7)},
        )
    in_place = {"dst": "src"} if "dst" not in tensors and draw.chance(0.2) else {}
    return Case(op, tensors, settings, attributes, in_place=in_place, fill=fill)


def corners(kind: str, suite: str) -> Iterator[Case]:
    """A mean far larger than the deviation, and tensors large enough to be split between threads."""
    op, groups = f"{kind}NormalizationForward", {"groups": 4} if kind == "Group" else {}
    settings = {"flags": ["use_scale", "use_shift"], "prop_kind": "forward_training", **groups}
    for layout in ("abc", "acb", "aBc16b"):
        yield Case(op, {"src": Tensor((2, 16, 24), "f32", layout)}, settings, fill="offset")
        for backward in () if suite == "smoke" else (None, f"{kind}NormalizationBackward"):
            yield Case(op, {"src": Tensor((4, 48, 400), "f32", layout)}, settings, backward=backward)


def fill(problem: Normalization, data: DataGenerator) -> Arrays:
    """Each set of elements that is normalized together has its own mean and spread, so a mix-up between sets shows."""
    view, arrays = view_of(problem), data.numbers()
    spread, centre = (data.rng.integers(1, 5, view.shape_of("mean")) for _ in range(2))
    src = arrays["src"].reshape(view.shape) * spread + centre + (1000 if data.style == "offset" else 0)
    arrays["src"] = src.reshape(problem.src.dims)
    if "variance" in arrays:
        arrays["variance"] = data.rng.uniform(0.5, 9, arrays["variance"].shape)
    if "scale" in arrays:
        arrays["scale"] = data.nonzero("scale")
    if "shift" in arrays:
        arrays["shift"] = data.rng.uniform(-3, 3, arrays["shift"].shape)
    return arrays
