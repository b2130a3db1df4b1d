"""What both generations share: status codes, enum numbers, handles, and the binder of creation functions."""

from __future__ import annotations

import abc
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from dnnl_ffi._abi.symbols import Symbols
from dnnl_ffi._common.checks import as_choice
from dnnl_ffi._generated.enums import PREFIXES
from dnnl_ffi._native.build import Build
from dnnl_ffi.errors import ArgumentError, Error, LibraryFailure, OutOfMemoryError, UnimplementedError

T = TypeVar("T")
Values = Mapping[str, Any]

# C parameters whose value goes by another name. Any other goes by its own, less "_desc".
_VALUE_NAMES = {
    "alg_kind": "algorithm",
    "concat_dimension": "axis",
    "dilates": "dilation",
    "dst_engine": "engine",
    "logsoftmax_axis": "axis",
    "softmax_axis": "axis",
    "src_descs": "srcs",
    "src_engine": "engine",
}
_STATUSES = {
    "dnnl_out_of_memory": (OutOfMemoryError, "ran out of memory"),
    "dnnl_invalid_arguments": (ArgumentError, "holds the arguments invalid"),
    "dnnl_invalid_data_type": (ArgumentError, "holds the data types invalid"),
    "dnnl_invalid_graph": (ArgumentError, "holds the graph invalid"),
    "dnnl_invalid_graph_op": (ArgumentError, "holds its inputs, outputs, data types or attributes invalid"),
    "dnnl_invalid_shape": (ArgumentError, "holds the shapes invalid"),
    "dnnl_unimplemented": (UnimplementedError, "has no kernel"),
}

# Creation locks the library's cache of primitives, and leaves promises in it. A child forked meanwhile by another
# thread would wait on those for ever, so a fork waits for this instead.
creation_lock = threading.RLock()
os.register_at_fork(
    before=creation_lock.acquire, after_in_parent=creation_lock.release, after_in_child=creation_lock.release
)


class Refusal(UnimplementedError):
    """The library made no primitive descriptor, and did not say why. `kind` is the error that its status stands for."""

    kind: type[Error]


class Layout(NamedTuple):
    """A memory descriptor's fields. Strides and blocks are empty unless the format kind is `blocked`."""

    dims: tuple[int, ...]
    data_type: str
    format_kind: str
    padded_dims: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]
    inner_blocks: tuple[tuple[int, int], ...]
    encoding: str = ""  # these two are for the format kind `sparse`
    nnz: int = 0


class Abi(abc.ABC):
    ffi: Any
    facts: ModuleType
    # No gradient depends on the shift, but these normalizations insist on having it, and the others on not.
    backward_needs_shift: tuple[str, ...]

    def __init__(self, build: Build, version: tuple[int, int, int]) -> None:
        self.version = version
        self.c: Any = Symbols(self.ffi, build, self.facts, version)
        self._members: dict[str, dict[str, str]] = {}

    def check(self, status: int, doing: str) -> None:
        if status:
            raise self._error(status, doing)

    def _error(self, status: int, doing: str) -> Error:
        name = self.ffi.typeof("dnnl_status_t").elements.get(status, status)
        kind, verdict = _STATUSES.get(name, (LibraryFailure, f"failed with {name}"))
        return kind(f"cannot {doing}: oneDNN {verdict}")

    def _check_accepted(self, status: int) -> None:
        """Check the status of a call in which the library decides whether it takes an operation."""
        if status:
            error = self._error(status, "create the primitive descriptor")
            refusal = Refusal(*error.args)
            refusal.kind = type(error)
            raise refusal

    def _create(self, kind: str, function: Any, *arguments: Any) -> Any:
        """Like `make`, for a primitive descriptor or an iterator over them."""
        handle = self.ffi.new(f"dnnl_{kind}_t *")
        self._check_accepted(function(handle, *arguments))
        return self.own(kind, handle[0])

    def get(self, ctype: str, function: Any, *arguments: Any) -> Any:
        """Call a function whose last parameter receives its result."""
        result = self.ffi.new(f"{ctype} *")
        self.check(function(*arguments, result), f"get a {ctype}")
        return result[0]

    def make(self, kind: str, function: Any, *arguments: Any, doing: str = "") -> Any:
        """Call a function whose first parameter receives a new handle, and own the handle."""
        handle = self.ffi.new(f"dnnl_{kind}_t *")
        self.check(function(handle, *arguments), doing or f"create a {kind}")
        return self.own(kind, handle[0])

    def own(self, kind: str, handle: Any) -> Any:
        return self.ffi.gc(handle, getattr(self.c, f"dnnl_{kind}_destroy"))

    def without_cache(self, function: Callable[..., T], *arguments: Any) -> T:
        """Empty the library's cache of primitives, and keep it empty while `function` runs."""
        with creation_lock:
            capacity = self.get("int", self.c.dnnl_get_primitive_cache_capacity)
            try:
                self.c.dnnl_set_primitive_cache_capacity(0)
                return function(*arguments)
            finally:
                self.c.dnnl_set_primitive_cache_capacity(capacity)

    def dims(self, values: Sequence[int]) -> Any:
        return self.ffi.new("dnnl_dims_t", list(values))

    def members(self, enum: str) -> dict[str, str]:
        """Our name for each member of a C enum, with its C name."""
        if enum not in self._members:
            prefix = re.compile(f"dnnl_({PREFIXES[enum]})?")
            self._members[enum] = {prefix.sub("", name, count=1): name for name in self.ffi.typeof(enum).relements}
        return self._members[enum]

    def number(self, enum: str, name: str) -> int:
        return int(getattr(self.c, self.members(enum).get(name, f"dnnl_{name}")))

    def name(self, enum: str, number: int) -> str:
        member = self.ffi.typeof(enum).elements[number]
        return re.sub(f"^dnnl_({PREFIXES[enum]})?", "", member)

    def tag_number(self, tag: str) -> int:
        if tag not in self.members("dnnl_format_tag_t") or tag in ("undef", "last"):
            from dnnl_ffi._generated.format_tags import FormatTag

            as_choice("layout", tag, FormatTag.__members__)
        return self.number("dnnl_format_tag_t", tag)

    def bind(self, function: str, values: Values) -> list[Any]:
        """The arguments of a C function after its first, each taken from `values` by its parameter's name."""
        ctypes = self.ffi.typeof(getattr(self.c, function)).args
        parameters = self.facts.PARAMETERS[function]
        return [self._convert(name, ctype, values) for name, ctype in zip(parameters[1:], ctypes[1:], strict=True)]

    def _convert(self, parameter: str, ctype: Any, values: Values) -> Any:
        name = _VALUE_NAMES.get(parameter, parameter.removesuffix("_desc"))
        value: Any = len(values["srcs"]) if name == "n" else values.get(name)
        if name == "flags" and values.get("diff_weights_overwrite"):
            return self.c.dnnl_rnn_flags_diff_weights_overwrite
        if name == "flags":
            return sum(self.number("dnnl_normalization_flags_t", flag) for flag in value or ())
        if name == "srcs":
            return self._desc_array(value)
        if value is None:
            return self.ffi.NULL
        if ctype.kind == "enum":
            return self.number(ctype.cname, value)
        if isinstance(value, tuple):
            return self.ffi.new("float[]", value) if ctype.item.cname == "float" else self.dims(value)
        return value

    def query_desc(self, primitive_desc: Any, what: str, index: int) -> Any:
        """A copy of one of a primitive descriptor's memory descriptors, or None if it has no such."""
        found = self.c.dnnl_primitive_desc_query_md(primitive_desc, getattr(self.c, f"dnnl_query_{what}_md"), index)
        return self.copy_desc(found) if found and self.layout(found).dims else None

    def query(self, primitive_desc: Any, what: str, ctype: str) -> Any:
        """The answer to `dnnl_query_<what>`, or None if the descriptor or the build has none."""
        result = self.ffi.new(f"{ctype} *")
        number = getattr(self.c, f"dnnl_query_{what}", None)
        if number is None or self.c.dnnl_primitive_desc_query(primitive_desc, number, 0, result):
            return None
        return result[0]

    def implementation(self, primitive_desc: Any) -> str:
        return str(self.ffi.string(self.query(primitive_desc, "impl_info_str", "char *")).decode())

    def kind(self, primitive_desc: Any) -> str:
        number = self.query(primitive_desc, "primitive_kind", "dnnl_primitive_kind_t")
        return self.name("dnnl_primitive_kind_t", number).removesuffix("_v2").replace("logsoftmax", "softmax")

    @abc.abstractmethod
    def make_desc(self, how: str, *arguments: Any, doing: str) -> Any:
        """A new memory descriptor. `how` is tag, strides, submemory, reshape or permute_axes, or on 3.x csr or coo."""

    @abc.abstractmethod
    def copy_desc(self, desc: Any) -> Any: ...

    @abc.abstractmethod
    def layout(self, desc: Any) -> Layout: ...

    @abc.abstractmethod
    def _desc_array(self, descs: Any) -> Any: ...

    @abc.abstractmethod
    def implementations(self, name: str, values: Values) -> Iterator[Any]:
        """Each primitive descriptor for the operation that 3.x's `dnnl_<name>_primitive_desc_create` describes.

        `values` holds that function's arguments by name. It yields at least one, or raises.
        """

    @abc.abstractmethod
    def setting(self, primitive_desc: Any, name: str) -> Any:
        """One of the operation's scalars or arrays, named as in 3.x's queries, or None if it has no such."""

    @abc.abstractmethod
    def append_eltwise(self, post_ops: Any, algorithm: str, alpha: float, beta: float) -> None: ...

    @abc.abstractmethod
    def append_sum(self, post_ops: Any, scale: float, zero_point: int, data_type: int) -> None: ...

    def append_prelu(self, post_ops: Any, mask: int, family: str) -> None:
        self.check(self.c.dnnl_post_ops_append_prelu(post_ops, mask), "append a PReLU")

    @abc.abstractmethod
    def post_op(self, post_ops: Any, index: int, kind: str) -> list[Any]:
        """The parameters of a post-op, in the order that its append function takes them."""

    def _post_op_results(self, function: str, post_ops: Any, index: int) -> list[Any]:
        getter = getattr(self.c, f"dnnl_post_ops_get_params_{function}")
        results = [self.ffi.new(ctype) for ctype in self.ffi.typeof(getter).args[2:]]
        self.check(getter(post_ops, index, *results), "read a post-op")
        return [result[0] for result in results]

    def append_depthwise(self, post_ops: Any, data_types: Sequence[int], window: tuple[int, int, int]) -> None:
        """The types are those of the weights, the bias and dst. The window is kernel, stride and left padding."""
        self.check(self.c.dnnl_post_ops_append_dw(post_ops, *data_types, *window), "append a depthwise convolution")

    def fold_scales(self, attr: Any, post_ops: Any, name: str, scales: Values, has_bias: bool) -> None:
        """For 2.x, give `attr` scales with 3.x's meaning. Each is `(argument number, mask, values)` under its role."""
        raise NotImplementedError

    @abc.abstractmethod
    def set_zero_point(self, attr: Any, argument: int, mask: int) -> None:
        """Declare zero points whose values execution passes."""
