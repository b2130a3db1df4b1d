"""Attributes as text. The verbose log and benchdnn write them in nearly the same way.

The syntax belongs to an attribute's kind, so a new attribute of an existing kind needs nothing here.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.masks import axes_of, mask_of, read_mask
from dnnl_ffi._cases.post_op_syntax import ReadTag, read_post_ops, write_post_ops
from dnnl_ffi._cases.values import UnsupportedError, entries, integer, number, write_number
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core.attributes import (
    KINDS,
    DropoutKind,
    Kind,
    Mode,
    PostOpChain,
    RnnWeights,
    Rounding,
    Scales,
    Switch,
    ZeroPoints,
)
from dnnl_ffi._generated.enums import DataType, QuantizationMode, RoundingMode

_ROLES = {"wei": "weights", "src0": "src", "src": "src0", "diff_wei": "diff_weights"}
_ROLES |= {"attr_post_op_dw_wei": "depthwise_weights", "attr_post_op_dw_dst": "depthwise_dst"}
_DEPTHWISE_RANKS = {"depthwise_weights": 5, "depthwise_dst": 4}
# benchdnn's policies that say more than a mask: the policy of that mask, and the log's word for the rest.
_SPECIAL_POLICIES = {
    "host_scalar": ("common", "host_scalar"),
    "mx": ("per_tensor", "dynamic_mx"),
    "dynamic_fp": ("per_tensor", "dynamic_fp"),
}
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
    given, found = _Text(name, text, case, read_tag), {}
    if name == "fpmath_mode" and ":" in text:  # as in `bf16:true`
        mode, _, switch = text.partition(":")
        found["apply_to_int"] = _read_switch(given._replace(name="apply_to_int", text=switch))
        given = given._replace(text=mode)
    values: dict[str, object] = {name: SYNTAX[name].read(given), **found}
    return {name: value for name, value in values.items() if value and value != KINDS[name].default}


def write_attributes(attributes: Mapping[str, Any]) -> dict[str, str]:
    """benchdnn's options for those that have one."""
    options = {option: SYNTAX[name].write(attributes[name]) for name, option in OPTIONS.items() if attributes.get(name)}
    if attributes.get("apply_to_int"):
        options["attr-fpmath"] = f"{attributes.get('fpmath_mode') or 'strict'}:true"
    return options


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
    kind, mode = KINDS[given.name], given.text.lower()
    if not (isinstance(kind, Mode) and mode in kind.choices.__members__):
        raise UnsupportedError(f"the {given.name.replace('_', ' ')} {brief(given.text)} is not supported")
    return mode


def _read_post_ops(given: _Text) -> object:
    return read_post_ops(given.text.strip("\"'"), given.case, given.read_tag)


def _read_rounding(given: _Text) -> dict[str, str]:
    pairs = (entry.partition(":") for entry in entries(given.text.lower()))
    modes = {_ROLES.get(role, role): mode for role, _, mode in pairs}
    if not (modes.keys() <= {"dst", "diff_src", "diff_weights"} and {*modes.values()} <= {*RoundingMode.__members__}):
        raise UnsupportedError(f"the rounding mode {brief(given.text)} is not supported")
    return {role: mode for role, mode in modes.items() if mode != "environment"}


def _read_dropout(given: _Text) -> dict[str, object] | None:
    """benchdnn has `P:SEED:TAG:OFFSET:HOST`. The log has `TAG:SEED_TYPE:USES_OFFSET:HOST`, or only a tag before 3.11.

    The probability, the seed and the offset are data, which a case does not keep.
    """
    words = given.text.lower().split(":")
    if words[0][:1].isdigit() or words[0].startswith("."):
        probability, _, tag, offset, host = [*words, *["", "0", "any", "0", "false"][len(words) :]][:5]
        if not number(probability):
            return None
        seed_type = "s64"
    else:
        words = ["any", *words] if words[0] in ("s32", "s64") else words  # a mask of one axis has no tag
        tag, seed_type, offset, host = [*words, *["", "s32", "0", "0"][len(words) :]][:4]
    if len(words) > 5 or seed_type not in ("s32", "s64"):
        raise UnsupportedError(f"the dropout {brief(given.text)} is not supported")
    fields = {"use_offset": bool(integer(offset)), "host_scalars": _read_switch(given._replace(text=host))}
    return {"mask": tag != "undef", "seed_data_type": seed_type, **fields}


def _write_dropout(fields: Mapping[str, Any]) -> str:
    tag, host = "any" if fields["mask"] else "undef", "true" if fields.get("host_scalars") else "false"
    return f"0.5:1:{tag}:{int(fields.get('use_offset', False))}:{host}"


def _read_factors(read_value: Callable[[str], float], usual_type: str, given: _Text) -> dict[str, object]:
    """Scales or zero points, such as `src:common:0.5+wei:per_oc`, `src0:0:f32` or `wei:per_ocic:f16:32x1`."""
    name, tensors = given.name, given.case.tensors
    found: dict[str, object] = {}
    for entry in entries(given.text):
        role, *words = entry.rstrip(":").split(":")
        role = role.removeprefix("m")  # concat's are msrc0, msrc1 and so on
        role = role if role in tensors else _ROLES.get(role, role)
        if (role not in tensors and role not in _DEPTHWISE_RANKS) or role in found or not words:
            raise UnsupportedError(f"the {name} entry {brief(entry)} is not supported")
        policy, *rest = words
        # A star marks a value that is given at run time, as all are from 3.0 on.
        value = rest.pop(0).rstrip("*") if rest and not rest[0][:1].isalpha() else ""
        fields = _factor_fields([_SPECIAL_POLICIES.get(policy, ("", ""))[1], *rest], usual_type, entry)
        axes = _factor_axes(_SPECIAL_POLICIES.get(policy, (policy,))[0], role, given.case)
        if groups := fields.get("groups"):  # the library overlooks a group along an axis that the mask leaves out
            first = len(tensors[role].dims) - 2 if role in tensors else 0
            fields["groups"] = [size if axis in axes else 1 for axis, size in enumerate(groups, first)]
        if value and not axes and not fields:
            found[role] = read_value(value)
        elif fields or name not in _STAND_INS or role not in tensors or set(axes) & set(tensors[role].run_time):
            found[role] = {"axes": axes, **fields}  # the values are data that comes with each call
        else:
            found[role] = _stand_in(name, tensors[role], axes)
    return found


def _factor_fields(words: Sequence[str], usual_type: str, entry: str) -> dict[str, Any]:
    """The fields of a `PerCall` beyond its axes, from the words that follow the policy and the value."""
    fields: dict[str, Any] = {}
    for word in words:
        if word in ("", "1", usual_type):  # OpenVINO prints a 1 for no groups
            continue
        if word == "host_scalar":
            fields[word] = True
        elif word in QuantizationMode.__members__:
            fields["quantization_mode"] = word
        elif word in DataType.__members__:
            fields["data_type"] = word
        elif re.fullmatch("[1-9][0-9]{0,8}x[1-9][0-9]{0,8}", word):
            fields["groups"] = [int(size) for size in word.split("x")]
        else:
            raise UnsupportedError(f"{brief(word)} in {brief(entry)} is neither a data type nor two group sizes")
    return fields


def _write_factors(usual_type: str, factors: Mapping[str, Any]) -> str:
    def words(factor: Any) -> list[str]:
        if not isinstance(factor, Mapping):
            return ["common", write_number(factor)]
        groups = "x".join(map(str, factor.get("groups", ())))
        details = [factor.get("data_type") or usual_type, groups] if groups else [factor.get("data_type") or ""]
        if mode := factor.get("quantization_mode"):
            return [next(policy for policy, (_, word) in _SPECIAL_POLICIES.items() if word == mode), *details]
        if mask := mask_of(factor["axes"]):
            return [str(mask), *details]
        value = write_number(factor.get("values", [2])[0])
        return ["host_scalar" if factor.get("host_scalar") else "common", value, *details]

    names = {role: name for name, role in _ROLES.items() if not name.startswith("src")}
    return "+".join(":".join([names.get(role, role), *filter(None, words(each))]) for role, each in factors.items())


def _factor_axes(policy: str, role: str, case: Case) -> list[int]:
    rank = _DEPTHWISE_RANKS.get(role) or len(case.tensors[role].dims)
    if case.op == "Matmul" and policy in ("per_oc", "per_dim_1", "per_ocic"):
        return list(range(rank - 1 - (policy == "per_ocic"), rank))
    if policy == "per_oc" and role.endswith("weights"):
        return axes_of(channel_mask(case) if role == "weights" else 3, rank)
    return axes_of(read_mask(policy, rank), rank)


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


def _factor_syntax(read_value: Callable[[str], float], usual_type: str) -> _Syntax:
    read = functools.partial(_read_factors, read_value, usual_type)
    return _Syntax(read, functools.partial(_write_factors, usual_type), forward_only=True)


# The quantization of recurrent cells has no row, because benchdnn derives it from `--cfg`. `apply_to_int` is written as
# a part of `fpmath_mode`.
_BY_KIND: dict[type[Kind], _Syntax] = {
    Switch: _Syntax(_read_switch, lambda _: "true"),
    Mode: _Syntax(_read_mode, str),
    PostOpChain: _Syntax(_read_post_ops, write_post_ops, forward_only=True),
    Scales: _factor_syntax(number, "f32"),
    ZeroPoints: _factor_syntax(integer, "s32"),
    Rounding: _Syntax(_read_rounding, lambda modes: "+".join(f"{role}:{mode}" for role, mode in modes.items())),
    DropoutKind: _Syntax(_read_dropout, _write_dropout, forward_only=True),
}
# Both are by the attribute's name.
SYNTAX = {name: _BY_KIND[type(kind)] for name, kind in KINDS.items() if type(kind) in _BY_KIND}
OPTIONS = {name: f"attr-{KINDS[name].option or name.replace('_', '-')}" for name in SYNTAX}
