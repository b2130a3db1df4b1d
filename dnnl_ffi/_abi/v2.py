"""oneDNN 2.x: descriptors are structs, and an operation is described in one before its kernel is chosen."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from dnnl_ffi._abi.base import Abi, Layout, Values
from dnnl_ffi._generated import v2, v2_facts
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD
from dnnl_ffi.errors import UnimplementedError

_DESC_FUNCTIONS = {"tag": "init_by_tag", "strides": "init_by_strides", "submemory": "init_submemory"}
# The widest variant of each family's describing function.
_VARIANTS = {
    "convolution": "dnnl_dilated_convolution{}_desc_init",
    "deconvolution": "dnnl_dilated_deconvolution{}_desc_init",
    "lstm": "dnnl_lstm{}_desc_init_v3",
    "pooling": "dnnl_pooling_v2{}_desc_init",
    "softmax": "dnnl_softmax_v2{}_desc_init",
}
# The struct fields that may hold each of 3.x's queries, where they are not its name.
_FIELDS = {
    "alpha_f32": ("alpha", "lrn_alpha"),
    "axis_s32": ("axis", "softmax_axis"),
    "beta_f32": ("beta", "lrn_beta"),
    "dilations": ("dilation", "dilates"),
    "epsilon_f32": ("eps", "batch_norm_epsilon", "layer_norm_epsilon"),
    "group_size_s64": ("group_size",),
    "k_f32": ("lrn_k",),
    "local_size_s64": ("local_size",),
    "p_f32": ("p",),
    "padding_l": ("padding",),
    "padding_r": ("padding",),
}
# The families whose result is linear in each input, so that scaling the result scales the inputs.
_LINEAR = ("convolution", "deconvolution", "inner", "matmul", "reorder")
# 3.x gave these algorithms parameters. 2.x computes them for these values alone.
_FIXED_ELTWISE = {"eltwise_soft_relu": {"alpha": 1.0}, "eltwise_hardswish": {"alpha": 1 / 6, "beta": 0.5}}
_USE_3 = f"use oneDNN 3.x. {HOW_TO_GET_A_NEWER_BUILD}"


class Abi2(Abi):
    ffi = v2.ffi
    facts = v2_facts
    backward_needs_shift = ("batch_normalization", "layer_normalization")

    def make_desc(self, how: str, *arguments: Any, doing: str) -> Any:
        desc = self.ffi.new("dnnl_memory_desc_t *")
        self.check(getattr(self.c, f"dnnl_memory_desc_{_DESC_FUNCTIONS.get(how, how)}")(desc, *arguments), doing)
        return desc

    def copy_desc(self, desc: Any) -> Any:
        return self.ffi.new("dnnl_memory_desc_t *", desc[0])

    def layout(self, desc: Any) -> Layout:
        kind = self.name("dnnl_format_kind_t", desc.format_kind)
        blocked, blocking = kind == "blocked", desc.format_desc.blocking
        blocks = blocking.inner_nblks if blocked else 0
        return Layout(
            tuple(desc.dims[0 : desc.ndims]),
            self.name("dnnl_data_type_t", desc.data_type),
            "opaque" if kind in ("wino", "rnn_packed") else kind,
            tuple(desc.padded_dims[0 : desc.ndims]),
            desc.offset0,
            tuple(blocking.strides[0 : desc.ndims]) if blocked else (),
            tuple(zip(blocking.inner_idxs[0:blocks], blocking.inner_blks[0:blocks], strict=True)),
        )

    def _desc_array(self, descs: Any) -> Any:
        return self.ffi.new("dnnl_memory_desc_t[]", [desc[0] for desc in descs])

    def implementations(self, name: str, values: Values) -> Iterator[Any]:
        c = self.c
        if name in ("reorder", "concat", "sum"):
            function = f"dnnl_{name}_primitive_desc_create"
            yield self._create("primitive_desc", getattr(c, function), *self.bind(function, values))
            return
        operation = self._describe(name, dict(values))
        hint = values.get("hint_fwd_pd") or self.ffi.NULL
        arguments = operation, values["attr"], values["engine"], hint
        cursor = self._create("primitive_desc_iterator", c.dnnl_primitive_desc_iterator_create, *arguments)
        while True:
            yield self.own("primitive_desc", c.dnnl_primitive_desc_iterator_fetch(cursor))
            if c.dnnl_primitive_desc_iterator_next(cursor):
                return

    def _describe(self, name: str, values: dict[str, Any]) -> Any:
        family = name.partition("_")[0]
        function = _VARIANTS.get(family, f"dnnl_{family}{{}}_desc_init").format(name.removeprefix(family))
        if family == "softmax" and self.version < (2, 6):
            function = f"dnnl_{'log' if values['algorithm'] == 'softmax_log' else ''}{name}_desc_init"
        if function not in self.facts.PARAMETERS:
            raise self.c.lacks(f"dnnl_{name}_primitive_desc_create")
        if values.get("src2") or values.get("scale_shift_data_type"):
            raise self.c.lacks(f"dnnl_{name}_primitive_desc_create_v2")
        if family == "eltwise":
            _check_eltwise(values["algorithm"], alpha=values["alpha"], beta=values["beta"])
        parameters = self.facts.PARAMETERS[function]
        if "diff_data_desc" in parameters:
            values["diff_data"] = self._merge(values, "diff_dst", "diff_src")
            values.setdefault("data", values["dst" if family == "softmax" else "src"])
        elif "data_desc" in parameters:
            values["data"] = self._merge(values, "src", "dst")
        describe = getattr(self.c, function)
        operation = self.ffi.new(self.ffi.typeof(describe).args[0])
        self._check_accepted(describe(operation, *self.bind(function, values)))
        return operation

    def _merge(self, values: Values, given: str, follower: str) -> Any:
        """The one descriptor that 2.x takes where 3.x takes two."""
        first, second = values[given], values[follower]
        follows = second.format_kind == self.c.dnnl_format_kind_any and second.data_type == first.data_type
        if not (follows or self.c.dnnl_memory_desc_equal(first, second)):
            raise UnimplementedError(f"oneDNN 2.x needs {follower} to have the data type and layout of {given}")
        return first

    def setting(self, primitive_desc: Any, name: str) -> Any:
        kind = self.name("dnnl_primitive_kind_t", self.query(primitive_desc, "primitive_kind", "int"))
        if kind in ("reorder", "concat", "sum"):
            return None
        operation = self.query(primitive_desc, "op_d", f"dnnl_{kind}_desc_t *")
        if name == "alg_kind" and kind in ("softmax", "logsoftmax"):
            is_log = operation.primitive_kind == self.c.dnnl_logsoftmax
            return self.number("dnnl_alg_kind_t", "softmax_log" if is_log else "softmax_accurate")
        for field in _FIELDS.get(name, (name,)):
            if hasattr(operation, field):
                value = getattr(operation, field)
                return value[name == "padding_r"] if field == "padding" else value
        return None

    def number(self, enum: str, name: str) -> int:
        if name in ("softmax_accurate", "softmax_log"):  # 2.4 has both operations, before it has their names
            return int(self.ffi.integer_const(f"dnnl_{name}"))
        return super().number(enum, name)

    def append_eltwise(self, post_ops: Any, algorithm: str, alpha: float, beta: float) -> None:
        _check_eltwise(algorithm, alpha=alpha, beta=beta)
        number = self.number("dnnl_alg_kind_t", algorithm)
        status = self.c.dnnl_post_ops_append_eltwise(post_ops, 1.0, number, alpha, beta)
        self.check(status, f"append {algorithm} with alpha {alpha} and beta {beta}")

    def append_sum(self, post_ops: Any, scale: float, zero_point: int, data_type: int) -> None:
        self.check(self.c.dnnl_post_ops_append_sum_v3(post_ops, scale, zero_point, data_type), "append a sum")

    def append_prelu(self, post_ops: Any, mask: int, family: str) -> None:
        if family != "convolution" and (family != "deconvolution" or self.version < (2, 6)):  # accepted, but never run
            raise UnimplementedError(f"oneDNN 2.x runs a Prelu post-op only after a convolution: {_USE_3}")
        super().append_prelu(post_ops, mask, family)

    def post_op(self, post_ops: Any, index: int, kind: str) -> list[Any]:
        results = self._post_op_results("sum_v3" if kind == "sum" else kind, post_ops, index)
        return results[1:] if kind == "eltwise" else results  # less the scale that 3.x dropped

    def append_depthwise(self, post_ops: Any, data_types: Sequence[int], window: tuple[int, int, int]) -> None:
        if window not in [(3, 1, 1), (3, 2, 1)]:
            raise UnimplementedError(f"a Depthwise post-op on 2.x has kernel 3, stride 1 or 2, and padding 1: {_USE_3}")
        append = getattr(self.c, "dnnl_post_ops_append_dw_k{}s{}p{}".format(*window))
        self.check(append(post_ops, *data_types, 1, 0, [1.0]), "append a depthwise convolution")

    def fold_scales(self, attr: Any, post_ops: Any, name: str, scales: Values, has_bias: bool) -> None:
        """2.x has one output scale, applied after the bias and before the post-ops. Express 3.x's scales in it."""
        inputs = {role: scale for role, scale in scales.items() if role != "dst"}
        _, dst_mask, dst = scales.get("dst", (0, 0, (1.0,)))
        factors = [(mask, values) for _, mask, values in inputs.values()]
        if name == "binary":
            for role, (argument, mask, values) in inputs.items():
                status = self.c.dnnl_primitive_attr_set_scales(attr, argument, len(values), mask, values)
                self.check(status, f"set the scales of {role}")
            factors = []
        elif inputs and (has_bias or name.partition("_")[0] not in _LINEAR):
            raise UnimplementedError(
                f"oneDNN 2.x cannot scale {' and '.join(inputs)} here: its one scale would apply to the result, any "
                f"bias included. Add the bias in a binary post-op, or {_USE_3}"
            )
        if "dst" in scales and (self.c.dnnl_post_ops_len(post_ops) or name == "binary"):
            if dst_mask or name == "reorder":
                raise UnimplementedError(f"oneDNN 2.x cannot apply these scales of dst after post-ops: {_USE_3}")
            self._append_scale(post_ops, 1 / dst[0])
        elif "dst" in scales:
            factors.append((dst_mask, [1 / value for value in dst]))
        if len({mask for mask, _ in factors} - {0}) > 1:
            raise UnimplementedError(f"oneDNN 2.x cannot combine scales along different axes: {_USE_3}")
        if factors:
            mask, longest = max(factors, key=lambda factor: factor[0])
            product = [math.prod(values[i % len(values)] for _, values in factors) for i in range(len(longest))]
            self.check(self.c.dnnl_primitive_attr_set_output_scales(attr, len(product), mask, product), "set scales")

    def _append_scale(self, post_ops: Any, scale: float) -> None:
        """By an algorithm that the chain lacks, because kernels mix up the parameters of two that are alike."""
        kinds = [self.c.dnnl_post_ops_get_kind(post_ops, at) for at in range(self.c.dnnl_post_ops_len(post_ops))]
        used = [
            self.post_op(post_ops, at, "eltwise")[0] for at, kind in enumerate(kinds) if kind == self.c.dnnl_eltwise
        ]
        for algorithm, beta in [("eltwise_linear", 0.0), ("eltwise_pow", 1.0)]:
            if self.number("dnnl_alg_kind_t", algorithm) not in used:
                return self.append_eltwise(post_ops, algorithm, scale, beta)
        raise UnimplementedError(f"oneDNN 2.x cannot scale dst after both a linear and a pow post-op: {_USE_3}")

    def set_zero_point(self, attr: Any, argument: int, mask: int) -> None:
        status = self.c.dnnl_primitive_attr_set_zero_points(attr, argument, 1, mask, [self.c.DNNL_RUNTIME_S32_VAL])
        self.check(status, "set these zero_points")


def _check_eltwise(algorithm: str, **given: float) -> None:
    for name, fixed in _FIXED_ELTWISE.get(algorithm, {}).items():
        if not math.isclose(given[name], fixed, rel_tol=1e-6):
            raise UnimplementedError(f"oneDNN 2.x computes {algorithm} only for {name} = {fixed:.6g}: {_USE_3}")
