"""Operations that a primitive applies to its result before storing it. List them in `Attributes(post_ops=...)`.

One that reads a tensor takes it at execution as `post_op_<its position in the list>`.

>>> x = np.array([-2, 3], np.float32)
>>> fused = dnnl.Attributes(post_ops=[dnnl.post_ops.Eltwise("relu")])
>>> dnnl.Primitive(dnnl.ops.Binary(algorithm="add", src0=x, src1=x), fused)(src0=x, src1=x)["dst"].tolist()
[0.0, 6.0]
"""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_ffi._core.fields import Checked, Ints, Tensor
from dnnl_ffi._generated.enums import Algorithm, DataType
from dnnl_ffi.errors import ArgumentError

__all__ = ["Binary", "Eltwise", "Prelu", "Sum"]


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


@dataclass(frozen=True)
class Sum(Checked):
    """`result += scale * (dst - zero_point)`, where `dst` is what the output held, read as `data_type`.

    >>> dnnl.post_ops.Sum(0.5).scale
    0.5
    """

    scale: float = 1.0
    zero_point: int = 0
    data_type: DataType | str | None = None


@dataclass(frozen=True)
class Binary(Checked):
    """`result = f(result, src1)`. Each axis of `src1` has the size of dst's, or 1.

    >>> dnnl.post_ops.Binary("add", dnnl.MemoryDesc((1, 8, 1, 1))).algorithm
    'binary_add'
    """

    _algorithms = "binary_"

    algorithm: Algorithm | str
    src1: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "binary_select":
            raise ArgumentError("algorithm select needs a second tensor, and a post-op has one: use ops.Binary")


@dataclass(frozen=True)
class Prelu(Checked):
    """`result *= weights` where it is negative. The f32 weights have dst's size along `axes`, and 1 elsewhere.

    >>> dnnl.post_ops.Prelu(axes=1)
    Prelu(axes=(1,))
    """

    axes: Ints = ()
