"""A problem described in plain data, which is tied to no build and can be stored as JSON."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dnnl_ffi._common.lazy import cached_property

ACL_POOLING = "AclPooling"  # the `op` of the cases of ACL's 2-D pooling
ACL_OPS = {  # and those of the cases that call these functions of acl_ffi
    "gemm": "AclMatmul",
    "conv2d": "AclConvolution",
    "depthwise_conv2d": "AclConvolution",
    "pool3d": ACL_POOLING,
    "softmax": "AclSoftmax",
    "reduce": "AclReduction",
    "activation": "AclEltwise",
}
CACHED_WALK = "cached-walk"  # a `fill` that tests the walk over kernels itself, with the first one in the cache
SECOND_RUN = "second-run"  # a `fill` that judges a primitive's second run, after one on zeros
GEMM_FUNCTION = "gemm"  # a `fill` for a matmul that replay runs through a function such as `dnnl_sgemm`
CELL_NAMES = {"lstm": "vanilla_lstm", "gru": "vanilla_gru"}  # oneDNN's names for these cells

Layout: TypeAlias = str | Sequence[int] | None  # a tag, strides, or None for row-major
Plain: TypeAlias = "str | float | Sequence[Plain] | Mapping[str, Plain] | None"  # what JSON can hold


class Tensor(NamedTuple):
    """The arguments of a `MemoryDesc`. The sizes of the axes in `run_time` are given only at execution."""

    dims: Sequence[int]
    data_type: str = "f32"
    layout: Layout = None
    run_time: Sequence[int] = ()

    @property
    def declared_dims(self) -> tuple[int | None, ...]:
        return tuple(None if axis in self.run_time else size for axis, size in enumerate(self.dims))


@dataclass(frozen=True)
class Case:
    """One problem, and which data to run it on."""

    op: str
    """The forward class in `dnnl_ffi.ops`."""
    tensors: Mapping[str, Tensor]
    """Its tensor fields. `srcs` are `src0`, `src1` and so on."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its other fields. Their types depend on the class, which checks them when the case is built."""
    attributes: Mapping[str, Plain] = field(default_factory=dict)
    """The fields of `Attributes`. A post-op is its fields and its `kind`, such as `{"kind": "Sum", "scale": 2}`. A
    `PerAxis`, a `PerCall` and a `Dropout` are their fields, with at least `values`, `axes` and `mask` respectively."""
    backward: str | None = None
    """The backward class, if that is what is tested. The forward is then made for training."""
    backward_tensors: Mapping[str, Tensor] = field(default_factory=dict)
    backward_settings: Mapping[str, Any] = field(default_factory=dict)
    skipped_kernels: Sequence[str] = ()
    """Kernels with one of these in their name are not tried."""
    in_place: Mapping[str, str] = field(default_factory=dict)
    """For an output, the input whose buffer it takes."""
    fill: str = "plain"
    """Which data to use. Every family has `plain`."""
    offsets: Mapping[str, int] = field(default_factory=dict)
    """For a tensor that is a submemory, how many indices of its first axis come before it in the whole."""
    packed_from: Mapping[str, str] = field(default_factory=dict)
    """For weights that the library lays out, the layout that it gets them in."""
    packed_for: Mapping[str, Case] = field(default_factory=dict)
    """For a tensor of a reorder, the case whose kernel's weights give it its layout."""
    threads: int | None = None
    """Its own number of threads, in place of the run's."""
    after: Sequence[Case] = ()
    """Cases that run just before it, and so are in the primitive cache. All of them get only the dispatched kernel."""

    @property
    def is_acl(self) -> bool:
        return self.op in ACL_OPS.values()

    @property
    def primitive(self) -> str:
        name = _snake_case(self.op.removesuffix("Forward").removeprefix("Acl"))
        return CELL_NAMES.get(name, name)

    @cached_property
    def id(self) -> str:
        """The primitive, its algorithm and its first tensor, and then a digest of the whole case."""
        first = next(iter(self.tensors.values()))
        words = [
            "acl" if self.is_acl else None,
            self.primitive,
            _snake_case(self.backward[self.backward.find("Backward") :]) if self.backward else None,
            self.settings.get("algorithm"),
            first.data_type,
            first.layout if isinstance(first.layout, str | None) else "strided",
            "x".join(map(str, first.dims)),
            None if self.fill == "plain" else self.fill,
            self.threads and f"threads{self.threads}",
            "sequence" if self.after else None,
            hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:8],
        ]
        return "-".join(str(word) for word in words if word)

    def to_json(self) -> dict[str, Any]:
        """Fields at their defaults are left out, so that a new field changes no id."""
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        values["after"] = [earlier.to_json() for earlier in self.after]
        values["packed_for"] = {role: reader.to_json() for role, reader in self.packed_for.items()}
        return {name: value for name, value in values.items() if value and value != "plain"}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Case:
        tensors = {
            name: {role: Tensor(*tensor) for role, tensor in fields.get(name, {}).items()}
            for name in ("tensors", "backward_tensors")
        }
        readers = {role: cls.from_json(reader) for role, reader in fields.get("packed_for", {}).items()}
        after = tuple(map(cls.from_json, fields.get("after", ())))
        return cls(**{**fields, **tensors, "packed_for": readers, "after": after})


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
