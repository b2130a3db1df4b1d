"""Attributes as text. The verbose log and benchdnn write them in nearly the same way.

The syntax belongs to an attribute's kind, so a new attribute of an existing kind needs nothing here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.masks import axes_of, mask_of, read_mask
from dnnl_ffi._cases.post_op_syntax import ReadTag, read_post_ops, write_post_ops
from dnnl_ffi._cases.values import UnsupportedError, entries, integer, number, write_number
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core.attributes import KINDS, Kind, Mode, PostOpChain, RnnWeights, Scales, Switch, ZeroPoints

_ROLES = {"wei": "weights", "src0": "src", "src": "src0"}
_MAX_FACTORS = 2**20
# For values that the text leaves out. They do not affect speed, and are exact in every data type.
_STAND_INS = {"scales": (0.5, 0.25, 1.0), "zero_points": (1, 2, 0), "qparams": (64.0, 32.0, 16.0)}


class _Text(NamedTuple):
    """An attribute's text, and what is needed to understand it."""

    name: str
    text: str
    case: Case
    read_tag: ReadTag


def read_attribute(name: str, text: str, case: Case, read_tag: ReadTag) -> dict[str, Any]:
    """The attribute in plain data under its name, or nothing if the text gives its default."""
    value = SYNTAX[name].read(_Text(name, text, case, read_tag))
    return {name: value} if value and value != KINDS[name].default else {}


def write_attributes(attributes: Mapping[str, Any]) -> dict[str, str]:
    """benchdnn's options for those that have one."""
    return {option: SYNTAX[name].write(attributes[name]) for name, option in OPTIONS.items() if attributes.get(name)}


def recurrent_quantization(
    tensors: Mapping[str, Tensor], data: Sequence[float], per_channel: Collection[str] = ()
) -> dict[str, Any]:
    """The attributes of an 8-bit cell. `per_channel` are the roles of the weights that have a scale for each."""
    found: dict[str, Any] = {"rnn_data_qparams": list(data)}
    for name, kind in KINDS.items():
        if isinstance(kind, RnnWeights) and kind.role in tensors:
            axes = kind.channel_axes if kind.role in per_channel else ()
            found[name] = _stand_in("qparams", tensors[kind.role], axes)
    return found


def channel_mask(case: Case) -> int:
    """The axes of the weights that count output channels."""
    rank = len(case.tensors["weights"].dims)
    if case.op == "Matmul":
        return 1 << rank - 1
    return 3 if rank > len(case.tensors["src"].dims) else 1


def _read_switch(given: _Text) -> bool:
    if given.text.lower() not in ("true", "1", "false", "0"):
        raise UnsupportedError(f"{given.name} must be true or false, not {brief(given.text)}")
    return given.text.lower() in ("true", "1")


def _read_mode(given: _Text) -> str:
    kind, mode = KINDS[given.name], given.text.lower().removesuffix(":false")  # "do not apply it to integers"
    if not (isinstance(kind, Mode) and mode in kind.choices.__members__):
        raise UnsupportedError(f"the {given.name.replace('_', ' ')} {brief(given.text)} is not supported")
    return mode


def _read_post_ops(given: _Text) -> object:
    return read_post_ops(given.text.strip("\"'"), given.case, given.read_tag)


def _read_factors(read_value: Callable[[str], float], data_type: str, given: _Text) -> dict[str, object]:
    """Scales or zero points, such as `src:common:0.5+wei:per_oc` or `src0:0:f32`."""
    name, tensors = given.name, given.case.tensors
    found: dict[str, object] = {}
    for entry in entries(given.text):
        role, *words = entry.split(":")
        role = role.removeprefix("m")  # concat's are msrc0, msrc1 and so on
        role = role if role in tensors else _ROLES.get(role, role)
        if role not in tensors or role in found or not words:
            raise UnsupportedError(f"the {name} entry {brief(entry)} is not supported")
        policy, *rest = words
        # A star marks a value that is given at run time, as all are from 3.0 on.
        value = rest.pop(0).rstrip("*") if rest and not rest[0][:1].isalpha() else ""
        if rest not in ([], [data_type]):
            raise UnsupportedError(f"{name} of another data type, or in groups, are not supported: {brief(entry)}")
        axes = axes_of(_factor_mask(policy, role, given.case), len(tensors[role].dims))
        found[role] = read_value(value) if value and not axes else _stand_in(name, tensors[role], axes)
    return found


def _write_factors(factors: Mapping[str, Any]) -> str:
    def policy(factor: Any) -> str:
        return str(mask_of(factor["axes"])) if isinstance(factor, Mapping) else f"common:{write_number(factor)}"

    return "+".join(f"{role.replace('weights', 'wei')}:{policy(factor)}" for role, factor in factors.items())


def _factor_mask(policy: str, role: str, case: Case) -> int:
    rank = len(case.tensors[role].dims)
    if case.op == "Matmul" and policy in ("per_oc", "per_ocic"):
        return 1 << rank - 1 if policy == "per_oc" else 3 << rank - 2
    return channel_mask(case) if (role, policy) == ("weights", "per_oc") else read_mask(policy, rank)


def _stand_in(name: str, tensor: Tensor, axes: Sequence[int]) -> object:
    count = math.prod(tensor.dims[axis] for axis in axes)
    if count > _MAX_FACTORS:
        raise UnsupportedError(f"it has over {_MAX_FACTORS:,} {name} for one tensor")
    return {"values": _cycle(name, count), "axes": list(axes)} if axes else _STAND_INS[name][0]


@functools.lru_cache(maxsize=256)  # cases share them
def _cycle(name: str, count: int) -> tuple[float, ...]:
    return (_STAND_INS[name] * (count // 3 + 1))[:count]


class _Syntax(NamedTuple):
    read: Callable[[_Text], object]
    write: Callable[[Any], str]
    forward_only: bool = False  # whether the library refuses it for a backward pass


# The quantization of recurrent cells has no row, because benchdnn derives it from `--cfg`.
_BY_KIND: dict[type[Kind], _Syntax] = {
    Switch: _Syntax(_read_switch, lambda _: "true"),
    Mode: _Syntax(_read_mode, str),
    PostOpChain: _Syntax(_read_post_ops, write_post_ops, forward_only=True),
    Scales: _Syntax(functools.partial(_read_factors, number, "f32"), _write_factors, forward_only=True),
    ZeroPoints: _Syntax(functools.partial(_read_factors, integer, "s32"), _write_factors, forward_only=True),
}
# Both are by the attribute's name.
SYNTAX = {name: _BY_KIND[type(kind)] for name, kind in KINDS.items() if type(kind) in _BY_KIND}
OPTIONS = {name: f"attr-{KINDS[name].option or name.replace('_', '-')}" for name in SYNTAX}
