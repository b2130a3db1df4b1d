"""The options that several drivers have.

`roles` says which tensors an option's words are for. In `src0 src2:src1` the first word is for two tensors and the
second for one. `src*` is every source, and `EACH_SOURCE` gives each source a word of its own.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from dnnl_ffi._cases.benchdnn.draft import INVALID, Draft
from dnnl_ffi._cases.case import Case, Layout
from dnnl_ffi._cases.layouts import from_benchdnn_tag, tag_of
from dnnl_ffi._cases.operations import backward_of
from dnnl_ffi._cases.values import UnsupportedError, data_type, integer, number, write_number
from dnnl_ffi.formats.descriptors import read_dims, write_dims

EACH_SOURCE = "src0:src1:..."


class Part(NamedTuple):
    """One option, a few that belong together, or the descriptor. A driver's parts are read in their order."""

    read: Callable[[Draft], object]
    # It gets a case with all its settings and a dst, and gives options by name. The descriptor is named `descriptor`.
    write: Callable[[Case], Mapping[str, str]] = lambda case: {}


def types(option: str, roles: str) -> Part:
    def read(draft: Draft) -> None:
        if option == "dt" and "cfg" in draft.options.unread:  # before 3.1, as in u8s8f32
            draft.options.unread["dt"] = ":".join(re.findall("[a-z]+[0-9]+|.+", draft.options.take("cfg")))
        for role, name in draft.options.read(option, "f32", lambda text: _by_role(text, roles, draft)).items():
            draft.change(role, data_type=draft.options.read(option, name, data_type))

    def write(case: Case) -> dict[str, str]:
        return {option: ":".join(case.tensors[group[0]].data_type for group in _groups(roles, case.tensors))}

    return Part(read, write)


def tags(option: str, roles: str, default: str = "any", rest: str = "") -> Part:
    """A single word is for all the tensors, unless `rest` is the tag of the others. `undef` leaves a tensor out."""

    def layouts(draft: Draft, text: str) -> dict[str, Layout]:
        words = _by_role(f"{text}:{rest}" if rest and ":" not in text else text, roles, draft)
        optional = {"stat", *(["dst"] if default == "undef" else [])}
        return {
            role: None if tag == "undef" and role in optional else from_benchdnn_tag(tag, draft.tensors[role].dims)
            for role, tag in words.items()
        }

    def read(draft: Draft) -> None:
        for role, layout in draft.options.read(option, default, functools.partial(layouts, draft)).items():
            draft.change(role, layout=layout)
            if layout is None:
                del draft.tensors[role]

    def write(case: Case) -> dict[str, str]:
        text = ":".join(tag_of(case.tensors[group[0]]) or "any" for group in _groups(roles, case.tensors))
        return {} if text == default else {option: text or "undef"}

    return Part(read, write)


def strides(roles: str) -> Part:
    """Strides take the place of a tensor's tag."""

    def read(draft: Draft) -> None:
        for role, steps in draft.options.read("strides", "", lambda text: _by_role(text, roles, draft)).items():
            if steps:
                draft.change(role, layout=read_dims(steps)[0])

    def write(case: Case) -> dict[str, str]:
        tensors = [case.tensors[role] for role in roles.split(":")]
        words = ["" if tag_of(tensor) else write_dims(tensor.layout) for tensor in tensors]  # type: ignore[arg-type]
        return {"strides": ":".join(words)} if any(words) else {}

    return Part(read, write)


def setting(option: str, name: str, default: int | float) -> Part:
    """A number, which is an integer if its default is."""

    def read(draft: Draft) -> None:
        draft.settings[name] = draft.options.read(option, str(default), integer if type(default) is int else number)

    return Part(read, lambda case: {option: write_number(case.settings[name])})


def algorithms(**ours: str) -> Part:
    """`--alg`, from benchdnn's names to ours. The first is the default. oneDNN's own names are read too."""

    def read(draft: Draft) -> None:
        names = {theirs.lower(): name for theirs, name in ours.items()}
        names |= {f"{draft.operation._algorithms}{name}": name for name in ours.values()}
        draft.settings["algorithm"] = names[draft.options.choice("alg", *names)]

    def write(case: Case) -> dict[str, str]:
        for theirs, name in ours.items():
            if name == case.settings["algorithm"]:
                return {"alg": theirs}
        raise UnsupportedError("the driver lacks the algorithm")

    return Part(read, write)


def direction(backward: str = "BWD_D") -> Part:
    """`--dir`, for a primitive that has one backward class."""

    def read(draft: Draft) -> None:
        name = draft.options.choice("dir", "fwd_d", "fwd_i", "bwd_d", backward.lower())
        draft.settings["prop_kind"] = prop_kind(name)
        if name.startswith("bwd"):
            draft.backward = backward_of(draft.operation)
        if name == "bwd_d" and "flags" in draft.settings:  # a normalization without the gradients of its scale
            draft.backward_settings["prop_kind"] = "backward_data"

    def write(case: Case) -> dict[str, str]:
        only_data = case.backward_settings.get("prop_kind") == "backward_data"
        return {"dir": "BWD_D" if only_data else backward if case.backward else forward_direction(case)}

    return Part(read, write)


def prop_kind(direction: str) -> str:
    return "forward_inference" if direction == "fwd_i" else "forward_training"


def forward_direction(case: Case) -> str:
    return "FWD_D" if case.settings["prop_kind"] == "forward_training" else "FWD_I"


def only(option: str, *values: str) -> Part:
    """An option that may have only these values, none of which changes the case."""
    return Part(lambda draft: draft.options.choice(option, *values))


def invalid(reason: str, condition: Callable[[Draft], Any]) -> Part:
    """Problems that benchdnn does not run."""

    def read(draft: Draft) -> None:
        if condition(draft):
            raise UnsupportedError(f"{INVALID}: {reason}")

    return Part(read)


def _read_in_place(draft: Draft) -> None:
    if draft.options.flag("inplace"):
        (role,) = draft.operation._in_place
        src = draft.tensors[role]
        dst = draft.tensors.get("dst")
        if dst not in (src, src._replace(layout="any")):
            raise UnsupportedError(f"{INVALID}: in place, src and dst must have the same dims, type and tag")
        draft.in_place = {"diff_src": "diff_dst"} if draft.backward else {"dst": role}


IN_PLACE = Part(_read_in_place, lambda case: {"inplace": "true"} if case.in_place else {})


def _groups(roles: str, present: Collection[str]) -> list[list[str]]:
    if roles == EACH_SOURCE:
        return [[role] for role in present if role != "dst"]
    groups = ([role for each in word.split() for role in fnmatch.filter(present, each)] for word in roles.split(":"))
    return [group for group in groups if group]


def _by_role(text: str, roles: str, draft: Draft) -> dict[str, str]:
    groups, words = _groups(roles, draft.tensors), text.split(":")
    if len(words) not in (1, len(groups)):
        raise UnsupportedError(f"it takes {len(groups)} value(s) here, separated by colons")
    return {role: word for group, word in zip(groups, words * len(groups), strict=False) for role in group}
