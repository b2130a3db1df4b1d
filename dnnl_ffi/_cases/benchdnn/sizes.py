"""The descriptors that several drivers have. Each adds a problem's tensors, and any settings that it holds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from dnnl_ffi._cases.benchdnn.draft import Draft
from dnnl_ffi._cases.benchdnn.parts import Part
from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.values import number, write_number
from dnnl_ffi._common.checks import brief
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.descriptors import Axis, Dims, read_dims, read_sizes, read_spatial, write_dims, write_spatial

_SETTINGS = {"eps": "epsilon", "ls": "local_size", "g": "groups"}


def _read_one_shape(draft: Draft) -> None:
    (dims,) = all_dims(draft, 1)
    draft.add(src=dims, dst=dims)


ONE_SHAPE = Part(_read_one_shape, lambda case: {"descriptor": write_dims(case.tensors["src"].dims)})


def two_shapes(first: str, second: str, add_others: Any = lambda draft, *dims: None) -> Part:
    """Such as `4x8:8x2`. `add_others` is given the draft and both dims."""

    def read(draft: Draft) -> None:
        dims = all_dims(draft, 2)
        draft.add(**dict(zip((first, second), dims, strict=True)))
        add_others(draft, *dims)

    return Part(read, lambda case: {"descriptor": write_dims(case.tensors[first].dims, case.tensors[second].dims)})


def image(**defaults: float) -> Part:
    """Such as `mb2ic8ih7eps0.5`. `defaults` are the settings that it may hold, and an integer's 0 makes it required."""

    def read(draft: Draft) -> None:
        for name, default in defaults.items():
            found = re.search(rf"(?<![a-z]){name}(-?[0-9.]+(e[-+]?[0-9]+)?)_?", draft.descriptor)
            if not (found or default):
                raise ArgumentError(f"{brief(draft.descriptor)} has no {name}")
            draft.settings[_SETTINGS.get(name, name)] = type(default)(number(found[1])) if found else default
            draft.descriptor = draft.descriptor.replace(found[0], "", 1) if found else draft.descriptor
        sizes = named_sizes(draft, "ic", "id ih iw")
        dims = (sizes["mb"], sizes["ic"], *read_spatial(sizes, "i"))
        draft.add(src=dims, dst=dims)

    def write(case: Case) -> dict[str, str]:
        settings = "".join(name + write_number(case.settings[_SETTINGS.get(name, name)]) for name in defaults)
        return {"descriptor": write_image(case.tensors["src"].dims) + settings}

    return Part(read, write)


def write_image(dims: Sequence[int]) -> str:
    return f"mb{dims[0]}ic{dims[1]}{write_spatial(dims[2:], 'i')}"


def all_dims(draft: Draft, count: int | None = None) -> list[Dims]:
    """Later tensors may leave out trailing axes of size 1."""
    found = read_dims(draft.descriptor)
    if count not in (None, len(found)):
        example = "one tensor, such as 4x8" if count == 1 else "two tensors, such as 4x8:8x2"
        raise ArgumentError(f"{brief(draft.descriptor)} must be the dims of {example}")
    return [dims + (1,) * (len(found[0]) - len(dims)) for dims in found]


def named_sizes(draft: Draft, required: str, optional: str) -> dict[str, int]:
    sizes = {"mb": 2} | read_sizes(draft.descriptor, required, f"mb {optional}")
    for name in required.split():
        if not sizes[name]:
            raise ArgumentError(f"{name} is 0 in {brief(draft.descriptor)}")
    return draft.options.override(sizes, "mb")


def window_of(case: Case, kernel: int | Sequence[int]) -> list[Axis]:
    sizes, settings = case.tensors["src"].dims[2:], case.settings

    def each(value: Any) -> Any:
        return [value] * len(sizes) if isinstance(value, int) else value

    left = each(settings["padding_l"])
    right = left if settings["padding_r"] is None else each(settings["padding_r"])
    steps = each(1 if settings["strides"] is None else settings["strides"]), each(settings["dilation"])
    axes = [Axis(size, 0, *rest) for size, *rest in zip(sizes, each(kernel), *steps, left, strict=True)]
    transposed = case.primitive == "deconvolution"
    return [axis.with_output(after, transposed) for axis, after in zip(axes, right, strict=True)]
