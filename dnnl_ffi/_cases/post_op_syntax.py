"""Post-ops as text, such as `sum:0.5+eltwise_relu+add:f32:per_oc`. The verbose log and benchdnn share the syntax."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_ffi._cases.case import Case, Layout, Tensor
from dnnl_ffi._cases.layouts import require_tag
from dnnl_ffi._cases.masks import axes_of, mask_of, mask_of_dims, masked, read_mask
from dnnl_ffi._cases.values import (
    UnsupportedError,
    data_type,
    eltwise,
    eltwise_name,
    entries,
    integer,
    number,
    write_number,
)
from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import Algorithm
from dnnl_ffi.formats.descriptors import read_dims

Fields: TypeAlias = dict[str, Any]
ReadTag: TypeAlias = Callable[[str, Sequence[int]], Layout]  # its arguments are a tag, which may be empty, and dims


class _Entry(NamedTuple):
    """One post-op's text, split at its colons, and what is needed to understand it."""

    name: str
    words: list[str]
    case: Case
    dst_dims: Sequence[int]
    read_tag: ReadTag

    def padded(self, *defaults: str) -> list[str]:
        return [*self.words, *defaults[len(self.words) :]]


def read_post_ops(text: str, case: Case, read_tag: ReadTag) -> list[Fields]:
    dst = case.tensors.get("dst", case.tensors.get("src"))
    if dst is None:
        raise UnsupportedError(f"{case.primitive} takes no post-ops")
    chain, dims = [], dst.dims
    for entry in entries(text):
        chain.append(fields := _read(entry, case, dims, read_tag))
        if fields["kind"] == "Depthwise":  # later post-ops apply to its result
            dims = (*dims[:2], *(-(-size // fields["stride"]) for size in dims[2:]))
    return chain


def write_post_ops(chain: Sequence[Fields]) -> str:
    for post_op in chain:
        if post_op["kind"] not in _SYNTAX:
            raise UnsupportedError(f"benchdnn has no post-op {brief(post_op['kind'])}")
    return "+".join(_SYNTAX[post_op["kind"]].write(post_op) for post_op in chain)


def _read(text: str, case: Case, dst_dims: Sequence[int], read_tag: ReadTag) -> Fields:
    name, *words = text.split(":")
    for kind, syntax in _SYNTAX.items():
        if fields := syntax.read(_Entry(name.lower(), words, case, dst_dims, read_tag)):
            return {"kind": kind, **fields}
    raise UnsupportedError(f"the post-op {brief(text)} is not supported")


def _read_sum(entry: _Entry) -> Fields | None:
    if entry.name != "sum" or len(entry.words) > 3:
        return None
    scale, zero_point, stored_as = entry.padded("1", "0", "")
    typed = {"data_type": data_type(stored_as)} if stored_as else {}
    return {"scale": number(scale), "zero_point": integer(zero_point), **typed}


def _write_sum(fields: Fields) -> str:
    text = f"sum:{write_number(fields.get('scale', 1))}:{fields.get('zero_point', 0)}"
    return f"{text}:{fields['data_type']}" if fields.get("data_type") else text


def _read_prelu(entry: _Entry) -> Fields | None:
    if entry.name != "prelu" or len(entry.words) > 1:
        return None
    (policy,), rank = entry.padded("0"), len(entry.dst_dims)
    return {"axes": axes_of(read_mask(policy, rank), rank)}


def _write_prelu(fields: Fields) -> str:
    return f"prelu:{mask_of(fields.get('axes', ()))}"


def _read_binary(entry: _Entry) -> Fields | None:
    name = entry.name.removeprefix("binary_")
    if f"binary_{name}" not in Algorithm.__members__ or not 1 <= len(entry.words) <= 4:
        return None
    condition = ""
    if entry.name == "select":  # benchdnn has `select:TYPE.MASK.TAG:MASK.TAG`. The log leaves the condition out.
        first, condition, *_ = entry.padded("", "")
        entry = entry._replace(words=first.split(".")[:3])
    stored_as, policy, tag, strides = entry.padded("", "0", "", "")
    if (entry.case.primitive, policy) == ("layer_normalization", "per_oc"):  # its channels are on the last axis
        policy = str(1 << len(entry.dst_dims) - 1)
    dims = masked(entry.dst_dims, read_mask(policy, len(entry.dst_dims)))
    src1 = Tensor(dims, data_type(stored_as), read_dims(strides)[0] if strides else entry.read_tag(tag, dims))
    if name != "select":
        return {"algorithm": name, "src1": src1}
    policy, _, tag = condition.partition(".")
    dims = masked(entry.dst_dims, read_mask(policy or "per_tensor", len(entry.dst_dims)))
    return {"algorithm": name, "src1": src1, "src2": Tensor(dims, "s8", entry.read_tag(tag, dims))}


def _write_binary(fields: Fields) -> str:
    name, src1 = fields["algorithm"].removeprefix("binary_"), Tensor(*fields["src1"])
    words = [src1.data_type, str(mask_of_dims(src1.dims)), require_tag(src1)]
    if name != "select":
        return ":".join([name, *words])
    src2 = Tensor(*fields["src2"])
    return f"select:{'.'.join(words)}:{mask_of(range(len(src2.dims)))}.{require_tag(src2)}"


def _read_depthwise(entry: _Entry) -> Fields | None:
    """`dw:k3s2p1:u8`, or `dw_k3s2p1:u8` before 2.6. Its weights and bias are like those of the convolution."""
    text, tensors = ":".join([entry.name, *entry.words]), entry.case.tensors
    found = re.fullmatch(r"dw[:_]k([1-9][0-9]?)s([1-9][0-9]?)p([0-9]{1,2})(?::(\w+))?", text)
    if not found or "weights" not in tensors:
        return None
    fields: Fields = dict(zip(("kernel", "stride", "padding_l"), map(int, found.groups()[:3]), strict=True))
    fields |= {"weights_data_type": tensors["weights"].data_type, "dst_data_type": data_type(found[4] or "f32")}
    return fields | ({"bias_data_type": "f32"} if "bias" in tensors else {})


def _write_depthwise(fields: Fields) -> str:
    window = "k{kernel}s{stride}p{padding_l}".format_map({"kernel": 3, "stride": 1, "padding_l": 1} | fields)
    return f"dw:{window}:{fields.get('dst_data_type', 'f32')}"


def _read_eltwise(entry: _Entry) -> Fields | None:
    name = entry.name.removeprefix("binary_")
    if name.startswith(("dw", "select")) or entry.words[2:] not in ([], ["1"]):  # 2.x has a scale after alpha and beta
        return None
    return eltwise(name, *map(number, entry.words[:2]))


def _write_eltwise(fields: Fields) -> str:
    name = eltwise_name(fields["algorithm"])
    return f"{name}:{write_number(fields.get('alpha', 0))}:{write_number(fields.get('beta', 0))}"


class _Syntax(NamedTuple):
    read: Callable[[_Entry], Fields | None]  # None if the entry is not of this kind
    write: Callable[[Fields], str]


# By the class in `dnnl_ffi.post_ops`. Eltwise is last, because it takes any other name for its algorithm.
_SYNTAX = {
    "Sum": _Syntax(_read_sum, _write_sum),
    "Prelu": _Syntax(_read_prelu, _write_prelu),
    "Binary": _Syntax(_read_binary, _write_binary),
    "Depthwise": _Syntax(_read_depthwise, _write_depthwise),
    "Eltwise": _Syntax(_read_eltwise, _write_eltwise),
}
