"""Streams that every family gets: its own small cases, called in the other ways in which programs call them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from string import ascii_lowercase
from typing import Any, TypeVar

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import LONG_MANTISSAS, Draw, Family, Stream
from dnnl_ffi.conformance.families.shared.addresses import dense_strides
from dnnl_ffi.conformance.families.shared.draws import plain_layouts

T = TypeVar("T")
Drawer = Callable[[Draw], Case]

_THREADS = (1, 1, 3, 3, 4, 7, 16, 32)
_EARLIER_CASES = 4  # in a sequence
_VIEWED = ("src", "dst", "attention")  # how the roles start that programs pass as views. Libraries lay out weights.


def streams(family: Family[Any]) -> list[Stream]:
    """Their sizes follow the family's own, up to a limit."""
    count = min(family.counts[1], 800) // 10
    variations = [
        ("threads", _threaded, count),
        ("unit axes", _unit_axes, 3 * count),
        ("slices", _sliced, count),
        ("cache", _late, count),
    ]
    return [Stream(name, partial(vary, family.draw), (0, size, 8 * size)) for name, vary, size in variations]


def views(name: str, draw_case: Drawer, count: int) -> Stream:
    """More cases with unusual strides on their axes of size 1, for a kind of case that the family seldom draws."""
    return Stream(name, partial(_unit_axes, draw_case), (0, count, 8 * count))


def sliced_operands(draw_case: Drawer) -> Stream:
    """For a family that has binary post-ops: their tensors are slices of larger ones."""

    def post_ops(case: Case) -> Any:
        return case.attributes.get("post_ops", ())

    def draw_sliced(draw: Draw) -> Case:
        case = draw_until(draw_case, draw, lambda case: any("src1" in each for each in post_ops(case)))
        chain = [
            each | {"src1": _slice_of_larger(each["src1"], draw)} if "src1" in each else each for each in post_ops(case)
        ]
        return replace(case, attributes={**case.attributes, "post_ops": chain})

    return Stream("sliced operands", draw_sliced, (0, 20, 160))


def math_modes(draw_case: Drawer) -> Stream:
    """Cases in f32 that allow narrower arithmetic, which changes the choice of kernels even where the CPU has none."""

    def draw_relaxed(draw: Draw) -> Case:
        case = draw_until(draw_case, draw, lambda case: {each.data_type for each in case.tensors.values()} == {"f32"})
        return replace(case, attributes={**case.attributes, "fpmath_mode": draw.pick("bf16", "f16", "tf32", "any")})

    return Stream("math modes", draw_relaxed, (0, 4, 32))


def gradients(draw_case: Drawer) -> Stream:
    """Backward passes in bf16, for a family that has them, on data whose sums are exact in f32 but not in bf16."""

    def draw_gradient(draw: Draw) -> Case:
        case = draw_until(draw_case, draw, is_bf16_gradient)
        return replace(case, fill=LONG_MANTISSAS)

    return Stream("gradients", draw_gradient, (0, 30, 240))


def is_bf16_gradient(case: Case) -> bool:
    return bool(case.backward) and "src" in case.tensors and case.tensors["src"].data_type == "bf16"


def draw_until(draw_one: Callable[[Draw], T], draw: Draw, is_wanted: Callable[[T], object]) -> T:
    while not is_wanted(drawn := draw_one(draw)):
        pass
    return drawn


def with_threads(case: Case, draw: Draw) -> Case:
    return replace(case, threads=draw.pick(*_THREADS))


def _threaded(draw_case: Drawer, draw: Draw) -> Case:
    return with_threads(draw_case(draw), draw)


def _unit_axes(draw_case: Drawer, draw: Draw) -> Case:
    """Dense tensors whose axes of size 1 have the strides that slicing and transposing leave them with.

    Such descriptors equal the usual ones, so a usual case that comes next may get their kernel from the cache.
    """
    case = draw_until(draw_case, draw, lambda case: any(1 in case.tensors[role].dims for role in _viewable(case)[:1]))
    unusual = _with_views(case, draw, _with_odd_unit_strides)
    return replace(case, after=[unusual]) if draw.chance(0.3) else unusual


def _sliced(draw_case: Drawer, draw: Draw) -> Case:
    return with_slices(draw_until(draw_case, draw, _viewable), draw)


def with_slices(case: Case, draw: Draw) -> Case:
    """Some tensors are the start of a larger one, along one axis."""
    return _with_views(case, draw, _slice_of_larger)


def _with_views(case: Case, draw: Draw, view: Callable[[Tensor, Draw], Tensor]) -> Case:
    """Change the strides of one tensor, or of all. A tensor whose buffer is shared keeps them."""
    roles = _viewable(case)
    chosen = roles if not roles or draw.chance(0.3) else [draw.pick(*roles)]
    return replace(case, tensors={**case.tensors, **{role: view(case.tensors[role], draw) for role in chosen}})


def _viewable(case: Case) -> list[str]:
    return [
        role
        for role, tensor in case.tensors.items()
        if (role.startswith(_VIEWED) or (role, case.op) == ("weights", "Matmul"))
        and _order(tensor)
        and 0 not in tensor.dims
        and not (tensor.run_time or case.in_place)
    ]


def _order(tensor: Tensor) -> list[int]:
    """The axes, outermost first, if the layout is a tag without blocks."""
    plain, channels_last = plain_layouts(len(tensor.dims))
    names = {"tnc": plain, "ntc": "bac"}
    for spatial in ("w", "hw", "dhw"):
        names |= {f"nc{spatial}": plain, f"n{spatial}c": channels_last}
    tag = names.get(str(tensor.layout), tensor.layout or plain)
    return [ascii_lowercase.index(str(letter)) for letter in tag] if sorted(map(str, tag)) == list(plain) else []


def _slice_of_larger(tensor: Tensor, draw: Draw) -> Tensor:
    order, whole = _order(tensor), list(tensor.dims)
    axis = draw.pick(*order[1:] or order)
    whole[axis] = draw.pick(whole[axis] + 1, whole[axis] + 16, 2 * whole[axis], 3 * whole[axis])
    return tensor._replace(layout=dense_strides(order, whole))


def _with_odd_unit_strides(tensor: Tensor, draw: Draw) -> Tensor:
    strides, size = dense_strides(_order(tensor), tensor.dims), math.prod(tensor.dims)
    choices = (1, draw.pick(*strides), size, 4 * size, 4 * size)
    steps = zip(tensor.dims, strides, strict=True)
    return tensor._replace(layout=[draw.pick(*choices) if length == 1 else stride for length, stride in steps])


def _late(draw_case: Drawer, draw: Draw) -> Case:
    """A case after some that are nearly the same. A cache that overlooks the difference gives it their kernel."""
    case = draw_case(draw)
    earlier = draw.some(_EARLIER_CASES, (other for other in _neighbours(case, draw_case(draw), draw) if other != case))
    earlier += [case] if draw.chance(0.3) else []  # then the primitive that is judged has run before, on other data
    return replace(case, after=[replace(each, fill="plain") for each in earlier])


def _neighbours(case: Case, other: Case, draw: Draw) -> Iterator[Case]:
    """Cases that differ from `case` in one thing, which some take from `other`. The library may refuse a few."""
    yield with_threads(case, draw)
    for role in _viewable(case):
        if 1 in case.tensors[role].dims:
            yield replace(case, tensors={**case.tensors, role: _with_odd_unit_strides(case.tensors[role], draw)})
    for role, tensor in case.tensors.items():
        theirs = other.tensors.get(role, tensor)
        yield replace(case, tensors={**case.tensors, role: tensor._replace(data_type=theirs.data_type)})
    if all(len(tensor.dims) > 2 for tensor in case.tensors.values()):
        layout = draw.integer(0, 1)
        plain = {
            role: each._replace(layout=plain_layouts(len(each.dims))[layout]) for role, each in case.tensors.items()
        }
        yield replace(case, tensors=plain)
    yield replace(case, tensors=_without(case.tensors, "bias"))
    for name, value in case.settings.items():
        changed = other.settings.get(name, value) if isinstance(value, str | int | list) else value
        yield replace(case, settings={**case.settings, name: _nudged(value) if changed == value else changed})
    if "padding_l" in case.settings:
        swapped = {"padding_l": case.settings["padding_r"], "padding_r": case.settings["padding_l"]}
        yield replace(case, settings={**case.settings, **swapped})
    for name, value in case.attributes.items():
        yield replace(case, attributes=_without(case.attributes, name))
        yield replace(case, attributes={**case.attributes, name: _nudged(value)})
        if isinstance(value, list):
            yield replace(case, attributes={**case.attributes, name: value[::-1]})


def _without(fields: Mapping[str, T], name: str) -> dict[str, T]:
    return {key: value for key, value in fields.items() if key != name}


def _nudged(value: Any) -> Any:
    """The same settings, with every float in them changed."""
    if isinstance(value, dict):
        return {key: _nudged(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_nudged(each) for each in value]
    return value + 0.5 if isinstance(value, float) else value
