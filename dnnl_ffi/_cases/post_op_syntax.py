"""Post-ops as text, such as `sum:0.5+eltwise_relu+add:f32:per_oc`. The verbose log and benchdnn share the syntax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_ffi._cases.case import Case, Layout, Tensor
from dnnl_ffi._cases.layouts import require_tag
from dnnl_ffi._cases.masks import axes_of, mask_of, mask_of_dims, masked, read_mask
from dnnl_ffi._cases.values import UnsupportedError, data_type, eltwise, entries, integer, number, write_number
from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import Algorithm
from dnnl_ffi.formats.descriptors import read_dims

Fields: TypeAlias = dict[str, Any]
ReadTag: TypeAlias = Callable[[str, Sequence[int]], Layout]  # its arguments are a tag, which may be empty, and dims


class _Entry(NamedTuple):
    """One post-op's text, split at its colons, and what is needed to understand it."""

    name: str
    words: list[str]
    dst_dims: Sequence[int]
    read_tag: ReadTag

    def padded(self, *defaults: str) -> list[str]:
        return [*self.words, *defaults[len(self.words) :]]


def read_post_ops(text: str, case: Case, read_tag: ReadTag) -> list[Fields]:
    dst = case.tensors.get("dst", case.tensors.get("src"))
    if dst is None:
        raise UnsupportedError(f"{case.primitive} takes no post-ops")
    return [_read(entry, dst.dims, read_tag) for entry in entries(text)]


def write_post_ops(chain: Sequence[Fields]) -> str:
    for post_op in chain:
        if post_op["kind"] not in _SYNTAX:
            raise UnsupportedError(f"benchdnn has no post-op {brief(post_op['kind'])}")
    return "+".join(_SYNTAX[post_op["kind"]].write(post_op) for post_op in chain)


def _read(text: str, dst_dims: Sequence[int], read_tag: ReadTag) -> Fields:
    name, *words = text.split(":")
    for kind, syntax in _SYNTAX.items():
        if fields := syntax.read(_Entry(name.lower(), words, dst_dims, read_tag)):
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
    if f"binary_{name}" not in Algorithm.__members__ or name == "select" or not 1 <= len(entry.words) <= 4:
        return None
    stored_as, policy, tag, strides = entry.padded("", "0", "", "")
    dims = masked(entry.dst_dims, read_mask(policy, len(entry.dst_dims)))
    src1 = Tensor(dims, data_type(stored_as), read_dims(strides)[0] if strides else entry.read_tag(tag, dims))
    return {"algorithm": name, "src1": src1}


def _write_binary(fields: Fields) -> str:
    name, src1 = fields["algorithm"].removeprefix("binary_"), Tensor(*fields["src1"])
    return f"{name}:{src1.data_type}:{mask_of_dims(src1.dims)}:{require_tag(src1)}"


def _read_eltwise(entry: _Entry) -> Fields | None:
    name = entry.name.removeprefix("binary_")
    if name.startswith(("dw", "select")) or entry.words[2:] not in ([], ["1"]):  # 2.x has a scale after alpha and beta
        return None
    return eltwise(name, *map(number, entry.words[:2]))


def _write_eltwise(fields: Fields) -> str:
    name = fields["algorithm"].removeprefix("eltwise_").replace("_use_dst_for_bwd", "_dst")
    return f"{name}:{write_number(fields.get('alpha', 0))}:{write_number(fields.get('beta', 0))}"


class _Syntax(NamedTuple):
    read: Callable[[_Entry], Fields | None]  # None if the entry is not of this kind
    write: Callable[[Fields], str]


# By the class in `dnnl_ffi.post_ops`. Eltwise is last, because it takes any other name for its algorithm.
_SYNTAX = {
    "Sum": _Syntax(_read_sum, _write_sum),
    "Prelu": _Syntax(_read_prelu, _write_prelu),
    "Binary": _Syntax(_read_binary, _write_binary),
    "Eltwise": _Syntax(_read_eltwise, _write_eltwise),
}
