"""What a primitive descriptor can be asked: the queries of oneDNN's `primitive_desc_base`, as properties."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from dnnl_ffi._common.checks import as_choice, as_instance, as_int, brief
from dnnl_ffi._common.symbol import S
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation, argument_number
from dnnl_ffi._core.problems import Problem
from dnnl_ffi._core.runtime import Engine
from dnnl_ffi._generated.enums import Algorithm, NormalizationFlag, PrimitiveKind, PropKind, RnnDirection
from dnnl_ffi.errors import ArgumentError, MissingSymbolError

T = TypeVar("T")

_ATTRIBUTE_ARGUMENT = re.compile("^(post_op|depthwise|dropout|rounding)_|_(scales|zero_points|precomputed_reductions)$")
_DESC_QUERIES = ("src", "diff_src", "weights", "diff_weights", "dst", "diff_dst", "workspace", "scratchpad", "exec_arg")


def is_reference(kind: str, implementation: str) -> bool:
    return "ref" in implementation and kind != "rnn"  # a cell called `ref` runs on fast GEMM


class _Query(property, Generic[T]):
    """A property that keeps its type, and is None for a primitive that has no such thing."""

    def __init__(self, ask: Callable[[Queries], T | None], doc: str) -> None:
        super().__init__(ask)
        self.__doc__ = f"{doc}, or None."

    @overload
    def __get__(self, owner: None, kind: type | None = None, /) -> Any: ...

    @overload
    def __get__(self, owner: Queries, kind: type | None = None, /) -> T | None: ...

    def __get__(self, owner: Any, kind: type | None = None, /) -> Any:
        return super().__get__(owner, kind)


def _scalar(query: str, kind: type[T], doc: str) -> _Query[T]:
    return _Query(lambda self: self._setting(query), doc)


def _spatial(query: str, doc: str) -> _Query[tuple[Any, ...]]:
    def ask(self: Queries) -> tuple[Any, ...] | None:
        values, tensor = self._setting(query), self.src_desc or self.diff_src_desc
        return None if values is None or tensor is None else tuple(values[0 : len(tensor.dims) - 2])

    return _Query(ask, f"{doc}, for each spatial axis")


def _symbol(query: str, enum: str, kind: type[S], doc: str) -> _Query[S]:
    def ask(self: Queries) -> S | None:
        number = self._setting(query)
        return None if number is None else kind.__members__.get(self.library._abi.name(enum, number))

    return _Query(ask, doc)


def _role(role: str) -> _Query[MemoryDesc]:
    return _Query(lambda self: self.desc(role), f"The descriptor of `{role}`")


class Queries:
    library: Library
    """The build that it belongs to."""
    handle: Any
    """The raw `dnnl_primitive_desc_t`, valid while this object lives."""
    _class: type[Operation]
    _problem: Problem

    @property
    def implementation(self) -> str:
        """The kernel's name, such as `jit:avx2` or `ref:any`."""
        return self.library._abi.implementation(self.handle)

    @property
    def kind(self) -> PrimitiveKind:
        """The primitive kind, by its name in 3.x."""
        return PrimitiveKind[self.library._abi.kind(self.handle)]

    @property
    def prop_kind(self) -> PropKind | None:
        """The propagation kind, or None."""
        abi = self.library._abi
        return PropKind.__members__.get(abi.name("dnnl_prop_kind_t", abi.query(self.handle, "prop_kind", "int") or 0))

    @property
    def engine(self) -> Engine:
        """The engine that runs it and holds its scratchpad."""
        return Engine(self.library)

    @property
    def cache_blob_id(self) -> bytes:
        """The key for a persistent cache of its kernel. oneDNN has one only for GPUs, so here it is empty."""
        abi = self.library._abi
        size = abi.query(self.handle, "cache_blob_id_size_s64", "int64_t")
        return bytes(abi.ffi.buffer(abi.query(self.handle, "cache_blob_id", "char *"), size)) if size else b""

    @property
    def flags(self) -> tuple[NormalizationFlag, ...] | None:
        """A normalization's flags, or None."""
        if not self.kind.endswith("normalization"):
            return None
        abi, bits = self.library._abi, self._setting("flags")
        present = [flag for flag in NormalizationFlag if hasattr(abi.c, f"dnnl_{flag}")]
        return tuple(sorted(flag for flag in present if bits & abi.number("dnnl_normalization_flags_t", flag)))

    algorithm = _symbol("alg_kind", "dnnl_alg_kind_t", Algorithm, "The algorithm")
    cell_kind = _symbol("cell_kind", "dnnl_alg_kind_t", Algorithm, "A recurrent primitive's cell")
    activation_kind = _symbol("activation_kind", "dnnl_alg_kind_t", Algorithm, "A vanilla RNN's activation")
    direction = _symbol("direction", "dnnl_rnn_direction_t", RnnDirection, "A recurrent primitive's direction")

    kernel = _spatial("kernel", "A pooling window's taps")
    strides = _spatial("strides", "The step between windows")
    dilations = _spatial("dilations", "The elements skipped between taps (0 is dense)")
    padding_l = _spatial("padding_l", "The padding before the input")
    padding_r = _spatial("padding_r", "The padding after the input")
    factors = _spatial("factors", "Resampling's ratio of output to input size")

    alpha = _scalar("alpha_f32", float, "The alpha of eltwise, LRN or a vanilla RNN")
    beta = _scalar("beta_f32", float, "The beta of eltwise, LRN or a vanilla RNN")
    axis = _scalar("axis_s32", int, "The axis of softmax or shuffle")
    epsilon = _scalar("epsilon_f32", float, "The epsilon of a normalization or a reduction")
    group_size = _scalar("group_size_s64", int, "Shuffle's group size, or group normalization's groups")
    k = _scalar("k_f32", float, "LRN's k")
    local_size = _scalar("local_size_s64", int, "LRN's window")
    p = _scalar("p_f32", float, "A reduction's power")

    src_desc = _role("src")
    weights_desc = _role("weights")
    bias_desc = _role("bias")
    dst_desc = _role("dst")
    diff_src_desc = _role("diff_src")
    diff_weights_desc = _role("diff_weights")
    diff_dst_desc = _role("diff_dst")
    src_layer_desc = _role("src_layer")
    src_iter_desc = _role("src_iter")
    attention_desc = _role("attention")
    weights_layer_desc = _role("weights_layer")
    weights_iter_desc = _role("weights_iter")
    dst_layer_desc = _role("dst_layer")
    dst_iter_desc = _role("dst_iter")
    workspace_desc = _role("workspace")
    scratchpad_desc = _role("scratchpad")

    def desc(self, role: str) -> MemoryDesc | None:
        """The descriptor of any execution argument by its name, such as `diff_bias`, or None if there is no such.

        >>> op = dnnl.ops.Reorder(src=dnnl.MemoryDesc((2, 3)), dst=dnnl.MemoryDesc((2, 3), "s8", "ba"))
        >>> dnnl.PrimitiveDesc(op).desc("dst")
        MemoryDesc((2, 3), 's8', 'ba')
        """
        if _ATTRIBUTE_ARGUMENT.search(as_instance("role", role, str)):
            return (getattr(self, "inputs", {}) | getattr(self, "outputs", {})).get(role)
        try:
            number = argument_number(self._problem, role if role.isidentifier() else "")
        except MissingSymbolError:
            if role.endswith("attention"):  # before 2.6
                return None
            raise ArgumentError(f"role cannot be {brief(role)}: name an argument, such as src or diff_dst") from None
        return self.query_md("exec_arg", number)

    def query_md(self, what: str, index: int = 0) -> MemoryDesc | None:
        """A descriptor as the C API numbers them: `query_md("weights", 1)` is a convolution's bias.

        >>> op = dnnl.ops.Reorder(src=dnnl.MemoryDesc((2, 3)), dst=dnnl.MemoryDesc((2, 3), "s8", "ba"))
        >>> dnnl.PrimitiveDesc(op).query_md("src")
        MemoryDesc((2, 3), 'f32', 'ab')
        """
        abi = self.library._abi
        handle = abi.query_desc(self.handle, as_choice("what", what, _DESC_QUERIES), as_int("index", index, 0))
        return None if handle is None else MemoryDesc._from_handle(self.library, handle)

    def _setting(self, query: str) -> Any:
        return self.library._abi.setting(self.handle, query)
