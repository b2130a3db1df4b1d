"""Problems: an operation with every default filled in and every value in one form. There is one record per family.

An operation holds what the user passed, such as `strides=2` and `dst=None`. Its problem holds a stride for each axis,
and a descriptor of dst. Forward and backward share a record, and only a backward problem has the `diff_` tensors.
A field with a default here may be left out of a problem. Reading any other field that it lacks is an AttributeError.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.dims import require_dims
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi.errors import ArgumentError

if TYPE_CHECKING:
    from dnnl_ffi._core.primitive_desc import PrimitiveDesc

P = TypeVar("P", bound="Problem")


class Problem:
    """What every family has. A role is a tensor's argument name, such as `src` or `diff_weights`."""

    name: str  # such as pooling_forward
    family: str  # such as pooling
    library: Library
    attributes: Attributes = Attributes()
    prop_kind: str | None = None
    forward: PrimitiveDesc | None = None  # what a backward problem was made from

    keeps_strides: bool = False  # with the guards off, `prefer` does not work around kernels that misread strides

    # These stay empty until the library has chosen a kernel.
    implementation: str = ""
    chosen: Mapping[str, MemoryDesc] = MappingProxyType({})  # the kernel's descriptors, by role
    threads: int = 0

    # How it is run. Only a conformance run knows that in advance.
    in_place: Mapping[str, str] = MappingProxyType({})  # for an output, the input whose buffer it shares
    walks_cached_kernels: bool = False

    # Arguments that the library requires although it documents otherwise. Execution passes zeros for them.
    zeros: tuple[str, ...] = ()  # the inputs that the user left out
    unread: Mapping[str, int] = MappingProxyType({})  # the lengths of vectors that no kernel reads

    def __init__(self, **fields: Any) -> None:
        if unknown := fields.keys() - self._field_names():
            raise AttributeError(f"a {type(self).__name__} problem has no field {', '.join(sorted(unknown))}")
        vars(self).update(fields)

    @classmethod
    @functools.cache
    def _field_names(cls) -> set[str]:
        return {name for base in cls.__mro__ for name in inspect.get_annotations(base)}

    def replace(self: P, **changes: Any) -> P:
        return type(self)(**vars(self) | changes)

    def tensors(self) -> dict[str, MemoryDesc]:
        """The descriptors by role."""
        return {name: value for name, value in vars(self).items() if isinstance(value, MemoryDesc)}

    def expect(self, role: str, *dims: int | None) -> None:
        """Require these dims of a tensor, if it was given."""
        require_dims(role, vars(self).get(role), dims)

    def derive(self, role: str, like: MemoryDesc, dims: Sequence[int | None], layout: str | None = "any") -> None:
        """Require these dims of a tensor. If it was not given, make it with `like`'s data type and this layout."""
        if vars(self).get(role) is None:
            setattr(self, role, like._like(layout, dims=tuple(dims)))
        self.expect(role, *dims)

    def rank(self, role: str, lowest: int, highest: int, meaning: str = "") -> int:
        """A tensor's number of dims, which has to be in this range."""
        dims = getattr(self, role).dims
        if not lowest <= len(dims) <= highest:
            wanted = lowest if lowest == highest else f"{lowest} to {highest}"
            raise ArgumentError(f"{role} must have {wanted} dims{meaning and ', '}{meaning}, not {dims}")
        return len(dims)

    def prefer(self, role: str, tag: str | None = None) -> None:
        """If a tensor has this layout, give it the layout's strides on axes of size 1 too. Kernels do read those."""
        desc = vars(self).get(role)
        if not self.keeps_strides and desc is not None and 1 in desc.dims and desc == (tagged := desc._like(tag)):
            setattr(self, role, tagged)

    def settle_unit_axes(self, *roles: str) -> None:
        """Give these tensors the usual strides on their axes of size 1, if they are row-major or channels-last.

        Such a stride addresses nothing, and the library's cache overlooks it. But some kernels tell the layout by it,
        so an unusual one spoils their result, and then that of every equal descriptor that gets the cached kernel.
        """
        for role in roles:
            desc = vars(self).get(role)
            if desc is not None and 1 in desc.dims:
                channels_last = CHANNELS_LAST.get(len(desc.dims))
                if desc.strides != desc._like(channels_last).strides:
                    self.prefer(role, channels_last)
                    self.prefer(role)  # a tensor that has both layouts becomes row-major


class WithDst(Problem):
    """Every family but the recurrent cells."""

    dst: MemoryDesc


class WithSrc(WithDst):
    """The families that have one `src`."""

    src: MemoryDesc
    diff_src: MemoryDesc
    diff_dst: MemoryDesc

    def dst_like_src(self) -> None:
        """Require src's dims of dst. If dst was not given, it also gets src's data type and layout."""
        vars(self).setdefault("dst", self.src)
        self.expect("dst", *self.src.dims)


class WithSrcs(WithDst):
    """The families that have any number of sources. Their roles are `src0`, `src1` and so on."""

    srcs: tuple[MemoryDesc, ...]

    def tensors(self) -> dict[str, MemoryDesc]:
        return super().tensors() | {f"src{index}": desc for index, desc in enumerate(self.srcs)}


class Weighted(WithSrc):
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    diff_weights: MemoryDesc
    diff_bias: MemoryDesc | None = None


class Windowed(WithSrc):
    """The geometry has one value for each spatial axis."""

    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding_l: tuple[int, ...]
    padding_r: tuple[int, ...]


class Binary(WithDst):
    algorithm: str
    src0: MemoryDesc
    src1: MemoryDesc
    src2: MemoryDesc | None = None


class Concat(WithSrcs):
    axis: int


class Convolution(Weighted, Windowed):
    """Convolution and deconvolution."""

    algorithm: str


class Eltwise(WithSrc):
    algorithm: str
    alpha: float
    beta: float
    data: MemoryDesc  # the one of src and dst that the backward reads


class InnerProduct(Weighted):
    pass


class Lrn(WithSrc):
    algorithm: str
    local_size: int
    alpha: float
    beta: float
    k: float


class Matmul(Weighted):
    pass


class Normalization(WithSrc):
    """Batch normalization, and the base of the other two."""

    epsilon: float
    flags: tuple[str, ...]


class GroupNormalization(Normalization):
    groups: int


class LayerNormalization(Normalization):
    stat: MemoryDesc | None = None
    diff_stat: MemoryDesc | None = None
    scale_shift_data_type: str | None = None
    diff_scale_shift_data_type: str | None = None


class Pooling(Windowed):
    algorithm: str
    kernel: tuple[int, ...]


class Prelu(WithSrc):
    weights: MemoryDesc
    diff_weights: MemoryDesc


class Recurrent(Problem):
    """Every cell. The `family` says which."""

    direction: str
    src_layer: MemoryDesc
    src_iter: MemoryDesc | None = None
    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    bias: MemoryDesc
    dst_layer: MemoryDesc
    dst_iter: MemoryDesc | None = None
    diff_src_layer: MemoryDesc
    diff_src_iter: MemoryDesc | None = None
    diff_weights_layer: MemoryDesc
    diff_weights_iter: MemoryDesc
    diff_bias: MemoryDesc
    diff_dst_layer: MemoryDesc
    diff_dst_iter: MemoryDesc | None = None
    diff_weights_overwrite: bool = False


class Augru(Recurrent):
    """AUGRU, and its linear-before-reset form."""

    attention: MemoryDesc
    diff_attention: MemoryDesc


class Lstm(Recurrent):
    src_iter_c: MemoryDesc | None = None
    weights_peephole: MemoryDesc | None = None
    weights_projection: MemoryDesc | None = None
    dst_iter_c: MemoryDesc | None = None
    diff_src_iter_c: MemoryDesc | None = None
    diff_weights_peephole: MemoryDesc | None = None
    diff_weights_projection: MemoryDesc | None = None
    diff_dst_iter_c: MemoryDesc | None = None


class VanillaRnn(Recurrent):
    activation: str
    alpha: float
    beta: float


class Reduction(WithSrc):
    algorithm: str
    p: float
    eps: float


class Reorder(WithSrc):
    pass


class Resampling(WithSrc):
    algorithm: str


class Shuffle(WithSrc):
    axis: int
    group_size: int


class Softmax(WithSrc):
    algorithm: str
    axis: int


class Sum(WithSrcs):
    scales: tuple[float, ...]
