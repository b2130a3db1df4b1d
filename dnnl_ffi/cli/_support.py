"""Which kernel a build picks for one typical problem of each primitive, direction and data type."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from dnnl_ffi import ops
from dnnl_ffi._common.tables import text_table
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Backward
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi.errors import Error

_DATA_TYPES = ("f32", "bf16", "f16", "s8", "u8", "f8_e4m3", "f8_e5m2")
_NONE = "-"


def support_table(library: Library) -> Iterator[str]:
    kinds = [getattr(ops, name) for name in dir(ops)]
    kinds.sort(key=lambda kind: (kind._family(), issubclass(kind, Backward)))
    kernels = {name: [_kernel(library, kind, name) for kind in kinds] for name in _DATA_TYPES}
    lacking = [name for name in _DATA_TYPES if set(kernels[name]) == {_NONE}]
    columns = [*zip(("primitive", "direction"), *map(_labels, kinds), strict=True)]
    columns += [(name, *kernels[name]) for name in _DATA_TYPES if name not in lacking]
    yield text_table(zip(*columns, strict=True))
    yield ""
    if lacking:
        yield f"Nothing runs in {', '.join(lacking)}."
    yield "Each is the first choice for one typical problem, with s8 weights where the data is u8."
    yield f"'{_NONE}' means no kernel. Other shapes and layouts may get other kernels."


def _labels(kind: Any) -> tuple[str, str]:
    return kind._family(), kind._name().removeprefix(kind._family()).lstrip("_") or "forward"


def _kernel(library: Library, kind: Any, data_type: str) -> str:
    try:
        if issubclass(kind, Backward):
            fields = _typical(library, kind._of, data_type)
            op = kind(forward=PrimitiveDesc(kind._of(**fields, prop_kind="forward_training")))
        else:
            op = kind(**_typical(library, kind, data_type))
        return PrimitiveDesc(op).implementation
    except Error:  # a build refuses some types as invalid rather than as unimplemented
        return _NONE


def _typical(library: Library, kind: Any, data_type: str) -> dict[str, Any]:
    data = functools.partial(MemoryDesc, data_type=data_type, library=library)
    weights = functools.partial(data, data_type="s8" if data_type == "u8" else data_type, layout="any")
    image, rows = data((2, 64, 14, 14), layout="nhwc"), data((32, 64))
    if gates := getattr(kind, "_gates", None):
        cell = weights((1, 1, 64, gates, 64))
        return {"src_layer": data((8, 32, 64)), "weights_layer": cell, "weights_iter": cell}
    convolution = {"src": data(image.dims, layout="any"), "weights": weights((64, 64, 3, 3)), "padding_l": 1}
    typical: dict[str, dict[str, Any]] = {
        "batch_normalization": {"src": image, "flags": ["use_global_stats"]},
        "binary": {"algorithm": "add", "src0": image, "src1": image},
        "concat": {"srcs": [image, image], "axis": 1},
        "convolution": convolution,
        "deconvolution": convolution,
        "eltwise": {"algorithm": "relu", "src": image},
        "group_normalization": {"src": image, "groups": 4},
        "inner_product": {"src": rows, "weights": weights((64, 64))},
        "layer_normalization": {"src": rows},
        "lrn": {"src": image, "local_size": 5},
        "matmul": {"src": rows, "weights": weights((64, 64))},
        "pooling": {"algorithm": "max", "src": image, "kernel": 2, "strides": 2},
        "prelu": {"src": image, "weights": weights((1, 64, 1, 1))},
        "reduction": {"algorithm": "sum", "src": rows, "dst": data((32, 1))},
        "reorder": {"src": data(image.dims, data_type="f32"), "dst": image},
        "resampling": {"algorithm": "linear", "src": image, "dst": data((2, 64, 28, 28), layout="nhwc")},
        "shuffle": {"src": image, "axis": 1, "group_size": 4},
        "softmax": {"src": rows, "axis": 1},
        "sum": {"srcs": [image, image]},
    }
    return typical[kind._family()]
