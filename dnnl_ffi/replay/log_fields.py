"""The tensors, settings and attributes of a log's line. Reading one removes it, so that none can be overlooked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnl_ffi._cases import attribute_syntax, layouts, values
from dnnl_ffi._cases.case import Case, Layout, Tensor
from dnnl_ffi._cases.values import UnsupportedError, integer, number
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._generated.v3_facts import SINCE
from dnnl_ffi.formats.descriptors import Dims, read_dims, read_sizes
from dnnl_ffi.formats.verbose import VerboseRecord

# From `src_f32::blocked:abcd:f0` to `src:f32:a:blocked:abcd:32x16x4x1:f0`. Some data types have an underscore.
_DESCRIPTOR = re.compile(
    r"(?P<name>[a-z_]+?)[_:](?P<data_type>undef|boolean|[a-z]+[0-9]+(?:_?[a-z][0-9]m?[0-9]?)?)"
    r":(?P<properties>[apo0]*):(?P<kind>\w+):(?P<tag>[\w*]*)(?::(?P<strides>[0-9x*]*))?"
    r"(?::f(?P<flags>[0-9]{1,4})(?P<extras>:[a-z0-9.:]*)?)?:*(?:_mask(?P<mask>[0-9]{1,4}))?"
)
SIGNED, ZERO_POINT = 1, 8  # the flags of the two kinds of compensation
# By each name that it has in logs: benchdnn's option in newer ones, and its own name in older ones.
_ATTRIBUTES = {
    spelling: name
    for name, option in attribute_syntax.OPTIONS.items()
    for spelling in (name, option.removeprefix("attr-").replace("-", "_"))
}

# OpenVINO's oneDNN has attributes of its own. These do the same arithmetic with those of other builds.
_PER_CHANNEL = "binary_mul:f32:2+binary_add:f32:2"
_QUANTIZE = f"binary_max:f32:2+binary_min:f32:2+{_PER_CHANNEL}+eltwise_round"
_OPENVINO = {
    # It has a value for each channel, where other builds' fast kernels take one for all. No space comes before it.
    r"attr-legacy-input-zero-points:[0-9:]*": " attr-zero-points:src0:0:s32",
    r"binary_prelu:f32:([0-9]+)(:\w+)?": r"prelu:\1",
    "depthwise_prelu": "prelu:2",
    "depthwise_scale_shift": _PER_CHANNEL,
    "eltwise_hsigmoid": "eltwise_hardsigmoid:0.16666667:0.5",
    "eltwise_round_half_to_even": "eltwise_round",
    "quantization_quantize_dequantize": f"{_QUANTIZE}+{_PER_CHANNEL}",
    "quantization_quantize": _QUANTIZE,
}


class Descriptor(NamedTuple):
    """A memory descriptor as it is printed, which is without its dims."""

    name: str
    data_type: str
    properties: str
    kind: str
    tag: str
    strides: str | None  # None before 3.2, which prints none
    flags: str | None
    extras: str | None  # what the flags call for, such as the mask of a compensation in `:zpm1`
    mask: str | None

    @property
    def rank(self) -> int:
        return len(layouts.outer_letters(self.tag))

    def tensor(self, dims: Sequence[int]) -> Tensor:
        """What the program asked for: `any` if it left the choice to the library."""
        # Only the library makes packed layouts, and 8-bit weights with compensation.
        chosen = "a" in self.properties or self.kind in ("any", "opaque", "wino", "rnn_packed") or self._has_extras
        # Before 3.2 no line says `any`, but a layout that had no name yet cannot have been asked for.
        unnamed = self.strides is None and not self.tag.islower() and SINCE.get(f"dnnl_{self.tag}", ()) >= (3, 2)
        return self.open(dims) if chosen or unnamed else self.exact(dims)

    def open(self, dims: Sequence[int]) -> Tensor:
        return Tensor(tuple(dims), values.data_type(self.data_type), "any")

    def exact(self, dims: Sequence[int]) -> Tensor:
        """The tensor in the layout that the kernel used."""
        if self.kind != "blocked" or self._has_extras:
            raise UnsupportedError(f"{self.name} is packed or sparse, which no tag can ask for")
        is_plain = self.tag.islower() and self.tag.isalpha()
        hidden = "0" in self.properties and self.strides is None
        if hidden or (self.strides and not is_plain) or "o" in self.properties or ("p" in self.properties and is_plain):
            raise UnsupportedError(f"{self.name} is part of a larger tensor, whose layout the log does not give")
        layout = layouts.from_tag(self.tag, dims)
        return self.open(dims)._replace(layout=read_dims(self.strides)[0] if self.strides else layout)

    @property
    def is_compensated(self) -> bool:
        """Whether 8-bit weights are followed by sums, which make up for a signed src or for src's zero point."""
        return self.kind == "blocked" and self.data_type == "s8" and bool(int(self.flags or 0) & (SIGNED | ZERO_POINT))

    @property
    def _has_extras(self) -> bool:
        return self.flags not in (None, "0")


class Line:
    def __init__(self, record: VerboseRecord, operation: type[Operation]) -> None:
        self.operation = operation  # the forward class
        self.primitive, self.prop_kind, self.problem = record.primitive, record.prop_kind, record.problem
        self.is_backward = record.prop_kind.startswith("backward")
        self._attributes = record.attributes
        self._auxiliary = dict(word.partition(":")[::2] for word in record.auxiliary.split())
        self._descriptors = []
        for word in record.tensors.split():
            if (match := _DESCRIPTOR.fullmatch(word)) is None:
                raise UnsupportedError(f"cannot read the memory descriptor {brief(word)}")
            if match["data_type"] != "undef":
                self._descriptors.append(Descriptor(**match.groupdict()))

    def optional(self, *names: str) -> Descriptor | None:
        """The first tensor with one of these names, which differ between versions."""
        for descriptor in self._descriptors:
            if descriptor.name in names:
                self._descriptors.remove(descriptor)
                return descriptor
        return None

    def take(self, *names: str) -> Descriptor:
        if (descriptor := self.optional(*names)) is None:
            raise UnsupportedError(f"the line does not describe its {names[0]}")
        return descriptor

    def setting(self, name: str, default: str | None = None) -> str:
        if (value := self._auxiliary.pop(name, default)) is None:
            raise UnsupportedError(f"the line does not give its {name}")
        return value

    def shape(self) -> Dims:
        """The dims of a problem whose tensors all have one shape: `2x8x7`, or `mb2ic8iw7`."""
        if not self.problem.startswith("mb"):
            return self.shapes(1)[0]
        return tuple(read_sizes(self.problem, "mb ic", "id ih iw").values())

    def shapes(self, *counts: int) -> list[Dims]:
        """Each tensor's dims, from `2x3:2x1`. Some versions add dst's after a space, and 1.x writes one dim as `x5`."""
        found = read_dims(self.problem.split()[0].removeprefix("x"))
        if counts and len(found) not in counts:
            raise UnsupportedError(f"{brief(self.problem)} is not the dims of {counts[0]} tensor(s)")
        return found

    def attributes(self, case: Case) -> dict[str, Any]:
        """Call this last: it also refuses the line if any tensor or setting has not been read."""
        for descriptor in self._descriptors:
            raise UnsupportedError(f"its tensor {brief(descriptor.name)} is not supported")
        for name in self._auxiliary:
            raise UnsupportedError(f"its setting {brief(name)} is unknown")
        found: dict[str, Any] = {}
        for word in _in_current_syntax(self._attributes).split():
            name, _, text = word.removeprefix("attr-").removesuffix(";").partition(":")
            found |= _attribute(name.replace("-", "_"), text, case)
        return found


def _in_current_syntax(text: str) -> str:
    """Up to 2.2, attributes read `oscale:0:2;post_ops:'sum;eltwise_relu;';zero_points:'src:0:1_dst:0:1';`."""
    for theirs, ours in _OPENVINO.items():
        text = re.sub(theirs, ours, text)
    return re.sub("'([^']*)'", lambda match: values.with_plus_signs(match[1]), text).replace(";", " ")


def _attribute(name: str, text: str, case: Case) -> dict[str, Any]:
    if name in ("scratchpad", "scratchpad_mode"):  # the scratchpad mode does not affect the choice of kernel
        return {}
    if name == "scales" and case.op == "Binary" and text.startswith("src:"):
        if text.count("src:") != 2:
            raise UnsupportedError("the line does not say which source is scaled")
        text = text.replace("src:", "src0:", 1).replace("src:", "src1:")
    if "depthwise_conv_old" in text:
        raise UnsupportedError("OpenVINO fused a depthwise convolution into it, whose stride the log does not give")
    if name == "oscale" and ("weights" in case.tensors or case.op == "Reorder"):
        name, text = "scales", _output_scale(text, case)
    if name == "rnn_data_qparams" and "weights_layer" in case.tensors:
        return attribute_syntax.recurrent_quantization(case.tensors, [number(value) for value in text.split(":")])
    if name not in _ATTRIBUTES:
        raise UnsupportedError(f"the attribute {brief(name)} is not supported")
    return attribute_syntax.read_attribute(_ATTRIBUTES[name], text, case, _post_op_layout)


def _output_scale(text: str, case: Case) -> str:
    """2.x scales the result. 3.x does the same multiplication as a scale of the weights, or of a reorder's src."""
    mask = integer(text.partition(":")[0])
    if case.op == "Reorder":
        return f"src:{text}"
    if mask not in (0, attribute_syntax.channel_mask(case) if case.op == "Matmul" else 2):
        raise UnsupportedError("output scales are supported only for the whole tensor, or for each channel")
    return "wei:per_oc" if mask else f"wei:{text}"


def _post_op_layout(tag: str, dims: Sequence[int]) -> Layout:
    return layouts.from_tag(tag, dims) if tag not in ("", "any") else tag or None
