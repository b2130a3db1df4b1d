"""Cases for the attributes that oneDNN 3.x added. Each is one of a family's ordinary cases, with one of them on top."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, Draw, Stream
from dnnl_ffi.conformance.families.shared.draws import Fields, binary, draw_broadcast, nonempty

Addition: TypeAlias = Callable[[Draw, Case], Case | None]  # None if the attribute does not suit the case


def stream(draw_case: Callable[[Draw], Case], counts: tuple[int, int, int], *additions: Addition) -> Stream:
    return Stream("attributes", partial(_draw, draw_case, additions), counts)


def _draw(draw_case: Callable[[Draw], Case], additions: tuple[Addition, ...], draw: Draw) -> Case:
    add = draw.pick(*additions)
    while True:
        case = draw_case(draw)
        is_sized = not any(tensor.run_time for tensor in case.tensors.values())
        if is_sized and not case.backward and (changed := add(draw, case)):
            return changed


def with_attributes(case: Case, **attributes: Any) -> Case:
    return replace(case, attributes=nonempty(**{**case.attributes, **attributes}))


def per_call(draw: Draw, case: Case) -> Case | None:
    """The scales and zero points come with the call, and some of the single ones as host scalars."""

    def given_late(factor: Any) -> Fields:
        if isinstance(factor, Mapping):
            return {"axes": factor["axes"]}
        return {"axes": [], **nonempty(host_scalar=draw.chance(0.4))}

    fixed: dict[str, Any] = {name: case.attributes.get(name, {}) for name in ("scales", "zero_points")}
    late = {name: {role: given_late(factor) for role, factor in fixed[name].items()} for name in fixed}
    return with_attributes(case, **late) if any(late.values()) else None


def select(draw: Draw, case: Case) -> Case | None:
    dims, chain = _dst(case).dims, case.attributes.get("post_ops") or []
    assert isinstance(chain, list)
    post_op = binary("select", draw_broadcast(draw, dims), draw.pick("f32", "f32", "s8"))
    post_op["src2"] = Tensor(dims, "s8", draw.pick(None, _dst(case).layout, _dst(case).layout))
    position = draw.integer(0, len(chain))
    return with_attributes(case, post_ops=[*chain[:position], post_op, *chain[position:]])


def dropout(draw: Draw, case: Case) -> Case | None:
    if not all(tensor.data_type in ("f32", *EPSILON_16_BIT) for tensor in case.tensors.values()):
        return None
    row_major = {role: tensor._replace(layout=None) for role, tensor in case.tensors.items()}  # as kernels require
    case = replace(case, tensors=row_major, in_place={})
    settings = {"seed_data_type": "s64", "use_offset": draw.chance(0.8), "host_scalars": draw.chance(0.3)}
    return with_attributes(
        case, dropout={"mask": True} if draw.chance(0.25) else {"mask": draw.chance(0.7), **settings}
    )


def narrow_accumulation(draw: Draw, case: Case) -> Case | None:
    if _dst(case).data_type not in EPSILON_16_BIT:
        return None
    return with_attributes(case, accumulation_mode=draw.pick("relaxed", "any"), deterministic=draw.chance(0.5))


def stochastic_rounding(draw: Draw, case: Case) -> Case | None:
    if _dst(case).data_type not in EPSILON_16_BIT:
        return None
    return with_attributes(case, rounding_mode={"dst": "stochastic"})


def _dst(case: Case) -> Tensor:
    return case.tensors.get("dst") or case.tensors["src"]


OF_PRODUCTS = (per_call, per_call, select, narrow_accumulation, stochastic_rounding)
