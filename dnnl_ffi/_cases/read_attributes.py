"""Post-ops, scales and zero points, which the verbose log and benchdnn write in nearly the same way."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.read_tensors import UnsupportedError, axes_of, data_type, masked
from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import Algorithm, FpmathMode
from dnnl_ffi.formats.descriptors import read_dims

Layout = Callable[[str, Sequence[int]], Any]  # from a tag, which may be empty, and dims to a Tensor's layout

_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_POLICIES = {"common": 0, "per_oc": 2, "per_dim_01": 3, "per_ocic": 3} | {f"per_dim_{n}": 1 << n for n in range(4)}
_ROLES = {"wei": "weights", "src0": "src", "src": "src0"}
_MOST_FACTORS = 2**20
# For values that the text leaves out. They do not affect speed, and are exact in every data type.
_STAND_INS = {"scales": (0.5, 0.25, 1.0), "zero_points": (1, 2, 0), "qparams": (64.0, 32.0, 16.0)}
_DATA_TYPES = {"scales": "f32", "zero_points": "s32"}


def number(text: str) -> float:
    if text in ("inf", "-inf"):  # a clip that is open at one end
        return math.copysign(3.4028234e38, float(text))
    if not _NUMBER.fullmatch(text):
        raise UnsupportedError(f"{brief(text)} is not a finite number")
    return float(text)


def integer(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", text):
        raise UnsupportedError(f"{brief(text)} is not an integer")
    return int(text)


def algorithm(name: str, family: str) -> str:
    """The name without the family's prefix."""
    short = name.removeprefix(f"{family}_")
    if f"{family}_{short}" not in Algorithm.__members__:
        raise UnsupportedError(f"the {family} algorithm {brief(name)} is unknown")
    return short


def eltwise(name: str, alpha: float = 0.0, beta: float = 0.0) -> dict[str, Any]:
    """An eltwise function of any version, in the terms of 3.x."""
    name = re.sub("(?<!use)_dst$", "_use_dst_for_bwd", name.removeprefix("eltwise_"))
    name = {"gelu": "gelu_tanh", "srelu": "soft_relu", "soft_relu_v2": "soft_relu"}.get(name, name)
    if name in ("bounded_relu", "brelu"):
        name, alpha, beta = "clip", 0.0, alpha
    elif name == "logsigmoid":
        name, alpha = "soft_relu", -1.0
    elif name == "soft_relu":
        alpha = alpha or 1.0
    elif name == "hardswish" and (alpha, beta) in [(0, 0), (0.166667, 0.5)]:  # 2.x's, or 1/6 as it is printed
        alpha, beta = 1 / 6, 0.5
    return {"algorithm": algorithm(name, "eltwise"), "alpha": alpha, "beta": beta}


def fpmath_mode(text: str) -> dict[str, str]:
    mode = text.lower().removesuffix(":false")
    if mode not in FpmathMode.__members__:
        raise UnsupportedError(f"the fpmath mode {brief(text)} is not supported")
    return {} if mode == "strict" else {"fpmath_mode": mode}


def post_ops(text: str, case: Case, layout: Layout) -> list[dict[str, Any]]:
    """Such as `sum:0.5+eltwise_relu+add:f32:per_oc`."""
    dst = case.tensors.get("dst", case.tensors.get("src"))
    if dst is None:
        raise UnsupportedError(f"{case.primitive} takes no post-ops")
    return [_post_op(entry, dst.dims, layout) for entry in _entries(text)]


def factors(name: str, text: str, case: Case) -> dict[str, Any]:
    """`scales` or `zero_points`, such as `src:common:0.5+wei:per_oc` or `src0:0:f32`."""
    found = {}
    for entry in _entries(text):
        role, *fields = entry.split(":")
        role = role.removeprefix("m")  # concat's are msrc0, msrc1 and so on
        role = role if role in case.tensors else _ROLES.get(role, role)
        if role not in case.tensors or role in found or not fields:
            raise UnsupportedError(f"the {name} entry {brief(entry)} is not supported")
        policy, *rest = fields
        # A star marks a value that is given at run time, as all are from 3.0 on.
        value = rest.pop(0).rstrip("*") if rest and not rest[0][:1].isalpha() else ""
        if rest not in ([], [_DATA_TYPES[name]]):
            raise UnsupportedError(f"{name} of another data type, or in groups, are not supported: {brief(entry)}")
        axes = axes_of(_factor_mask(policy, role, case), len(case.tensors[role].dims))
        if value and not axes:
            found[role] = number(value) if name == "scales" else integer(value)
        else:
            found[role] = stand_in(name, case.tensors[role], axes)
    return found


def stand_in(name: str, tensor: Tensor, axes: Sequence[int]) -> Any:
    count = math.prod(tensor.dims[axis] for axis in axes)
    if count > _MOST_FACTORS:
        raise UnsupportedError(f"it has over {_MOST_FACTORS:,} {name} for one tensor")
    return {"values": _cycle(name, count), "axes": list(axes)} if axes else _STAND_INS[name][0]


def recurrent_quantization(
    tensors: Mapping[str, Tensor], data: Sequence[float], per_channel: Collection[str] = ()
) -> dict[str, Any]:
    """The attributes of an 8-bit cell. `per_channel` are the roles of the weights that have a scale for each."""
    found: dict[str, Any] = {"rnn_data_qparams": list(data)}
    for name, role, axes in [("weights", "weights_layer", [3, 4]), ("weights_projection", "weights_projection", [3])]:
        if role in tensors:
            found[f"rnn_{name}_qparams"] = stand_in("qparams", tensors[role], axes if role in per_channel else [])
    return found


def channel_mask(case: Case) -> int:
    """The axes of the weights that count output channels."""
    rank = len(case.tensors["weights"].dims)
    if case.op == "Matmul":
        return 1 << rank - 1
    return 3 if rank > len(case.tensors["src"].dims) else 1


@functools.lru_cache(maxsize=256)  # cases share them
def _cycle(name: str, count: int) -> tuple[float, ...]:
    return (_STAND_INS[name] * (count // 3 + 1))[:count]


def _entries(text: str) -> list[str]:
    return re.split(r"\+(?![0-9])", text)  # not inside 1e+06


def _mask(policy: str, rank: int) -> int:
    if policy[:1].isdigit():
        return integer(policy)
    if policy.lower() not in (*_POLICIES, "per_tensor"):
        raise UnsupportedError(f"the policy {brief(policy)} is not supported")
    return _POLICIES.get(policy.lower(), (1 << rank) - 1)


def _factor_mask(policy: str, role: str, case: Case) -> int:
    rank = len(case.tensors[role].dims)
    if case.op == "Matmul" and policy in ("per_oc", "per_ocic"):
        return 1 << rank - 1 if policy == "per_oc" else 3 << rank - 2
    return channel_mask(case) if (role, policy) == ("weights", "per_oc") else _mask(policy, rank)


def _post_op(entry: str, dims: Sequence[int], layout: Layout) -> dict[str, Any]:
    name, *fields = entry.split(":")
    name = name.lower()
    if name == "sum" and len(fields) <= 3:
        scale, zero_point, stored_as = [*fields, *["1", "0", ""][len(fields) :]]
        typed = {"data_type": data_type(stored_as)} if stored_as else {}
        return {"kind": "Sum", "scale": number(scale), "zero_point": integer(zero_point), **typed}
    if name == "prelu" and len(fields) <= 1:
        return {"kind": "Prelu", "axes": axes_of(_mask(fields[0] if fields else "0", len(dims)), len(dims))}
    name = name.removeprefix("binary_")
    if f"binary_{name}" in Algorithm.__members__ and name != "select" and 1 <= len(fields) <= 4:
        stored_as, policy, tag, strides = [*fields, *["", "0", "", ""][len(fields) :]]
        its_dims = masked(dims, _mask(policy, len(dims)))
        src1 = Tensor(its_dims, data_type(stored_as), read_dims(strides)[0] if strides else layout(tag, its_dims))
        return {"kind": "Binary", "algorithm": name, "src1": src1}
    if name.startswith(("dw", "select")) or (len(fields) > 2 and fields[2:] != ["1"]):
        raise UnsupportedError(f"the post-op {brief(entry)} is not supported")
    return {"kind": "Eltwise", **eltwise(name, *map(number, fields[:2]))}
