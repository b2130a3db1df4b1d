"""Operations: the nodes of a graph. Their kinds and attributes are the members of two C enums, less the prefix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._common.checks import as_bool, as_choice, as_float, as_instance, as_int, as_sequence, brief, is_sequence
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.graph.tensor import LogicalTensor

_KIND, _ATTRIBUTE = "dnnl_graph_op_", "dnnl_graph_op_attr_"
_MAX_ITEMS = 1 << 20


def _as_word(name: str, value: object) -> str:
    word = as_instance(name, value, str)
    if not (word.isascii() and word.isidentifier()):
        raise ArgumentError(f"{name} must be one of oneDNN's words for it, not {brief(value)}")
    return str(word)


# The header numbers the attributes in ranges, one for each type. By a range's start: the suffix of the function that
# sets them, the check of an item, and whether there are several items.
_TYPES = {
    0x01: ("f32", as_float, False),
    0x20: ("f32", as_float, True),
    0x30: ("s64", as_int, False),
    0x40: ("s64", as_int, True),
    0x60: ("bool", as_bool, False),
    0x80: ("str", _as_word, False),
}


@dataclass(frozen=True, repr=False)
class Op:
    """A record of one call of `Graph.add_op`.

    >>> graph = dnnl.graph.Graph()
    >>> y = graph.add_op("softmax", dnnl.graph.LogicalTensor("x", (2, 3)), output="y", axis=1)
    >>> graph.ops
    (<Op y = softmax(x, axis=1)>,)
    """

    kind: str
    """A member of `dnnl_graph_op_kind_t` without its prefix, such as `matmul`."""
    inputs: tuple[LogicalTensor, ...]
    """The tensors that it reads."""
    outputs: tuple[LogicalTensor, ...]
    """The tensors that it writes."""
    _attributes: tuple[tuple[str, Any], ...]

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that were given."""
        return dict(self._attributes)

    @property
    def _adding(self) -> str:
        """What an error says could not be done."""
        return f"add {self!r} on {', '.join(f'{each.data_type} {each.dims}' for each in self.inputs) or 'no inputs'}"

    def _to_c(self, library: Library, number: int, tensors: Mapping[str, Any]) -> Any:
        abi, c, doing = library._abi, library.c, self._adding
        op = abi.make("graph_op", c.dnnl_graph_op_create, number, getattr(c, _KIND + self.kind), self.kind.encode())
        for tensor in self.inputs:
            abi.check(c.dnnl_graph_op_add_input(op, tensors[tensor.name]), doing)
        for tensor in self.outputs:
            abi.check(c.dnnl_graph_op_add_output(op, tensors[tensor.name]), doing)
        for name, value in self._attributes:
            attribute = getattr(c, _ATTRIBUTE + name)
            suffix, _, is_vector = _type_of(attribute)
            items = value.encode() if suffix == "str" else value if is_vector else [value]
            abi.check(getattr(c, f"dnnl_graph_op_set_attr_{suffix}")(op, attribute, items, len(items)), doing)
        return op

    def __repr__(self) -> str:
        arguments = [tensor.name for tensor in self.inputs] + [f"{key}={brief(item)}" for key, item in self._attributes]
        results = ", ".join(tensor.name for tensor in self.outputs)
        return f"<Op {results}{results and ' = '}{self.kind}({', '.join(arguments)})>"


def as_kind(library: Library, kind: object) -> str:
    name = as_choice("kind", kind, _members(library, "dnnl_graph_op_kind_t", _KIND))
    getattr(library.c, _KIND + name)  # an older build is told which version has it
    return name


def as_attribute(library: Library, name: str, value: object) -> Any:
    as_choice("an attribute's name", name, _members(library, "dnnl_graph_op_attr_t", _ATTRIBUTE))
    _, check, is_vector = _type_of(getattr(library.c, _ATTRIBUTE + name))
    if not is_vector:
        return check(name, value)
    items = as_sequence(name, value, _MAX_ITEMS) if is_sequence(value) else [value]
    if not items:
        raise ArgumentError(f"{name} is empty: give it at least one item, or leave it out")
    return tuple(check(name, item) for item in items)


def _members(library: Library, enum: str, prefix: str) -> list[str]:
    markers = ("dnnl_graph_op_last_symbol", "dnnl_graph_op_attr_undef", "dnnl_graph_op_attr_end")
    return [name.removeprefix(prefix) for name in library.ffi.typeof(enum).relements if name not in markers]


def _type_of(attribute: int) -> tuple[str, Any, bool]:
    return _TYPES[max(start for start in _TYPES if start <= attribute)]
