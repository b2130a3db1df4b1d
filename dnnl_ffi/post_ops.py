"""Operations that a primitive applies to its result before storing it. List them in `Attributes(post_ops=...)`.

One that reads a tensor takes it at execution as `post_op_<its position in the list>`. A select also takes
`post_op_<position>_src2`, and a `Depthwise` takes `depthwise_weights` and `depthwise_bias`.

>>> x = np.array([-2, 3], np.float32)
>>> fused = dnnl.Attributes(post_ops=[dnnl.post_ops.Eltwise("relu")])
>>> dnnl.Primitive(dnnl.ops.Binary(algorithm="add", src0=x, src1=x), fused)(src0=x, src1=x)["dst"].tolist()
[0.0, 6.0]
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from dnnl_ffi._common.checks import INT_MAX, as_instance, as_int, as_ints
from dnnl_ffi._core.dims import require_broadcastable
from dnnl_ffi._core.eltwise import LEFT_OUT, EltwiseFunction
from dnnl_ffi._core.fields import Checked, Ints, Tensor
from dnnl_ffi._core.library import Library, require_same
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._generated.enums import Algorithm, DataType
from dnnl_ffi.errors import ArgumentError, UnimplementedError

if TYPE_CHECKING:
    from dnnl_ffi._core.attribute_binding import Binding

__all__ = ["Binary", "Depthwise", "Eltwise", "Prelu", "Sum"]

# A post-op's class is named after its `dnnl_primitive_kind_t`. `_append` adds it to the library's chain, and
# `_from_parameters` makes it from the results of `dnnl_post_ops_get_params_<kind>`. One that reads tensors has
# `_inputs`, which gives each one's name, its argument number, and the descriptor to use if the library reports none.
_Inputs: TypeAlias = dict[str, tuple[int, MemoryDesc]]
_MAX_WINDOW = 65536


@dataclass(frozen=True)
class Eltwise(EltwiseFunction):
    """`result = f(result)`, for an eltwise algorithm with its `alpha` and `beta`, as in `ops.EltwiseForward`.

    >>> dnnl.post_ops.Eltwise("relu")
    Eltwise(algorithm='eltwise_relu', alpha=0.0, beta=0.0)
    """

    algorithm: Algorithm | str
    alpha: float = LEFT_OUT
    beta: float = LEFT_OUT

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


@dataclass(frozen=True, repr=False)
class Binary(Checked):
    """`result = f(result, src1)`. Each axis of `src1` has the size of dst's, or 1.

    `select` keeps the result where `src2` is 1, and takes `src1` where it is 0; kernels differ on other values. `src2`
    is s8, and has dst's dims. It needs oneDNN 3.9 or later.

    >>> dnnl.post_ops.Binary("add", dnnl.MemoryDesc((1, 8, 1, 1))).algorithm
    'binary_add'
    """

    _algorithms = "binary_"

    algorithm: Algorithm | str
    src1: Tensor
    src2: Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.algorithm == "binary_select") != (self.src2 is not None):
            raise ArgumentError("src2 is the condition of the algorithm select: pass both or neither")

    def __repr__(self) -> str:
        condition = "" if self.src2 is None else f", src2={self.src2!r}"
        return f"Binary(algorithm={self.algorithm!r}, src1={self.src1!r}{condition})"

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        abi, src1 = binding.abi, as_instance("src1", self.src1, MemoryDesc)
        require_same("a Binary post-op's src1", src1.library, dst.library)
        _require_sizes(binding, dst, [axis for axis, size in enumerate(src1.dims) if size != 1])
        require_broadcastable("a Binary post-op's src1", src1.dims, dst.dims)
        for desc in (src1, self.src2):
            if isinstance(desc, MemoryDesc) and (desc._is_incomplete or desc.format_kind == "sparse"):
                raise UnimplementedError(f"a Binary post-op needs dense tensors with known strides, not {desc!r}")
        append, handles = abi.c.dnnl_post_ops_append_binary, [src1.handle]
        if isinstance(src2 := self.src2, MemoryDesc):
            binding.require("the select post-op", (3, 9))
            require_same("a Binary post-op's src2", src2.library, dst.library)
            _require_sizes(binding, dst, range(len(dst.dims)))
            if (src2.dims, src2.data_type) != (dst.dims, "s8"):
                raise ArgumentError(f"a Binary post-op's src2 must be s8, with dst's dims {dst.dims}, not {src2!r}")
            append, handles = abi.c.dnnl_post_ops_append_binary_v2, [*handles, src2.handle]
        abi.check(append(binding.chain, abi.number("dnnl_alg_kind_t", self.algorithm), *handles), f"append {self}")

    @classmethod
    def _from_parameters(cls, library: Library, algorithm: int, src1: Any) -> Binary:
        abi = library._abi
        if abi.name("dnnl_alg_kind_t", algorithm) == "binary_select":
            raise UnimplementedError("handle has a select post-op: make it from an op and Attributes")
        return cls(abi.name("dnnl_alg_kind_t", algorithm), MemoryDesc._from_handle(library, abi.copy_desc(src1)))

    def _inputs(self, index: int, dst: MemoryDesc) -> _Inputs:
        tensors = {"": ("DNNL_ARG_SRC_1", self.src1), "_src2": ("DNNL_ARG_SRC_2", self.src2)}
        return {
            f"post_op_{index}{ending}": (_number(index, argument, dst.library), desc)
            for ending, (argument, desc) in tensors.items()
            if isinstance(desc, MemoryDesc)
        }


@dataclass(frozen=True)
class Prelu(Checked):
    """`result *= weights` where it is negative. The f32 weights have dst's size along `axes`, and 1 elsewhere.

    >>> dnnl.post_ops.Prelu(axes=1)
    Prelu(axes=(1,))
    """

    axes: Ints = ()

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        _require_sizes(binding, dst, as_ints("axes", self.axes))
        mask = binding.mask("a Prelu post-op", as_ints("axes", self.axes), dst)
        binding.abi.append_prelu(binding.chain, mask, binding.problem.family)

    @classmethod
    def _from_parameters(cls, library: Library, mask: int) -> Prelu:
        return cls([axis for axis in range(12) if mask >> axis & 1])

    def _inputs(self, index: int, dst: MemoryDesc) -> _Inputs:
        """The library does not report it. Its documentation says that it is f32, with the channels last."""
        dims = [size if axis in as_ints("axes", self.axes) else 1 for axis, size in enumerate(dst.dims)]
        weights = dst._like(CHANNELS_LAST.get(len(dims)), dims=dims, data_type="f32")
        return {f"post_op_{index}": (_number(index, "DNNL_ARG_WEIGHTS", dst.library), weights)}


@dataclass(frozen=True, kw_only=True)
class Depthwise(Checked):
    """A depthwise convolution of the result of a 2-D 1x1 convolution. The chain cannot also have a `Sum`.

    The operation's `dst` describes the result in between, which is rounded to its type. The descriptor's `dst_desc` is
    the final one, whose height and width are divided by `stride` and rounded up. The argument `depthwise_weights` has
    dims (channels, 1, 1, kernel, kernel). Their scales go under that name, and the final result's under
    `depthwise_dst`.

    >>> dnnl.post_ops.Depthwise(stride=2).kernel
    3
    """

    kernel: int = 3
    stride: int = 1
    padding_l: int = 1
    weights_data_type: DataType | str = "f32"
    bias_data_type: DataType | str | None = None
    """None for no bias."""
    dst_data_type: DataType | str = "f32"

    def __post_init__(self) -> None:
        super().__post_init__()
        as_int("kernel", self.kernel, 1, _MAX_WINDOW)
        as_int("stride", self.stride, 1, _MAX_WINDOW)
        as_int("padding_l", self.padding_l, 0, self.kernel - 1)

    def _append(self, binding: Binding, dst: MemoryDesc) -> None:
        abi, problem = binding.abi, binding.problem
        is_2d = problem.name == "convolution_forward" and len(dst.dims) == 4
        if not is_2d or problem.tensors()["weights"].dims[-2:] != (1, 1):
            raise ArgumentError("a Depthwise post-op can follow only a 2-D ConvolutionForward with a 1x1 kernel")
        if 0 in dst.dims or dst.dims[1] * self.kernel**2 > INT_MAX:
            raise ArgumentError(f"a Depthwise post-op on dst {dst.dims} would be empty, or have 2**31 weights or more")
        types = (self.weights_data_type, self.bias_data_type or "undef", self.dst_data_type)
        numbers = [abi.number("dnnl_data_type_t", name) for name in types]
        abi.append_depthwise(binding.chain, numbers, (self.kernel, self.stride, self.padding_l))

    def _inputs(self, index: int, dst: MemoryDesc) -> _Inputs:
        c, channels = dst.library.c, dst.dims[1]
        weights = dst._like("any", dims=(channels, 1, 1, self.kernel, self.kernel), data_type=self.weights_data_type)
        inputs = {"depthwise_weights": (c.DNNL_ARG_ATTR_POST_OP_DW | c.DNNL_ARG_WEIGHTS, weights)}
        if self.bias_data_type:
            bias = dst._like(dims=(channels,), data_type=self.bias_data_type)
            inputs["depthwise_bias"] = c.DNNL_ARG_ATTR_POST_OP_DW | c.DNNL_ARG_BIAS, bias
        return inputs

    def _quantized(self, src: MemoryDesc) -> _Inputs:
        """The tensors that can have scales, when it is applied to `src`."""
        c, sizes = src.library.c, [-(-size // self.stride) for size in src.dims[2:]]
        dst = src._like("any", dims=(*src.dims[:2], *sizes), data_type=self.dst_data_type)
        weights = self._inputs(0, src)["depthwise_weights"]
        return {"depthwise_weights": weights, "depthwise_dst": (c.DNNL_ARG_ATTR_POST_OP_DW | c.DNNL_ARG_DST, dst)}


PostOp: TypeAlias = Eltwise | Sum | Binary | Prelu | Depthwise
ReadsTensor: TypeAlias = Binary | Prelu | Depthwise


def _require_sizes(binding: Binding, dst: MemoryDesc, axes: Iterable[int]) -> None:
    """`axes` are those along which the post-op's tensor varies."""
    if dst._may_have_gaps:  # kernels find their place in the post-op's tensor by dst's strides
        raise UnimplementedError(f"dst is {dst!r}: give it a tag, or all its sizes and strides, for this post-op")
    unknown = {axis for axis, size in enumerate(dst.dims) if size is None}
    if unknown & set(axes):
        raise UnimplementedError("a post-op's tensor cannot vary along an axis of dst whose size is left to run time")
    if unknown:  # older kernels work out the tensor's offsets from sizes that they do not have yet
        binding.require("a Binary or Prelu post-op with a size of dst left to run time", (3, 12))


def _number(index: int, argument: str, library: Library) -> int:
    """The argument number of a tensor of the post-op at this position."""
    return int(library.c.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE * (index + 1) | getattr(library.c, argument))
