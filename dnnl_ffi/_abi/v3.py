"""oneDNN 3.x: opaque descriptors, and one creation call per operation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dnnl_ffi._abi.base import Abi, Layout, Values
from dnnl_ffi._generated import v3, v3_facts

_DESC_FUNCTIONS = {
    "tag": "create_with_tag",
    "strides": "create_with_strides",
    "submemory": "create_submemory",
    "csr": "create_with_csr_encoding",
    "coo": "create_with_coo_encoding",
}
# The values that only a creation function's second version takes.
_V2_VALUES = ("src2", "scale_shift_data_type")
_SETTING_TYPES = {"f32": "float", "s32": "int", "s64": "int64_t"}


class Abi3(Abi):
    ffi = v3.ffi
    facts = v3_facts
    backward_needs_shift = ("layer_normalization",)

    def make_desc(self, how: str, *arguments: Any, doing: str) -> Any:
        function = getattr(self.c, f"dnnl_memory_desc_{_DESC_FUNCTIONS.get(how, how)}")
        return self.make("memory_desc", function, *arguments, doing=doing)

    def copy_desc(self, desc: Any) -> Any:
        return self.make("memory_desc", self.c.dnnl_memory_desc_clone, desc)

    def layout(self, desc: Any) -> Layout:
        def ask(what: str, ctype: str = "int") -> Any:
            return self.get(ctype, self.c.dnnl_memory_desc_query, desc, getattr(self.c, f"dnnl_query_{what}"))

        def array(what: str, count: int) -> tuple[int, ...]:
            return tuple(ask(what, "int64_t *")[0:count])

        ndims, kind = ask("ndims_s32"), self.name("dnnl_format_kind_t", ask("format_kind"))
        blocks = ask("inner_nblks_s32") if kind == "blocked" else 0
        layout = Layout(
            array("dims", ndims),
            self.name("dnnl_data_type_t", ask("data_type")),
            kind,
            array("padded_dims", ndims),
            ask("submemory_offset_s64", "int64_t"),
            array("strides", ndims) if kind == "blocked" else (),
            tuple(zip(array("inner_idxs", blocks), array("inner_blks", blocks), strict=True)) if blocks else (),
        )
        if kind != "sparse":
            return layout
        c = self.c
        encoding = self.get("int", c.dnnl_memory_desc_query_v2, desc, c.dnnl_query_sparse_encoding, 0)
        nnz = self.get("int64_t", c.dnnl_memory_desc_query_v2, desc, c.dnnl_query_nnz_s64, 0)
        name = self.ffi.typeof("dnnl_sparse_encoding_t").elements[encoding].removeprefix("dnnl_")
        return layout._replace(encoding=name, nnz=nnz)

    def _desc_array(self, descs: Any) -> Any:
        return self.ffi.new("const_dnnl_memory_desc_t[]", list(descs))

    def implementations(self, name: str, values: Values) -> Iterator[Any]:
        function = f"dnnl_{name}_primitive_desc_create"
        if any(values.get(key) is not None for key in _V2_VALUES):
            function += "_v2"
        cursor = self._create("primitive_desc", getattr(self.c, function), *self.bind(function, values))
        if name in ("reorder", "concat", "sum"):  # these have no iterator, and a reorder's clone loses its engines
            yield cursor
            return
        while True:
            yield self.make("primitive_desc", self.c.dnnl_primitive_desc_clone, cursor)
            if self.c.dnnl_primitive_desc_next_impl(cursor):
                return

    def setting(self, primitive_desc: Any, name: str) -> Any:
        if name in ("strides", "dilations", "padding_l", "padding_r", "kernel"):
            return self.query(primitive_desc, name, "int64_t *")
        if name == "factors":
            return self.query(primitive_desc, name, "float *")
        return self.query(primitive_desc, name, _SETTING_TYPES.get(name[-3:], "int"))

    def append_eltwise(self, post_ops: Any, algorithm: str, alpha: float, beta: float) -> None:
        status = self.c.dnnl_post_ops_append_eltwise(post_ops, self.number("dnnl_alg_kind_t", algorithm), alpha, beta)
        self.check(status, f"append {algorithm} with alpha {alpha} and beta {beta}")

    def append_sum(self, post_ops: Any, scale: float, zero_point: int, data_type: int) -> None:
        self.check(self.c.dnnl_post_ops_append_sum(post_ops, scale, zero_point, data_type), "append a sum")

    def post_op(self, post_ops: Any, index: int, kind: str) -> list[Any]:
        return self._post_op_results(kind, post_ops, index)

    def set_zero_point(self, attr: Any, argument: int, mask: int) -> None:
        self.check(self.c.dnnl_primitive_attr_set_zero_points_mask(attr, argument, mask), "set these zero_points")
