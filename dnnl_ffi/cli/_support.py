"""Which kernel a build picks for one typical problem of each primitive, direction and data type."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from dnnl_ffi import ops
from dnnl_ffi._common.tables import text_table
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Backward, Operation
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


def _labels(kind: type[Operation]) -> tuple[str, str]:
    return kind._family(), kind._name().removeprefix(kind._family()).lstrip("_") or "forward"


def _kernel(library: Library, kind: type[Operation], data_type: str) -> str:
    data = functools.partial(MemoryDesc, data_type=data_type, library=library)
    weights = functools.partial(data, data_type="s8" if data_type == "u8" else data_type, layout="any")
    try:
        if issubclass(kind, Backward):
            training = kind._of._example(data, weights) | {"prop_kind": "forward_training"}
            fields = {"forward": PrimitiveDesc(kind._of(**training))}
        else:
            fields = kind._example(data, weights)
        return PrimitiveDesc(kind(**fields)).implementation
    except Error:  # a build refuses some types as invalid rather than as unimplemented
        return _NONE
