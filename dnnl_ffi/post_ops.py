"""Operations that a primitive applies to its result before storing it. List them in `Attributes(post_ops=...)`.

One that reads a tensor takes it at execution as `post_op_<its position in the list>`.

>>> x = np.array([-2, 3], np.float32)
>>> fused = dnnl.Attributes(post_ops=[dnnl.post_ops.Eltwise("relu")])
>>> dnnl.Primitive(dnnl.ops.Binary(algorithm="add", src0=x, src1=x), fused)(src0=x, src1=x)["dst"].tolist()
[0.0, 6.0]
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from dnnl_ffi._common.checks import as_instance, as_ints
from dnnl_ffi._core.dims import require_broadcastable
from dnnl_ffi._core.fields import Checked, Ints, Tensor
from dnnl_ffi._core.library import Library, require_same
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._generated.enums import Algorithm, DataType
from dnnl_ffi.errors import ArgumentError, UnimplementedError

if TYPE_CHECKING:
    from dnnl_ffi._core.attribute_binding import Binding

__all__ = ["Binary", "Eltwise", "Prelu", "Sum"]

# A post-op's class is named after its `dnnl_primitive_kind_t`. `_append` adds it to the library's chain, and
# `_from_parameters` makes it from the results of `dnnl_post_ops_get_params_<kind>`. One that reads a tensor has
# `_argument`, the tensor's name in C, and `_input_desc`, which is given dst and whatever the library reports.


@dataclass(frozen=True)
class Eltwise(Checked):
    """`result = f(result)`, for an eltwise algorithm with its `alpha` and `beta`.

    >>> dnnl.post_ops.Eltwise("relu")
    Eltwise(algorithm='eltwise_relu', alpha=0.0, beta=0.0)
    """

    _algorithms = "eltwise_"

    algorithm: Algorithm | str
    alpha: float = 0.0
    beta: float = 0.0

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        binding.abi.append_eltwise(binding.chain, self.algorithm, self.alpha, self.beta)

    @classmethod
    def _from_parameters(cls, library: Library, algorithm: int, alpha: float, beta: float) -> Eltwise:
        return cls(library._abi.name("dnnl_alg_kind_t", algorithm), alpha, beta)


@dataclass(frozen=True)
class Sum(Checked):
    """`result += scale * (dst - zero_point)`, where `dst` is what the output held, read as `data_type`.

    >>> dnnl.post_ops.Sum(0.5).scale
    0.5
    """

    scale: float = 1.0
    zero_point: int = 0
    data_type: DataType | str | None = None

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        abi = binding.abi
        data_type = abi.number("dnnl_data_type_t", self.data_type or "undef")
        if data_type and abi.c.dnnl_data_type_size(data_type) != abi.c.dnnl_data_type_size(dst._data_type_number):
            raise ArgumentError(f"a Sum post-op's data_type must be as wide as dst's, {dst.data_type}")
        abi.append_sum(binding.chain, self.scale, self.zero_point, data_type)

    @classmethod
    def _from_parameters(cls, library: Library, scale: float, zero_point: int, data_type: int) -> Sum:
        return cls(scale, zero_point, library._abi.name("dnnl_data_type_t", data_type) if data_type else None)


@dataclass(frozen=True)
class Binary(Checked):
    """`result = f(result, src1)`. Each axis of `src1` has the size of dst's, or 1.

    >>> dnnl.post_ops.Binary("add", dnnl.MemoryDesc((1, 8, 1, 1))).algorithm
    'binary_add'
    """

    _algorithms = "binary_"
    _argument: ClassVar[str] = "DNNL_ARG_SRC_1"

    algorithm: Algorithm | str
    src1: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "binary_select":
            raise ArgumentError("algorithm select needs a second tensor, and a post-op has one: use ops.Binary")

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        _require_sizes(dst)
        abi, src1 = binding.abi, as_instance("src1", self.src1, MemoryDesc)
        require_same("a Binary post-op's src1", src1.library, dst.library)
        require_broadcastable("a Binary post-op's src1", src1.dims, dst.dims)
        algorithm = abi.number("dnnl_alg_kind_t", self.algorithm)
        abi.check(abi.c.dnnl_post_ops_append_binary(binding.chain, algorithm, src1.handle), f"append {self}")

    @classmethod
    def _from_parameters(cls, library: Library, algorithm: int, src1: Any) -> Binary:
        abi = library._abi
        return cls(abi.name("dnnl_alg_kind_t", algorithm), MemoryDesc._from_handle(library, abi.copy_desc(src1)))

    def _input_desc(self, dst: MemoryDesc, reported: MemoryDesc | None) -> MemoryDesc:
        return reported or as_instance("src1", self.src1, MemoryDesc)


@dataclass(frozen=True)
class Prelu(Checked):
    """`result *= weights` where it is negative. The f32 weights have dst's size along `axes`, and 1 elsewhere.

    >>> dnnl.post_ops.Prelu(axes=1)
    Prelu(axes=(1,))
    """

    _argument: ClassVar[str] = "DNNL_ARG_WEIGHTS"

    axes: Ints = ()

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        _require_sizes(dst)
        mask = binding.mask("a Prelu post-op", as_ints("axes", self.axes), dst)
        binding.abi.append_prelu(binding.chain, mask, binding.problem.family)

    @classmethod
    def _from_parameters(cls, library: Library, mask: int) -> Prelu:
        return cls([axis for axis in range(12) if mask >> axis & 1])

    def _input_desc(self, dst: MemoryDesc, reported: MemoryDesc | None) -> MemoryDesc:
        """The library does not report it. Its documentation says that it is f32, with the channels last."""
        dims = [size if axis in as_ints("axes", self.axes) else 1 for axis, size in enumerate(dst.dims)]
        return dst._like(CHANNELS_LAST.get(len(dims)), dims=dims, data_type="f32")


PostOp: TypeAlias = Eltwise | Sum | Binary | Prelu
ReadsTensor: TypeAlias = Binary | Prelu


def _require_sizes(dst: MemoryDesc) -> None:
    if None in dst.dims:
        raise UnimplementedError("Binary and Prelu post-ops need every size of dst: leave none to run time")
