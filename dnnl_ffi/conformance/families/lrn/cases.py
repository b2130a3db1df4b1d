"""The cases of local response normalization."""

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.families.shared.draws import FLOATS, draw_dims, draw_layout


def draw_case(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    # The fast kernels are for layers like AlexNet's: images, whole vectors of channels, size 5 and beta 0.75.
    common = bool(dims) or draw.chance(0.6)
    image = (draw.integer(1, 3), draw.pick(8, 16, 32, 48), draw.integer(1, 9), draw.integer(1, 9))
    dims = dims or (image if common else draw_dims(draw, 2))
    settings = {
        "algorithm": draw.pick("across_channels", "across_channels", "within_channel"),
        "local_size": draw.pick(5, 5, 3) if common else draw.integer(1, 7),
        "alpha": draw.pick(1e-4, 0.125, 1.0),
        "beta": 0.75 if common else draw.pick(0.75, 0.5, 1.0, 1.3),
        "k": draw.pick(1.0, 2.0),
        "prop_kind": draw.pick("forward_inference", "forward_training"),
    }
    src = Tensor(dims, draw.pick(*FLOATS), draw_layout(draw, len(dims)))
    return Case("LrnForward", {"src": src}, settings, backward="LrnBackward" if draw.chance(0.4) else None)
