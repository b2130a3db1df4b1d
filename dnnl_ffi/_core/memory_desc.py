"""Memory descriptors: a tensor's dimensions, data type and layout."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

from dnnl_ffi._abi.symbols import needs_newer
from dnnl_ffi._common.checks import INT_MAX, as_int, as_ints, as_sequence
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._common.tables import html_table
from dnnl_ffi._core.arrays import ALIGNMENT, FOUR_BIT, Array, as_array, as_data_type, data_type_of, is_sparse
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._core.tags import permuted_tag
from dnnl_ffi._generated.enums import DataType, FormatKind
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

_RUN_TIME = -(2**63)
_MAX_ELEMENTS = 2**48
CHANNELS_LAST = {3: "nwc", 4: "nhwc", 5: "ndhwc"}  # by rank
SPARSE_LAYOUTS = {"csr": (3, 1), "coo": (3, 6)}  # with the first version that has each


class MemoryDesc:
    """The dimensions, data type and layout of a tensor. Immutable and hashable.

    `dims` are 1 to 12 sizes, in oneDNN's logical order whatever the layout: (N, C, H, W) for images. `data_type` is
    oneDNN's name or NumPy's type. `layout` is a format tag such as `nhwc` or `nChw8c`, strides in elements, `any` to
    let a primitive choose, or None for row-major.

    For matmul and reorder, a size or a stride may be None, and is then taken from the arguments at run time. A matrix
    may also have the sparse layout `csr` or `coo`, with `nnz` stored elements.

    >>> desc = dnnl.MemoryDesc((1, 3, 4, 4), "f32", "nChw8c")
    >>> desc
    MemoryDesc((1, 3, 4, 4), 'f32', 'aBcd8b')
    >>> desc.padded_dims, desc.size
    ((1, 8, 4, 4), 512)
    """

    library: Library
    """The build that it belongs to."""
    handle: Any
    """The raw descriptor, valid while this object lives."""

    def __init__(
        self,
        dims: Sequence[int | None],
        data_type: Any = "f32",
        layout: str | Sequence[int | None] | None = None,
        *,
        nnz: int | None = None,
        library: Library | None = None,
    ) -> None:
        library = library_or_default(library)
        abi = library._abi
        sizes = _sizes("dims", dims, run_time=True)
        data_type = as_data_type("data_type", data_type)
        number = abi.number("dnnl_data_type_t", data_type)
        if layout is None:
            layout = string.ascii_lowercase[: len(sizes)]
        tags = abi.members("dnnl_format_tag_t")
        permuted = isinstance(layout, str) and layout not in tags and permuted_tag(layout, tags)
        if permuted and len(permuted[1]) == len(sizes) and _RUN_TIME not in sizes:
            named = MemoryDesc([sizes[axis] for axis in permuted[1]], data_type, permuted[0], library=library)
            self._adopt(library, named.permute_axes(permuted[1]).handle)
            return
        rule = ", and 4-bit rows start on whole bytes: give even strides" if data_type in FOUR_BIT else ""
        is_sparse = isinstance(layout, str) and layout in SPARSE_LAYOUTS
        if is_sparse != (nnz is not None):
            raise ArgumentError("nnz goes with the layouts csr and coo: give both or neither")
        if is_sparse:
            how, last = str(layout), _sparse_settings(library, str(layout), sizes, nnz)
            doing = f"use layout {layout!r} for dims {sizes}"
        elif isinstance(layout, str):
            how, last = "tag", [abi.tag_number(layout)]
            doing = f"use layout {layout!r} for dims {tuple(dims)} (a tag fits one number of dims{rule})"
        else:
            strides = _strides(layout, sizes)
            how, last = "strides", [abi.dims(strides)]
            doing = f"use layout {_known(strides)} for dims {_known(sizes)} (elements may not overlap{rule})"
        self._adopt(library, abi.make_desc(how, len(sizes), abi.dims(sizes), number, *last, doing=doing))
        self._tag = layout if _RUN_TIME in sizes and isinstance(layout, str) else None

    def _adopt(self, library: Library, handle: Any) -> None:
        self.library, self.handle, self._tag = library, handle, None
        self._fields = library._abi.layout(handle)

    @classmethod
    def _from_handle(cls, library: Library, handle: Any) -> MemoryDesc:
        desc = cls.__new__(cls)
        desc._adopt(library, handle)
        return desc

    @classmethod
    def from_array(cls, array: Any, *, library: Library | None = None) -> MemoryDesc:
        """Describe an array, a DLPack tensor, a buffer or one of SciPy's sparse arrays as it lies in memory.

        >>> dnnl.MemoryDesc.from_array(np.zeros((2, 5, 5, 3), np.uint8).transpose(0, 3, 1, 2))
        MemoryDesc((2, 3, 5, 5), 'u8', 'acdb')
        """
        return describe("array", array, library)

    @cached_property
    def dims(self) -> tuple[Any, ...]:
        """The size of each axis, or None for one given at run time."""
        return _known(self._fields.dims)

    @cached_property
    def data_type(self) -> DataType:
        """The type of the elements."""
        return DataType[self._fields.data_type]

    @property
    def format_kind(self) -> FormatKind:
        """`blocked` (strided layouts are too), `any`, `sparse`, or `opaque` for packed weights."""
        return FormatKind[self._fields.format_kind]

    @property
    def strides(self) -> tuple[Any, ...]:
        """The step of each axis in elements, from one block to the next. Empty unless the kind is `blocked`."""
        return _known(self._fields.strides)

    @property
    def inner_blocks(self) -> tuple[tuple[int, int], ...]:
        """`(axis, size)` of each block, outermost first: `((1, 8),)` for `nChw8c`."""
        return self._fields.inner_blocks

    @property
    def padded_dims(self) -> tuple[Any, ...]:
        """`dims`, rounded up to whole blocks. The padding holds zeros."""
        return _known(self._fields.padded_dims)

    @property
    def offset(self) -> int:
        """The elements before the first one. Only a `submemory` has any."""
        return self._fields.offset

    @property
    def nnz(self) -> int | None:
        """How many elements a sparse matrix stores, or None for any other layout."""
        return self._fields.nnz if self._is_sparse else None

    @cached_property
    def size(self) -> int:
        """The bytes that a buffer needs. It is 0 for `any`, and for dims or strides given at run time."""
        if self._is_sparse:
            return self._sparse_offsets[-1]
        if self._is_incomplete or 0 in self.dims:
            return 0
        size = int(self.library.c.dnnl_memory_desc_get_size(self.handle))
        if self.format_kind != "blocked":
            return size
        # The library's own figure leaves out a submemory's offset, and is too small for some strides.
        last = sum((count - 1) * stride for count, stride in zip(self._outer_dims, self.strides, strict=True))
        elements = self.offset + last + math.prod(block for _, block in self.inner_blocks)
        reach = -(-elements * self._bits // 8)
        if self._bits == 4:  # a reorder into it also writes the gap after the last row
            return max(size, reach)
        return max(size, reach) if self._is_dense and not self.offset else reach

    @property
    def layout(self) -> str | tuple[int, ...]:
        """The format tag in oneDNN's generic letters (`acdb` for `nhwc`), or the strides where no tag fits."""
        if self._tag or self.format_kind != "blocked":
            return self._tag or self._fields.encoding or str(self.format_kind)
        if not self._is_dense:
            return self.strides
        letters, blocked = string.ascii_lowercase, {axis for axis, _ in self.inner_blocks}
        outer = "".join(letters[axis].upper() if axis in blocked else letters[axis] for axis in self._order)
        return outer + "".join(f"{block}{letters[axis]}" for axis, block in self.inner_blocks)

    def reshape(self, dims: Sequence[int]) -> MemoryDesc:
        """The same memory with other dims, where the layout allows that.

        >>> dnnl.MemoryDesc((2, 3, 4)).reshape((6, 4))
        MemoryDesc((6, 4), 'f32', 'ab')
        """
        sizes = _sizes("dims", dims)
        if None not in self.dims and math.prod(sizes) != math.prod(self.dims):
            raise ArgumentError(f"dims {sizes} do not have the number of elements of {self!r}")
        doing = f"reshape {self!r} to dims {sizes} without moving its elements"
        desc = self._derive("reshape", len(sizes), self.library._abi.dims(sizes), doing=doing)
        if 0 not in sizes and desc._padded_elements != self._padded_elements:
            raise ArgumentError(f"cannot {doing}: its padding has to stay")
        return desc

    def permute_axes(self, permutation: Sequence[int]) -> MemoryDesc:
        """The same memory with axis `i` as axis `permutation[i]`. That is the inverse of NumPy's `transpose`.

        >>> dnnl.MemoryDesc((2, 3, 4)).permute_axes((1, 2, 0))
        MemoryDesc((4, 2, 3), 'f32', 'bca')
        """
        axes = tuple(axis + len(self.dims) if axis < 0 else axis for axis in as_ints("permutation", permutation))
        if sorted(axes) != list(range(len(self.dims))):
            raise ArgumentError(f"permutation must hold each of 0 to {len(self.dims) - 1} once, not {axes}")
        return self._derive("permute_axes", axes, doing=f"permute the axes of {self!r}")

    def submemory(self, dims: Sequence[int], offsets: Sequence[int]) -> MemoryDesc:
        """The part of size `dims` that starts at `offsets`. Use it with the whole tensor's buffer.

        >>> whole = dnnl.Memory(np.arange(6, dtype=np.float32).reshape(2, 3))
        >>> dnnl.Memory(whole.desc.submemory((2, 2), (0, 1)), whole).numpy().tolist()
        [[1.0, 2.0], [4.0, 5.0]]
        """
        sizes, starts = _sizes("dims", dims), as_ints("offsets", offsets, 0, _MAX_ELEMENTS)
        if not len(sizes) == len(starts) == len(self.dims) or any(
            start + size > (whole or 0) for size, start, whole in zip(sizes, starts, self.dims, strict=True)
        ):
            raise ArgumentError(f"dims {sizes} at offsets {starts} do not lie inside {self!r}")
        abi = self.library._abi
        doing = f"take dims {sizes} at offsets {starts} from {self!r} (it needs a layout, and starts on a block)"
        return self._derive("submemory", abi.dims(sizes), abi.dims(starts), doing=doing)

    def _derive(self, how: str, *arguments: Any, doing: str) -> MemoryDesc:
        if self._is_sparse:
            raise ArgumentError(f"cannot {doing}: it is sparse, so change the matrix itself")
        desc = self._from_handle(self.library, self.library._abi.make_desc(how, self.handle, *arguments, doing=doing))
        # The library can drop an axis and keep its block, or cut a block short.
        for axis in {axis for axis, _ in desc.inner_blocks}:
            whole = math.prod(block for blocked, block in desc.inner_blocks if blocked == axis)
            if axis >= len(desc.dims) or (desc.padded_dims[axis] or 0) % whole:
                raise ArgumentError(f"cannot {doing}: its blocks have to stay whole")
        return desc

    def _like(self, layout: Any = None, *, dims: Any = None, data_type: str | None = None) -> MemoryDesc:
        """Another descriptor of this library, with these dims and this data type unless they are given."""
        nnz = self.nnz if layout == self._fields.encoding else None
        return MemoryDesc(dims or self.dims, data_type or self.data_type, layout, nnz=nnz, library=self.library)

    @cached_property
    def _is_incomplete(self) -> bool:
        """Whether it leaves a size or a stride to run time."""
        return None in self.dims or None in self.strides

    @property
    def _may_have_gaps(self) -> bool:
        """Whether only the arguments of a call will show if it is dense."""
        return self._is_incomplete and not self._tag and (None in self.strides or not self._is_row_major)

    @cached_property
    def _is_sparse(self) -> bool:
        return self._fields.encoding in SPARSE_LAYOUTS

    @cached_property
    def _sparse_offsets(self) -> list[int]:
        """Where the values and the two arrays of s32 start in a Memory, each on a cache line, and where they end."""
        count = self._fields.nnz
        sizes = [count * self._bits // 8, 4 * count, 4 * (self.dims[0] + 1 if self.layout == "csr" else count)]
        return [0, *itertools.accumulate(size + ALIGNMENT - size % ALIGNMENT for size in sizes)]

    @property
    def _data_type_number(self) -> int:
        return self.library._abi.number("dnnl_data_type_t", self.data_type)

    @cached_property
    def _bits(self) -> int:
        """The size of one element. The library's own function rounds 4 bits up to a byte."""
        return 4 if self.data_type in FOUR_BIT else 8 * int(self.library.c.dnnl_data_type_size(self._data_type_number))

    @property
    def _padded_elements(self) -> int:
        return math.prod(size or 1 for size in self.padded_dims)

    @cached_property
    def _outer_dims(self) -> tuple[int, ...]:
        """How many blocks each axis has."""
        counts = list(self.padded_dims)
        for axis, block in self.inner_blocks:
            counts[axis] //= block
        return tuple(counts)

    @cached_property
    def _order(self) -> list[int]:
        """The axes, outermost first."""
        return sorted(range(len(self.dims)), key=lambda axis: (-self.strides[axis], self._outer_dims[axis] == 1))

    @cached_property
    def _is_dense(self) -> bool:
        if self._is_incomplete:
            return False
        step = math.prod(block for _, block in self.inner_blocks)
        for axis in reversed(self._order):
            if self._outer_dims[axis] > 1 and self.strides[axis] != step:
                return 0 in self.dims
            step *= self._outer_dims[axis]
        return True

    @property
    def _holds_only_elements(self) -> bool:
        """False for packed weights, and for integer weights that are followed by their compensation sums."""
        if self.format_kind != "blocked":
            return False
        has_room = self._is_dense and not self.offset and self.size > -(-self._padded_elements * self._bits // 8)
        return not (has_room and self.data_type in ("s8", "u8", "s4", "u4"))

    @cached_property
    def _is_row_major(self) -> bool:
        return self == self._like()

    @property
    def _is_broadcast(self) -> bool:
        """Whether several elements share one place."""
        steps = zip(self.dims, self.strides, strict=False)
        return 0 not in self.dims and any(stride == 0 and size != 1 for size, stride in steps)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MemoryDesc) or other.library is not self.library:
            return False
        return other is self or bool(self.library.c.dnnl_memory_desc_equal(self.handle, other.handle))

    def __hash__(self) -> int:
        return hash((self.dims, self.data_type))

    def __repr__(self) -> str:
        offset = f" at offset {self.offset}" if self.offset else ""
        nnz = f", nnz={self.nnz}" if self._is_sparse else ""
        return f"MemoryDesc({self.dims}, {self.data_type!r}, {self.layout!r}{nnz}){offset}"

    def _repr_html_(self, title: str = "MemoryDesc") -> str:
        facts = {
            "dims": self.dims,
            "data type": self.data_type,
            "layout": self.layout,
            "strides": self.strides,
            "blocks": ", ".join(f"{block} along axis {axis}" for axis, block in self.inner_blocks),
            "padded dims": self.padded_dims != self.dims and self.padded_dims,
            "offset": self.offset,
            "stored elements": self.nnz,
            "bytes": f"{self.size:,}",
        }
        return html_table(title, [(name, fact) for name, fact in facts.items() if fact])


def describe(name: str, value: Any, library: Library | None) -> MemoryDesc:
    if not is_sparse(value):
        return describe_array(name, as_array(name, value), library)
    if value.format not in SPARSE_LAYOUTS:
        raise ArgumentTypeError(f"{name} is in the format {value.format}, which oneDNN lacks: pass {name}.tocsr()")
    return MemoryDesc(value.shape, data_type_of(name, value.dtype), value.format, nnz=len(value.data), library=library)


def describe_array(name: str, array: Array, library: Library | None) -> MemoryDesc:
    data_type = data_type_of(name, array.dtype)
    if not 1 <= array.ndim <= 12:
        raise ArgumentError(f"{name} has {array.ndim} dimensions, and oneDNN takes 1 to 12: reshape it")
    if data_type in FOUR_BIT:
        return MemoryDesc(array.shape, data_type, _four_bit_layout(array), library=library)
    require_addressable(name, array)
    # An axis of length 1 can have any stride, and an odd one sends a primitive to its slow kernel. So prefer tags.
    if array.flags.c_contiguous:
        return MemoryDesc(array.shape, data_type, library=library)
    if array.ndim in CHANNELS_LAST and array.transpose(0, *range(2, array.ndim), 1).flags.c_contiguous:
        return MemoryDesc(array.shape, data_type, CHANNELS_LAST[array.ndim], library=library)
    steps = [(size, stride // array.itemsize) for size, stride in zip(array.shape, array.strides, strict=True)]
    beyond = max(size * stride for size, stride in steps if size > 1)
    strides = [step if size > 1 else beyond for size, step in steps]
    try:
        return MemoryDesc(array.shape, data_type, strides, library=library)
    except ArgumentError:  # oneDNN wants each stride to clear the whole of the next, as x[:, ::2] of odd width does not
        raise ArgumentError(f"{name} has strides {array.strides}, which oneDNN cannot describe: pass a copy") from None


def _four_bit_layout(array: Array) -> str | list[int] | None:
    """The layout of its packed copy. A transposed matrix stays so, and a row of odd length is padded to a byte."""
    *outer, length = array.shape
    if array.ndim == 2 and not array.flags.c_contiguous and array.flags.f_contiguous and outer[0] % 2 == 0:
        return "ba"
    if length % 2 == 0 or not outer:
        return None
    return [math.prod(outer[axis + 1 :]) * (length + 1) for axis in range(len(outer))] + [1]


def require_addressable(name: str, array: Array) -> None:
    """Refuse an array that no descriptor can describe."""
    if not array.dtype.isnative:
        raise ArgumentError(f"{name} is byte-swapped: pass {name}.astype({name}.dtype.newbyteorder('='))")
    backwards = any(stride < 0 and size > 1 for size, stride in zip(array.shape, array.strides, strict=True))
    if backwards or not array.flags.aligned:
        raise ArgumentError(f"{name} is {'reversed' if backwards else 'misaligned'} in memory: pass {name}.copy()")


def _known(values: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(None if value == _RUN_TIME else value for value in values)


def _sizes(name: str, dims: Any, run_time: bool = False) -> tuple[int, ...]:
    given = as_sequence(name, dims)
    sizes = tuple(_RUN_TIME if run_time and size is None else as_int(name, size, 0, _MAX_ELEMENTS) for size in given)
    if not sizes:
        raise ArgumentError(f"{name} is empty: a scalar has dims (1,)")
    if math.prod(max(size, 1) for size in sizes) > _MAX_ELEMENTS:
        raise ArgumentError(f"{name} {sizes} hold more than 2**48 elements: use smaller tensors")
    return sizes


def _strides(layout: Any, sizes: tuple[int, ...]) -> tuple[int, ...]:
    given = as_sequence("layout", layout)
    strides = tuple(_RUN_TIME if stride is None else as_int("layout", stride, 0, _MAX_ELEMENTS) for stride in given)
    if len(strides) != len(sizes):
        raise ArgumentError(f"layout must have one stride for each of dims {_known(sizes)}, not {_known(strides)}")
    if any(max(size, 0) * stride > _MAX_ELEMENTS for size, stride in zip(sizes, strides, strict=True)):
        raise ArgumentError(f"layout {_known(strides)} reaches past 2**48 elements: use smaller strides")
    return strides


def _sparse_settings(library: Library, layout: str, sizes: tuple[int, ...], nnz: Any) -> list[int]:
    """The last arguments of the C function: the count, and the type of each array of indices, which kernels fix."""
    if library.version < SPARSE_LAYOUTS[layout]:
        raise needs_newer(f"the layout {layout}", SPARSE_LAYOUTS[layout], library.version)
    if len(sizes) != 2 or not all(0 < size < INT_MAX for size in sizes):
        raise ArgumentError(f"a sparse matrix must have two dims from 1 to 2**31 - 2, not {_known(sizes)}")
    return [as_int("nnz", nnz, 0), *[library.c.dnnl_s32] * (2 if layout == "csr" else 1)]
